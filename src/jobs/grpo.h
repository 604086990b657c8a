#pragma once

#include "jobs/answer_rules.h"
#include "jobs/training.h"
#include "rewards/reward.h"
#include "train/policy.h"

namespace burnish {

struct GrpoOptions {
  TrainingOptions training;  // its rows are prompts
  int64_t generations = 4;   // for each
  PolicyOptions policy;      // but for the temperature and the length, which are the rollouts'
  std::vector<Reward> rewards;
  AnswerOptions rollouts;
  AnswerOptions validation;
  std::optional<int64_t> validation_rows = 64;  // at most, of those held out
  std::optional<int64_t> batch_size;            // of sequences being generated
};

// Checks the data and plans memory. It reads no weights, starts no reward program, and writes nothing.
TrainingDryRun dry_run_grpo(LoadedModel& model, const GrpoOptions& asked, const JobCallbacks& callbacks);

// Trains the model's adapter, giving it one if it has none, and saves it in the run's folder.
TrainingResult run_grpo(LoadedModel& model, const GrpoOptions& asked, const JobCallbacks& callbacks);

}  // namespace burnish
