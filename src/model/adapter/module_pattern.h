#pragma once

#include <optional>
#include <regex>
#include <string>

#include "base/strings.h"

namespace burnish {

// As PEFT matches a name.
inline bool ends_in(const std::string& path, const std::string& name) {
  return ("." + path).ends_with("." + name);
}

// PEFT's other way to name modules: a regular expression in Python's dialect, which must match a whole path.
// Nothing if it cannot be read.
inline std::optional<std::regex> read_module_pattern(const std::string& text) {
  constexpr size_t kLongestPattern = 2000;
  if (text.size() > kLongestPattern) return std::nullopt;
  try {
    return std::regex(replace_all(replace_all(text, "\\A", "^"), "\\Z", "$"));  // or they would be letters
  } catch (const std::regex_error&) {
    return std::nullopt;
  }
}

}  // namespace burnish
