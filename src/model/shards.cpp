#include "model/shards.h"

#include <algorithm>
#include <numeric>

namespace burnish {

WeightShards::WeightShards(Ranks ranks, std::span<const uint64_t> sizes, Routes routes)
    : ranks_(std::move(ranks)), routes_(std::move(routes)) {
  std::vector<uint64_t> loads(ranks_.mesh().fsdp);
  for (const uint64_t size : sizes) {
    const auto lightest = std::ranges::min_element(loads);
    bundles_.push_back({static_cast<int>(lightest - loads.begin()), static_cast<int64_t>(size), *lightest});
    *lightest += size;
  }
  share_bytes_ = std::ranges::max(loads);
  const uint64_t window = loads.size() > 1 ? std::ranges::max(sizes) : 0;
  const int windows = owners_take_turns() ? 1 : 2;
  bytes_ = share_bytes_ + windows * window;
  for (size_t i = 0; i < sizes.size(); ++i)
    bundles_[i].offset = owns(i) ? bundles_[i].offset_in_share : share_bytes_ + i % windows * window;
}

WeightShards::Routes WeightShards::routes_of_layers(size_t layers) {
  std::vector<size_t> forward(layers);
  std::iota(forward.begin(), forward.end(), 0);
  return {{Walk::kForward, forward}, {Walk::kBackward, {forward.rbegin(), forward.rend()}}};
}

// Then a rank computes with a bundle of its own whenever another is arriving, and one window is enough.
bool WeightShards::owners_take_turns() const {
  const auto same_owner = [&](size_t one, size_t next) {
    return bundles_[one].owner == bundles_[next].owner;
  };
  return ranks_.mesh().fsdp == 2 && std::ranges::all_of(routes_, [&](const auto& route) {
           return std::ranges::adjacent_find(route.second, same_owner) == route.second.end();
         });
}

// Parts of a layer vote too, though they always agree. It shows that all have come, and so none of them will
// leave a GPU waiting in a collective when the job is stopped between passes.
void WeightShards::begin(Walk walk) {
  constexpr int kChoices = static_cast<int>(Walk::kNone) + 1;
  for (;;) {
    return_gradient();
    const auto chosen = static_cast<Walk>(ranks_.lowest_choice(static_cast<int>(walk), kChoices));
    if (chosen == Walk::kNone || ranks_.mesh().fsdp == 1) return;
    ahead_ = route(chosen);
    adds_gradients_ = gradient_address_ != 0 && chosen <= Walk::kEmbeddingBackward && chosen != Walk::kHead;
    send_for_next();
    if (chosen == walk) return;
    while (!ahead_.empty()) advance();
  }
}

void WeightShards::advance() {
  if (ahead_.empty()) return;
  ranks_.finish_fetch();
  return_gradient();
  if (adds_gradients_) owed_ = ahead_.front();
  ahead_ = ahead_.subspan(1);
  if (!ahead_.empty()) send_for_next();
}

void WeightShards::send_for_next() {
  const Bundle& next = bundles_[ahead_.front()];
  ranks_.start_fetch({address_ + next.offset, DType::kU8, 1, next.bytes, next.bytes}, next.owner);
}

void WeightShards::return_gradient() {
  if (!owed_) return;
  const Bundle& bundle = bundles_[*owed_];
  owed_.reset();
  const int64_t count = bundle.bytes / size_of(DType::kF32);
  ranks_.reduce({gradient_address_ + bundle.offset, DType::kF32, 1, count, count}, bundle.owner);
}

}  // namespace burnish
