#pragma once

#include "loop/patience.h"
#include "loop/run_checkpoints.h"
#include "loop/run_start.h"
#include "loop/training_run.h"

namespace burnish {

struct RunToPrepare {
  LoadedModel& model;
  const TrainingOptions& options;
  const RunStart& start;
  const TrainingTask& task;
  const RunFolder& folder;
  const Json& config;  // as it will be saved
  const std::string& command;
  const Log& log;
};

struct PreparedRun {
  TrainingPlan plan;
  Json identity;
  Json earlier_records;  // of the runs before this one
};

// Does all that can be refused, says what the run will be, and then loads the weights.
PreparedRun prepare_run(const RunToPrepare& run, const RunCheckpoints& checkpoints, const Patience& patience);

}  // namespace burnish
