#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

#include "base/json.h"
#include "model/head.h"

namespace burnish {

// How a step is cut to fit in memory. It changes nothing but rounding.
struct PassPlan {
  int64_t tokens = 0;      // in one pass
  int64_t head_chunk = 0;  // rows of logits at once
  bool recompute = false;
  int64_t mlp_tile = 0;  // rows through an MLP at once; 0 for all
  bool spill = false;    // whether recomputed layers' inputs wait in the host's memory

  // For a pass that is done again in fp32, where operands are twice the size. It is rare, so it saves memory
  // wherever it can.
  PassPlan widened() const {
    constexpr int64_t kMostTile = 256;
    return {tokens, divide_up(head_chunk, 2), true,
            std::min(kMostTile, divide_up(mlp_tile > 0 ? mlp_tile : tokens, 2)), spill};
  }
};

// Under LongRoPE a long sequence is rotated by other angles from its first token on, so it cannot share a
// prompt with a short one.
inline bool rotate_alike(const ModelSpec& spec, int64_t length, int64_t other) {
  return std::ranges::all_of(spec.ropes, [&](const RopeSpec& rope) {
    return (length > rope.long_after) == (other > rope.long_after);
  });
}

// The work of one optimizer step.
struct Step {
  std::vector<Batch> batches;  // this rank's, which may be none
  std::vector<int64_t> rows;   // of all the ranks, in the user's file
  int64_t tokens = 0;          // likewise

  // Only for a balancing loss, which is taken over each micro-batch. One lies on one rank, in batches of its
  // own.
  std::vector<size_t> micro_batch_ends;  // among the batches
  int64_t micro_batches = 0;             // of all the ranks
};

// For an objective that has found them all in a preview.
inline Coefficients given_coefficients(Device& device, const std::vector<float>& of_targets) {
  return [all = device.copy_of(of_targets)](const Tensor& log_probs, int64_t first) {
    return all.slice_rows(first, log_probs.rows);
  };
}

// Deals whole micro-batches to the data ranks by their tokens, and has `lay_out` add this rank's to the step.
// It returns how many batches the step then has.
inline void deal_micro_batches(const Ranks& ranks, const std::vector<std::vector<int64_t>>& all,
                               const std::function<int64_t(int64_t)>& tokens_of, Step& step,
                               const std::function<size_t(std::span<const int64_t>)>& lay_out) {
  std::vector<int64_t> lengths(all.size());
  for (size_t i = 0; i < all.size(); ++i) {
    for (const int64_t item : all[i]) lengths[i] += tokens_of(item);
  }
  step.micro_batches = std::ssize(all);
  for (const size_t i : ranks.share_of(lengths)) step.micro_batch_ends.push_back(lay_out(all[i]));
}

// What is trained for: a source of steps, and a map from log-probabilities to a loss and its coefficients.
// The losses of every rank's batches add up to the step's. `part` is a batch's place in the step that was
// made last.
class Objective {
 public:
  virtual ~Objective() = default;

  // `index` counts from 0. It may use the device, and may throw Cancelled.
  virtual Step step(int64_t index, const PassPlan& plan) = 0;
  // Whether `step` changes nothing and uses no device, so that it may be asked early.
  virtual bool knows_steps_ahead() const { return false; }
  // For a dry run: a batch that needs as much memory as any, to be taken as part 0.
  virtual Batch worst_batch(const PassPlan& plan) = 0;

  // The head goes backward a chunk at a time. Where a coefficient depends on a whole sequence, the head must
  // first run forward once more, and `preview` is given all of the part's log-probabilities.
  virtual bool needs_preview(size_t /*part*/) const { return false; }
  virtual void preview(size_t /*part*/, std::span<const float> /*log_probs*/) {}
  virtual Coefficients coefficients(const Pass& pass, size_t part) const = 0;
  // May be called again for the same part.
  virtual double loss(const Batch& batch, size_t part, std::span<const float> log_probs) = 0;
  // Once every part has had its loss: the objective's own metrics.
  virtual Json finish_step() { return Json::object(); }

  virtual float temperature() const { return 1; }
  // The row in the user's file of a RowOrigin's example.
  virtual int64_t row_of(int32_t example) const { return example; }

  // What the next step needs of those before it, beyond its index.
  virtual Json state() const { return nullptr; }
  virtual void restore(const Json& /*state*/) {}
};

}  // namespace burnish
