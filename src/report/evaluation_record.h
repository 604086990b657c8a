#pragma once

// What `evaluate` left in its folder, and how two such folders compare.

#include <map>
#include <vector>

#include "base/files.h"
#include "base/json.h"
#include "report/intervals.h"

namespace burnish {

inline constexpr const char* kResultsFile = "results.json";
inline constexpr const char* kPredictionsFile = "predictions.jsonl";

struct EvaluationRecord {
  // Throws an InputError if either file is missing or damaged.
  explicit EvaluationRecord(const fs::path& folder);

  std::string name;
  Json results;
  std::vector<Json> rows;
};

// Of a line of predictions, by name: its "accuracy" as 0 or 100, its "loss", and each of its rewards.
std::map<std::string, double> measures_of_row(const Json& row);

struct PairedTest {
  // Of the exact two-sided sign test, which for accuracy is McNemar's.
  double p_value() const;
  std::string verdict() const;
  Json to_json() const;

  std::string measure;
  RowMean difference;  // the second's, less the first's
  int64_t better = 0;  // rows, in the second
  int64_t worse = 0;
};

// Over the rows that both scored. Throws an InputError if there are none, or if they are not the same rows.
std::vector<PairedTest> compare_evaluations(const EvaluationRecord& first, const EvaluationRecord& second);

}  // namespace burnish
