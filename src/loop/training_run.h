#pragma once

#include "loop/training_task.h"

namespace burnish {

// Checks the place, the data and any checkpoint, and plans memory. It reads no weights and writes nothing.
TrainingDryRun dry_run_training(LoadedModel& model, TrainingJob& job, const JobCallbacks& callbacks);

// Trains the model's adapter, giving it one if it has none: from the claim on the run's folder to the saved
// adapter and the report. Once a step has been taken, a cancelled run saves and returns, and one that fails
// saves and throws.
TrainingResult run_training(LoadedModel& model, TrainingJob& job, const JobCallbacks& callbacks);

}  // namespace burnish
