#pragma once

#include "commands/command.h"

namespace burnish {

// Supervised fine-tuning: the cross-entropy of each row's trained tokens.
class SftJob final : public TrainingJob {
 public:
  explicit SftJob(TrainingOptions training) : TrainingJob("sft", std::move(training)) {}

  std::unique_ptr<TrainingTask> read_data(LoadedModel& model, const RunStart& start,
                                          const JobCallbacks& callbacks) const override;
  std::pair<int64_t, TrainingDemand> guess(LoadedModel& model, const JobCallbacks& callbacks) const override;
};

extern const Command kSftCommand;

}  // namespace burnish
