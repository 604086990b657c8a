#include "image/orientation.h"

#include <algorithm>

namespace burnish {

// EXIF data is a TIFF file: a byte order, the offset of a directory, and there a count of 12-byte entries.
int orientation_in(std::string_view exif) {
  constexpr uint64_t kOrientationTag = 0x112;
  constexpr uint64_t kLongType = 4;  // the standard asks for 16 bits, and some phones write 32
  if (exif.starts_with(kExifHeader)) exif.remove_prefix(kExifHeader.size());
  const bool is_big_endian = exif.starts_with("MM");
  const auto number = [&](uint64_t offset, uint64_t bytes) {
    uint64_t value = 0;
    for (uint64_t i = 0; i < bytes && offset + bytes <= exif.size(); ++i)
      value = value << 8 | static_cast<uint8_t>(exif[offset + (is_big_endian ? i : bytes - 1 - i)]);
    return value;
  };
  const uint64_t directory = number(4, 4);
  for (uint64_t i = 0; i < number(directory, 2); ++i) {
    const uint64_t entry = directory + 2 + 12 * i;
    if (number(entry, 2) != kOrientationTag) continue;
    const uint64_t value = number(entry + 8, number(entry + 2, 2) == kLongType ? 4 : 2);
    return value >= 1 && value <= 8 ? static_cast<int>(value) : 1;
  }
  return 1;
}

Pixels upright(Pixels stored, int orientation) {
  if (orientation == 1) return stored;
  const bool transposes = orientation >= 5;
  const bool from_right = orientation == 2 || orientation == 3 || orientation >= 7;
  const bool from_bottom = orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
  const auto [height, width] = stored.size;
  Pixels turned(transposes ? ImageSize{width, height} : stored.size);
  for (int32_t row = 0; row < height; ++row) {
    for (int32_t column = 0; column < width; ++column) {
      std::copy_n(stored.at(from_bottom ? height - 1 - row : row, from_right ? width - 1 - column : column),
                  Pixels::kChannels, transposes ? turned.at(column, row) : turned.at(row, column));
    }
  }
  return turned;
}

}  // namespace burnish
