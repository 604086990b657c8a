#pragma once

// What dpo and kto share: a reference, and held-out rows that are scored by their gains over it.

#include "commands/training/reference_adapter.h"
#include "commands/training/run_rows.h"
#include "train/held_out_preferences.h"
#include "train/reference_sums.h"

namespace burnish {

class PreferenceTask : public TrainingTask {
 public:
  Json digest() const override { return rows_.digest(); }
  PromptWalk training_prompts() const override { return rows_.train.prompts(); }

  void open(const fs::path& run) const override;
  void save(const fs::path& checkpoint) const override;
  RunScore score(Device& device, const TrainingPlan& plan) override;
  std::vector<SampleAnswer> samples(Device& device, const TrainingPlan& plan) override;
  std::string describe(const StepMetrics& step) const override;

 protected:
  PreferenceTask(LoadedModel& model, const TrainingOptions& options, const PreferenceLoss& loss,
                 const RunStart& start, const JobCallbacks& callbacks);

  LoadedModel& model_;
  const JobCallbacks& callbacks_;
  RunRows rows_;
  StepOrder order_;  // of pairs, or of marked answers
  ReferenceAdapter reference_;
  ReferenceSums known_;
  HeldOutPreferences scored_;
  SampleAnswers samples_;
  int64_t longest_row_;  // a prompt with one answer
};

// What scoring must find room for, to which `complete` may add an objective and more. The bounds are of what
// must be in one pass, which has so many `answers` of at most `longest_row` each.
TrainingDemand demand_of_preferences(const BatchBounds& bounds, int64_t answers, int64_t longest_row,
                                     const std::function<void(TrainingDemand&)>& complete);

}  // namespace burnish
