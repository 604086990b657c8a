#include "commands/earlier_runs.h"

#include "base/strings.h"

namespace burnish {
namespace {

// The run's own, or else that of its newest checkpoint which has one.
RunConfig readable_config(Settings& settings, const fs::path& run, std::vector<SavedStep> saved,
                          const Log& log) {
  for (fs::path record = run;; record = saved.back().folder, saved.pop_back()) {
    try {
      if (RunConfig found(settings, record, log); found.value("training").is_object() || saved.empty())
        return found;
    } catch (const InputError&) {
      if (saved.empty()) throw;
    }
  }
}

// Returns whether there is a checkpoint to resume from.
bool take_settings_to_resume(Settings& settings, const Command& command,
                             const std::vector<std::string>& swept_keys, const Log& log, int ranks) {
  const std::optional<fs::path> run = run_to_resume(settings);
  if (!run && (settings.is_null("resume") || !settings.boolean("resume"))) return false;
  if (run && fs::exists(*run / "adapter_config.json") && !fs::exists(*run / kMetricsFile)) {
    throw InputError(
        "resume={0} is a checkpoint or an adapter. Give its run's folder to go on from the newest "
        "checkpoint, or adapter={0} to start a new run from this one",
        run->string());
  }
  const fs::path folder = run.value_or(required_path(settings, "output_dir", "a folder"));
  const std::optional<std::string> chosen = optional_path(settings, "checkpoint_dir");
  const bool moves =
      run && settings.was_set("output_dir") &&
      fs::weakly_canonical(*run / "") !=
          fs::weakly_canonical(fs::path(required_path(settings, "output_dir", "a folder")) / "");
  const fs::path checkpoints = chosen && !moves ? fs::path(*chosen) : checkpoints_of_run(folder);
  const std::vector<SavedStep> saved = list_checkpoints(checkpoints);
  if (saved.empty() && run) refuse_for_no_checkpoint("resume=" + run->string(), checkpoints);
  if (saved.empty()) return false;

  const RunConfig earlier = readable_config(settings, folder, saved, log);
  for (const std::string& key : run ? std::vector<std::string>() : swept_keys) {
    if (key == "model" || key == "data" || !settings.has(key) || settings.json(key) == earlier.value(key))
      continue;
    if (key != "output_dir" && key != "checkpoint_dir" && !earlier.is_same_path(key))
      throw InputError(
          "{} holds another job of a sweep, whose {} was {}. Resume with the same values in the same order, "
          "or choose another output_dir",
          folder.string(), key, excerpt(dump_json(earlier.value(key)), 200));
  }
  if (const Command& theirs = command_of_run(earlier); &theirs != &command)
    throw InputError("{0} is a run of {1}. Resume it with `burnish {1}`, or start from it with adapter={2}",
                     folder.string(), theirs.name, saved.back().folder.string());
  const Json start = earlier.value("adapter");
  for (const std::string& key : earlier.keys_of("")) {
    const bool is_gone = key == "adapter" && start.is_string() &&
                         !fs::exists(start.get<std::string>());  // and no longer needed
    const bool is_other_mesh =
        key == "model.mesh_shape" && parse_mesh(earlier.value(key)).value_or(Mesh()).size() != ranks;
    if (is_other_mesh && !earlier.value(key).is_null() && !settings.was_set(key))
      log.warn(
          "the run's mesh, {}, is not for {}, so the model is not divided. model.mesh_shape gives another",
          parse_mesh(earlier.value(key))->text(), counted(ranks, "rank"));
    if (key != "output_dir" && key != "resume" && !(moves && key == "checkpoint_dir") && !is_gone &&
        !is_other_mesh)
      earlier.take(key);
  }
  if (!settings.was_set("adapter")) settings.set("adapter", nullptr, "the run");
  return true;
}

// A run that starts from an adapter, and names no data, goes on with that adapter's.
void take_settings_to_train_further(Settings& settings, const Command& command, const Log& log) {
  const std::optional<std::string> asked = optional_path(settings, "adapter");
  if (!asked || !fs::exists(fs::path(*asked) / "adapter_config.json")) return;
  const SavedModel saved = find_saved_model("adapter", *asked, std::nullopt, log);
  settings.inherit("adapter", saved.adapter.value_or(*asked).string(), "the run");
  if (settings.was_set("data.dataset"))
    return take_prompt_columns(settings, read_prompting(saved.adapter.value_or(*asked)));
  if (!command.takes_adapters_data) return;
  if (!saved.record) refuse_for_no_data(*asked);
  const RunConfig run(settings, *saved.record, log);
  for (const std::string& key : run.keys_of("data")) run.take(key);
  run.take("system");
  log.info("No data is named, so it is the adapter's own: {}",
           excerpt(dump_json(settings.json("data.dataset")), 200));
}

std::optional<SavedModel> choose_saved_model(const Settings& settings, bool must_have_finished,
                                             const Log& log) {
  const std::optional<std::string> step = optional_text(settings, "step");
  if (step && step != "best" && step->find_first_not_of("0123456789") != std::string::npos)
    settings.refuse("step", "a step's number, best, or null for the last");
  std::optional<std::pair<std::string, std::string>> asked;
  for (const char* key : {"adapter", "run", "checkpoint_dir"}) {
    const std::optional<std::string> folder = optional_path(settings, key);
    if (folder && asked) settings.refuse(key, "only one of run, checkpoint_dir and adapter");
    if (folder) asked = {key, *folder};
  }
  if (const std::string state = asked ? describe_unfinished(asked->second) : ""; !state.empty())
    log.warn("the run {} {}", asked->second, state);
  if (asked) return find_saved_model(asked->first, asked->second, step, log);
  if (settings.was_set("model.name") && (!step || step == "0")) {
    log.info("Using the base model, with no adapter. run=FOLDER would use a run's");
    return std::nullopt;
  }
  const std::optional<fs::path> newest = newest_run();
  if (!newest) {
    throw InputError(
        "there is no run below outputs/ to use. Give run=FOLDER or adapter=FOLDER, or a base model such as "
        "model=smollm2_135m");
  }
  const std::string state = describe_unfinished(*newest);
  if (!state.empty() && !step && (must_have_finished || run_status(*newest) == "failed")) {
    throw InputError(
        "the newest run, {0}, {1}. Name the one that you mean: run={0} takes this one all the same",
        newest->string(), state);
  }
  log.info("Using the newest run, {}{}", newest->string(), state.empty() ? "" : ", which " + state);
  return find_saved_model("run", *newest, step, log);
}

}  // namespace

void take_settings_to_train(Settings& settings, const Command& command,
                            const std::vector<std::string>& swept_keys, int ranks, const Log& log) {
  if (!take_settings_to_resume(settings, command, swept_keys, log, ranks))
    take_settings_to_train_further(settings, command, log);
}

Keys trained_model_keys() {
  Keys key;
  key("run", read_apart(),
      "a run's folder; `null`: the newest below `outputs/`, unless a model or an adapter is named");
  key("checkpoint_dir", read_apart(), "a folder of checkpoints to use in place of a run");
  key("step", read_apart(),
      "which checkpoint: a step, `best`, or `0` for the model before training; `null`: the last");
  return key.add(declare_model_keys).accept(training_keys(), "model");
}

std::optional<SavedModel> take_trained_model(Settings& settings, bool must_have_finished, const Log& log,
                                             bool may_need_reference) {
  std::optional<SavedModel> saved = choose_saved_model(settings, must_have_finished, log);
  // A reference has the layout of what was trained, which only a checkpoint keeps.
  if (const std::string command =
          saved && saved->model && saved->record ? recorded_command(*saved->record) : "";
      may_need_reference && (command == "dpo" || command == "kto")) {
    if (list_checkpoints(checkpoints_of_run(*saved->record)).empty())
      throw InputError(
          "the run's reference was in its checkpoints, which are gone. Score it in another way, as model={}",
          saved->model->string());
    saved = find_saved_model("run", *saved->record, saved_step_of(*saved->record), log);
  }
  for (const char* key : {"run", "checkpoint_dir", "step"}) settings.inherit(key, nullptr, "the run");
  if (saved && saved->adapter) settings.inherit("adapter", saved->adapter->string(), "the run");
  if (saved && saved->model) {
    if (settings.was_set("model.name"))
      settings.refuse("model.name", "none: the run has tuned a whole model");
    settings.set("model.name", saved->model->string(), "the run");
  }
  if (!saved || !saved->record) return saved;

  const RunConfig run(settings, *saved->record, log);
  const bool is_start = !saved->adapter && !saved->model;  // the others bring these keys' values themselves
  for (const char* key :
       {"model.name", "model.revision", "model.quantization", "model.tokenizer", "model.chat_template"}) {
    if (settings.was_set(key) && !saved->model) run.announce(key);
    if (is_start) run.take(key);
  }
  for (const char* key : {"model.double_quantization", "model.new_tokens"}) {
    if (is_start && !run.value(key).is_null()) run.take(key);
  }
  if (is_start) settings.set("adapter", run.value("adapter"), "the run");
  run.take("system", prompting_of_config(run.value()).value("system", run.value("system")));
  if (!run.value("system").is_null()) run.announce("system");
  return saved;
}

void take_model_and_prompting(Settings& settings, const Log& log) {
  take_prompting(settings, prompting_of(take_trained_model(settings, false, log), settings));
}

Json prompting_of(const std::optional<SavedModel>& saved, const Settings& settings) {
  if (saved && saved->adapter) return read_prompting(*saved->adapter);
  if (saved && saved->model) return read_prompting(*saved->model);
  if (saved && saved->record) return prompting_of_config(read_saved_config(*saved->record / kRunConfigFile));
  return read_prompting(optional_path(settings, "model.name").value_or(""));
}

void refuse_gains_of_tuned_model() {
  throw InputError(
      "evaluation.task=preference measures what a model has gained over its reference, and only dpo and kto "
      "keep one for full tuning. Score the chosen answers with evaluation.task=loss "
      "data.completion_column=chosen");
}

void refuse_for_no_data(const fs::path& adapter) {
  throw InputError(
      "adapter={} does not say which rows to use. Give data=FILE; data=builtin is the built-in task",
      adapter.string());
}

}  // namespace burnish
