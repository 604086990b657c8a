#pragma once

#include <cstdint>
#include <vector>

namespace burnish {

struct ImageSize {
  int32_t height = 0;
  int32_t width = 0;

  int64_t area() const { return int64_t{height} * width; }
  bool operator==(const ImageSize&) const = default;
};

// Rows from the top down, of pixels from the left, of red, green and blue.
struct Pixels {
  static constexpr int64_t kChannels = 3;

  Pixels() = default;
  explicit Pixels(ImageSize its_size) : size(its_size), values(its_size.area() * kChannels) {}

  uint8_t* at(int64_t row, int64_t column = 0) { return &values[(row * size.width + column) * kChannels]; }
  const uint8_t* at(int64_t row, int64_t column = 0) const {
    return &values[(row * size.width + column) * kChannels];
  }

  ImageSize size;
  std::vector<uint8_t> values;
};

}  // namespace burnish
