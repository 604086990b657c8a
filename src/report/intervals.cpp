#include "report/intervals.h"

#include <algorithm>
#include <cmath>

namespace burnish {

Interval interval_of_share(int64_t count, int64_t total) {
  const double square = kErrorsFor95 * kErrorsFor95;
  const double centre = (count + square / 2) / (total + square);
  const double margin = kErrorsFor95 *
                        std::sqrt(static_cast<double>(count) * (total - count) / total + square / 4) /
                        (total + square);
  return {count == 0 ? 0 : 100 * (centre - margin), count == total ? 100 : 100 * (centre + margin)};
}

void RowMean::add(double value) {
  ++count;
  sum += value;
  squares += value * value;
  is_share = is_share && (value == 0 || value == 1);
}

double RowMean::margin() const {
  const auto rows = static_cast<double>(count);
  return count > 1 ? kErrorsFor95 * std::sqrt(std::max(0.0, squares - sum * mean()) / (rows - 1) / rows)
                   : NAN;
}

Interval RowMean::interval() const {
  if (!is_share) return {mean() - margin(), mean() + margin()};
  const Interval percent = interval_of_share(std::llround(sum), count);
  return {percent.low / 100, percent.high / 100};
}

}  // namespace burnish
