#include "loop/run_start.h"

#include "base/strings.h"

namespace burnish {

RunStart settle_start(LoadedModel& model, TrainingOptions& options, const JobCallbacks& callbacks) {
  std::optional<Resumption> resumption = find_resumption(options.place, callbacks.log);
  if (resumption) {
    const std::string& key = model.options().backend.precision;
    const bool is_changed = key != resumption->config.value("precision", "auto");
    keep_precision(model.backend(), resumption->precision(), is_changed, callbacks.log);
  }
  const int64_t all = options.rows_per_step * model.ranks().mesh().data_ranks();
  options.rows_per_step =
      resumption ? rows_per_earlier_step(*resumption, options.rows_per_step).value_or(all) : all;
  if (options.rows_per_step != all)
    callbacks.log.info("The run began on another mesh, and keeps its {} a step",
                       counted(options.rows_per_step, "row"));
  if (options.balance_weight > 0 && model.spec().experts() == nullptr)
    throw InputError("@training.router_aux_loss_coef={}: the model has no experts to balance. Leave it out",
                     options.balance_weight);
  model.prepare_adapter(options.lora, options.seed);
  RowHistory history = find_row_history(model, resumption, callbacks);
  return {std::move(resumption), std::move(history)};
}

void check_against_data(const TrainingOptions& options, const TrainingTask& task, const Mesh& mesh,
                        const Log& log) {
  if (options.patience && task.scored_rows == 0)
    throw InputError(
        "training.early_stopping_patience needs held-out rows, and there are none. Raise data.eval_fraction, "
        "or set data.eval_dataset");
  const int64_t longest = task.demand.bounds.longest_example;
  if (options.pass_tokens && *options.pass_tokens < longest)
    log.warn("training.tokens_per_pass is raised to {}, the longest row: a row is never split", longest);
  if (options.eval_interval && task.scored_rows == 0)
    log.warn(
        "no rows are held out, so training.eval_interval_steps changes nothing. Raise data.eval_fraction");
  if (options.rows_per_step < mesh.data_ranks() && !options.packing)
    log.warn("a step has {} for {} data-parallel ranks, so some stay idle",
             counted(options.rows_per_step, "row"), mesh.data_ranks());
  if (task.schedule.shape != Schedule::Shape::kConstant && task.schedule.warmup_steps >= task.schedule.steps)
    log.warn("the run's {} will end inside the warm-up. Lower @optimizer.warmup_steps",
             counted(task.schedule.steps, "step"));
}

std::optional<TrainingPlan> earlier_plan(const RunStart& start) {
  return start.resumption ? std::optional(TrainingPlan::from_json(start.resumption->state.at("plan")))
                          : std::nullopt;
}

Json run_identity(LoadedModel& model, TrainingOptions options, const TrainingTask& task) {
  options.lora = model.lora();
  Json settings = Keys().add(declare_training_keys, options).values(kFixedInRun);
  settings.update(task.fixed_settings);
  // These follow from several keys, or from the model.
  settings.update({{"training.data_seed", options.row_seed()},
                   {kRowsPerStep, options.rows_per_step},
                   {"optimizer", options.optimizer.eight_bits ? "adamw_8bit" : "adamw"},
                   {"model.quantization", model.has_four_bit_base() ? "nf4" : "none"}});
  if (model.options().quantize) settings["model.double_quantization"] = model.options().nests_scales;
  if (LoadedModel* teacher = model.teacher()) {
    settings.update({{"the digest of the teacher", teacher->digests()["weights"]},
                     {"the digest of the teacher's adapter", teacher->adapter_digest()},
                     {"distill.teacher_quantization", teacher->has_four_bit_base() ? "nf4" : "none"}});
  }
  return {{"model", model.identity()}, {"data", task.digest()}, {"settings", settings}};
}

}  // namespace burnish
