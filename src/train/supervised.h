#pragma once

#include "data/batching.h"
#include "train/objective.h"

namespace burnish {

// The mean cross-entropy of a step's targets.
class SupervisedObjective final : public Objective {
 public:
  SupervisedObjective(const Dataset& dataset, const StepOrder& order, Ranks ranks = {})
      : dataset_(dataset), order_(order), ranks_(std::move(ranks)) {}

  Step step(int64_t index, const PassPlan& plan) override;
  Batch worst_batch(const PassPlan& plan) override { return worst_case_batch(plan.tokens); }
  Coefficients coefficients(const Pass& pass, size_t part) const override;
  double loss(const Batch& batch, size_t part, std::span<const float> log_probs) override;

 private:
  const Dataset& dataset_;
  StepOrder order_;
  Ranks ranks_;
};

}  // namespace burnish
