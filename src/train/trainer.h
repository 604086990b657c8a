#pragma once

#include <functional>

#include "base/error.h"
#include "train/expert_balance.h"
#include "train/objective.h"
#include "train/optimizer.h"
#include "train/schedule.h"

namespace burnish {

struct TrainerOptions {
  PassPlan plan;
  OptimizerOptions optimizer;
  Schedule schedule;
  uint64_t seed = 0;          // of dropout
  double balance_weight = 0;  // of the experts' balancing loss
  double noise_alpha = 0;     // NEFTune's
};

struct StepMetrics {
  int64_t step = 0;  // from 1
  double loss = 0;
  double gradient_norm = 0;  // before clipping
  double learning_rate = 0;
  int64_t tokens = 0;
  int64_t trained_tokens = 0;
  bool has_images = false;  // on any rank
  double seconds = 0;
  Json others = Json::object();  // the objective's own, and the experts'

  // Else the update was skipped.
  bool is_finite() const { return std::isfinite(loss) && std::isfinite(gradient_norm); }
};

struct TrainerCallbacks {
  Log log;
  std::function<void(const StepMetrics&)> on_step;  // may use the device
  std::function<bool()> cancelled;                  // asked before each pass
};

// Step after step was not finite. The adapter is not worth saving.
class Diverged : public RunError {
 public:
  using RunError::RunError;
};

// The one training loop.
class Trainer {
 public:
  // Takes the gradient and the optimizer's state from the device's current scope.
  Trainer(Device& device, const Model& model, Objective& objective, const TrainerOptions& options);

  // Goes on to the schedule's end, or throws Cancelled. A step that was cut short changes nothing.
  void run(const TrainerCallbacks& callbacks);
  int64_t steps_done() const { return steps_done_; }

  // All of the state but the trained parameters: the moments go into `folder`, and the rest is returned.
  Json save(const fs::path& folder) const;
  void restore(const fs::path& folder, const Json& state);

  // Forward and backward over one batch. Adds to the gradient, and returns the batch's share of the loss.
  double accumulate(const Batch& batch, size_t part = 0) { return run_pass(batch, part, 1); }
  // For a dry run: all that a step may do with that batch.
  void rehearse(const Batch& batch);
  Optimizer& optimizer() { return optimizer_; }

 private:
  PassPlan plan() const { return device_.is_widened() ? options_.plan.widened() : options_.plan; }
  void expect_images(const Step& step);
  Pass make_pass(const Batch& batch, bool counts_routes) const;
  double run_pass(const Batch& batch, size_t part, std::optional<int64_t> micro_batches);
  double run_micro_batch(const Step& step, size_t first, size_t end, const TrainerCallbacks& callbacks);
  void sum_over_ranks(const Step& step, double loss, StepMetrics& metrics);
  void run_passes(const Step& step, StepMetrics& metrics, const TrainerCallbacks& callbacks);
  void find_gradient(const Step& step, StepMetrics& metrics, const TrainerCallbacks& callbacks);
  void skip_update(const Step& step, const StepMetrics& metrics, const Log& log);

  Device& device_;
  Model model_;
  Objective& objective_;
  TrainerOptions options_;
  Optimizer optimizer_;
  ExpertBalance balance_;
  Tensor spill_;
  int64_t steps_done_ = 0;
  int64_t skipped_in_a_row_ = 0;
  bool has_widened_ = false;
};

}  // namespace burnish
