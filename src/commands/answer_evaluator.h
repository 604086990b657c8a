#pragma once

// The tasks of `evaluate` that generate answers, and judge them.

#include "answering/problem_answers.h"
#include "commands/evaluated_rows.h"

namespace burnish {

// Its arguments must outlive it.
class AnswerEvaluator {
 public:
  AnswerEvaluator(LoadedModel& model, const EvaluateOptions& options, const JobCallbacks& callbacks);

  Json digest() const;
  GenerationDemand demand() const;
  void run(const RunFolder& folder, EvaluateResult& result) const;

  EvaluatedRows choice;

 private:
  using Visitor = std::function<void(const Problem&, std::span<const Attempt>, std::span<const Judgement>)>;

  bool judges_calls() const { return judge_.front().reads_calls; }
  size_t first_extra_reward() const { return options_.task == "rewards" ? 0 : 1; }
  std::string label_key(std::string_view answer) const;
  void learn_labels(std::span<const Problem> problems);
  void limit_to_answers();
  AnswerEvaluation no_answers(int64_t too_long) const;
  void answer_all(Generator& generator, const Visitor& visit) const;
  Json count(const Problem& problem, std::span<const Attempt> attempts, std::span<const Judgement> judgements,
             AnswerEvaluation& figures) const;
  Json count_by_task(const Problem& problem, const Attempt& attempt, AnswerEvaluation& figures) const;

  LoadedModel& model_;
  const EvaluateOptions& options_;
  const JobCallbacks& callbacks_;
  AnswerRules rules_;
  std::vector<Reward> judge_;  // the task's, and then evaluation.rewards
  Reading reading_;
  std::vector<Problem> problems_;
  std::vector<int64_t> too_long_;              // of each source
  std::map<std::string, std::string> labels_;  // by their keys
};

}  // namespace burnish
