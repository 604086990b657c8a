#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace burnish::tokenizing {

struct Character {
  char32_t code = 0;
  size_t length = 0;
};

// `text` must be valid UTF-8 and not empty.
inline Character first_character(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text[0]);
  if (lead < 0x80) return {lead, 1};
  const size_t length = lead < 0xe0 ? 2 : lead < 0xf0 ? 3 : 4;
  char32_t code = lead & (0x7f >> length);
  for (size_t i = 1; i < length; ++i) code = code << 6 | (text[i] & 0x3f);
  return {code, length};
}

inline Character last_character(std::string_view text) {
  size_t start = text.size() - 1;
  while ((text[start] & 0xc0) == 0x80) --start;
  return first_character(text.substr(start));
}

std::string to_utf8(char32_t code);

// Byte-level BPE spells each byte as a visible character. These are the two directions of GPT-2's alphabet;
// a character outside it gives -1.
char32_t byte_to_character(unsigned char byte);
int character_to_byte(char32_t code);

}  // namespace burnish::tokenizing
