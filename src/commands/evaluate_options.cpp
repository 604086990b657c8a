#include "base/strings.h"
#include "commands/earlier_runs.h"
#include "commands/evaluate.h"
#include "commands/training/dpo.h"
#include "commands/training/kto.h"
#include "data/sources/source_reader.h"
#include "rewards/gsm8k.h"
#include "runs/evaluations.h"

namespace burnish {
namespace {

constexpr const char* kGsm8kOnTheHub = "openai/gsm8k";

Field task_name(std::string& task) {
  return {choice(task, {"auto", "loss", "exact_match", "numeric_match", "gsm8k", "classification",
                        "json_match", "tool_calls", "rewards", "preference", "divergence"})
              .read,
          "auto"};
}

std::optional<std::vector<int64_t>> read_chosen_rows(const Settings& settings, std::string_view key) {
  const Json rows = settings.json(key);
  if (rows == "auto" || rows == "all" || rows == "held_out") return std::nullopt;
  if (rows.empty() || rows.is_string()) settings.refuse(key, "auto, all, held_out, or a list of row numbers");
  return settings.integer_list(key, 1);
}

std::optional<fs::path> find_evaluation(const Settings& settings, std::string_view key) {
  fs::path folder = required_path(settings, key, "a folder");
  if (is_file(folder / kResultsFile)) return folder;
  const std::vector<fs::path> of_run = evaluations_of_run(folder);
  if (of_run.empty())
    settings.refuse(
        key,
        "the output_dir of an evaluation, or a run that has one. Score that run first, with the same keys");
  return of_run.back();
}

void declare_evaluate_keys(Keys& key, EvaluateOptions& evaluate) {
  std::optional<int64_t> batch_size;
  key("output_dir", path(evaluate.place.output_dir, "a folder"),
      "folder for the results, predictions and report", kDestination);
  key("evaluation.task", task_name(evaluate.task),
      "`loss`, `exact_match`, `numeric_match`, `gsm8k`, `classification`, `json_match`, `tool_calls`, "
      "`rewards`, `preference` or `divergence`; `auto`: the one that suits the run");
  key("evaluation.match", evaluate.match,
      "how answers are compared, as in `{extract: PATTERN, ignore_case: true, tolerance: 0.01}`");
  key("evaluation.rewards", evaluate.rewards,
      "extra scores, written like `grpo.rewards`: `[{name: judge, command: ./judge.py}]`", kMayHoldSecrets);
  key("evaluation.compare_with", parsed(evaluate.compared, nullptr, find_evaluation),
      "an earlier evaluation, or a run that has one, to compare with row by row");
  key("evaluation.rows", read_apart("auto"),
      "rows to score: `all`, `held_out`, or a list of numbers; `auto`: `held_out` for a run's own data, else "
      "`all`");
  key("evaluation.trained_by", path(evaluate.trained_by),
      "the run or checkpoint that says which rows were trained on; `null`: the adapter's own");
  key("evaluation.num_samples", whole(evaluate.max_rows, 1), "score only the first N rows of each source");
  key("evaluation.num_passes", whole(evaluate.passes, 1, 1 << 16),
      "answers sampled for each row, which is right if any of them is (pass@N)");
  declare_answer_keys(key, evaluate.answer);
  declare_output_keys(key, evaluate.answer);
  key("evaluation.marked", read_apart(false),
      "with `task=preference`, score single labelled answers as `kto` does, in place of pairs");
  declare_distill_keys(key, evaluate.distill);
  declare_batch_size(key, evaluate.batch_size);
  key("training.micro_batch_size", whole(batch_size, 1, 1 << 14), "another name for `generation.batch_size`");
  if (!evaluate.batch_size) evaluate.batch_size = batch_size;
}

Keys evaluate_keys() {
  return trained_model_keys()
      .add(declare_data_keys)
      .add(declare_evaluate_keys)
      .add(declare_dpo_keys)
      .add(declare_kto_keys)
      .add(declare_tool_keys)
      .add(declare_log_level)
      .add(declare_timeout_key)
      .accept(training_keys(), "data");
}

void take_judge(const Settings& settings, const RunConfig& run, RunJudge judge) {
  if (settings.json("evaluation.task") != "auto" && settings.json("evaluation.task") != judge.task) return;
  if (judge.options.contains("column")) run.take("data.completion_column", judge.options["column"]);
  judge.options.erase("column");
  if (!judge.options.empty()) run.take("evaluation.match", judge.options);
}

// A run of version 1 knows its held-out rows only by their numbers.
void warn_if_data_is_newer(const fs::path& data, const RunConfig& run, const Log& log) {
  std::error_code missing;
  fs::file_time_type written = fs::last_write_time(data, missing);
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(data, missing))
    written = std::max(written, entry.last_write_time(missing));
  if (written > fs::last_write_time(run.file(), missing))
    log.warn(
        "{} was written after the run began. If its rows have changed or moved, these are not the ones held "
        "out",
        data.string());
}

// Unless the user names rows, those are scored that the run did not train on.
void take_data_settings(Settings& settings, const RunConfig& run, const SavedModel& saved, const Log& log) {
  const bool has_own_rows = std::ranges::any_of(
      std::array{"data.dataset", "data.subset", "data.split", "data.eval_dataset", "data.eval_split"},
      [&](const char* key) { return settings.was_set(key); });
  const bool has_own_data = settings.was_set("data.dataset");
  const std::set<std::string> choosing_rows = training_keys().names(kChoosesRows);
  const Json own_limit = settings.json("data.limit");
  for (const std::string& key : run.keys_of("data")) {
    const bool is_passed_over = has_own_data ? choosing_rows.contains(key)
                                             : has_own_rows && (key.starts_with("data.eval_") ||
                                                                key == "data.split" || key == "data.limit");
    if (has_own_data && (key.ends_with("_column") || key.ends_with("_template")))
      continue;  // the record has those
    const bool is_judges =
        key == "data.completion_column" && settings.was_set(key) && run.value(key).is_null();
    if (!is_passed_over && !is_judges && key != "data.limit") run.take_or_announce(key);
  }
  if (has_own_data) run.announce("data.dataset");
  if (has_own_rows || settings.json("evaluation.rows") != "auto") return;

  run.take("evaluation.num_samples", own_limit);
  settings.inherit("data.limit", run.value("data.limit"), "the run");
  const std::vector<int64_t> rows = saved.held_out_rows();
  if (!settings.is_null("data.eval_dataset") || run.value("data.eval_split") != "auto" ||
      !settings.is_null("data.eval_subset"))
    return;
  if (run.value("data.dataset") == kGsm8kOnTheHub) return run.take("data.eval_split", "test");
  if (!rows.empty()) {
    log.info("Scoring the {} that the run held out. data=FILE would score others",
             counted(std::ssize(rows), "row"));
    if (!read_held_out_keys(*saved.record).empty()) return run.take("evaluation.rows", "held_out");
    for (const DataOptions& source : SourceReader(settings).sources())
      warn_if_data_is_newer(source.dataset, run, log);
    return run.take("evaluation.rows", rows);
  }
  log.warn(
      "the run held out no rows, so these are the rows that it trained on. data=FILE would score others");
}

// A run's folder may have come from anyone, so its program is not started.
void take_tools(const Settings& settings, const RunConfig& run) {
  for (const char* key : {"tools.max_turns", "tools.timeout_seconds"}) {
    if (!run.value(key).is_null()) run.take(key);
  }
  if (settings.was_set("tools.command")) return;
  const Json rewards = run.value("grpo.rewards");
  const auto is_pythons = [](const Json& reward) { return text_field(reward, "type") == kCallersReward; };
  if (!run.value("tools.schemas").is_null() && std::any_of(rewards.begin(), rewards.end(), is_pythons))
    throw InputError(
        "the run's model called Python's functions. Score it with GRPOTrainer.evaluate; or give a program "
        "that "
        "runs the same tools as tools.command, or tools.command=null to score one turn");
  if (run.value("tools.command").is_null()) return;
  throw InputError(
      "the run's model called tools, by tools.command={}. No program is started on a run's word: give that "
      "key again, or tools.command=null to score one turn",
      excerpt(dump_json(run.value("tools.command")), 200));
}

// Returns the task that suits the run, if any does.
std::string take_run_to_evaluate(Settings& settings, const SavedModel& saved, const Log& log) {
  const RunConfig run(settings, *saved.record, log);
  const auto judge_of = command_of_run(run).judge;
  const RunJudge judge = judge_of != nullptr ? judge_of(run.value()) : RunJudge();
  take_judge(settings, run, judge);
  run.take("evaluation.trained_by", fs::absolute(*saved.record).lexically_normal().string());
  if (settings.was_set("data.dataset")) take_prompting(settings, prompting_of(saved, settings));
  const Json task = settings.json("evaluation.task");
  if (judge.section == "dpo" && task != "auto" && task != "preference" && !settings.was_set("data.dataset"))
    run.take("data.completion_column", "chosen");
  take_data_settings(settings, run, saved, log);
  if (!run.value("tools.schemas").is_null()) run.take_or_announce("tools.schemas");
  for (const std::string& key :
       judge.section.empty() ? std::vector<std::string>() : run.keys_of(judge.section))
    run.take_or_announce(key);
  if (judge.task == "preference") {
    if (judge.section == "kto") run.take("evaluation.marked", true);
    if (judge.section == "kto" && task != "auto" && task != "preference" &&
        !settings.was_set("data.undesirable"))
      settings.inherit("data.undesirable", "skip", "the run");
    return judge.task;
  }
  if (judge.task == "divergence" && (task == "auto" || task == "divergence")) {
    for (const char* key : {"teacher", "seed", "generation.temperature", "generation.top_k",
                            "generation.top_p", "generation.min_p"})
      run.take_or_announce(key);
  }
  if (task != "loss") take_tools(settings, run);
  for (const char* key : {"generation.max_generation_steps", "generation.eos_tokens", "generation.stop",
                          "generation.repetition_penalty"}) {
    if (judge_of != nullptr && settings.json("evaluation.task") != "loss") run.take_or_announce(key);
  }
  return judge.task;
}

void take_settings_to_evaluate(Settings& settings, const Log& log) {
  const std::optional<SavedModel> saved = take_trained_model(settings, false, log, true);
  std::string task;
  task_name(task).read(settings, "evaluation.task");
  std::string usual_task = settings.json("data.dataset") == kGsm8kOnTheHub ? "gsm8k" : "loss";
  if (saved && saved->record) {
    usual_task = take_run_to_evaluate(settings, *saved, log);
  } else {
    const bool names_data = settings.was_set("data.dataset") || settings.was_set("data.eval_dataset");
    if (saved && saved->adapter && !names_data && task != "gsm8k") refuse_for_no_data(*saved->adapter);
    take_prompting(settings, prompting_of(saved, settings));
  }
  if (settings.was_set("teacher") && !settings.is_null("teacher")) usual_task = "divergence";
  const bool generates =
      !usual_task.empty() && usual_task != "loss" && usual_task != "preference" && usual_task != "divergence";
  if (!generates && !settings.is_null("evaluation.rewards")) usual_task = "rewards";
  if (!generates && !settings.is_null("generation.json_schema")) usual_task = "json_match";
  if (!generates && !settings.is_null("generation.choices")) usual_task = "classification";
  if (task == "auto" && usual_task.empty())
    settings.refuse("evaluation.task",
                    "one of loss, exact_match, numeric_match, gsm8k, tool_calls, since the run's rewards do "
                    "not say which");
  if (task == "preference" && saved && saved->model) refuse_gains_of_tuned_model();
  if (task == "auto") settings.inherit("evaluation.task", usual_task, "the run");
  if (!settings.was_set("data.dataset") && settings.text("evaluation.task") == "gsm8k" &&
      settings.json("evaluation.rows") == "auto")
    settings.inherit("data.dataset", kGsm8kOnTheHub, "evaluation.task");
}

}  // namespace

