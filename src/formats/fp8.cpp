#include "formats/fp8.h"

#include <array>
#include <cmath>
#include <cstring>

#include "base/error.h"
#include "base/tensor.h"

namespace burnish {
namespace {

// A sign, four bits of exponent with a bias of 7, and three of fraction. There is no infinity, and one NaN of
// each sign.
std::array<float, 256> e4m3_values() {
  std::array<float, 256> values{};
  for (int code = 0; code < 128; ++code) {
    const int exponent = code >> 3;
    const auto fraction = static_cast<float>(code & 7);
    values[code] = code == 127     ? NAN
                   : exponent == 0 ? std::ldexp(fraction, -9)
                                   : std::ldexp(8 + fraction, exponent - 10);
    values[code + 128] = -values[code];
  }
  return values;
}

}  // namespace

Fp8Scales::Fp8Scales(const StoredTensor& matrix, const StoredTensor& scales, const Shape& block,
                     DType wide_type)
    : type(wide_type), columns(matrix.shape[1]) {
  const int64_t count = count_elements(scales.shape);
  const Shape grid = count == 1 ? Shape{1, 1} : scales.shape;
  if (grid.size() == 2 && count > 0 && matrix.bytes > 0) {
    const bool is_stated = count > 1 && block.size() == 2;
    block_rows = is_stated ? block[0] : divide_up(matrix.shape[0], grid[0]);
    block_columns = is_stated ? block[1] : divide_up(columns, grid[1]);
  }
  if (block_rows == 0 ||
      grid != Shape{divide_up(matrix.shape[0], block_rows), divide_up(columns, block_columns)}) {
    throw InputError(
        "{} has shape {}, which is not one scale for each block of a matrix of {}. Use the config that came "
        "with these weights",
        scales.where(), format_shape(scales.shape), format_shape(matrix.shape));
  }
  values = scales.read_floats();
}

void Fp8Scales::widen(std::span<const std::byte> codes, int64_t first, std::span<std::byte> into) const {
  static const std::array<float, 256> kValues = e4m3_values();
  for (int64_t done = 0; done < std::ssize(codes);) {
    const int64_t row = (first + done) / columns;
    const int64_t column = (first + done) % columns;
    const float scale = values[row / block_rows * divide_up(columns, block_columns) + column / block_columns];
    const int64_t end =
        done + std::min({block_columns - column % block_columns, columns - column, std::ssize(codes) - done});
    for (; done < end; ++done) {
      const float weight = kValues[static_cast<uint8_t>(codes[done])] * scale;
      if (type == DType::kF32) {
        std::memcpy(&into[done * sizeof weight], &weight, sizeof weight);
      } else {
        const uint16_t half = type == DType::kBf16 ? to_bf16(weight) : to_f16(weight);
        std::memcpy(&into[done * sizeof half], &half, sizeof half);
      }
    }
  }
}

}  // namespace burnish
