#pragma once

// What `distill`, and `evaluate` of its runs, add to rows that are scored: a teacher, and the student's own
// answers to the rows that have none.

#include "answering/answer_rules.h"
#include "loop/training_plan.h"

namespace burnish {

struct DistillOptions {
  std::optional<std::string> teacher;  // a preset, a folder, an adapter or a name on the hub
  std::string teacher_revision = "main";
  bool quantizes_teacher = false;
  LoadedModel* loaded_teacher = nullptr;  // a caller's own, in place of those
  DivergenceOptions divergence;
  std::optional<bool> on_policy;  // by default, where a row has no answer

  RowUse row_use() const {
    return !on_policy ? RowUse::kAnswersOrPrompts : *on_policy ? RowUse::kPrompts : RowUse::kAnswers;
  }
};

void declare_distill_keys(Keys& key, DistillOptions& distill);
// Names the teacher in `config` so that it is found from any working folder.
void keep_teacher(const DistillOptions& options, Json& config);

// While it lives, the student is Taught. Its arguments must outlive it.
class Distillation {
 public:
  Distillation(LoadedModel& student, const DistillOptions& options, const AnswerOptions& sampling,
               const Log& log);

  // Of so many `rows` at once, out of all those in the data sets. `complete` may add an objective and more.
  TrainingDemand demand(std::initializer_list<const Dataset*> all, int64_t rows,
                        const std::function<void(TrainingDemand&)>& complete) const;
  // For rows that cannot be read: each has `length` tokens, of which the student may have to write some.
  TrainingDemand guess_demand(int64_t length, int64_t rows,
                              const std::function<void(TrainingDemand&)>& complete) const;

  // Those examples, of which each that has no answer is given the student's; the same on every rank. A row
  // that is met again gets other random numbers in another `round`.
  Dataset answer(Device& device, const GeneratorLimits& limits, const Dataset& dataset,
                 std::span<const int64_t> examples, uint64_t round,
                 const std::function<void(double)>& progress) const;
  Dataset answer_all(Device& device, const GeneratorLimits& limits, const Dataset& dataset,
                     const std::function<void(double)>& progress) const;

 private:
  LoadedModel& student_;
  std::unique_ptr<LoadedModel> own_teacher_;
  Taught taught_;
  AnswerRules rules_;
  bool may_sample_;
};

}  // namespace burnish
