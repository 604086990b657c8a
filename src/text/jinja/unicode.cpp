#include "text/jinja/unicode.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>

#include "text/tokenizer/unicode.h"

namespace burnish::jinja {
namespace {

bool continues_character(char byte) { return (byte & 0xc0) == 0x80; }

bool in_categories(char32_t code, utf8proc_category_t first, utf8proc_category_t last) {
  const utf8proc_category_t category = utf8proc_category(code);
  return category >= first && category <= last;
}

// utf8proc maps case one to one. The letters that expand in upper case are those that expand when folded.
std::string raise_case(char32_t code, utf8proc_int32_t (*convert)(utf8proc_int32_t), bool only_first) {
  if (code < 0x80 || is_upper(code)) return to_utf8(convert(code));
  const std::string folded = folded_case(code);
  if (count_characters(folded) == 1) return to_utf8(convert(code));
  std::string result;
  for (const std::string_view character : Characters(folded)) {
    const char32_t part = code_point(character);
    result += to_utf8(only_first && !result.empty() ? part : convert(part));
  }
  return result;
}

}  // namespace

std::string_view first_character(std::string_view text) {
  size_t size = 1;
  while (size < text.size() && continues_character(text[size])) ++size;
  return text.substr(0, size);
}

std::string_view last_character(std::string_view text) {
  size_t start = text.empty() ? 0 : text.size() - 1;
  while (start > 0 && continues_character(text[start])) --start;
  return text.substr(start);
}

int64_t count_characters(std::string_view text) {
  if (text.empty()) return 0;
  return std::ssize(text) - std::count_if(text.begin() + 1, text.end(), continues_character);
}

size_t character_offset(std::string_view text, int64_t index) {
  size_t offset = 0;
  for (; index > 0 && offset < text.size(); --index) offset += first_character(text.substr(offset)).size();
  return offset;
}

char32_t code_point(std::string_view character) {
  utf8proc_int32_t code = 0;
  const auto* bytes = reinterpret_cast<const utf8proc_uint8_t*>(character.data());
  return utf8proc_iterate(bytes, std::ssize(character), &code) > 0 ? code : 0xfffd;
}

bool is_scalar_value(int64_t code) {
  return code >= 0 && code <= 0x10ffff && (code < 0xd800 || code > 0xdfff);
}

bool is_space(char32_t code) { return tokenizing::is_white_space(code) || (code >= 0x1c && code <= 0x1f); }

bool is_line_break(char32_t code) {
  return (code >= '\n' && code <= '\r') || (code >= 0x1c && code <= 0x1e) || code == 0x85 || code == 0x2028 ||
         code == 0x2029;
}

bool is_letter(char32_t code) { return in_categories(code, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LO); }
bool is_decimal(char32_t code) { return utf8proc_category(code) == UTF8PROC_CATEGORY_ND; }
bool is_numeric(char32_t code) { return in_categories(code, UTF8PROC_CATEGORY_ND, UTF8PROC_CATEGORY_NO); }
bool is_alphanumeric(char32_t code) { return is_letter(code) || is_numeric(code); }

bool is_digit(char32_t code) {
  const auto form = utf8proc_get_property(code)->decomp_type;
  const bool raised_or_lowered = form == UTF8PROC_DECOMP_TYPE_SUPER || form == UTF8PROC_DECOMP_TYPE_SUB;
  return is_decimal(code) || (is_numeric(code) && raised_or_lowered);
}

bool is_printable(char32_t code) {
  return code == ' ' || in_categories(code, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_SO);
}

bool is_upper(char32_t code) { return utf8proc_category(code) == UTF8PROC_CATEGORY_LU; }
bool is_lower(char32_t code) { return utf8proc_category(code) == UTF8PROC_CATEGORY_LL; }
bool is_cased(char32_t code) { return in_categories(code, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LT); }

std::string upper_case(char32_t code) { return raise_case(code, utf8proc_toupper, false); }
std::string title_case(char32_t code) { return raise_case(code, utf8proc_totitle, true); }

std::string lower_case(char32_t code) {
  return code == U'İ' ? folded_case(code) : to_utf8(utf8proc_tolower(code));  // it keeps its dot
}

std::string folded_case(char32_t code) {
  std::array<utf8proc_int32_t, 4> parts{};  // folding gives three at most
  const auto count = utf8proc_decompose_char(code, parts.data(), parts.size(), UTF8PROC_CASEFOLD, nullptr);
  std::string result;
  for (utf8proc_ssize_t i = 0; i < count; ++i) result += to_utf8(parts.at(i));
  return result;
}

std::string_view strip_leading_space(std::string_view text) {
  while (!text.empty() && is_space(code_point(text))) text.remove_prefix(first_character(text).size());
  return text;
}

std::string_view strip_trailing_space(std::string_view text) {
  while (!text.empty() && is_space(code_point(last_character(text)))) {
    text.remove_suffix(last_character(text).size());
  }
  return text;
}

}  // namespace burnish::jinja
