#include "model/adapter/size_patterns.h"

#include <algorithm>

#include "model/adapter/module_pattern.h"

namespace burnish {
namespace {

std::optional<std::regex> pattern_of_end(const std::string& key) {
  return read_module_pattern(R"((.*\.)?()" + key + ")");
}

}  // namespace

std::optional<std::string_view> SizePatterns::fault_in(const Json& map, bool is_of_ranks) {
  constexpr size_t kMostKeys = 2048;
  if (map.is_null()) return std::nullopt;
  if (!map.is_object() || map.size() > kMostKeys) return "a map of at most 2,048 names, such as {q_proj: 4}";
  for (const auto& [key, value] : map.items()) {
    if (!pattern_of_end(key)) return "keys that are names or regular expressions";
    if (is_of_ranks && !(value.is_number_integer() && value >= 1 && value <= 1 << 16))
      return "ranks that are whole numbers from 1 to 65,536";
    if (!value.is_number() || !(value > 0 && value <= 1e9)) return "values above 0";
  }
  return std::nullopt;
}

SizePatterns::Entries SizePatterns::compile(const Json& map) {
  Entries entries;
  for (const auto& [key, value] : map.items())
    entries.push_back({key, *pattern_of_end(key), value.get<double>()});
  return entries;
}

LoraSize SizePatterns::size_of(const std::string& path, LoraSize usual) const {
  const auto find = [&](const Entries& entries, double fallback) {
    for (const auto& [key, pattern, value] : entries) {
      if (std::regex_match(path, pattern)) return value;
    }
    return fallback;
  };
  return {static_cast<int64_t>(find(ranks_, static_cast<double>(usual.rank))), find(alphas_, usual.alpha)};
}

std::vector<std::string> SizePatterns::keys_that_match_none(const std::vector<std::string>& paths) const {
  std::vector<std::string> keys;
  for (const Entries* entries : {&ranks_, &alphas_}) {
    for (const Entry& entry : *entries) {
      const auto matches = [&](const std::string& path) { return std::regex_match(path, entry.pattern); };
      if (std::ranges::none_of(paths, matches) && std::ranges::count(keys, entry.key) == 0)
        keys.push_back(entry.key);
    }
  }
  return keys;
}

}  // namespace burnish
