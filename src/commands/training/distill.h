#pragma once

#include "commands/command.h"
#include "commands/training/distillation.h"

namespace burnish {

// A student learns a teacher's whole distribution at each trained token.
class DistillJob final : public TrainingJob {
 public:
  DistillJob(const Settings& settings, const ModelOptions& model, const Log& log);

  std::unique_ptr<TrainingTask> read_data(LoadedModel& model, const RunStart& start,
                                          const JobCallbacks& callbacks) const override;
  std::pair<int64_t, TrainingDemand> guess(LoadedModel& model, const JobCallbacks& callbacks) const override;

  DistillOptions distill;
  AnswerOptions sampling;
};

extern const Command kDistillCommand;

}  // namespace burnish
