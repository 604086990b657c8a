#include "loop/training_options.h"

#include "base/strings.h"
#include "data/sources/source_reader.h"

namespace burnish {
namespace {

void declare_optimizer_keys(Keys& key, TrainingOptions& training) {
  using enum Schedule::Shape;
  OptimizerOptions& adam = training.optimizer;
  key("optimizer.name", one_of(adam.eight_bits, {{"adamw", false}, {"adamw_8bit", true}}),
      "`adamw`, or `adamw_8bit`, which keeps each moment in a byte");
  key("optimizer.learning_rate", number(training.learning_rate, 0), "peak learning rate");
  std::optional<double> of_embedding;
  key("optimizer.embedding_learning_rate", number(of_embedding, 0),
      "peak rate for whatever is trained of the embedding and the head; `null`: `learning_rate`");
  if (of_embedding && training.learning_rate > 0)
    adam.embedding_share = *of_embedding / training.learning_rate;
  key("optimizer.beta1", fraction(adam.beta1), "decay of Adam's first moment");
  key("optimizer.beta2", fraction(adam.beta2), "decay of Adam's second moment");
  key("optimizer.epsilon", number(adam.epsilon, 1e-30), "added to Adam's denominator");
  key("optimizer.weight_decay", number(adam.weight_decay, 0), "AdamW's decoupled weight decay");
  key("optimizer.max_grad_norm", above_zero(adam.max_gradient_norm),
      "clip the gradient to this norm; `null`: no clipping");
  key("optimizer.warmup_ratio", number(training.warmup_ratio, 0, 1),
      "share of the steps, rounded up but never all, over which the rate rises from 0");
  key("optimizer.warmup_steps", whole(training.warmup_steps, 0),
      "warm-up in steps; `null`: use `warmup_ratio`");
  key("scheduler.name",
      one_of(training.schedule, {{"warmup_cosine", kWarmupCosine},
                                 {"linear", kLinear},
                                 {"warmup_constant", kWarmupConstant},
                                 {"constant", kConstant}}),
      "`warmup_cosine` or `linear`, which decay to 0 after the warm-up; `warmup_constant`; or `constant`, "
      "with no warm-up");
}

void declare_step_keys(Keys& key, TrainingOptions& training) {
  int64_t accumulation = 1;
  key("training.micro_batch_size", whole(training.micro_batch, 1, 1 << 20),
      "rows in a micro-batch, on each data-parallel rank");
  key("training.gradient_accumulation_steps", whole(accumulation, 1, 1 << 20),
      "micro-batches in an optimizer step");
  training.rows_per_step = training.micro_batch * accumulation;
  key("training.neftune_noise_alpha", shown_whole(number(training.noise_alpha, 0, 1e6)),
      "scale of the noise that training adds to embeddings (NEFTune), such as 5");
  key("training.router_aux_loss_coef", shown_whole(number(training.balance_weight, 0, 1e6)),
      "weight of the load-balancing loss in a mixture of experts");
  key("training.num_epochs", shown_whole(above_zero(training.epochs, 1e6)),
      "passes over the data; may be a fraction");
  key("training.num_batches", whole(training.max_steps, 1), "most optimizer steps to take; `null`: no limit");
  key("training.recompute", training.recompute,
      "gradient checkpointing, `true` or `false`; `auto`: only if the memory needs it");
  key("training.tokens_per_pass", whole(training.pass_tokens, 1, 1 << 20),
      "most tokens in one forward and backward pass; `null`: chosen by the memory plan");
  key("training.data_seed", whole(training.data_seed, 0, Settings::kHighest),
      "random seed for row order and the held-out split; `null`: the value of `seed`");
  key("training.profile", training.profile, "time each phase and kernel, and write `trace.json`");
}

void declare_scoring_keys(Keys& key, TrainingOptions& training) {
  SaveOptions& saving = training.saving;
  key("training.eval_interval_steps", whole(training.eval_interval, 1),
      "steps between held-out scores; `null`: chosen so that scoring adds little time");
  key("training.best_by", saving.best_by,
      "the named held-out set whose score picks the best checkpoint; `null`: all sets together");
  key("training.early_stopping_patience", whole(training.patience, 1),
      "stop after this many held-out scores in a row without a new best, and keep the best");
  key("training.keep_best", saving.ends_at_best,
      "save the best step as the run's adapter, in place of the last");
  key("training.sample_answers", whole(training.sample_answers, 0),
      "held-out rows to answer and show, before and after training");
  key("training.save_interval_steps", whole(saving.every_steps, 1), "steps between checkpoints");
  key("training.save_interval_minutes", shown_whole(number(saving.every_minutes, 0, 1e9)),
      "also save a checkpoint after this long without one");
  key("training.max_checkpoints_to_keep", whole(saving.keep, 1),
      "newest checkpoints to keep, besides the best; `null`: all");
}

void settle_place(const Settings& settings, RunPlace& place) {
  place.may_rename = !settings.was_set("output_dir");
  place.resume_from = run_to_resume(settings);
  place.resume = place.resume_from || (!settings.is_null("resume") && settings.boolean("resume"));
  if (place.resume_from && place.may_rename)
    place = {*place.resume_from, false, place.checkpoint_dir, true, place.resume_from};
  if (place.resume && place.may_rename && !place.checkpoint_dir)
    settings.refuse(
        "resume",
        "a run's folder, or true together with output_dir=FOLDER: by default each run has a new folder");
}

void warn_of_overruled_keys(const Settings& settings, const TrainingOptions& options, const Log& log) {
  const TrainingOptions usual;
  const bool ratio_was_set = settings.was_set("optimizer.warmup_ratio") && options.warmup_ratio > 0;
  if (options.schedule == Schedule::Shape::kConstant && (ratio_was_set || options.warmup_steps > 0)) {
    log.warn(
        "scheduler=constant has no warm-up, so @optimizer.warmup_ratio and @optimizer.warmup_steps change "
        "nothing");
  } else if (ratio_was_set && options.warmup_steps && options.warmup_ratio != usual.warmup_ratio) {
    log.warn("@optimizer.warmup_steps is set, so @optimizer.warmup_ratio changes nothing");
  }
  if (!options.held_out.empty() && options.eval_fraction > 0 && options.eval_fraction != usual.eval_fraction)
    log.warn("data.eval_dataset or data.eval_split is set, so data.eval_fraction changes nothing");
}

// Each weight then moves by the rate itself, and not by a product of two small factors.
void suit_full_tuning(const Settings& settings, TrainingOptions& options, const Log& log) {
  constexpr double kSlowdown = 4;
  for (const std::string& key : Keys().add(declare_lora_keys).names(kFixedInRun)) {
    if (key != "model.tuning" && settings.was_set(key) &&
        fs::path(settings.where(key)).filename() != kRunConfigFile)
      log.warn("{} changes nothing, since model.tuning=full", key);
  }
  if (settings.was_set("optimizer.learning_rate")) return;
  options.config["optimizer"]["learning_rate"] = options.learning_rate /= kSlowdown;
  if (!settings.is_null("optimizer.embedding_learning_rate")) options.optimizer.embedding_share *= kSlowdown;
}

}  // namespace

Schedule TrainingOptions::schedule_for(int64_t batches_per_epoch, int64_t iterations) const {
  const auto all_steps = static_cast<int64_t>(std::ceil(epochs * batches_per_epoch)) * iterations;
  const int64_t steps = std::min(all_steps, max_steps.value_or(INT64_MAX));
  // A warm-up starts at a rate of 0, so a ratio must not take the whole of a very short run.
  const int64_t by_ratio = std::min(static_cast<int64_t>(std::ceil(warmup_ratio * steps)), steps - 1);
  return {schedule, learning_rate, warmup_steps.value_or(by_ratio), steps};
}

void declare_training_keys(Keys& key, TrainingOptions& training) {
  key("seed", whole(training.seed, 0, Settings::kHighest),
      "random seed for the adapter's initial values, dropout, row order and sampling", kFixedInRun);
  key("output_dir", path(training.place.output_dir, "a folder"), "folder for the run", kDestination);
  key("checkpoint_dir", path(training.place.checkpoint_dir),
      "folder for checkpoints; `null`: `checkpoints/` in `output_dir`", kDestination);
  key("resume", read_apart(false),
      "a run's folder to continue; or `true` to continue `output_dir` if it has a checkpoint, and else "
      "start");
  key("data.eval_fraction", fraction(training.eval_fraction),
      "share of the rows to hold out, 200 at most, if no held-out source or split is named", kChoosesRows);
  key("data.packing", training.packing,
      "pack whole rows into sequences of up to `max_length` tokens, which a step then counts in place of "
      "rows");
  key("data.shuffle", training.shuffle, "shuffle the rows in each epoch", kFixedInRun);
  declare_lora_keys(key, training.lora);
  declare_optimizer_keys(key, training);
  declare_step_keys(key, training);
  declare_scoring_keys(key, training);
}

void declare_log_level(Keys& key, LogLevel& level) {
  const auto parse = [](const Settings& settings, std::string_view name) {
    const std::vector<std::string> names = {"debug", "info", "warning", "error"};  // in the order of LogLevel
    const auto found = std::ranges::find(names, ascii_lower(settings.text(name)));
    if (found == names.end()) settings.refuse(name, "one of " + join(names));
    return static_cast<LogLevel>(found - names.begin());
  };
  key("training.log_level", parsed(level, "info", parse),
      "`debug`, `info`, `warning` or `error`; `debug` adds each step's metrics and the plan, and the last "
      "two hide the progress");
}

Keys training_keys() {
  return Keys()
      .add(declare_model_keys)
      .add(declare_data_keys)
      .add(declare_training_keys)
      .add(declare_log_level)
      .add(declare_timeout_key);
}

std::optional<fs::path> run_to_resume(const Settings& settings) {
  const std::optional<std::string> value = optional_path(settings, "resume");
  return !value || ascii_lower(*value) == "true" || ascii_lower(*value) == "false" ? std::nullopt : value;
}

TrainingOptions read_training_options(const Settings& settings, const ModelOptions& model, const Log& log,
                                      std::optional<std::string> usual_system) {
  const SourceReader data(settings, declare_data_keys, log, std::move(usual_system));
  TrainingOptions options =
      read_keys(settings, declare_training_keys, {data.sources(), data.held_out_sources()});
  settle_place(settings, options.place);
  options.config = repeatable_config(settings, model);
  options.config["tools"]["schemas"] = options.data.front().tools;
  if (options.place.checkpoint_dir)
    options.config["checkpoint_dir"] = fs::absolute(*options.place.checkpoint_dir).lexically_normal();
  if (options.lora.is_full) suit_full_tuning(settings, options, log);
  if (options.learning_rate == 0 && !settings.is_null("optimizer.embedding_learning_rate"))
    settings.refuse("optimizer.learning_rate",
                    "a number above 0, which the embedding's rate follows. It may be tiny");
  options.place.holds_model = options.lora.is_full;
  SaveOptions& saving = options.saving;
  saving.ends_at_best = saving.ends_at_best || options.patience;
  if (saving.best_by && std::ranges::count(options.held_out, *saving.best_by, &DataOptions::name) == 0)
    settings.refuse("training.best_by", "null, or the name of a set in data.eval_dataset");
  warn_of_overruled_keys(settings, options, log);
  return options;
}

void defer_to_adapter(const Settings& settings, const LoadedModel& model, TrainingOptions& options,
                      const Log& log) {
  if (!model.adapter_spec()) return;
  if (options.lora.is_full && !model.adapter_spec()->is_full)
    throw InputError(
        "@model.tuning=full takes no adapter. Merge it by `burnish export`, and give the result as the "
        "model");
  options.place.holds_model = model.is_fully_tuned();
  LoraOptions asked = options.lora;
  // Other words for the same modules, or the same sizes, are no cause for a warning.
  const LoraOptions held = model.lora();
  if (!asked.is_full && asked.spec(model.spec(), {}).modules == model.adapter_spec()->modules) {
    asked.targets = held.targets;
    asked.parameters = held.parameters;
  }
  if (options.lora.gives(model.spec(), *model.adapter_spec())) {
    asked.rank_pattern = held.rank_pattern;
    asked.alpha_pattern = held.alpha_pattern;
  }
  const Json theirs = Keys().add(declare_lora_keys, asked).values(kFixedInRun);
  const Json own = Keys().add(declare_lora_keys, held).values(kFixedInRun);
  for (const auto& [key, value] : own.items()) {
    if (theirs[key] != value && settings.was_set(key))
      log.warn("{} is not used: the adapter's own holds, {}", key, excerpt(dump_json(value), 100));
    options.config["model"][split_key(key).back()] = value;
  }
}

}  // namespace burnish
