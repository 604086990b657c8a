#include "model/shards.h"

#include <algorithm>

namespace burnish {

WeightShards::WeightShards(Device& device, Ranks ranks, std::span<const uint64_t> sizes, Routes routes)
    : ranks_(std::move(ranks)), bundles_(sizes.size()), routes_(std::move(routes)) {
  const auto take = [&](uint64_t bytes) { return device.tensor(1, bytes, MemoryUse::kWeights, DType::kU8); };
  const int shards = ranks_.mesh().fsdp;
  std::vector<uint64_t> loads(shards);
  std::vector<uint64_t> offsets;  // in the owner's share
  for (size_t i = 0; i < sizes.size(); ++i) {
    bundles_[i].owner = std::ranges::min_element(loads) - loads.begin();
    offsets.push_back(loads[bundles_[i].owner]);
    loads[bundles_[i].owner] += sizes[i];
  }
  // Every rank takes room for the largest share, so that one plan holds for all.
  const Tensor share = take(std::ranges::max(loads));
  const uint64_t window = shards > 1 ? std::ranges::max(sizes) : 0;
  const int count = owners_take_turns() ? 1 : 2;
  const Tensor windows = take(count * window);
  for (size_t i = 0; i < sizes.size(); ++i)
    bundles_[i].bytes =
        owns(i) ? share.view(offsets[i], 1, sizes[i]) : windows.view(i % count * window, 1, sizes[i]);
}

// Then a rank computes with a bundle of its own whenever another is arriving, and one window is enough.
bool WeightShards::owners_take_turns() const {
  const auto same_owner = [&](size_t one, size_t next) {
    return bundles_[one].owner == bundles_[next].owner;
  };
  return ranks_.mesh().fsdp == 2 && std::ranges::all_of(routes_, [&](const std::vector<size_t>& route) {
           return std::ranges::adjacent_find(route, same_owner) == route.end();
         });
}

// Parts of a layer vote too, though they always agree. It shows that all have come, and so none of them will
// leave a GPU waiting in a collective when the job is stopped between passes.
void WeightShards::begin(Walk walk) {
  constexpr int kChoices = static_cast<int>(Walk::kNone) + 1;
  for (;;) {
    const auto chosen = static_cast<Walk>(ranks_.lowest_choice(static_cast<int>(walk), kChoices));
    if (chosen == Walk::kNone || ranks_.mesh().fsdp == 1) return;
    ahead_ = route(chosen);
    send_for_next();
    if (chosen == walk) return;
    while (!ahead_.empty()) advance();
  }
}

void WeightShards::advance() {
  if (ahead_.empty()) return;
  ranks_.finish_fetch();
  ahead_ = ahead_.subspan(1);
  if (!ahead_.empty()) send_for_next();
}

void WeightShards::send_for_next() {
  const Bundle& next = bundles_[ahead_.front()];
  ranks_.start_fetch(next.bytes, next.owner);
}

}  // namespace burnish
