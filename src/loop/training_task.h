#pragma once

// All that an objective brings to a run. Nothing else in `loop` knows one objective from another.

#include <set>

#include "loop/held_out_rows.h"
#include "train/curve_watch.h"

namespace burnish {

// What earlier training settles. It is found once, before any row is read.
struct RunStart {
  std::optional<Resumption> resumption;
  RowHistory history;
};

// An objective with its data, read and checked.
class TrainingTask {
 public:
  virtual ~TrainingTask() = default;

  Measure measure;
  Schedule schedule;
  TrainingDemand demand;
  int64_t rows = 0;          // to train on, in an epoch
  bool splits_rows = false;  // into several examples, or repeats them; `rows` then counts examples
  int64_t steps_per_epoch = 0;
  int64_t scored_rows = 0;
  std::optional<HeldOutRows> held_out;
  RowCounts row_counts;
  TemplateNeeds template_needs;
  std::optional<int64_t> eval_interval;  // unless the user gives one
  Json fixed_settings = Json::object();  // by key: those of its own that a resumed run may not change
  std::set<TokenId> read_tokens;         // of the first few rows
  std::set<TokenId> written_tokens;

  // Takes the schedule and the counts of rows from an order of examples, once `row_counts` is known. Each
  // epoch is scored if that costs little.
  void follow(const StepOrder& order, const TrainingOptions& options, int64_t scored_examples) {
    steps_per_epoch = order.steps_per_epoch();
    schedule = options.schedule_for(steps_per_epoch);
    rows = order.examples;
    splits_rows = rows != row_counts.trained;
    if (4 * scored_examples <= rows) eval_interval = steps_per_epoch;
  }

  // A DataDigest of all the rows.
  virtual Json digest() const = 0;
  virtual PromptWalk training_prompts() const = 0;
  // Starts what a dry run must not, such as the user's programs.
  virtual void begin() const {}
  virtual std::unique_ptr<Objective> objective(Device& device, const TrainingPlan& plan,
                                               const RunFolder& folder) = 0;
  // These add any files of its own: to the run's folder before the first step, and to a checkpoint.
  virtual void open(const fs::path& /*run*/) const {}
  virtual void save(const fs::path& /*checkpoint*/) const {}
  // Asked only if there are rows to score.
  virtual RunScore score(Device& device, const TrainingPlan& plan) = 0;
  // Right after `score`, with the model's answers as `after`.
  virtual std::vector<SampleAnswer> samples(Device& device, const TrainingPlan& plan) = 0;

  // For the line of progress.
  virtual std::string describe(const StepMetrics& step) const {
    return fmt::format("loss {:.4f}", step.loss);
  }
  virtual std::unique_ptr<CurveWatch> watch() const {
    return std::make_unique<LossWatch>(schedule.steps, scored_rows > 0 ? INFINITY : NAN);
  }
};

// An objective as the user has asked for it.
class TrainingJob {
 public:
  TrainingJob(std::string its_command, TrainingOptions its_options)
      : command(std::move(its_command)), options(std::move(its_options)) {}
  virtual ~TrainingJob() = default;

  // The arguments and the job must outlive the task.
  virtual std::unique_ptr<TrainingTask> read_data(LoadedModel& model, const RunStart& start,
                                                  const JobCallbacks& callbacks) const = 0;
  // For a dry run of a model that has no tokenizer: the steps, and a demand for rows at their longest.
  virtual std::pair<int64_t, TrainingDemand> guess(LoadedModel& model,
                                                   const JobCallbacks& callbacks) const = 0;

  std::string command;  // also the section of the objective's own keys
  TrainingOptions options;
};

}  // namespace burnish
