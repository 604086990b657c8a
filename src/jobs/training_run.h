#pragma once

#include <set>

#include "jobs/held_out_rows.h"

namespace burnish {

// What differs between SFT and GRPO. Its data has been read and checked.
class TrainingTask {
 public:
  virtual ~TrainingTask() = default;

  std::string command;
  Schedule schedule;
  TrainingDemand demand;
  int64_t rows = 0;          // to train on, in an epoch
  bool splits_rows = false;  // into several examples, or repeats them; `rows` then counts examples
  int64_t steps_per_epoch = 0;
  int64_t scored_rows = 0;
  RowHistory history;
  std::optional<HeldOutRows> held_out;
  RowCounts row_counts;
  TemplateNeeds template_needs;
  std::optional<int64_t> eval_interval;  // unless the user gives one
  Json fixed_settings = Json::object();  // by key: those of its own that a resumed run may not change
  std::set<TokenId> read_tokens;         // of the first few rows
  std::set<TokenId> written_tokens;

  // A DataDigest of all the rows.
  virtual Json digest() const = 0;
  virtual PromptWalk training_prompts() const = 0;
  virtual std::unique_ptr<Objective> objective(Device& device, const TrainingPlan& plan,
                                               const RunFolder& folder) = 0;
  // Adds any files of its own to a checkpoint.
  virtual void save(const fs::path& /*checkpoint*/) const {}
  // Asked only if there are rows to score.
  virtual RunScore score(Device& device, const TrainingPlan& plan) = 0;
  // Right after `score`, with the model's answers as `after`.
  virtual std::vector<SampleAnswer> samples(Device& device, const TrainingPlan& plan) = 0;
};

// Checks the place and any checkpoint, and plans memory. It reads no weights and writes nothing.
TrainingDryRun dry_run_training(LoadedModel& model, const TrainingOptions& options, const TrainingTask& task,
                                const Log& log);

// From the claim on the folder to the saved adapter and the report. Once a step has been taken, a cancelled
// run saves and returns, and one that fails saves and throws.
TrainingResult run_training(LoadedModel& model, const TrainingOptions& options, TrainingTask& task,
                            const JobCallbacks& callbacks);

}  // namespace burnish
