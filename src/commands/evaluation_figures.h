#pragma once

// What `evaluate` finds, and how sure that is.

#include <optional>
#include <variant>

#include "base/json.h"
#include "commands/task_tallies.h"
#include "report/intervals.h"
#include "train/held_out.h"
#include "train/held_out_preferences.h"

namespace burnish {

struct LossEvaluation {
  double loss = 0;    // the mean over trained tokens
  Interval interval;  // NaN for one row
  int64_t rows = 0;
  int64_t trained_tokens = 0;
  bool is_divergence = false;  // which has no perplexity
};

LossEvaluation evaluate_losses(std::span<const RowLoss> rows);
LossEvaluation evaluate_divergences(std::span<const RowLoss> rows);

// Of the turns that should call tools. The rest of the total should call none.
struct CallCounts {
  int64_t total = 0;
  int64_t correct = 0;
  int64_t right_names = 0;  // whatever the arguments
};

struct AnswerEvaluation {
  int64_t total = 0;
  int64_t correct = 0;
  std::optional<int64_t> close;  // within 10%; for GSM8K, as is the next
  std::optional<int64_t> in_format;
  std::optional<CallCounts> calls;
  int64_t passes = 1;
  int64_t cut = 0;          // answers that reached their length
  int64_t too_long = 0;     // prompts, which are no part of the total
  bool tells_right = true;  // else it has only rewards
  std::optional<Confusion> confusion;
  std::optional<FieldTally> fields;
  std::vector<std::pair<std::string, RowMean>> rewards;
};

struct PreferenceEvaluation {
  LossEvaluation loss;            // the mean over rows
  int64_t correct = 0;            // of those
  std::array<double, 2> gains{};  // the means over good answers and over bad ones, in log-probability
};

PreferenceEvaluation evaluate_preferences(std::span<const PreferenceVerdict> rows);

using EvaluationFigures = std::variant<LossEvaluation, AnswerEvaluation, PreferenceEvaluation>;

Json figures_to_json(const EvaluationFigures& figures);

}  // namespace burnish
