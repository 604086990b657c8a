#include "train/parameter_drift.h"

#include <cmath>

namespace burnish {

CountSketch count_sketch_of(const Device& device, const ParameterSet& parameters) {
  constexpr Random kHash(0, Random::Stream::kData);
  return parameters.sum_once([&](Extent places) {
    CountSketch sums(1024);
    parameters.for_each_held({0, parameters.used()}, [&](Extent indices, int64_t place) {
      if (place < places.first) return;
      for_each_piece(
          parameters.values().view(place, 1, indices.count), [&](const Tensor& piece, int64_t first) {
            const std::vector<float> values = device.download(piece);
            for (size_t i = 0; i < values.size(); ++i) {
              const uint64_t bits = kHash.bits(indices.first + first + i);
              sums[(bits >> 1) & 1023] += static_cast<double>(static_cast<int>(bits & 1) * 2 - 1) * values[i];
            }
          });
    });
    return sums;
  });
}

double estimate_distance(const CountSketch& a, const CountSketch& b) {
  double squares = 0;
  for (size_t i = 0; i < a.size(); ++i) squares += std::pow(a[i] - (i < b.size() ? b[i] : 0), 2);
  return std::sqrt(squares);
}

}  // namespace burnish
