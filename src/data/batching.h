#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "data/dataset.h"
#include "data/packing.h"
#include "device/batch.h"

namespace burnish {

// Which examples each optimizer step takes. It is a function of the step alone, so it needs no state.
struct StepOrder {
  int64_t examples = 0;
  int64_t rows_per_step = 0;
  std::optional<uint64_t> shuffle_seed;
  std::shared_ptr<const Packing> packing;  // with it, a step takes rows_per_step of its sequences

  // An epoch's last step may be short.
  int64_t steps_per_epoch() const { return divide_up(packing ? packing->size() : examples, rows_per_step); }
  // `step` counts from 0.
  std::vector<int64_t> examples_of(int64_t step) const {
    return micro_batches_of(step, rows_per_step).front();
  }
  // The same, `size` rows or packed sequences at a time.
  std::vector<std::vector<int64_t>> micro_batches_of(int64_t step, int64_t size) const;
};

// The tokens after a row's last target cannot affect its log-probabilities, but a balancing loss counts them.
enum class RowEnds { kDropped, kKept };

// Deals `sizes`, which are in falling order, into as few groups of at most `tokens` as it readily can, and as
// even. A group holds indexes into `sizes`.
std::vector<std::vector<size_t>> deal_evenly(std::span<const int64_t> sizes, int64_t tokens);

// Lays examples end to end in batches of at most `tokens`. Every target is weighted by one over their number
// in all the batches, so the cuts do not change the loss.
std::vector<Batch> make_batches(const Dataset& dataset, std::span<const int64_t> examples, int64_t tokens,
                                RowEnds ends = RowEnds::kDropped);

struct BatchBounds {
  int64_t longest_example = 0;
  int64_t largest_step = 0;     // the tokens of the longest examples together
  int64_t earliest_target = 0;  // its position; a cut before it leaves nothing to train
};

BatchBounds batch_bounds(const Dataset& dataset, int64_t rows_per_step, const Packing* packing = nullptr);

// For a dry run: a batch that needs as much memory as any other of `tokens`.
Batch worst_case_batch(int64_t tokens);

}  // namespace burnish
