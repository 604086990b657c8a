#pragma once

#include "data/batching.h"
#include "train/objective.h"

namespace burnish {

// Step `index` of the order, with each target weighted by one over their number. A balancing loss needs a
// `micro_batch`: its size in the order's rows.
Step lay_out_step(const Dataset& dataset, const StepOrder& order, int64_t index, const Ranks& ranks,
                  int64_t micro_batch, int64_t tokens);

// Minus the mean score of a step's targets: their cross-entropy or, under a Teaching, their divergence.
class SupervisedObjective final : public Objective {
 public:
  using StepSource = std::function<Step(int64_t index, int64_t tokens)>;

  explicit SupervisedObjective(StepSource source = {}) : source_(std::move(source)) {}
  // The data set must outlive it.
  SupervisedObjective(const Dataset& dataset, const StepOrder& order, const Ranks& ranks = {},
                      int64_t micro_batch = 0);

  Step step(int64_t index, const PassPlan& plan) override { return source_(index, plan.tokens); }
  bool knows_steps_ahead() const override { return has_fixed_rows_; }
  Batch worst_batch(const PassPlan& plan) override { return worst_case_batch(plan.tokens); }
  Coefficients coefficients(const Pass& pass, size_t part) const override;
  double loss(const Batch& batch, size_t part, std::span<const float> log_probs) override;

 private:
  StepSource source_;
  bool has_fixed_rows_ = false;
};

}  // namespace burnish
