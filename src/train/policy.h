#pragma once

#include <functional>
#include <optional>

#include "train/objective.h"

namespace burnish {

struct PolicyOptions {
  // What each token's loss is divided by.
  enum class LossType {
    kGrpo,    // its completion's length, and the number of completions
    kDapo,    // the step's tokens
    kDrGrpo,  // the number of completions times the limit on their length
  };
  // The deviation that an advantage is divided by.
  enum class Scaling { kGroup, kBatch, kNone };
  // Whose ratio a token takes: its own, or the geometric mean of its completion's, as in GSPO.
  enum class RatioLevel { kToken, kSequence };

  int64_t iterations = 1;  // optimizer steps on each batch of groups
  double beta = 0.08;
  double epsilon = 0.2;
  double epsilon_high = 0.2;
  LossType loss_type = LossType::kGrpo;
  Scaling scaling = Scaling::kGroup;
  float temperature = 1;
  int64_t max_new_tokens = 0;
  int64_t micro_batch = 0;  // in groups; only for a balancing loss
  RatioLevel ratio_level = RatioLevel::kToken;
  std::optional<double> delta;  // above 1: a cap on the ratio, whatever the advantage's sign
  // For the prompts of a checkpoint, which holds only ids. A row may have several prompts.
  std::function<ImageRuns(int64_t row, const std::vector<TokenId>& ids)> images_of;
};

struct RewardedCompletion {
  std::vector<TokenId> ids;  // at least one
  double reward = 0;         // NaN if nothing scored it: it then has no advantage, and is no part of others'
  // Of each id that the model wrote, once known: under the adapter that drew it, and under the reference.
  std::vector<float> old_log_probs;
  std::vector<float> reference_log_probs;
  bool is_masked = false;      // its reward still counts in its group, but its tokens are not trained
  std::vector<bool> is_given;  // of each id, whether it came with a tool's result. Empty if none did

  int64_t own_tokens() const { return std::ssize(ids) - std::ranges::count(is_given, true); }
  int64_t trained_tokens() const { return is_masked ? 0 : own_tokens(); }
  int64_t run_tokens() const { return is_masked ? 0 : std::ssize(ids); }
};

// Completions of one prompt.
struct Group {
  int64_t row = 0;
  Prompt prompt;
  std::vector<RewardedCompletion> completions;
};

struct Rollout {
  std::vector<Group> groups;
  Json metrics = Json::object();  // for each step that trains on it
};

// GRPO. A pass holds a prompt once, as the parent of as many of its completions as fit.
class PolicyObjective final : public Objective {
 public:
  // Gives a batch of groups, counted from 0, from the model as it is now; the same on every rank.
  using RolloutSource = std::function<Rollout(int64_t batch)>;

  // The KL term is from the base model with the `reference` adapter, which must outlive it, or with none.
  PolicyObjective(Device& device, const Model& model, const PolicyOptions& options, RolloutSource source,
                  const Adapter* reference = nullptr)
      : device_(device),
        model_(model),
        options_(options),
        source_(std::move(source)),
        reference_{model.spec, model.weights, reference} {}

  Step step(int64_t index, const PassPlan& plan) override;
  Batch worst_batch(const PassPlan& plan) override;
  bool needs_preview(size_t part) const override;
  void preview(size_t part, std::span<const float> log_probs) override;
  Coefficients coefficients(const Pass& pass, size_t part) const override;
  double loss(const Batch& batch, size_t part, std::span<const float> log_probs) override;
  Json finish_step() override;

  float temperature() const override { return options_.temperature; }
  int64_t row_of(int32_t example) const override {
    return rollout_.groups[example / examples_per_group()].row;
  }
  Json state() const override;
  void restore(const Json& state) override;

 private:
  // What goes with one batch. The vectors of floats have an element for each target, or none.
  struct Part {
    std::vector<RewardedCompletion*> completions;  // in the order of the targets
    int64_t size = 0;                              // its tokens, and at least its targets
    std::vector<float> advantages;
    std::vector<float> old_log_probs;
    std::vector<float> reference_log_probs;
    std::vector<float> log_probs;
    std::vector<float> pulls;  // from a preview: the advantage times the ratio, or 0 where that is clipped
  };

  int64_t examples_per_group() const { return std::ssize(rollout_.groups.front().completions) + 1; }
  std::vector<std::vector<double>> advantages() const;
  double token_weight(const RewardedCompletion& completion) const;
  std::vector<double> ratios(const Part& part) const;
  void lay_out(size_t index, std::span<const double> advantages, int64_t tokens, Step& step);
  std::vector<size_t> own_groups() const;
  void pool_old_log_probs();
  void score_reference(Part& part, const Batch& batch, const PassPlan& plan);

  Device& device_;
  Model model_;
  PolicyOptions options_;
  RolloutSource source_;
  Model reference_;
  Rollout rollout_;
  int64_t iterations_left_ = 0;
  int64_t trained_tokens_ = 0;  // of all the step's completions
  std::vector<Part> parts_;
};

}  // namespace burnish
