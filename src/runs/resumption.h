#pragma once

#include "runs/run_folder.h"
#include "train/checkpoints.h"

namespace burnish {

// The checkpoint that a run goes on from.
struct Resumption {
  SavedStep checkpoint;
  Json state;
  Json config;       // as it was then
  fs::path history;  // the run that has the metrics of its steps

  bool is_of_version_1() const { return number_in(state, "format_version") == 1; }
  // Version 1 did not record it, and on the CPU always trained in fp32.
  std::string precision() const { return state.value("precision", "fp32"); }
};

// Nothing if the run is to start anew.
std::optional<Resumption> find_resumption(const RunPlace& place, const Log& log);

// A checkpoint's name for the rows of a step, over all the ranks.
inline constexpr const char* kRowsPerStep = "training.micro_batch_size x gradient_accumulation_steps";

// Those of the run's steps so far, unless its keys asked for another number than `per_rank`.
std::optional<int64_t> rows_per_earlier_step(const Resumption& resumption, int64_t per_rank);

// A run's identity is all that may not change while it lasts: its `model`, its `data` and its `settings`.
// This refuses a run whose identity has changed, naming the change, and announces the other keys that differ.
void check_same_run(const Resumption& resumption, const Json& identity, const Json& config, const Log& log);

// For a run that has no step left: refuses keys that could only have changed a step, such as those in the
// section of its `objective`. `limit` names the keys that would extend it.
void refuse_idle_changes(const Resumption& resumption, const Json& config, std::string_view objective,
                         std::string_view limit);

}  // namespace burnish
