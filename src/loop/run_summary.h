#pragma once

#include "loop/training_run.h"

namespace burnish {

// The summary.json in the result's folder. `error` is of a run that failed.
void write_run_summary(const LoadedModel& model, const TrainingOptions& options, const TrainingTask& task,
                       const TrainingPlan& plan, const TrainingResult& result, std::string_view status,
                       std::string_view error);

}  // namespace burnish
