#include "data/options.h"

#include <algorithm>

#include "base/strings.h"

namespace burnish {

std::string describe_sources(std::span<const DataOptions> sources) {
  std::vector<std::string> names;
  for (const DataOptions& source : sources) names.push_back(source.dataset);
  return join(names);
}

int64_t longest_max_length(std::span<const DataOptions> sources) {
  return std::ranges::max_element(sources, {}, &DataOptions::max_length)->max_length;
}

DataSources without_cache_writes(DataSources sources) {
  for (DataOptions& source : sources) source.may_write_cache = false;
  return sources;
}

DataSources used_as(RowUse use, DataSources sources) {
  for (DataOptions& source : sources) source.use = use;
  return sources;
}

}  // namespace burnish
