#include "report/intervals.h"

#include <gtest/gtest.h>

#include <vector>

namespace burnish {
namespace {

Interval interval_over(const std::vector<double>& values) {
  RowMean mean;
  for (const double value : values) mean.add(value);
  return mean.interval();
}

// Wilson's bound for n of n is n / (n + z^2).
TEST(Intervals, TwentyPassesLeaveRoomForFailures) {
  const Interval interval = interval_over(std::vector(20, 1.0));

  EXPECT_NEAR(interval.low, 0.83887, 1e-5);
  EXPECT_EQ(interval.high, 1);
}

TEST(Intervals, OtherRewardsGetTheNormalInterval) {
  const Interval interval = interval_over({0, 1, 2, 1});

  EXPECT_NEAR(interval.low, 0.19985, 1e-5);
  EXPECT_NEAR(interval.high, 1.80015, 1e-5);
}

}  // namespace
}  // namespace burnish
