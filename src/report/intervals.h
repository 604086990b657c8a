#pragma once

// How sure a figure over rows is, at 95%.

#include <cstdint>

namespace burnish {

inline constexpr double kErrorsFor95 = 1.959964;

struct Interval {
  double low = 0;
  double high = 0;
};

// Wilson's, in percent, which stays sound near 0 and 100.
Interval interval_of_share(int64_t count, int64_t total);

struct RowMean {
  void add(double value);
  double mean() const { return sum / static_cast<double>(count); }
  // Of the normal interval; NaN for one row.
  double margin() const;
  // Wilson's for a share, where the normal one would have no width if all rows agree.
  Interval interval() const;

  int64_t count = 0;
  double sum = 0;
  double squares = 0;
  bool is_share = true;  // every value is 0 or 1
};

}  // namespace burnish
