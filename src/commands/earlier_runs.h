#pragma once

// Before a command reads its options, the keys that the user left unset are filled in from an earlier run.

#include "commands/command.h"
#include "runs/saved_runs.h"

namespace burnish {

// For a command that trains: all the keys of the run that it resumes, or else the data of the adapter that it
// starts from. A job of a sweep resumes only a run that had the same values for the `swept_keys`. A run's
// mesh is taken only if it suits the number of `ranks`.
void take_settings_to_train(Settings& settings, const Command& command,
                            const std::vector<std::string>& swept_keys, int ranks, const Log& log);

// The keys of a command that uses a trained model. It takes those of LoRA too, and ignores them.
Keys trained_model_keys();

// Turns `run`, `checkpoint_dir` and `step`, or else the newest run, into `adapter`, and takes the run's base
// model and system message. Nothing if the user has named only a base model.
std::optional<SavedModel> take_trained_model(Settings& settings, bool must_have_finished, const Log& log,
                                             bool may_need_reference = false);

// That, and then the way in which its prompts were made.
void take_model_and_prompting(Settings& settings, const Log& log);

// The record of how that model's prompts were made.
Json prompting_of(const std::optional<SavedModel>& saved, const Settings& settings);

[[noreturn]] void refuse_gains_of_tuned_model();
[[noreturn]] void refuse_for_no_data(const fs::path& adapter);

}  // namespace burnish
