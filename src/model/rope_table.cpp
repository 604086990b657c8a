#include "model/rope_table.h"

namespace burnish {

RopeTable::RopeTable(Device& device, const RopeSpec& rope) : rope_(rope) {
  std::vector<double> both = rope.frequencies;
  both.insert(both.end(), rope.long_frequencies.begin(), rope.long_frequencies.end());
  frequencies_ = device.copy_of(both, MemoryUse::kWeights).view(0, 2, std::ssize(rope.frequencies));
  if (!rope.axes.empty()) axes_ = device.copy_of(rope.axes, MemoryUse::kWeights);
}

RopeAngles RopeTable::angles(Device& device, const Tensor& origins) const {
  const int64_t pairs = frequencies_.columns / rope_.parts;
  const auto make = [&](float growth) {
    const Tensor all = device.tensor(origins.rows, 2 * frequencies_.columns);
    for (int64_t first = 0; first < frequencies_.columns; first += pairs) {
      device.run(op::RotaryAngles{origins, frequencies_.slice_columns(first, pairs), rope_.long_after,
                                  rope_.scale, all.slice_columns(2 * first, 2 * pairs), growth,
                                  rope_.growth_period, axes_ ? axes_.slice_rows(first, pairs) : Tensor{}});
    }
    return all;
  };
  const Tensor plain = make(0);
  return {rope_.query_growth == 0 ? plain : make(rope_.query_growth), plain};
}

}  // namespace burnish
