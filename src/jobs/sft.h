#pragma once

#include "jobs/training.h"

namespace burnish {

// Checks the data and plans memory. It reads no weights and writes nothing.
TrainingDryRun dry_run_sft(LoadedModel& model, const TrainingOptions& asked, const JobCallbacks& callbacks);

// Trains the model's adapter, giving it one if it has none, and saves it in the run's folder.
TrainingResult run_sft(LoadedModel& model, const TrainingOptions& asked, const JobCallbacks& callbacks);

}  // namespace burnish
