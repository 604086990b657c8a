#pragma once

#include "loop/training_options.h"
#include "loop/training_result.h"

namespace burnish {

// What a model card says of a run, as of `result.steps` and its score then. It is saved with the weights,
// which people share, so it has only the settings that are known to hold no secret and no path.
Json training_record(const LoadedModel& model, const TrainingOptions& options, TrainingResult result,
                     const std::optional<RunScore>& score);

}  // namespace burnish
