#pragma once

#include "commands/command.h"
#include "train/mark_loss.h"

namespace burnish {

// Kahneman-Tversky optimization: a loss on single answers that are marked as good or bad.
class KtoJob final : public TrainingJob {
 public:
  KtoJob(const Settings& settings, const ModelOptions& model, const Log& log);

  std::unique_ptr<TrainingTask> read_data(LoadedModel& model, const RunStart& start,
                                          const JobCallbacks& callbacks) const override;
  std::pair<int64_t, TrainingDemand> guess(LoadedModel& model, const JobCallbacks& callbacks) const override;

  MarkLossOptions loss;
};

void declare_kto_keys(Keys& key, MarkLossOptions& loss);

extern const Command kKtoCommand;

}  // namespace burnish
