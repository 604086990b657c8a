#pragma once

#include "commands/command.h"
#include "train/pair_loss.h"

namespace burnish {

// Direct preference optimization and its relatives: a loss on a better and a worse answer to each prompt.
class DpoJob final : public TrainingJob {
 public:
  DpoJob(const Settings& settings, const ModelOptions& model, const Log& log);

  std::unique_ptr<TrainingTask> read_data(LoadedModel& model, const RunStart& start,
                                          const JobCallbacks& callbacks) const override;
  std::pair<int64_t, TrainingDemand> guess(LoadedModel& model, const JobCallbacks& callbacks) const override;

  PairLossOptions loss;
};

void declare_dpo_keys(Keys& key, PairLossOptions& loss);

extern const Command kDpoCommand;

}  // namespace burnish
