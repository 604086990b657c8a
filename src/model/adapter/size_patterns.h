#pragma once

#include <regex>

#include "base/json.h"
#include "model/adapter/adapter.h"

namespace burnish {

// PEFT's rank_pattern and alpha_pattern. In each, the first key that matches the end of a path gives its
// value.
class SizePatterns {
 public:
  // What was expected of `map`, if it is neither null nor a sound pattern.
  static std::optional<std::string_view> fault_in(const Json& map, bool is_of_ranks);

  // Neither may have a fault.
  SizePatterns(const Json& ranks, const Json& alphas) : ranks_(compile(ranks)), alphas_(compile(alphas)) {}

  LoraSize size_of(const std::string& path, LoraSize usual) const;
  std::vector<std::string> keys_that_match_none(const std::vector<std::string>& paths) const;

 private:
  struct Entry {
    std::string key;
    std::regex pattern;
    double value;
  };
  using Entries = std::vector<Entry>;
  static Entries compile(const Json& map);

  Entries ranks_;
  Entries alphas_;
};

}  // namespace burnish
