#pragma once

#include "base/log.h"
#include "config/keys.h"

namespace burnish {

// A run's config.yaml, as the source of the keys that the user has left unset.
class RunConfig {
 public:
  // `record` is the run's folder or a checkpoint. The settings and the log must outlive it.
  RunConfig(Settings& settings, const fs::path& record, const Log& log)
      : settings_(settings), file_(record / kRunConfigFile), config_(read_saved_config(file_)), log_(log) {
    // A run of version 1 passed over images.
    if (config_.value("data", Json()).is_object()) config_["data"].emplace("image_column", Json());
  }

  const fs::path& file() const { return file_; }
  // Null if the run has no such key. The empty key is the whole config.
  Json value(const std::string& key = "") const;
  // The dotted keys below `section`, which may be empty. A map of the user's own names is one key.
  std::vector<std::string> keys_of(const std::string& section) const;
  bool is_same_path(const std::string& key) const;

  void take(const std::string& key) const { take(key, value(key)); }
  void take(const std::string& key, const Json& theirs) const {
    if (!settings_.was_set(key)) settings_.inherit(key, theirs, file_.string());
  }
  // These say so if the user has chosen otherwise than the run.
  void announce(const std::string& key) const;
  void take_or_announce(const std::string& key) const {
    if (settings_.was_set(key)) announce(key);
    take(key);
  }

 private:
  Settings& settings_;
  fs::path file_;
  Json config_;
  const Log& log_;
};

}  // namespace burnish
