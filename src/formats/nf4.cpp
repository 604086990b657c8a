#include "formats/nf4.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "base/tensor.h"

namespace burnish {
namespace {

// Quantiles of a normal distribution, scaled to [-1, 1] (Dettmers et al., QLoRA, appendix E).
constexpr std::array<float, 16> kNf4Levels = {
    -1.0F,      -0.6961928F, -0.52507305F, -0.3949175F, -0.28444138F, -0.18477343F, -0.091050036F, 0.0F,
    0.0795803F, 0.1609302F,  0.2461123F,   0.33791524F, 0.44070983F,  0.562617F,    0.72295684F,   1.0F};

// bitsandbytes' "dynamic" 8-bit levels: 0, 1, and 2^d evenly spaced values of each sign in decade d of seven.
std::array<float, 256> dynamic_levels() {
  std::array<float, 256> levels{0, 1};
  size_t count = 2;
  for (int decade = 0; decade < 7; ++decade) {
    for (int i = 0; i < 1 << decade; ++i) {
      const double level = (0.1 + 0.9 * (i + 0.5) / (1 << decade)) * std::pow(10.0, decade - 6);
      levels[count++] = static_cast<float>(level);
      levels[count++] = static_cast<float>(-level);
    }
  }
  std::sort(levels.begin(), levels.end());
  return levels;
}

// Finds the nearest NF4 level with one look-up and one comparison: no bin holds two boundaries.
class Nf4Rounder {
 public:
  Nf4Rounder() {
    for (int code = 0; code < 15; ++code) upper_bound_[code] = (kNf4Levels[code] + kNf4Levels[code + 1]) / 2;
    upper_bound_[15] = INFINITY;
    for (int bin = 0, code = 0; bin <= 2 * kBinsPerUnit; ++bin) {
      while (upper_bound_[code] < static_cast<float>(bin) / kBinsPerUnit - 1) ++code;
      lowest_code_[bin] = code;
    }
  }

  uint8_t operator()(float value) const {
    value = std::min(1.0F, std::max(-1.0F, value));  // in this order, NaN becomes -1
    const uint8_t code = lowest_code_[static_cast<int>((value + 1) * kBinsPerUnit)];
    return code + (value > upper_bound_[code] ? 1 : 0);
  }

  // The level below `value` or the one above, the nearer being the likelier. `chance` is uniform in [0, 1).
  uint8_t operator()(float value, float chance) const {
    const int nearest = (*this)(value);
    const int below = std::clamp(value < kNf4Levels[nearest] ? nearest - 1 : nearest, 0, 14);
    const float gap = kNf4Levels[below + 1] - kNf4Levels[below];
    return below + (value - kNf4Levels[below] > chance * gap ? 1 : 0);
  }

 private:
  static constexpr int kBinsPerUnit = 32;
  std::array<float, 16> upper_bound_{};
  std::array<uint8_t, 2 * kBinsPerUnit + 1> lowest_code_{};
};

// NaN if any value is: as integers, magnitudes keep their order and NaN is the largest.
float largest_magnitude(std::span<const float> values) {
  int32_t largest = 0;
  for (const float value : values) largest = std::max(largest, std::bit_cast<int32_t>(value) & 0x7fffffff);
  return std::bit_cast<float>(largest);
}

float reciprocal_of(float scale) { return 1 / std::max(scale, 1e-38F); }

void nest_scales(std::vector<float> scales, Nf4Matrix& matrix) {
  const auto& levels = matrix.scale_levels = dynamic_levels();
  matrix.scale_offset = std::accumulate(scales.begin(), scales.end(), 0.0) / std::ssize(scales);
  for (float& scale : scales) scale -= matrix.scale_offset;
  for (size_t first = 0; first < scales.size(); first += matrix.blocks.nested_size) {
    const std::span block(&scales[first], std::min<size_t>(matrix.blocks.nested_size, scales.size() - first));
    matrix.scales.push_back(largest_magnitude(block));
    for (const float scale : block) {
      const float value = scale * reciprocal_of(matrix.scales.back());
      const auto* above = std::lower_bound(levels.begin() + 1, levels.end() - 1, value);
      matrix.scale_codes.push_back(above - levels.begin() - (value > (above[-1] + above[0]) / 2 ? 0 : 1));
    }
  }
}

}  // namespace

void Nf4Matrix::widen(int64_t first, std::span<float> values) const {
  const int64_t end = first + std::ssize(values);
  for (int64_t at = first; at < end;) {
    const int64_t block = at / blocks.size;
    const float block_scale = scale(block);
    for (const int64_t block_end = std::min(end, (block + 1) * blocks.size); at < block_end; ++at)
      values[at - first] = levels[code(at)] * block_scale;
  }
}

Nf4Matrix quantize_nf4(int64_t rows, int64_t columns, const ElementReader& read, std::optional<Random> dice,
                       bool nests_scales) {
  constexpr int64_t kBlock = Nf4Blocks{}.size;
  const int64_t size = rows * columns;
  Nf4Matrix matrix{.rows = rows, .columns = columns, .levels = kNf4Levels};
  matrix.codes.resize(round_up(size, kBlock) / 2);
  std::vector<float> scales(divide_up(size, kBlock));
  std::vector<float> values(kBlock * 1024);
  const Nf4Rounder round;
  for (int64_t first = 0; first < size; first += std::ssize(values)) {
    const int64_t count = std::min(std::ssize(values), size - first);
    read(first, std::span(values).first(count));
    std::fill(values.begin() + count, values.end(), 0);
    for (int64_t at = 0; at < count; at += kBlock) {
      const std::span block(&values[at], kBlock);
      const float reciprocal = reciprocal_of(scales[(first + at) / kBlock] = largest_magnitude(block));
      uint8_t* codes = &matrix.codes[(first + at) / 2];
      const auto code = [&](int64_t i) {
        const float value = block[i] * reciprocal;
        return dice ? round(value, dice->uniform(first + at + i)) : round(value);
      };
      for (int64_t i = 0; i < kBlock; i += 2) codes[i / 2] = code(i) << 4 | code(i + 1);
    }
  }
  matrix.codes.resize(divide_up(size, 2));
  if (nests_scales) {
    nest_scales(std::move(scales), matrix);
  } else {
    matrix.blocks.nested_size = 0;
    matrix.scales = std::move(scales);
  }
  return matrix;
}

}  // namespace burnish
