#pragma once

#include "data/batching.h"
#include "train/mark_loss.h"
#include "train/objective.h"
#include "train/reference_sums.h"

namespace burnish {

struct MarkedOptions {
  MarkLossOptions loss;
  StepOrder order;
  int64_t micro_batch = 2;  // the answers that share an estimate of the KL term, as in TRL
  bool balances = false;    // whether each micro-batch lies in passes of its own, for a balancing loss
  int64_t max_length = 0;   // of a prompt with another's answer
};

// KTO. A step's loss is the mean over its answers.
class MarkedObjective final : public Objective {
 public:
  // The reference is the base model with that adapter, or with none. All must outlive it.
  MarkedObjective(Device& device, const Model& model, const Dataset& examples, MarkedOptions options,
                  const Adapter* reference, ReferenceSums& known)
      : device_(device),
        model_(model),
        reference_{model.spec, model.weights, reference},
        examples_(examples),
        options_(std::move(options)),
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

  int64_t row_of(int32_t example) const override { return answers_[example].row; }

 private:
  struct Answer {
    int64_t row = 0;
    size_t side = 0;  // 0 if it is good, and 1 if it is bad
    double kl = 0;
    double gain = 0;
  };
  // A batch's targets lie an answer after another.
  struct Placed {
    int32_t answer = 0;
    int64_t targets = 0;
  };
  struct Part {
    std::vector<Placed> answers;
    std::vector<float> coefficients;  // for each target
    double loss = 0;

    explicit Part(const Batch& batch);
    std::vector<float> sum(std::span<const float> log_probs) const;
  };

  void estimate_kl(const Dataset& own, const PassPlan& plan);
  void score_reference(const Part& part, const Batch& batch, const PassPlan& plan);

  Device& device_;
  Model model_;
  Model reference_;
  const Dataset& examples_;
  MarkedOptions options_;
  ReferenceSums& known_;
  std::vector<Answer> answers_;  // of the whole step
  std::vector<Part> parts_;
};

// The longest that a prompt can be with another row's answer.
int64_t longest_mismatch(const Dataset& examples, int64_t max_length);

}  // namespace burnish
