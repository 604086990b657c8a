#include "train/parameter_drift.h"

#include <cmath>

namespace burnish {

CountSketch count_sketch_of(const Device& device, const ParameterSet& parameters) {
  constexpr Random kHash(0, Random::Stream::kData);
  CountSketch sums(1024);
  for_each_piece(parameters.values(), [&](const Tensor& piece, int64_t first) {
    const std::vector<float> values = device.download(piece);
    for (size_t i = 0; i < values.size(); ++i) {
      const uint64_t bits = kHash.bits(first + i);
      sums[(bits >> 1) & 1023] += static_cast<double>(static_cast<int>(bits & 1) * 2 - 1) * values[i];
    }
  });
  return sums;
}

double estimate_distance(const CountSketch& a, const CountSketch& b) {
  double squares = 0;
  for (size_t i = 0; i < a.size(); ++i) squares += std::pow(a[i] - (i < b.size() ? b[i] : 0), 2);
  return std::sqrt(squares);
}

}  // namespace burnish
