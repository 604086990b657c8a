#include "commands/evaluate.h"

#include "commands/answer_evaluator.h"
#include "commands/row_evaluators.h"
#include "report/report.h"
#include "runs/prompting.h"
#include "runs/saved_runs.h"

namespace burnish {
namespace {

Json subject_of(const LoadedModel& model, const EvaluateOptions& options) {
  const ModelSource& source = model.options().source;
  const std::optional<fs::path> run = options.trained_by ? run_of_record(*options.trained_by) : std::nullopt;
  return {{"model", source.name},
          {"adapter", value_or_null(source.adapter)},
          {"run", value_or_null(run)},
          {"data", describe_sources(options.data)}};
}

// The scores are safe by now, so a pairing that fails does not fail them.
void write_results(const fs::path& folder, const EvaluateOptions& options, EvaluateResult& result,
                   const Log& log) {
  const auto write = [&] { write_file(folder / kResultsFile, dump_json(result.to_json(), 2) + "\n"); };
  write();
  std::vector<fs::path> shown = {folder};
  if (options.compared) try {
      result.paired = compare_evaluations(EvaluationRecord(*options.compared), EvaluationRecord(folder));
      result.compared = options.compared->string();
      shown.insert(shown.begin(), *options.compared);
      write();
    } catch (const InputError& error) {
      log.warn("{}", error.what());
    }
  write_report({}, folder / "report.html", log, shown);
}

template <typename Evaluator>
EvaluateResult evaluate_with(const Evaluator& evaluator, const EvaluateOptions& options,
                             const LoadedModel& model, const Log& log) {
  const Ranks& ranks = model.ranks();
  if (ranks.is_linked())
    require_same_on_all(ranks, {{"the data", evaluator.digest()}}, "Give every host the same files");
  RunFolder folder(options.place, ranks);
  EvaluateResult result{options.task, folder.path()};
  result.subject = subject_of(model, options);
  result.trained_on = std::ssize(evaluator.choice.trained_on);
  result.overlapping = evaluator.choice.overlapping;
  evaluator.run(folder, result);
  if (!folder.is_written()) return result;
  folder.keep();
  Json config = options.config;
  config["output_dir"] = folder.path();
  write_file(folder.path() / kRunConfigFile, to_yaml(config));
  write_results(folder.path(), options, result, log);
  return result;
}

void require_same_teacher(LoadedModel& model) {
  const std::optional<fs::path>& adapter = model.options().source.adapter;
  const Json taught_by = adapter ? read_notes(*adapter).raw("teacher") : Json();
  model.open_weights();
  if (!taught_by.is_null() && taught_by != model.teacher()->digests())
    throw InputError(
        "the teacher has changed since the run. To score against it all the same, name it: teacher=MODEL");
}

}  // namespace

EvaluationPlan dry_run_evaluate(LoadedModel& model, const EvaluateOptions& options,
                                const JobCallbacks& callbacks) {
  RunFolder::check(options.place, model.ranks());
  const bool guesses = !model.text() && !model.has_local_weights();
  const int64_t length = longest_max_length(options.data);
  const int64_t rows = guesses ? count_rows(options.data, callbacks.for_data()) : 0;
  if (guesses)
    callbacks.log.info("The model has no tokenizer, so every row counts as @data.max_length = {} tokens",
                       length);
  if (guesses) model.expect_images_of(options.data);
  EvaluateOptions unwritten = options;
  unwritten.data = without_cache_writes(options.data);
  if (options.task == "divergence") {
    const Distillation distillation(model, options.distill, options.answer, callbacks.log);
    const TrainingDemand demand =
        guesses ? distillation.guess_demand(length, std::min(rows, kRowsScoredAtOnce),
                                            [](TrainingDemand& /*demand*/) {})
                : DivergenceEvaluator(model, distillation, unwritten, callbacks).demand();
    return TrainingDryRun(model, 0, fit_training(model, demand, {}, true));
  }
  if (options.task == "loss" || options.task == "preference") {
    const int64_t sides = options.task == "loss" ? 1 : 2;
    const int64_t at_once = std::min(sides * rows, kRowsScoredAtOnce * model.ranks().mesh().data_ranks());
    const TrainingDemand demand = guesses      ? LossEvaluator::demand({sides * length, length * at_once})
                                  : sides == 1 ? LossEvaluator(model, unwritten, callbacks).demand()
                                               : PreferenceEvaluator(model, unwritten, callbacks).demand();
    return TrainingDryRun(model, 0, fit_training(model, demand, {}, true));
  }
  if (!guesses) return fit_generation(model, AnswerEvaluator(model, options, callbacks).demand(), true);
  const AnswerRules rules(model, options.answer, callbacks.log);
  const int64_t prompt = std::min(length, rules.longest_prompt);
  return fit_generation(model,
                        GenerationDemand{.answers = rows * options.passes,
                                         .longest_prompt = prompt,
                                         .mean_prompt = prompt,
                                         .batch_size = options.batch_size}
                            .under(rules),
                        true);
}

EvaluateResult run_evaluate(LoadedModel& model, const EvaluateOptions& options,
                            const JobCallbacks& callbacks) {
  RunFolder::check(options.place, model.ranks());
  if (options.task == "loss")
    return evaluate_with(LossEvaluator(model, options, callbacks), options, model, callbacks.log);
  if (options.task == "preference")
    return evaluate_with(PreferenceEvaluator(model, options, callbacks), options, model, callbacks.log);
  if (options.task == "divergence") {
    const Distillation distillation(model, options.distill, options.answer, callbacks.log);
    if (options.has_runs_teacher) require_same_teacher(model);
    return evaluate_with(DivergenceEvaluator(model, distillation, options, callbacks), options, model,
                         callbacks.log);
  }
  return evaluate_with(AnswerEvaluator(model, options, callbacks), options, model, callbacks.log);
}

Json EvaluateResult::to_json() const {
  Json json = {{"task", task}};
  json.update(figures_to_json(figures));
  for (const auto& [name, own] : sets) json["sets"][name] = figures_to_json(own);
  if (unseen) json["unseen"] = figures_to_json(*unseen);
  for (const PairedTest& test : paired) json["paired"][test.measure] = test.to_json();
  if (!paired.empty()) json["compared_with"] = compared;
  if (subject.is_object()) json.update(subject);
  json.update({{"trained_on", trained_on},
               {"overlapping", overlapping},
               {"cancelled", cancelled},
               {"output_dir", output_dir.string()}});
  return json;
}

}  // namespace burnish
