#pragma once

#include <deque>

#include "base/files.h"
#include "base/log.h"
#include "image/prompt.h"

namespace burnish {

struct FeatureCacheOptions {
  std::optional<fs::path> folder;  // without one, a temporary folder serves until the job's model goes
  uint64_t most_bytes = 0;         // 0 keeps nothing

  bool operator==(const FeatureCacheOptions&) const = default;
};

// What a frozen tower has made of each tile, in a file of its own. Runs and ranks may share the folder. To
// make room, it removes the files that have gone unused for longest, but never those of this job: an epoch
// takes every image in turn, and would push each out before its next use. No failure here stops a run.
class FeatureCache {
 public:
  // `recipe` stands for all that features depend on, besides the picture and its processor.
  FeatureCache(FeatureCacheOptions options, std::string recipe, Log log);

  const FeatureCacheOptions& options() const { return options_; }
  bool has(const ImageRun& run) const { return is_there(path_of(run)); }
  // False unless they are there and sound.
  bool load(const ImageRun& run, std::span<std::byte> features) const;
  bool takes_more() const { return !is_full_; }
  void save(const ImageRun& run, std::span<const std::byte> features);

 private:
  struct Stale {
    fs::file_time_type used;
    fs::path path;
    uint64_t bytes = 0;
  };

  fs::path path_of(const ImageRun& run) const;
  void take_stock();
  bool make_room(uint64_t bytes);

  FeatureCacheOptions options_;
  std::string recipe_;
  Log log_;
  std::optional<ScratchFolder> scratch_;
  fs::path folder_;
  fs::file_time_type start_ =
      fs::file_time_type::clock::now() - std::chrono::seconds(1);  // files' clocks are coarse
  std::deque<Stale> stale_;                                        // the oldest first
  uint64_t used_bytes_ = 0;
  uint64_t bound_ = 0;
  uint64_t bytes_until_stock_ = 0;  // others may be writing too
  bool is_full_ = false;
};

}  // namespace burnish
