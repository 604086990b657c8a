#pragma once

// Which prompts a model has been trained on, so that none of them passes as held out.
//
// Hashes of prompts would let anyone test a guess at the data, so they never travel with an adapter. They lie
// in the run's folder and in the user's cache, and the adapter's notes have only their digest.

#include "loop/held_out_rows.h"

namespace burnish {

// Writes the prompts of `before` and of `now` to the run's folder and to the cache, and notes them on the
// model's adapter.
void record_trained_prompts(LoadedModel& model, const fs::path& run, const RowHistory& before,
                            const PromptWalk& now, uint64_t seed);

// Whether that note says that some earlier training is not in the hashes.
bool has_unknown_past(const Json& note);

// Those of the run that `record` belongs to, or else of the model's adapter, or of what was merged into it.
// Nothing if it was trained, and on what cannot be told here.
std::optional<KeySet> find_trained_prompts(const LoadedModel& model, const std::optional<fs::path>& record,
                                           const JobCallbacks& callbacks);

}  // namespace burnish
