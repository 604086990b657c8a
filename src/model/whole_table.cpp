#include "model/whole_table.h"

#include <numeric>

namespace burnish {
namespace {

// Calls visit(slice, rows, places), with the last two as op::GatherRows takes them.
void for_each_table_slice(Device& device, const ParameterSet& set, const Tensor& table, Walk walk,
                          const Tensor& tokens, const auto& visit) {
  if (set.shards() == nullptr) return visit(table, tokens, Tensor{});
  const auto scope = device.scope();
  const std::vector<int32_t> ids = device.download<int32_t>(tokens);
  std::vector<int32_t> places(ids.size());
  std::iota(places.begin(), places.end(), 0);
  const Tensor each = device.copy_of(places);
  const Tensor in_slice = device.tensor_like(each);
  set.for_each_slice(table, walk, [&](int64_t first, const Tensor& slice) {
    for (size_t i = 0; i < ids.size(); ++i)
      places[i] = ids[i] >= first && ids[i] < first + slice.rows ? static_cast<int32_t>(ids[i] - first) : -1;
    device.upload(places, in_slice);
    visit(slice, each, in_slice);
  });
}

}  // namespace

void gather_table_rows(Device& device, const ParameterSet& set, const Tensor& table, Walk walk,
                       const Tensor& tokens, const Tensor& y) {
  for_each_table_slice(device, set, table, walk, tokens,
                       [&](const Tensor& slice, const Tensor& rows, const Tensor& places) {
                         device.run(op::GatherRows{slice, rows, y, places});
                       });
}

void scatter_table_rows(Device& device, const Gradient& gradient, const Tensor& table, Walk walk,
                        const Tensor& tokens, const Tensor& dy) {
  for_each_table_slice(device, *gradient.set, table, walk, tokens,
                       [&](const Tensor& slice, const Tensor& rows, const Tensor& places) {
                         device.run(op::ScatterRows{dy, rows, gradient.of(slice), places});
                       });
}

}  // namespace burnish
