#include "image/resampling.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

namespace burnish {
namespace {

// Weights are fixed-point numbers. This leaves 8 bits for a value, and 2 for the sign and for overshoot.
constexpr int kWeightBits = 22;
constexpr int32_t kHalfStep = 1 << (kWeightBits - 1);

double radius_of(Resampling filter) {
  return filter == Resampling::kLanczos ? 3 : filter == Resampling::kBicubic ? 2 : 1;
}

double filter_weight(Resampling filter, double offset) {
  const double x = std::abs(offset);
  const auto sinc = [](double turns) {
    return std::sin(turns * std::numbers::pi) / (turns * std::numbers::pi);
  };
  if (x >= radius_of(filter)) return 0;
  if (filter == Resampling::kBilinear) return 1 - x;
  if (filter == Resampling::kLanczos) return x == 0 ? 1 : sinc(x) * sinc(x / 3);
  return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : (((x - 5) * x + 8) * x - 4) * -0.5;  // Keys' cubic
}

// An output's weights on the inputs from `first` on.
struct Taps {
  int64_t first = 0;
  std::vector<int32_t> weights;
};

// A filter that shrinks is widened by as much, which keeps out aliasing.
Taps taps_of(int64_t output, int64_t inputs, int64_t outputs, Resampling filter) {
  const double step = static_cast<double>(inputs) / static_cast<double>(outputs);
  const double widening = std::max(1.0, step);
  const double center = (static_cast<double>(output) + 0.5) * step;
  const double reach = radius_of(filter) * widening;
  Taps taps{std::max<int64_t>(0, std::floor(center - reach + 0.5))};
  std::vector<double> exact(std::min<int64_t>(inputs, std::floor(center + reach + 0.5)) - taps.first);
  for (int64_t i = 0; i < std::ssize(exact); ++i)
    exact[i] = filter_weight(filter, (static_cast<double>(taps.first + i) - center + 0.5) / widening);
  const double total = std::accumulate(exact.begin(), exact.end(), 0.0);
  for (const double weight : exact) taps.weights.push_back(std::lround(weight / total * (1 << kWeightBits)));
  return taps;
}

uint8_t rounded_byte(int32_t sum) { return std::clamp(sum >> kWeightBits, 0, 255); }

Pixels with_width(const Pixels& pixels, int32_t width, Resampling filter) {
  std::vector<Taps> columns(width);
  for (int32_t i = 0; i < width; ++i) columns[i] = taps_of(i, pixels.size.width, width, filter);
  Pixels result({pixels.size.height, width});
  uint8_t* next = result.at(0);
  for (int32_t row = 0; row < pixels.size.height; ++row) {
    for (const Taps& taps : columns) {
      int32_t sums[Pixels::kChannels] = {kHalfStep, kHalfStep, kHalfStep};
      const uint8_t* input = pixels.at(row, taps.first);
      for (const int32_t weight : taps.weights) {
        for (int32_t& sum : sums) sum += weight * *input++;
      }
      for (const int32_t sum : sums) *next++ = rounded_byte(sum);
    }
  }
  return result;
}

Pixels with_height(const Pixels& pixels, int32_t height, Resampling filter) {
  Pixels result({height, pixels.size.width});
  std::vector<int32_t> sums;
  for (int32_t row = 0; row < height; ++row) {
    const Taps taps = taps_of(row, pixels.size.height, height, filter);
    sums.assign(pixels.size.width * Pixels::kChannels, kHalfStep);
    for (const uint8_t* input = pixels.at(taps.first); const int32_t weight : taps.weights) {
      for (int32_t& sum : sums) sum += weight * *input++;
    }
    std::ranges::transform(sums, result.at(row), rounded_byte);
  }
  return result;
}

}  // namespace

// Rounding makes the order of the two passes matter. As in Pillow 13, the width comes first unless the height
// shrinks by more than twice as much.
Pixels resize(const Pixels& pixels, ImageSize size, Resampling filter) {
  const auto [height, width] = pixels.size;
  if (pixels.size == size) return pixels;
  if (width == size.width) return with_height(pixels, size.height, filter);
  if (height == size.height) return with_width(pixels, size.width, filter);
  if (height - size.height > std::max(0, 2 * (width - size.width)))
    return with_width(with_height(pixels, size.height, filter), size.width, filter);
  return with_height(with_width(pixels, size.width, filter), size.height, filter);
}

}  // namespace burnish
