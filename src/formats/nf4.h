#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "base/random.h"

namespace burnish {

struct Nf4Blocks {
  int64_t size = 64;          // elements that share a scale
  int64_t nested_size = 256;  // scales that share a nested scale; 0 if the scales are plain floats

  bool operator==(const Nf4Blocks&) const = default;
};

// A matrix in bitsandbytes' 4-bit NormalFloat. Blocks run over the row-major elements, across rows.
struct Nf4Matrix {
  int64_t rows = 0;
  int64_t columns = 0;
  Nf4Blocks blocks;
  std::array<float, 16> levels{};
  std::vector<uint8_t> codes;  // two elements a byte, the first in the high half
  std::vector<float> scales;   // one a block; if nested, one for each nested block

  // If nested ("double quantization"), a block's scale is itself quantized, to 8 bits.
  std::vector<uint8_t> scale_codes;
  std::array<float, 256> scale_levels{};
  float scale_offset = 0;

  uint8_t code(int64_t element) const { return (codes[element / 2] >> (element % 2 == 0 ? 4 : 0)) & 15; }
  float scale(int64_t block) const {
    if (blocks.nested_size == 0) return scales[block];
    return scale_levels[scale_codes[block]] * scales[block / blocks.nested_size] + scale_offset;
  }
  float value(int64_t element) const { return levels[code(element)] * scale(element / blocks.size); }
  // The row-major elements from `first` on.
  void widen(int64_t first, std::span<float> values) const;
};

// Fills `values` with the matrix's row-major elements from `first` on.
using ElementReader = std::function<void(int64_t first, std::span<float> values)>;

// Quantizes as bitsandbytes does, never holding more than a little in wide form.
// With `dice`, a value goes to the level above or below it at random, so as to be right on average.
Nf4Matrix quantize_nf4(int64_t rows, int64_t columns, const ElementReader& read,
                       std::optional<Random> dice = std::nullopt, bool nests_scales = true);

}  // namespace burnish
