#pragma once

// The tasks of `evaluate` that score the tokens of rows, and judge no answer.

#include "commands/evaluated_rows.h"

namespace burnish {

// Its arguments must outlive it.
class RowEvaluator {
 public:
  RowEvaluator(LoadedModel& model, const EvaluateOptions& options, const JobCallbacks& callbacks);

  Json digest() const;

  EvaluatedRows choice;

 protected:
  // Of all the rows, of each named set, and of those that were not trained on.
  template <typename Row, typename Figures>
  void sum_up(std::span<const Row> rows, Figures (*figures_of)(std::span<const Row>),
              EvaluateResult& result) const;
  // Also writes their predictions.
  std::vector<RowLoss> score(Device& device, const Dataset& rows, const PassPlan& plan,
                             const RunFolder& folder) const;
  int64_t rows_at_once() const { return kRowsScoredAtOnce * model_.ranks().mesh().data_ranks(); }

  LoadedModel& model_;
  const EvaluateOptions& options_;
  const JobCallbacks& callbacks_;
  Reading reading_;
  Dataset rows_;
};

class LossEvaluator : public RowEvaluator {
 public:
  using RowEvaluator::RowEvaluator;

  static TrainingDemand demand(const BatchBounds& bounds);
  TrainingDemand demand() const;
  void run(const RunFolder& folder, EvaluateResult& result) const;
};

// The distillation must have begun before the rows are read, and must outlive it.
class DivergenceEvaluator : public RowEvaluator {
 public:
  DivergenceEvaluator(LoadedModel& model, const Distillation& distillation, const EvaluateOptions& options,
                      const JobCallbacks& callbacks)
      : RowEvaluator(model, options, callbacks), distillation_(distillation) {}

  TrainingDemand demand() const;
  void run(const RunFolder& folder, EvaluateResult& result) const;

 private:
  const Distillation& distillation_;
};

// The reference is the model that the run began with; without a run, the base.
class PreferenceEvaluator : public RowEvaluator {
 public:
  using RowEvaluator::RowEvaluator;

  TrainingDemand demand() const;
  void run(const RunFolder& folder, EvaluateResult& result) const;

 private:
  std::optional<fs::path> record_of_reference() const;
};

}  // namespace burnish
