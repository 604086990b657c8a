#pragma once

#include "answering/answer_rules.h"
#include "commands/command.h"
#include "rewards/reward.h"
#include "rewards/toolbox.h"
#include "train/policy.h"

namespace burnish {

struct GrpoOptions {
  int64_t generations = 4;  // for each prompt
  PolicyOptions policy;     // but for the temperature and the length, which are the rollouts'
  bool masks_cut_completions = false;
  std::vector<Reward> rewards;
  Toolbox toolbox;
  AnswerOptions rollouts;
  AnswerOptions validation;
  std::optional<int64_t> validation_rows = 64;  // at most, of those held out
  std::optional<int64_t> batch_size;            // of sequences being generated
};

void declare_grpo_keys(Keys& key, GrpoOptions& grpo);

// Group relative policy optimization. Its rows are prompts.
class GrpoJob final : public TrainingJob {
 public:
  GrpoJob(const Settings& settings, const ModelOptions& model, const Log& log);

  std::unique_ptr<TrainingTask> read_data(LoadedModel& model, const RunStart& start,
                                          const JobCallbacks& callbacks) const override;
  std::pair<int64_t, TrainingDemand> guess(LoadedModel& model, const JobCallbacks& callbacks) const override;

  GrpoOptions grpo;
};

extern const Command kGrpoCommand;

}  // namespace burnish
