#include "commands/row_evaluators.h"

#include "commands/earlier_runs.h"
#include "commands/training/preference_task.h"
#include "data/digest.h"

namespace burnish {
namespace {

void require_finite_loss(double loss) {
  if (!std::isfinite(loss))
    throw RunError("the loss is not finite. The model's weights or its adapter hold NaN, or overflow");
}

}  // namespace

RowEvaluator::RowEvaluator(LoadedModel& model, const EvaluateOptions& options, const JobCallbacks& callbacks)
    : model_(model), options_(options), callbacks_(callbacks) {
  const LoadedRows all = load_rows(model.encoders(options.data), callbacks.for_data());
  reading_ = all.reading;
  model.expect_images(reading_.images, &options.data.front());
  choice = choose_evaluated_rows(all.examples.rows(), reading_, trained_prompts(model, options, callbacks),
                                 options, callbacks.log);
  rows_ = all.examples.select_rows([&](int64_t row) { return choice.chosen.contains(row); });
}

Json RowEvaluator::digest() const {
  DataDigest all;
  all.add_rows(rows_);
  return all.to_json();
}

template <typename Row, typename Figures>
void RowEvaluator::sum_up(std::span<const Row> rows, Figures (*figures_of)(std::span<const Row>),
                          EvaluateResult& result) const {
  const auto figures_among = [&](const auto& wanted) {
    std::vector<Row> some;
    std::ranges::copy_if(rows, std::back_inserter(some), wanted, &Row::row);
    return some.empty() ? std::nullopt : std::optional(figures_of(some));
  };
  result.figures = figures_of(rows);
  for (size_t i = 0; i < options_.data.size(); ++i) {
    const auto own = figures_among([&](int64_t row) { return reading_.source_of(row) == i; });
    if (!options_.data[i].name.empty() && own) result.sets.emplace_back(options_.data[i].name, *own);
  }
  const auto unseen = figures_among([&](int64_t row) { return !choice.trained_on.contains(row); });
  if (unseen && !choice.trained_on.empty()) result.unseen = *unseen;
}

TrainingDemand LossEvaluator::demand(const BatchBounds& bounds) {
  return {.bounds = bounds,
          .length_key = "data.max_length",
          .length = bounds.longest_example,
          .shortened = [=](int64_t length) {
            return demand({length, bounds.largest_step});
          }};
}

std::vector<RowLoss> RowEvaluator::score(Device& device, const Dataset& rows, const PassPlan& plan,
                                         const RunFolder& folder) const {
  std::vector<RowLoss> losses =
      score_rows(device, model_.model(), rows, plan, callbacks_.phase("Scoring rows"));
  require_finite_loss(evaluate_losses(losses).loss);
  for (const RowLoss& row : losses) {
    Json line = place_of_row(options_.data, reading_, row.row);
    line.update({{"loss", row.sum / row.targets}, {"trained_tokens", row.targets}});
    folder.append(kPredictionsFile, line);
  }
  return losses;
}

TrainingDemand LossEvaluator::demand() const { return demand(batch_bounds(rows_, rows_at_once())); }

void LossEvaluator::run(const RunFolder& folder, EvaluateResult& result) const {
  const TrainingPlan plan = fit_training_or_refuse(model_, demand(), {});
  model_.load();
  Device device(model_.backend(), plan.memory.job_bytes());
  sum_up<RowLoss>(score(device, rows_, plan.pass, folder), evaluate_losses, result);
}

TrainingDemand DivergenceEvaluator::demand() const {
  return distillation_.demand({&rows_}, rows_at_once(), [](TrainingDemand& /*demand*/) {});
}

void DivergenceEvaluator::run(const RunFolder& folder, EvaluateResult& result) const {
  const TrainingPlan plan = fit_training_or_refuse(model_, demand(), {});
  model_.load();
  Device device(model_.backend(), plan.memory.job_bytes());
  const Dataset answered =
      distillation_.answer_all(device, plan.generator, rows_, callbacks_.phase("Answering prompts"));
  sum_up<RowLoss>(score(device, answered, plan.pass, folder), evaluate_divergences, result);
}

std::optional<fs::path> PreferenceEvaluator::record_of_reference() const {
  return model_.adapter_spec() && !options_.is_own_reference ? options_.trained_by : std::nullopt;
}

TrainingDemand PreferenceEvaluator::demand() const {
  const bool has_reference = ReferenceAdapter(record_of_reference()).exists();
  return demand_of_preferences(
      HeldOutPreferences(model_.spec(), rows_, options_.preference_loss).bounds(rows_at_once() / 2), 2,
      batch_bounds(rows_, 1).longest_example,
      [=](TrainingDemand& demand) { demand.copies_adapter = has_reference; });
}

void PreferenceEvaluator::run(const RunFolder& folder, EvaluateResult& result) const {
  if (!model_.adapter_spec() && !options_.trained_by) {
    throw InputError(
        "evaluation.task=preference measures what an adapter has gained over its reference, and this model "
        "has none. Give run=FOLDER or adapter=FOLDER, from before any merging");
  }
  if (model_.is_fully_tuned() && !options_.is_own_reference &&
      !ReferenceAdapter(record_of_reference()).exists())
    refuse_gains_of_tuned_model();
  const TrainingPlan plan = fit_training_or_refuse(model_, demand(), {});
  model_.load();
  Device device(model_.backend(), plan.memory.job_bytes());
  const Model model = model_.model();
  ReferenceAdapter reference(model.adapter != nullptr ? record_of_reference() : std::nullopt);
  reference.load(device, model);
  if (model.adapter != nullptr && !options_.is_own_reference)
    callbacks_.log.info("Gains are over {}", reference.exists() ? "the adapter that the run began with"
                                                                : "the base model, with no adapter");
  const std::vector<PreferenceVerdict> rows =
      HeldOutPreferences(model_.spec(), rows_, options_.preference_loss)
          .judge(device, model, options_.is_own_reference ? model.adapter : reference.get(), plan.pass,
                 callbacks_.phase("Scoring rows"));
  require_finite_loss(evaluate_preferences(rows).loss.loss);
  for (const PreferenceVerdict& row : rows) {
    Json line = place_of_row(options_.data, reading_, row.row);
    line.update({{"loss", row.loss},
                 {"chosen_gain", value_or_null(row.gains[0])},
                 {"rejected_gain", value_or_null(row.gains[1])},
                 {"correct", row.is_right()}});
    folder.append(kPredictionsFile, line);
  }
  sum_up<PreferenceVerdict>(rows, evaluate_preferences, result);
}

}  // namespace burnish
