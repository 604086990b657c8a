#pragma once

#include <cmath>
#include <numeric>
#include <span>

namespace burnish {

struct SampleStatistics {
  double mean = 0;
  double deviation = 0;  // the sample standard deviation; 0 for one value
  double error = 0;      // the standard error of the mean
};

inline SampleStatistics statistics_of(std::span<const double> values) {
  const auto count = static_cast<double>(values.size());
  const double mean = std::accumulate(values.begin(), values.end(), 0.0) / count;
  double squares = 0;
  for (const double value : values) squares += (value - mean) * (value - mean);
  const double deviation = count > 1 ? std::sqrt(squares / (count - 1)) : 0;
  return {mean, deviation, deviation / std::sqrt(count)};
}

}  // namespace burnish
