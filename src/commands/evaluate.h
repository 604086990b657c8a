#pragma once

#include <variant>

#include "answering/generation_plan.h"
#include "commands/command.h"
#include "commands/evaluation_figures.h"
#include "commands/training/distillation.h"
#include "report/evaluation_record.h"
#include "rewards/toolbox.h"

namespace burnish {

struct EvaluateOptions {
  std::string task = "loss";
  Json match;                        // optional: the keys of the reward of that name
  Json rewards;                      // optional: as grpo.rewards, to be reported beside the task's figures
  std::optional<fs::path> compared;  // an earlier evaluation
  DataSources data;
  std::optional<std::vector<int64_t>> rows;  // through all the sources, from 1; by default all
  bool finds_held_out = false;               // in place of those: the rows that `trained_by` held out
  std::optional<fs::path> trained_by;        // a run or a checkpoint
  std::optional<int64_t> max_rows;           // the first of those, of each source
  bool scores_only_unseen = false;           // of a source that has any
  int64_t passes = 1;                        // a row counts if any of this many samples does
  AnswerOptions answer;
  Toolbox toolbox;
  PreferenceLoss preference_loss;
  DistillOptions distill;
  bool has_runs_teacher = false;  // so it must still be the one that taught
  bool is_own_reference = false;  // for preferences: training has yet to begin, from the model as it is
  std::optional<int64_t> batch_size;
  RunPlace place;
  Json config = Json::object();  // for the folder's config.yaml
};

struct EvaluateResult {
  std::string task;
  fs::path output_dir;
  EvaluationFigures figures;
  std::vector<std::pair<std::string, EvaluationFigures>> sets;  // the named ones, which `figures` pools
  int64_t trained_on = 0;                   // rows that were scored, though the run trained on their prompts
  std::optional<EvaluationFigures> unseen;  // of the others, if there are both kinds
  int64_t overlapping = 0;                  // rows that were not scored for that reason
  bool cancelled = false;                   // the figures are then of the rows that were done
  Json subject;                             // the `model`, `adapter`, `run` and `data`
  std::string compared;
  std::vector<PairedTest> paired;  // against that evaluation

  Json to_json() const;
};

EvaluateOptions read_evaluate_options(const Settings& settings, const ModelOptions& model, const Log& log);

using EvaluationPlan = std::variant<TrainingDryRun, GenerationPlan>;

EvaluationPlan dry_run_evaluate(LoadedModel& model, const EvaluateOptions& options,
                                const JobCallbacks& callbacks);

// Writes config.yaml, predictions.jsonl, results.json and report.html.
EvaluateResult run_evaluate(LoadedModel& model, const EvaluateOptions& options,
                            const JobCallbacks& callbacks);

extern const Command kEvaluateCommand;

}  // namespace burnish
