#pragma once

// Which of a run's rows are scored, so that none of them was trained on.

#include <map>
#include <set>

#include "data/loading.h"
#include "loop/training_options.h"
#include "loop/training_result.h"
#include "runs/resumption.h"

namespace burnish {

// What earlier training settles.
struct RowHistory {
  KeySet trained;                      // by the adapter that the run starts from
  bool is_unknown = false;             // it was also trained elsewhere, on prompts that `trained` lacks
  std::optional<uint64_t> split_seed;  // of its first run. On the same data, it holds out the same rows again
  std::optional<std::vector<int64_t>> held_out_rows;  // of a run that resumes
  bool scores_every_row = false;                      // as the run did before, in version 1

  // A share of `rows`, unless the options name sources of their own.
  std::vector<int64_t> choose(const RowWalk& rows, const TrainingOptions& options) const;
};

RowHistory find_row_history(const LoadedModel& model, const std::optional<Resumption>& resumption,
                            const JobCallbacks& callbacks);

struct RowScore {
  int64_t row = 0;
  double sum = 0;
  double weight = 0;  // its tokens, or 1; 0 if nothing scored it
  std::optional<bool> is_right;
};

class HeldOutRows {
 public:
  // `reading` is of the options' held-out sources, if they have any. A row that is also trained on is not
  // scored, unless all of its source's are.
  HeldOutRows(const RowWalk& held_out, const Reading& reading, const PromptWalk& training,
              const RowHistory& history, const TrainingOptions& options, const Log& log);

  bool is_scored(int64_t row) const { return rows_.contains(row); }
  RunScore sum_up(std::span<const RowScore> scores, const Measure& measure) const;

  // `training` is of the sources to train on, of which `trained` rows are.
  RowCounts count_rows(const Reading& training, int64_t trained) const;
  // For finding them again: none if they have sources of their own.
  std::vector<int64_t> numbers() const;
  std::vector<std::string> keys() const;

 private:
  struct Row {
    RowKeys keys;
    size_t source = 0;
  };

  RunScore sum_up(std::span<const RowScore> scores, const Measure& measure,
                  const std::function<bool(size_t)>& has_source) const;

  DataSources sources_;
  Reading reading_;
  std::map<int64_t, Row> rows_;
  std::vector<bool> was_trained_on_;  // of each source
  int64_t overlapping_ = 0;
};

}  // namespace burnish
