#pragma once

#include <cstddef>
#include <cstdint>
#include <iterator>
#include <string>
#include <string_view>

#include "text/tokenizer/utf8.h"

namespace burnish::jinja {

// Python's strings are code points; ours are UTF-8. A "character" is the bytes of one code point. Text that
// is not UTF-8 is still safe to pass: it is cut before each byte that is not a continuation.

std::string_view first_character(std::string_view text);
std::string_view last_character(std::string_view text);
int64_t count_characters(std::string_view text);
// Where the character numbered `index` starts, or the size of `text` if it has too few.
size_t character_offset(std::string_view text, int64_t index);

// for (std::string_view character : Characters(text))
class Characters {
 public:
  explicit Characters(std::string_view text) : rest_(text) {}

  Characters begin() const { return *this; }
  std::default_sentinel_t end() const { return {}; }
  std::string_view operator*() const { return first_character(rest_); }
  void operator++() { rest_.remove_prefix(first_character(rest_).size()); }
  bool operator==(std::default_sentinel_t /*end*/) const { return rest_.empty(); }

 private:
  std::string_view rest_;
};

// U+FFFD if `character` is malformed.
char32_t code_point(std::string_view character);
using tokenizing::to_utf8;
bool is_scalar_value(int64_t code);

// As Python's str methods classify them.
bool is_space(char32_t code);
bool is_line_break(char32_t code);
bool is_letter(char32_t code);
bool is_decimal(char32_t code);
bool is_digit(char32_t code);
bool is_numeric(char32_t code);
bool is_alphanumeric(char32_t code);
bool is_printable(char32_t code);
bool is_upper(char32_t code);
bool is_lower(char32_t code);
bool is_cased(char32_t code);

// One character may become several: "ß" is "SS" in upper case.
std::string upper_case(char32_t code);
std::string title_case(char32_t code);
std::string lower_case(char32_t code);
std::string folded_case(char32_t code);

std::string_view strip_leading_space(std::string_view text);
std::string_view strip_trailing_space(std::string_view text);

}  // namespace burnish::jinja
