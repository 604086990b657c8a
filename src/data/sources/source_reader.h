#pragma once

// From data.dataset and data.eval_dataset to sources. A source is a path or a name, or a map of `data` keys
// that hold for it alone.

#include "data/option_keys.h"

namespace burnish {

class SourceReader {
 public:
  // As read_data_options(). The settings must outlive it.
  explicit SourceReader(const Settings& settings, DataKeys declare = declare_data_keys, const Log& log = {},
                        std::optional<std::string> usual_system = std::nullopt)
      : settings_(settings),
        declare_(declare),
        common_(read_data_options(settings, declare, log, std::move(usual_system))) {}

  DataSources sources() const;
  // None unless data.eval_dataset, data.eval_split or data.eval_subset is set.
  DataSources held_out_sources() const;

 private:
  DataSources read_list(const std::string& key) const;
  DataOptions read_source(const std::string& key) const;
  DataOptions read_map(const std::string& key) const;
  void mark_held_out(DataOptions& source, const Json& own_keys) const;

  const Settings& settings_;
  DataKeys declare_;
  DataOptions common_;
};

// A value of either key, with paths that hold from any working folder.
Json with_absolute_sources(Json value);

}  // namespace burnish
