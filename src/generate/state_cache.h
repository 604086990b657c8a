#pragma once

#include <optional>
#include <vector>

#include "device/device.h"
#include "generate/limits.h"
#include "generate/page_pool.h"

namespace burnish {

// The states of the recurrent layers: a slot for each running sequence, and a few for snapshots.
//
// A state cannot be cut back to an earlier token, as keys can. So a sequence leaves a copy where its prompt's
// last full page ends, under that page's name. Other samples of the prompt, and a conversation's next turn,
// start from that.
class StateCache {
 public:
  StateCache(Device& device, const GeneratorLimits& limits);

  // Takes room for one layer's states from the device's current scope.
  Tensor add_layer(int64_t state_size);

  bool has_snapshot(PageName name) const { return snapshots_.find(name).has_value(); }
  // Takes a slot, which starts from a snapshot or from zeros. The result is for the sequence's first pass.
  StateSlots open(std::optional<PageName> snapshot);
  // The slots of the pass after one that had these.
  StateSlots after(StateSlots used) const { return {used.to, takes_turns_ ? used.to ^ 1 : used.to}; }
  // Copies the state that a pass with these slots would start from.
  void take_snapshot(StateSlots slots, PageName name);
  void close(StateSlots slots) { free_.push_back(takes_turns_ ? slots.to & ~1 : slots.to); }
  void forget() { snapshots_.forget_names(); }

 private:
  void copy(int64_t from, int64_t to) const;

  Device& device_;
  // A pass that overflowed in fp16 is done again, so it must leave the state that it started from. A sequence
  // then has two neighbouring slots, which it uses in turn.
  bool takes_turns_;
  int64_t first_snapshot_;
  int64_t slots_;
  PagePool snapshots_;
  std::vector<int32_t> free_;
  std::vector<Tensor> layers_;
};

}  // namespace burnish
