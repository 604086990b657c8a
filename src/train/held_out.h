#pragma once

#include <functional>

#include "data/dataset.h"
#include "train/objective.h"

namespace burnish {

// Deals the examples to the data ranks by their tokens, and lays out this rank's.
std::vector<Batch> make_own_batches(const Ranks& ranks, const Dataset& dataset,
                                    std::span<const int64_t> examples, int64_t tokens);

// For each data rank: enough to fill passes, and few enough to hold as batches.
inline constexpr int64_t kRowsScoredAtOnce = 64;

struct RowLoss {
  int64_t row = 0;
  double sum = 0;
  int64_t targets = 0;
  bool is_exact =
      true;  // whether each target is the likeliest token, so that greedy decoding would give the row
};

// In the order of the rows, on every rank. `progress` gets the share done after each pass, and may throw to
// cancel.
std::vector<RowLoss> score_rows(Device& device, const Model& model, const Dataset& dataset,
                                const PassPlan& plan, const std::function<void(double)>& progress);

// The forward pass behind them. Both results have an element for each target.
struct BatchScores {
  std::vector<float> log_probs;
  std::vector<float> is_likeliest;
};

// The logits are decoding's, so that the same token is likeliest. With a `training_temperature` they are
// rounded as training's are, so that the same model has the same scores.
BatchScores score_batch(Device& device, const Model& model, const Batch& batch, const PassPlan& plan,
                        std::optional<float> training_temperature = {});

}  // namespace burnish
