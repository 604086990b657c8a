#pragma once

// What a report knows of a run. Any part may be absent.

#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/files.h"
#include "base/measure.h"
#include "report/curve.h"

namespace burnish {

template <typename Value>
using Named = std::vector<std::pair<std::string, Value>>;

struct RecordedSample {
  std::optional<std::string> prompt, expected, before, after;
  std::vector<std::string> images;  // data: URLs
};

struct RecordedCompletion {
  std::optional<std::string> text;
  std::optional<double> reward;
  Named<double> rewards;
  bool cut = false;
  std::vector<std::pair<std::string, std::string>> tool_use;  // "Call" or "Result", and its text
};

// One prompt's completions at one step.
struct RecordedGroup {
  std::optional<int64_t> step, row;
  std::optional<std::string> prompt, expected;
  std::vector<RecordedCompletion> completions;
};

struct RecordedPlan {
  Named<int64_t> categories;  // in bytes, under names such as "kv_cache"
  std::optional<int64_t> total_bytes, budget_bytes, tokens_per_pass, parameters, trainable_parameters;
  std::optional<bool> recompute;
};

struct RunSummary {
  std::string command, status, error, model, data, device;
  std::string verdict, verdict_reason;  // none in a summary of version 1
  std::optional<int64_t> steps, planned_steps, best_step, held_out_rows, peak_memory_bytes;
  std::optional<double> seconds, tokens_per_second, adapter_distance, adapter_relative_distance;
  Named<double> before, after;  // held-out scores, under their names in metrics.jsonl
  std::vector<RecordedSample> samples;
  Named<int64_t> row_counts;
  std::vector<std::string> warnings;
  RecordedPlan plan;
  bool ends_at_best = false;
  Measure measure;
};

// One layer's experts, over the steps that reached them.
struct LayerLoad {
  int64_t steps = 0;
  double first = 0;  // the busiest one's tokens, over an even share
  double last = 0;
  double sum = 0;
  double idle_sum = 0;  // of the numbers that had no token
};

struct RunRecord {
  std::string name;
  RunSummary summary;
  int64_t steps = 0;
  std::map<std::string, Curve> curves;  // a held-out one starts with the score before training
  std::map<size_t, LayerLoad> loads;    // of the layers that have experts
  std::vector<RecordedGroup> groups;    // the first few and the last few
  Named<std::string> config;            // by dotted key
  std::vector<std::string> problems;    // what could not be read

  // Null unless it has a point.
  const Curve* curve(const std::string& key) const;
  // The named held-out sets that have a curve of a measure such as "loss": eval_NAME_loss.
  Named<const Curve*> curves_of_sets(const std::string& measure) const;
};

// Each once, in the order of the runs.
std::vector<Measure> measures_of(std::span<const RunRecord> runs);

// Reads all that is sound, and lists the rest among the problems.
RunRecord read_run_record(const fs::path& folder);

}  // namespace burnish
