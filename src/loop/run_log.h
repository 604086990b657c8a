#pragma once

#include "formats/tensorboard.h"
#include "loop/training_result.h"
#include "runs/run_folder.h"
#include "train/curve_watch.h"

namespace burnish {

// Everything that follows a run's steps: metrics.jsonl, TensorBoard, the guards, and the result's totals.
class RunLog {
 public:
  // Goes through the steps up to result.steps again, as the run in `history` has them, so that each of those
  // holds every step once. The last of them gets `late_score`.
  RunLog(const RunFolder& folder, const fs::path& history, const std::optional<RunScore>& late_score,
         std::unique_ptr<CurveWatch> watch, TrainingResult& result, const Log& log);

  void add(const StepReport& report);
  // Passes all on, and keeps the first warnings for the summary.
  Log noting_log();

 private:
  void follow(const Json& line);

  const RunFolder& folder_;
  TrainingResult& result_;
  Log log_;
  std::unique_ptr<CurveWatch> watch_;
  std::optional<EventFile> events_;
};

}  // namespace burnish
