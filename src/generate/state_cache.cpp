#include "generate/state_cache.h"

namespace burnish {
namespace {

// A prompt that is sampled more than once usually has at least this many samples.
constexpr int64_t kSequencesPerSnapshot = 4;

}  // namespace

StateCache::StateCache(Device& device, const GeneratorLimits& limits)
    : device_(device),
      takes_turns_(device.may_overflow()),
      first_snapshot_(limits.sequences * (takes_turns_ ? 2 : 1)),
      slots_(first_snapshot_ + divide_up(limits.sequences, kSequencesPerSnapshot)),
      snapshots_(slots_ - first_snapshot_) {
  for (int32_t slot = 0; slot < first_snapshot_; slot += takes_turns_ ? 2 : 1) free_.push_back(slot);
}

Tensor StateCache::add_layer(int64_t state_size) {
  return layers_.emplace_back(device_.tensor(slots_, state_size, MemoryUse::kKvCache));
}

void StateCache::copy(int64_t from, int64_t to) const {
  for (const Tensor& states : layers_)
    device_.run(op::Copy{states.slice_rows(from, 1), states.slice_rows(to, 1)});
}

StateSlots StateCache::open(std::optional<PageName> snapshot) {
  const StateSlots fresh{-1, free_.back()};
  free_.pop_back();
  if (!snapshot) return fresh;
  copy(first_snapshot_ + *snapshots_.find(*snapshot), fresh.to);
  return after(fresh);
}

void StateCache::take_snapshot(StateSlots slots, PageName name) {
  if (has_snapshot(name)) return;
  const int32_t place = snapshots_.take();
  copy(slots.from, first_snapshot_ + place);
  snapshots_.name(place, name);
  snapshots_.release(place);
}

}  // namespace burnish
