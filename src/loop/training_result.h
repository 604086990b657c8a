#pragma once

// What training returns, whatever its objective.

#include "answering/sample_answers.h"
#include "device/profiler.h"
#include "loop/training_plan.h"

namespace burnish {

struct TrainingDryRun {
  TrainingDryRun(const LoadedModel& model, int64_t step_count, TrainingPlan chosen);

  int64_t parameters;
  int64_t trainable_parameters;
  std::string device;
  Mesh mesh;
  int64_t steps;
  TrainingPlan plan;
  ImageDemand images;

  Json to_json() const;
};

// Of all its sources. Each row that was read is trained, held out or left out.
struct RowCounts {
  int64_t read = 0;
  int64_t trained = 0;
  int64_t held_out = 0;
  int64_t cut = 0;
  int64_t left_out = 0;
  int64_t overlapping = 0;  // meant to be held out, but with a prompt that is trained on

  Json to_json() const;
};

// Of the whole run, with the steps that it resumed from.
struct TrainingResult {
  fs::path output_dir;
  fs::path adapter;  // or the whole model
  std::string command;
  Measure measure;
  int64_t steps = 0;
  int64_t planned_steps = 0;
  bool holds_out = false;  // any rows, to be scored
  int ranks = 1;
  bool cancelled = false;
  bool stopped_early = false;
  bool earlier_rows_unknown = false;  // those that the starting model was trained on
  int64_t resumed_steps = 0;
  std::optional<int64_t> saved_step;  // in adapter/, if that is not the last
  RowCounts row_counts;
  double first_loss = NAN;
  double last_loss = NAN;
  double first_value = NAN;  // of the measure, on the step's own rows
  double last_value = NAN;
  std::optional<RunScore> before;
  std::optional<RunScore> after;
  std::optional<int64_t> best_step;  // of the checkpoints that were scored
  double adapter_distance = 0;       // from its start, over all its parameters
  double starting_norm = 0;
  std::vector<SampleAnswer> samples;
  int64_t tokens = 0;
  double training_seconds = 0;
  uint64_t peak_memory_bytes = 0;
  std::vector<std::string> warnings;  // the first few that the steps gave rise to
  std::optional<Profile> profile;

  Finding finding() const;
  bool is_whole_model() const { return adapter.filename() == "model"; }
  std::string resume_command() const;
  // Counts a line of metrics.jsonl.
  void add_step(const Json& line);
  Json to_json() const;
};

Json metrics_line(const StepReport& report);

}  // namespace burnish
