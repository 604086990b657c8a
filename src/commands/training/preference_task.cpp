#include "commands/training/preference_task.h"

namespace burnish {

PreferenceTask::PreferenceTask(LoadedModel& model, const TrainingOptions& options, const PreferenceLoss& loss,
                               const RunStart& start, const JobCallbacks& callbacks)
    : model_(model),
      callbacks_(callbacks),
      rows_(model, options, start, callbacks, *this),
      order_(options.order(rows_.train.size() / (std::holds_alternative<PairLossOptions>(loss) ? 2 : 1))),
      reference_(model, start, true),
      known_(rows_.last_row),
      scored_(model.spec(), rows_.scored, loss),
      samples_(model, rows_.scored.select_marks(std::not_fn(is_bad)), options.sample_answers),
      longest_row_(std::max(batch_bounds(rows_.train, 1).longest_example,
                            batch_bounds(rows_.scored, 1).longest_example)) {
  measure.share = "accuracy";
  follow(order_, options, scored_rows);
  if (start.resumption) known_.restore(start.resumption->checkpoint.folder);
  warn_of_rows_past_context(model, longest_row_, callbacks.log);
}

// For `evaluate`, which may outlive the checkpoints.
void PreferenceTask::open(const fs::path& run) const {
  fs::remove(run / ReferenceAdapter::kFile);
  reference_.save(model_.backend(), run);
}

void PreferenceTask::save(const fs::path& checkpoint) const {
  reference_.save(model_.backend(), checkpoint);
  known_.save(checkpoint);
}

RunScore PreferenceTask::score(Device& device, const TrainingPlan& plan) {
  std::vector<RowScore> scores;
  for (const PreferenceVerdict& row : scored_.judge(device, model_.model(), reference_.get(), plan.pass,
                                                    callbacks_.phase("Scoring held-out rows")))
    scores.push_back({row.row, row.loss, 1, row.is_right()});
  return held_out->sum_up(scores, measure);
}

std::vector<SampleAnswer> PreferenceTask::samples(Device& device, const TrainingPlan& plan) {
  return samples_.generate(device, plan.generator, callbacks_);
}

std::string PreferenceTask::describe(const StepMetrics& step) const {
  const double margin =
      number_in(step.others, "rewards/margins");  // a step may lack good answers, or bad ones
  return fmt::format("loss {:.4f}{}  accuracy {:.0f}%", step.loss,
                     std::isnan(margin) ? "" : fmt::format("  margin {:.3f}", margin),
                     100 * number_in(step.others, "rewards/accuracies"));
}

TrainingDemand demand_of_preferences(const BatchBounds& bounds, int64_t answers, int64_t longest_row,
                                     const std::function<void(TrainingDemand&)>& complete) {
  TrainingDemand demand{.bounds = bounds, .length_key = "data.max_length", .length = longest_row};
  demand.shortened = [=](int64_t length) {
    return demand_of_preferences({std::min(answers * length, bounds.longest_example), bounds.largest_step},
                                 answers, length, complete);
  };
  complete(demand);
  return demand;
}

}  // namespace burnish
