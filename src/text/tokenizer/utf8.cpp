#include "text/tokenizer/utf8.h"

#include <utf8proc.h>

#include <array>
#include <cstdint>

namespace burnish::tokenizing {
namespace {

struct ByteAlphabet {
  std::array<char16_t, 256> characters{};
  std::array<int16_t, 256 + 68> bytes{};
};

// Visible Latin-1 characters stand for themselves. The other 68 bytes take U+0100 onwards, in order.
constexpr ByteAlphabet kByteAlphabet = [] {
  ByteAlphabet alphabet;
  alphabet.bytes.fill(-1);
  int spare = 256;
  for (int byte = 0; byte < 256; ++byte) {
    const bool visible = (byte > 0x20 && byte < 0x7f) || (byte > 0xa0 && byte != 0xad);
    const int code = visible ? byte : spare++;
    alphabet.characters[byte] = static_cast<char16_t>(code);
    alphabet.bytes[code] = static_cast<int16_t>(byte);
  }
  return alphabet;
}();

}  // namespace

std::string to_utf8(char32_t code) {
  std::array<utf8proc_uint8_t, 4> bytes{};
  const auto length = utf8proc_encode_char(static_cast<utf8proc_int32_t>(code), bytes.data());
  return {bytes.begin(), bytes.begin() + length};
}

char32_t byte_to_character(unsigned char byte) { return kByteAlphabet.characters[byte]; }

int character_to_byte(char32_t code) {
  return code < kByteAlphabet.bytes.size() ? kByteAlphabet.bytes[code] : -1;
}

}  // namespace burnish::tokenizing
