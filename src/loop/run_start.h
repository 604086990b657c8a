#pragma once

// What is settled before a run's first step, in a dry run too.

#include "loop/training_task.h"

namespace burnish {

// Finds what is resumed, and gives the model its adapter. It also turns the rows that a step takes for each
// data rank into those that it takes in all: a run keeps that number when it is resumed on another mesh.
RunStart settle_start(LoadedModel& model, TrainingOptions& options, const JobCallbacks& callbacks);

// Refuses or warns of the options that cannot work on this data.
void check_against_data(const TrainingOptions& options, const TrainingTask& task, const Mesh& mesh,
                        const Log& log);

// That of the run so far, to be tried first.
std::optional<TrainingPlan> earlier_plan(const RunStart& start);

// For check_same_run(). The model's weights must be open.
Json run_identity(LoadedModel& model, TrainingOptions options, const TrainingTask& task);

}  // namespace burnish
