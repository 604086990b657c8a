#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <string>
#include <string_view>

#include "base/error.h"

// These InputErrors name no file: the caller adds it.
namespace burnish {

[[noreturn]] inline void refuse_damaged(std::string_view cause) {
  throw InputError("the file is damaged or cut off ({}). Copy it again", cause);
}

// Its own type, because a Parquet page's header is of unknown length and is tried on more and more bytes.
class EndOfBytes : public InputError {
 public:
  EndOfBytes() : InputError("the file is damaged or cut off (its data ends early). Copy it again") {}
};

// Up to 8 bytes, least significant first.
inline uint64_t little_endian(std::string_view bytes) {
  uint64_t value = 0;
  for (size_t i = bytes.size(); i-- > 0;) value = value << 8 | static_cast<unsigned char>(bytes[i]);
  return value;
}

template <typename Number>
std::string fixed_width_bytes(Number value) {
  static_assert(std::endian::native == std::endian::little);
  const auto bytes = std::bit_cast<std::array<char, sizeof(Number)>>(value);
  return {bytes.begin(), bytes.end()};
}

// The bytes that ByteReader::varint reads as `value`.
inline std::string varint_bytes(uint64_t value) {
  std::string bytes;
  for (; value >= 0x80; value >>= 7) bytes += static_cast<char>(value | 0x80);
  return bytes + static_cast<char>(value);
}

// Reads forward, and never past the end.
class ByteReader {
 public:
  explicit ByteReader(std::string_view bytes = {}) : rest_(bytes) {}

  std::string_view rest() const { return rest_; }

  std::string_view take(uint64_t count) {
    if (count > rest_.size()) throw EndOfBytes();
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(count);
    return taken;
  }

  uint8_t byte() { return take(1)[0]; }
  // What follows a length of four bytes.
  std::string_view take_prefixed() { return take(little_endian(take(4))); }

  // Seven bits a byte, least significant first.
  uint64_t varint() {
    uint64_t value = 0;
    for (int shift = 0; shift < 64; shift += 7) {
      const uint8_t next = byte();
      value |= uint64_t{next & 0x7fU} << shift;
      if (next < 0x80) return value;
    }
    refuse_damaged("a number has no end");
  }

  // A varint whose lowest bit is the sign.
  int64_t zigzag() {
    const uint64_t value = varint();
    return static_cast<int64_t>(value >> 1 ^ -(value & 1));
  }

 private:
  std::string_view rest_;
};

}  // namespace burnish
