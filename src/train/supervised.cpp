#include "train/supervised.h"

#include <algorithm>

#include "train/held_out.h"

namespace burnish {

Step lay_out_step(const Dataset& dataset, const StepOrder& order, int64_t index, const Ranks& ranks,
                  int64_t micro_batch, int64_t tokens) {
  const std::vector<int64_t> examples = order.examples_of(index);
  Step step;
  if (micro_batch == 0) {
    step.batches = make_own_batches(ranks, dataset, examples, tokens);
  } else {
    deal_micro_batches(
        ranks, order.micro_batches_of(index, micro_batch),
        [&](int64_t example) { return dataset.length(example); }, step,
        [&](std::span<const int64_t> own) {
          std::ranges::move(make_batches(dataset, own, tokens, RowEnds::kKept),
                            std::back_inserter(step.batches));
          return step.batches.size();
        });
  }
  int64_t targets = 0;
  for (const int64_t example : examples) {
    step.rows.push_back(dataset.row(example));
    step.tokens += dataset.length(example);
    targets += dataset.target_count(example);
  }
  for (Batch& batch : step.batches) std::ranges::fill(batch.targets.weights, 1 / static_cast<float>(targets));
  return step;
}

SupervisedObjective::SupervisedObjective(const Dataset& dataset, const StepOrder& order, const Ranks& ranks,
                                         int64_t micro_batch)
    : source_([=, &dataset](int64_t index, int64_t tokens) {
        return lay_out_step(dataset, order, index, ranks, micro_batch, tokens);
      }),
      has_fixed_rows_(true) {}

Coefficients SupervisedObjective::coefficients(const Pass& pass, size_t /*part*/) const {
  return [&pass](const Tensor& log_probs, int64_t first) {
    return pass.batch.target_weights.slice_rows(first, log_probs.rows);
  };
}

double SupervisedObjective::loss(const Batch& batch, size_t /*part*/, std::span<const float> log_probs) {
  double loss = 0;
  for (size_t i = 0; i < log_probs.size(); ++i) loss -= double{batch.targets.weights[i]} * log_probs[i];
  return loss;
}

}  // namespace burnish
