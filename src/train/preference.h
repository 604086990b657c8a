#pragma once

#include <map>

#include "train/pair_batches.h"
#include "train/reference_sums.h"

namespace burnish {

struct PreferenceOptions {
  PairLossOptions loss;
  StepOrder order;          // of pairs
  int64_t micro_batch = 1;  // in pairs: a cross-entropy term is a mean over its tokens, as in TRL
  bool balances = false;    // whether each micro-batch lies in passes of its own, for a balancing loss
};

// DPO and its relatives. A step's loss is the mean over its pairs.
class PreferenceObjective final : public Objective {
 public:
  // The reference is the base model with that adapter, or with none. All must outlive it.
  PreferenceObjective(Device& device, const Model& model, const Dataset& pairs,
                      const PreferenceOptions& options, const Adapter* reference, ReferenceSums& known)
      : device_(device),
        model_(model),
        layout_{model.spec, pairs, options.loss.trains_prompt(),
                options.balances ? RowEnds::kKept : RowEnds::kDropped},
        options_(options),
        reference_{model.spec, model.weights, reference},
        known_(known) {}

  Step step(int64_t index, const PassPlan& plan) override;
  Batch worst_batch(const PassPlan& plan) override;
  bool needs_preview(size_t /*part*/) const override { return true; }
  void preview(size_t part, std::span<const float> log_probs) override;
  Coefficients coefficients(const Pass& pass, size_t part) const override;
  double loss(const Batch& /*batch*/, size_t part, std::span<const float> /*log_probs*/) override {
    return parts_[part].loss;
  }
  Json finish_step() override;

  int64_t row_of(int32_t example) const override { return PairLayout::row_of(example); }

 private:
  struct Part {
    PairBatch pairs;
    std::vector<float> coefficients;  // for each target
    std::vector<PairLoss> terms;      // for each pair
    double loss = 0;
  };

  void lay_out(int64_t index, int64_t tokens, Step& step);
  void score_reference(const PairBatch& pairs, const PassPlan& plan);

  Device& device_;
  Model model_;
  PairLayout layout_;
  PreferenceOptions options_;
  Model reference_;
  ReferenceSums& known_;
  std::vector<Part> parts_;
  std::map<int64_t, CrossEntropyWeights> weights_;  // in the step's loss, by pair
};

}  // namespace burnish
