#include "loop/run_preparation.h"

#include "base/strings.h"
#include "loop/untrained_tokens.h"
#include "runs/prompting.h"

namespace burnish {
namespace {

int64_t count_trained(const LoadedModel& model) {
  return adapter_parameters(model.spec(), *model.adapter_spec());
}

void adopt_checkpoint(const RunToPrepare& run, const PreparedRun& prepared, const Patience& patience) {
  const Resumption& resumption = *run.start.resumption;
  const SavedStep& saved = resumption.checkpoint;
  const int64_t steps = run.task.schedule.steps;
  run.log.info("Resuming from {}", saved.folder.string());
  check_same_run(resumption, prepared.identity, run.config, run.log);
  if (saved.step > steps)
    throw InputError(
        "the run has taken {} already, and these settings end it at {}. Raise @training.num_batches or "
        "@training.num_epochs",
        counted(saved.step, "step"), steps);
  if (saved.step == steps) {
    refuse_idle_changes(resumption, run.config, run.command,
                        phrase("@training.num_batches or @training.num_epochs"));
  } else if (patience.has_run_out()) {
    refuse_idle_changes(resumption, run.config, run.command, "training.early_stopping_patience");
  }
  if (prepared.plan.choices_to_json() != resumption.state.at("plan"))
    run.log.warn(
        "the run's own memory plan does not fit now, or was overridden. With the new one, it differs from "
        "an unbroken run by rounding");
  if (run.model.is_fully_tuned() && is_there(run.folder.result()) && saved.step < steps)
    run.log.warn("{} will be replaced. If it is the base of another run, copy it first",
                 run.folder.result().string());
  run.model.adopt_adapter(saved.folder);
  run.model.prepare_adapter(run.options.lora, run.options.seed);
}

void note_prompting(const RunToPrepare& run) {
  const TrainingOptions& options = run.options;
  Json record = options.prompting.value_or(
      record_prompting(options.data, run.task.template_needs, run.model.has_own_template()));
  const Json of_config = prompting_of_config(run.config);
  for (const char* key : kStopKeys) {
    if (of_config.contains(key)) record[key] = of_config[key];
  }
  run.model.record_prompting(record,
                             options.prompting ? std::nullopt : std::optional(run.task.template_needs));
}

void require_disk_space(const RunToPrepare& run, int64_t checkpoints) {
  const uint64_t adapter = run.model.adapter_folder_bytes();
  const uint64_t moments = count_trained(run.model) * (run.options.optimizer.eight_bits ? 2 : 8);
  const uint64_t reference = run.task.demand.copies_adapter ? count_trained(run.model) * sizeof(float) : 0;
  run.folder.require_space(adapter + reference, checkpoints * (adapter + moments + reference));
}

void warn_of_idle_keys(const RunToPrepare& run) {
  const auto is_trained = [&](const Parameter& table) { return run.model.adapter_spec()->trains(table); };
  if (run.options.optimizer.embedding_share != 1 &&
      std::ranges::none_of(list_tables(run.model.spec()), is_trained))
    run.log.warn(
        "optimizer.embedding_learning_rate changes nothing: neither the embedding nor the head is trained");
  if (run.options.lora.tunes_vision && !run.model.image_demand())
    run.log.warn("no row has an image, so the tower's share of the adapter is not trained");
}

void announce_run(const LoadedModel& model, const TrainingTask& task, const TrainingPlan& plan,
                  const Log& log) {
  const std::string trained = model.is_fully_tuned() ? "; all are trained, in fp32"
                                                     : fmt::format("{}; the adapter has {}",
                                                                   model.has_four_bit_base() ? " in NF4" : "",
                                                                   format_count(count_trained(model)));
  log.info("Model: {}, {} parameters{}", model.options().source.name, format_count(model.spec().parameters()),
           trained);
  log.info("Plan: {} on {}, {} held out; {} of memory{}; {}", counted(task.schedule.steps, "step"),
           counted(task.rows, task.splits_rows ? "example" : "row"), task.scored_rows,
           format_bytes(plan.memory.total()), plan.pass.recompute ? ", recomputing" : "",
           model.backend().description());
  if (model.image_demand()) log.info("{}", describe_image_cost(model.image_demand()));
  log.debug("{}", dump_json(TrainingDryRun(model, task.schedule.steps, plan).to_json()));
}

}  // namespace

PreparedRun prepare_run(const RunToPrepare& run, const RunCheckpoints& checkpoints,
                        const Patience& patience) {
  LoadedModel& model = run.model;
  const TrainingTask& task = run.task;
  const std::optional<Resumption>& resumption = run.start.resumption;
  const int64_t steps_taken = resumption ? resumption->checkpoint.step : 0;
  const auto make_plan = [&] {
    return fit_training_or_refuse(model, task.demand, run.options.plan_choices(), earlier_plan(run.start));
  };

  PreparedRun prepared{make_plan(), run_identity(model, run.options, task)};
  require_same_on_all(model.ranks(),
                      {{"the step to start from", steps_taken}, {"the data", prepared.identity["data"]}},
                      "Put the data and the run's folder where every host reads the same files");
  const int64_t planned_for = count_trained(model);
  if (resumption) adopt_checkpoint(run, prepared, patience);
  Json& records = prepared.earlier_records = model.training_records();
  if (resumption && !records.empty()) records.erase(records.size() - 1);
  train_untrained_tokens(model, task.read_tokens, task.written_tokens, run.log);
  if (count_trained(model) != planned_for) prepared.plan = make_plan();
  warn_of_idle_keys(run);
  note_prompting(run);
  if (run.folder.is_written())
    require_disk_space(run,
                       checkpoints.most_to_come(task.schedule.steps - steps_taken, task.scored_rows > 0));
  announce_run(model, task, prepared.plan, run.log);
  model.load();
  return prepared;
}

}  // namespace burnish
