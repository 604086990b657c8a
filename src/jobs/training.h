#pragma once

// What `sft` and `grpo` share: their options, and what they return.

#include "device/profiler.h"
#include "jobs/run_folder.h"
#include "jobs/sample_answers.h"
#include "jobs/training_plan.h"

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
  uint64_t data_seed = 42;

  LoraOptions lora;
  OptimizerOptions optimizer;
  Schedule::Shape schedule = Schedule::Shape::kWarmupCosine;
  double learning_rate = 2e-4;
  double warmup_ratio = 0.1;
  std::optional<int64_t> warmup_steps;  // in place of the ratio
  uint64_t seed = 42;

  int64_t rows_per_step = 8;  // for each data rank, until for_all_ranks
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

  // From a caller that has made the ids itself: the record of how, and the number of rows that it cut.
  std::optional<Json> prompting;
  int64_t rows_cut_before = 0;

  PlanChoices plan_choices() const { return {pass_tokens, recompute, optimizer.eight_bits, profile}; }
  StepOrder order(int64_t rows) const {
    return {rows, rows_per_step, shuffle ? std::optional(data_seed) : std::nullopt};
  }
  // Each batch of rows serves for `iterations` steps.
  Schedule schedule_for(int64_t batches_per_epoch, int64_t iterations = 1) const;
};

struct TrainingDryRun {
  TrainingDryRun(const LoadedModel& model, int64_t step_count, TrainingPlan chosen);

  int64_t parameters;
  int64_t trainable_parameters;
  std::string device;
  Mesh mesh;
  int64_t steps;
  TrainingPlan plan;

  Json to_json() const;
};

// Of all its sources. Each row that was read is trained, held out or left out.
struct RowCounts {
  int64_t read = 0;
  int64_t trained = 0;
  int64_t held_out = 0;
  int64_t cut = 0;
  int64_t left_out = 0;
  int64_t overlapping = 0;  // meant to be held out, but with a prompt that is trained on

  Json to_json() const;
};

// Of the whole run, with the steps that it resumed from.
struct TrainingResult {
  fs::path output_dir;
  fs::path adapter;
  std::string command;
  int64_t steps = 0;
  int64_t planned_steps = 0;
  bool holds_out = false;  // any rows, to be scored
  int ranks = 1;
  bool cancelled = false;
  bool stopped_early = false;
  bool earlier_rows_unknown = false;  // those that the starting model was trained on
  int64_t resumed_steps = 0;
  std::optional<int64_t> saved_step;  // in adapter/, if that is not the last
  RowCounts row_counts;
  double first_loss = NAN;
  double last_loss = NAN;
  std::optional<double> first_reward;
  std::optional<double> last_reward;
  std::optional<RunScore> before;
  std::optional<RunScore> after;
  std::optional<int64_t> best_step;  // of the checkpoints that were scored
  double adapter_distance = 0;       // from its start, over all its parameters
  double starting_norm = 0;
  std::vector<SampleAnswer> samples;
  int64_t tokens = 0;
  double training_seconds = 0;
  uint64_t peak_memory_bytes = 0;
  std::vector<std::string> warnings;  // the first few that the steps gave rise to
  std::optional<Profile> profile;

  Finding finding() const;
  std::string resume_command() const;
  // Counts a line of metrics.jsonl.
  void add_step(const Json& line);
  Json to_json() const;
};

Json metrics_line(const StepReport& report);

}  // namespace burnish
