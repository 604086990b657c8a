#pragma once

// The options that every objective has.

#include "loop/training_plan.h"
#include "runs/run_folder.h"

namespace burnish {

struct SaveOptions {
  std::optional<int64_t> every_steps = 500;
  std::optional<double> every_minutes = 30;
  std::optional<int64_t> keep = 4;     // by default all
  std::optional<std::string> best_by;  // a named held-out set; by default all together
  bool ends_at_best = false;           // adapter/ is then the best step's, and not the last's
};

struct TrainingOptions {
  DataSources data;
  DataSources held_out;  // if there are none, a share of `data` is
  double eval_fraction = 0.05;
  bool packing = false;
  bool shuffle = true;
  std::optional<uint64_t> data_seed;

  LoraOptions lora;
  OptimizerOptions optimizer;
  Schedule::Shape schedule = Schedule::Shape::kWarmupCosine;
  double learning_rate = 2e-4;
  double warmup_ratio = 0.1;
  std::optional<int64_t> warmup_steps;  // in place of the ratio
  uint64_t seed = 42;

  int64_t rows_per_step = 8;  // for each data rank, until the run settles it for them all
  int64_t micro_batch = 8;    // in rows
  double balance_weight = 0;  // of the experts' balancing loss
  double noise_alpha = 0;     // NEFTune's
  double epochs = 1;
  std::optional<int64_t> max_steps;
  std::optional<bool> recompute;         // by default, only if needed
  std::optional<int64_t> pass_tokens;    // by default, the most that is useful and fits
  std::optional<int64_t> eval_interval;  // by default, as often as costs little
  std::optional<int64_t> patience;       // scores in a row without a new best, after which the run ends
  int64_t sample_answers = 3;
  bool profile = false;

  RunPlace place;
  SaveOptions saving;
  Json config = Json::object();  // for the run's config.yaml

  // From a caller that has made the ids itself: the record of how, what from, and the number of rows that it
  // cut.
  std::optional<Json> prompting;
  std::optional<std::vector<std::string>> data_names;
  int64_t rows_cut_before = 0;

  uint64_t row_seed() const { return data_seed.value_or(seed); }
  PlanChoices plan_choices() const {
    return {pass_tokens, recompute, optimizer.eight_bits, profile, balance_weight};
  }
  // For an objective: 0 where a step need not be cut into micro-batches.
  int64_t balanced_rows() const { return balance_weight > 0 ? micro_batch : 0; }
  StepOrder order(int64_t rows) const {
    return {rows, rows_per_step, shuffle ? std::optional(row_seed()) : std::nullopt};
  }
  // Each batch of rows serves for `iterations` steps.
  Schedule schedule_for(int64_t batches_per_epoch, int64_t iterations = 1) const;
};

void declare_training_keys(Keys& key, TrainingOptions& training);
void declare_log_level(Keys& key, LogLevel& level);
// All that a command which trains has, besides its objective's own.
Keys training_keys();

// The run that `resume` names, if it is not a boolean.
std::optional<fs::path> run_to_resume(const Settings& settings);

// `usual_system` is the system message, if `system` is null.
TrainingOptions read_training_options(const Settings& settings, const ModelOptions& model, const Log& log,
                                      std::optional<std::string> usual_system = std::nullopt);

// Warns of the LoRA keys that an adapter's own settings override, and puts those settings in the config.
void defer_to_adapter(const Settings& settings, const LoadedModel& model, TrainingOptions& options,
                      const Log& log);

}  // namespace burnish