EvaluateOptions read_evaluate_options(const Settings& settings, const ModelOptions& model, const Log& log) {
  EvaluateOptions options = read_keys(settings, declare_evaluate_keys);
  const SourceReader data(
      settings, declare_data_keys, log,
      options.task == "gsm8k" ? std::optional<std::string>(gsm8k::kInstruction) : std::nullopt);
  options.data = data.held_out_sources();
  options.rows = read_chosen_rows(settings, "evaluation.rows");
  options.finds_held_out = settings.json("evaluation.rows") == "held_out";
  options.place.may_rename = !settings.was_set("output_dir");
  options.config = repeatable_config(settings, model);
  if (!options.match.is_null() && (!options.match.is_object() || options.match.contains("column")))
    settings.refuse("evaluation.match",
                    "keys such as {ignore_case: true}. The answer's column is data.completion_column");
  options.scores_only_unseen = !options.data.empty();
  if (options.data.empty()) options.data = data.sources();
  if (options.finds_held_out && !options.trained_by)
    settings.refuse("evaluation.rows", "it only for a run, or with evaluation.trained_by");
  options.toolbox = make_toolbox(read_keys(settings, declare_tool_keys));
  const bool is_marked = settings.boolean("evaluation.marked");
  options.preference_loss = read_keys(settings, declare_dpo_keys);
  if (is_marked) options.preference_loss = read_keys(settings, declare_kto_keys);
  keep_teacher(options.distill, options.config);
  options.has_runs_teacher = fs::path(settings.where("teacher")).filename() == kRunConfigFile;
  if (options.task != "divergence")
    warn_if_set(settings, {{"teacher", nullptr}}, "only evaluation.task=divergence has one", log);
  for (DataOptions& source : options.data) {
    source.is_held_out = source.is_held_out || (!options.rows && !options.finds_held_out);
    source.asks_for_calls = options.task == "tool_calls";
    if (options.task == "preference") source.use = is_marked ? RowUse::kMarked : RowUse::kPairs;
    if (options.task == "divergence") source.use = options.distill.row_use();
  }
  const bool judges_answers =
      options.task != "loss" && options.task != "preference" && options.task != "divergence";
  if (options.rewards.empty() ? options.task == "rewards" : !judges_answers)
    settings.refuse("evaluation.rewards",
                    "some for evaluation.task=rewards, and none for a task that judges no answers");
  for (const char* key : {"generation.choices", "generation.json_schema", "generation.logprobs"}) {
    if (!judges_answers && !settings.is_null(key))
      settings.refuse(key, "it only for a task that judges answers");
  }
  if (options.passes > 1 && (options.task == "classification" || options.task == "json_match"))
    settings.refuse("evaluation.num_passes", "1, since this task counts one answer for each row");
  if (options.compared) {
    if (const Json theirs = EvaluationRecord(*options.compared).results.value("task", Json());
        theirs != options.task)
      throw InputError(
          "@evaluation.compare_with: {} is of the task {}, and this is {}. Score both in one way",
          options.compared->string(), excerpt(as_text(theirs)), options.task);
  }
  if (options.task != "loss" && options.task != "preference") return options;
  warn_if_set(
      settings,
      {{"evaluation.num_passes", 1},
       {"evaluation.match", nullptr},
       {"inference_config", "greedy"},
       {"generation.temperature", nullptr},
       {"generation.top_k", nullptr},
       {"generation.top_p", nullptr},
       {"generation.max_prompt_length", nullptr},
       {"generation.max_generation_steps", nullptr}},
      fmt::format("evaluation.task={} scores the rows as they are, and generates nothing", options.task),
      log);
  return options;
}

constinit const Command kEvaluateCommand = {
    .name = "evaluate",
    .summary = "Score a run, one of its steps, an adapter or a base model",
    .examples =
        "  burnish evaluate                                the newest run, on the rows that it held out\n"
        "  burnish evaluate run=FOLDER step=0,best -m      before training, and at its best\n"
        "  burnish evaluate model=gemma3_1b evaluation.task=gsm8k inference_config=standard "
        "evaluation.num_passes=4\n",
    .keys = evaluate_keys,
    .can_sweep = true,
    .on_ranks = OnRanks::kCooperates,
    .take_from_run = take_settings_to_evaluate};

}  // namespace burnish
