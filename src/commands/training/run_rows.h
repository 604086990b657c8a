#pragma once

#include "commands/training/run_day.h"

namespace burnish {

// A run's rows as tokens: those to train on, and those to score.
class RunRows {
 public:
  // Also tells `task` what it has found: the held-out rows, their counts, and the tokens in use.
  RunRows(LoadedModel& model, const TrainingOptions& options, const RunStart& start,
          const JobCallbacks& callbacks, TrainingTask& task);

  Json digest() const;

  Dataset train;  // with each source's rows as often as its weight says
  Dataset scored;
  int64_t last_row = 0;  // of the sources to train on

 private:
  void note_tokens(TrainingTask& task) const;

  RunDay day_;
  Dataset all_held_out_;  // with those that overlap, and are not scored
};

// For a model that has no tokenizer: about how many steps a run would take, with rows of data.max_length.
int64_t guess_steps(const TrainingOptions& options, const JobCallbacks& callbacks);

void warn_of_rows_past_context(const LoadedModel& model, int64_t longest, const Log& log);

}  // namespace burnish
