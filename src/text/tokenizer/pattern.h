#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "text/tokenizer.h"

namespace burnish::tokenizing {

// A string or a regular expression to look for. Threads may share one.
class Pattern {
 public:
  // `text` must not be empty.
  static Pattern literal(std::string text);
  // `source` is in Oniguruma's dialect, as in tokenizer.json. An InputError that starts with `where`
  // refuses what is malformed, and what PCRE2 would read differently.
  static Pattern regex(const std::string& source, const std::string& where);

  // The matches in valid UTF-8, from left to right and without overlaps.
  std::vector<ByteSpan> find_all(std::string_view text) const;

 private:
  class Regex;

  std::string literal_;
  std::shared_ptr<const Regex> regex_;
};

// PCRE2's words for one of its error codes.
std::string pcre2_message(int error);

}  // namespace burnish::tokenizing
