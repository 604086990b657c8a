#pragma once

// A run's scores on its held-out rows, and what they show.

#include <optional>
#include <string>
#include <vector>

#include "base/json.h"
#include "base/measure.h"

namespace burnish {

struct RunScore {
  Measure measure;
  int64_t rows = 0;
  double value = NAN;
  std::optional<int64_t> right_rows;  // if anything tells right from wrong
  std::string name;                   // of a set
  std::vector<RunScore> sets;         // the named ones. This score pools those that are unseen
  bool was_trained_on = false;        // every row of it
  std::vector<double> by_prompt;      // in one order throughout a run; NaN where nothing scored it

  // For choosing the best step: higher is better. It is the named set's, if there is one of that name; and
  // nothing if the value is not finite.
  std::optional<double> merit(const std::optional<std::string>& set = std::nullopt) const;
  std::optional<double> percent_right() const {
    return right_rows ? std::optional(100.0 * *right_rows / rows) : std::nullopt;
  }
};

// To a line of metrics.jsonl.
void add_score(Json& line, const std::optional<RunScore>& score);
// A checkpoint keeps the score of each prompt, and a summary does not.
Json score_to_json(const std::optional<RunScore>& score, bool with_prompts = false);
std::optional<RunScore> score_from_json(const Json& json, const Measure& measure);

// The mean, over prompts, of how much better each scores after training; with Student's 95% interval.
struct Gain {
  double mean = 0;
  double low = 0;
  double high = 0;
  int64_t prompts = 0;
};

struct Finding {
  std::string verdict = "unclear";  // or learned, or worse
  std::string reason;               // a sentence
  std::optional<Gain> gain;

  Json to_json() const;
};

Finding compare_scores(const std::optional<RunScore>& before, const std::optional<RunScore>& after);

}  // namespace burnish
