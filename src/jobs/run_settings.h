#pragma once

#include "base/log.h"
#include "config/settings.h"

namespace burnish {

// Fills in the keys that the user left unset from an earlier run: all of them for a run that resumes, and for
// `evaluate`, `generate`, `chat` and `export` those that say how the model was trained. For these four it
// also turns `run`, `checkpoint_dir` and `step`, or else the newest run, into `adapter`. A job of a sweep
// goes on only from a run that had the same values for the `swept_keys`. A run's mesh is taken only if it
// suits the number of `ranks`.
void take_settings_from_run(Settings& settings, const std::string& command,
                            const std::vector<std::string>& swept_keys, const Log& log, int ranks = 1);

}  // namespace burnish
