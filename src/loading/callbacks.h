#pragma once

#include <functional>
#include <optional>
#include <string_view>

#include "base/error.h"
#include "data/options.h"
#include "runs/scores.h"
#include "train/trainer.h"

namespace burnish {

// Of a run that is about to take a step.
struct RunOutline {
  int64_t steps = 0;
  int64_t steps_per_epoch = 0;
  int64_t resumed_steps = 0;
};

struct StepReport {
  StepMetrics metrics;
  int64_t steps = 0;
  int64_t resumed_steps = 0;  // of those, taken by an earlier process
  uint64_t memory_bytes = 0;
  std::optional<RunScore> held_out;
  std::string figures;  // the objective's own, in words: "loss 1.2345"
};

// Of a job that answers the rows of a file.
struct AnswersReport {
  int64_t answers = 0;
  int64_t written = 0;
  int64_t resumed = 0;  // of those written, by an earlier run
  int64_t new_tokens = 0;
  double seconds = 0;
};

// How a job speaks to its caller. Each may be empty, and all are called on the caller's thread.
struct JobCallbacks {
  Log log;
  std::function<void(const DownloadProgress&)> on_download;
  std::function<void(std::string_view phase, double share)> on_phase;
  std::function<void(const RunOutline&)> on_start;
  // Every rank asks this before each step, and all must get one answer. False stops the run.
  std::function<bool()> wants_step;
  std::function<void(const StepReport&)> on_step;
  // After `on_step`, if that step was scored: what picks the best step, in place of the score's own merit.
  std::function<std::optional<double>(int64_t step)> merit_of;
  // For more scores and checkpoints than the options ask for. They come before and after `on_step`.
  std::function<bool(int64_t step)> wants_score;
  std::function<bool(int64_t step)> wants_checkpoint;
  std::function<void(int64_t step)> on_checkpoint;
  std::function<void(std::string_view text)> on_text;  // generated, as it comes
  std::function<void(const AnswersReport&)> on_answers;
  // Once it returns true, a job saves what it has and returns, or throws Cancelled if it has nothing.
  std::function<bool()> cancelled;

  void stop_if_cancelled() const {
    if (cancelled && cancelled()) throw Cancelled();
  }

  // For work that reports the share done, and that may be abandoned.
  std::function<void(double)> phase(std::string_view name) const {
    return [this, name](double share) {
      if (on_phase) on_phase(name, share);
      stop_if_cancelled();
    };
  }

  HubCallbacks for_hub() const { return {log, on_download, cancelled}; }
  DataCallbacks for_data() const { return {for_hub(), phase("Reading rows")}; }
};

}  // namespace burnish
