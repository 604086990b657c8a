#include "device/mesh.h"

#include <algorithm>
#include <numeric>

#include "base/strings.h"

namespace burnish {

std::string Mesh::text() const {
  std::vector<std::string> sizes;
  std::vector<std::string> axes;
  for (const auto& [axis, count] : {std::pair{"dp", dp}, {"fsdp", fsdp}, {"tp", tp}}) {
    if (count == 1) continue;
    sizes.push_back(std::to_string(count));
    axes.emplace_back(axis);
  }
  return axes.empty() ? "[[1],[dp]]" : "[[" + join(sizes, ",") + "],[" + join(axes, ",") + "]]";
}

std::vector<Mesh> meshes_of(int ranks) {
  std::vector<Mesh> meshes;
  for (int tp = 1; tp <= ranks; ++tp) {
    for (int fsdp = 1; ranks % tp == 0 && fsdp <= ranks / tp; ++fsdp) {
      if (ranks / tp % fsdp == 0) meshes.push_back({ranks / tp / fsdp, fsdp, tp});
    }
  }
  return meshes;
}

std::vector<size_t> deal(std::span<const int64_t> costs, int hands, int hand) {
  std::vector<size_t> items(costs.size());
  std::iota(items.begin(), items.end(), 0);
  std::ranges::sort(items, {}, [&](size_t item) { return std::pair(-costs[item], item); });
  std::vector<int64_t> loads(hands);
  std::vector<size_t> dealt;
  for (const size_t item : items) {
    const auto lightest = std::ranges::min_element(loads);
    *lightest += costs[item];
    if (lightest - loads.begin() == hand) dealt.push_back(item);
  }
  std::ranges::sort(dealt);
  return dealt;
}

}  // namespace burnish
