#include "commands/evaluate.h"

#include <numeric>
#include <set>

#include "answering/problem_answers.h"
#include "base/strings.h"
#include "commands/row_evaluators.h"
#include "data/digest.h"
#include "data/loading.h"
#include "rewards/gsm8k.h"
#include "runs/prompting.h"

namespace burnish {
namespace {

std::vector<Reward> make_judge(const EvaluateOptions& options) {
  Json entry = options.match.is_object() ? options.match : Json::object();
  entry.update({{"type", options.task == "gsm8k" ? "check_numbers" : options.task},
                {"name", "evaluation.task=" + options.task}});
  return make_rewards(entry, "evaluation.match");
}

std::multiset<std::string_view> called_names(const Json& calls) {
  std::multiset<std::string_view> names;
  for (const Json& call : calls) names.insert(text_field(call.at("function"), "name"));
  return names;
}

class AnswerEvaluator {
 public:
  AnswerEvaluator(LoadedModel& model, const EvaluateOptions& options, const JobCallbacks& callbacks)
      : model_(model),
        options_(options),
        callbacks_(callbacks),
        rules_(model, options.answer, callbacks.log),
        judge_(make_judge(options)),
        too_long_(options.data.size()) {
    if (!model.text())
      throw InputError("evaluation.task={} reads text, and the model has no tokenizer. Set @model.tokenizer",
                       options.task);
    LoadedProblems all = load_problems(model.encoders(options.data), callbacks.for_data());
    reading_ = all.reading;
    choice = choose_evaluated_rows(rows_of(all.problems), reading_,
                                   trained_prompts(model, options, callbacks), options, callbacks.log);
    for (Problem& one : all.problems) {
      if (!choice.chosen.contains(one.row)) continue;
      const Problem& problem = problems_.emplace_back(std::move(one));
      if (rules_.refusal(std::ssize(problem.prompt))) ++too_long_[problem.source];
    }
    drop_long_prompts(problems_, rules_, options.data, callbacks.log);
    check_problems(judge_, problems_, options.data);
    check_tools(options.toolbox, problems_, options.data);
    if (judges_calls() &&
        std::ranges::all_of(problems_, [](const Problem& problem) { return problem.calls.empty(); }))
      throw InputError(
          "{}: none of the rows to score has a tool call, so evaluation.task=tool_calls has nothing to "
          "compare. End each row with the assistant's message that makes the right calls",
          describe_sources(options.data));
    if (options.task == "exact_match" && !options.answer.max_new_tokens && !options.toolbox.call &&
        !options.match.contains("extract"))
      limit_to_answers();
    if (options.passes > 1 && rules_.generation.sampling.temperature == 0)
      callbacks.log.warn(
          "decoding is greedy, so a row's passes will all be the same. Set inference_config=standard");
  }

  Json digest() const {
    DataDigest all;
    all.add_problems(problems_);
    return all.to_json();
  }

  GenerationDemand demand() const {
    GenerationDemand demand{.answers = std::ssize(problems_) * options_.passes,
                            .mean_prompt = 0,
                            .new_tokens = rules_.generation.max_new_tokens,
                            .batch_size = options_.batch_size};
    for (const Problem& problem : problems_) {
      demand.longest_prompt = std::max(demand.longest_prompt, std::ssize(problem.prompt));
      demand.mean_prompt += std::ssize(problem.prompt);
    }
    demand.mean_prompt /= std::ssize(problems_);
    return demand;
  }

  void run(const RunFolder& folder, EvaluateResult& result) const {
    if (options_.toolbox.start) options_.toolbox.start(callbacks_.log, callbacks_.cancelled);
    const GenerationPlan plan = fit_generation_and_load(model_, demand());
    Device device(model_.backend(), plan.memory.job_bytes());
    Generator generator(device, model_.model(), plan.limits);
    AnswerEvaluation figures = no_answers(std::reduce(too_long_.begin(), too_long_.end()));
    AnswerEvaluation unseen = no_answers(0);
    std::vector<AnswerEvaluation> of_sources;
    of_sources.reserve(too_long_.size());
    for (const int64_t too_long : too_long_) of_sources.push_back(no_answers(too_long));
    try {
      answer_all(generator, [&](const Problem& problem, std::span<const Attempt> attempts,
                                std::span<const Judgement> judgements) {
        count(problem, attempts, judgements, of_sources[problem.source]);
        if (!choice.trained_on.contains(problem.row)) count(problem, attempts, judgements, unseen);
        folder.append(kPredictionsFile, count(problem, attempts, judgements, figures));
      });
    } catch (const Cancelled&) {
      if (figures.total == 0) throw;
      result.cancelled = true;
    }
    result.figures = figures;
    if (unseen.total > 0 && !choice.trained_on.empty()) result.unseen = unseen;
    for (size_t i = 0; i < of_sources.size(); ++i) {
      if (!options_.data[i].name.empty() && of_sources[i].total > 0)
        result.sets.emplace_back(options_.data[i].name, of_sources[i]);
    }
  }

  EvaluatedRows choice;

 private:
  bool is_gsm8k() const { return options_.task == "gsm8k"; }
  bool judges_calls() const { return judge_.front().reads_calls; }

  AnswerEvaluation no_answers(int64_t too_long) const {
    AnswerEvaluation figures{.passes = options_.passes, .too_long = too_long};
    if (is_gsm8k()) figures.close = figures.in_format = 0;
    if (judges_calls()) figures.calls.emplace();
    return figures;
  }

  // What is far longer than every answer cannot match one, and the longest must have room.
  // Reasoning may take any length.
  void limit_to_answers() {
    const auto reasons = [](const Problem& problem) { return problem.after_reasoning.has_value(); };
    if (rules_.chat_template->knows_reasoning() || std::ranges::any_of(problems_, reasons)) return;
    int64_t longest = 0;
    for (const Problem& problem : problems_)
      longest = std::max(
          longest, std::ssize(rules_.tokenizer
                                  ->encode(problem.answer.value_or("") +
                                               (problem.calls.empty() ? "" : dump_json(problem.calls, 1)),
                                           false)
                                  .ids));
    rules_.generation.max_new_tokens = 2 * longest + 16;
  }

  // In order. One data rank keeps its batch full throughout; several meet after each round of many batches.
  template <typename Visit>
  void answer_all(Generator& generator, const Visit& visit) const {
    const std::string phase = fmt::format("Answering {}", counted(std::ssize(problems_), "row"));
    const std::function<void(double)> progress = callbacks_.phase(phase);
    const int64_t ranks = model_.ranks().mesh().data_ranks();
    const int64_t all = std::ssize(problems_);
    const int64_t round =
        ranks == 1 ? all : ranks * divide_up(generator.limits().sequences * kWaitingAnswers, options_.passes);
    for (int64_t first = 0; first < all; first += round) {
      AttemptRequest request{.samples = options_.passes, .toolbox = options_.toolbox};
      for (int64_t i = first; i < std::min(all, first + round); ++i)
        request.problems.push_back(&problems_[i]);
      if (ranks == 1 && (!options_.toolbox.call || !model_.ranks().is_linked())) {
        return attempt_problems(generator, rules_, request, progress,
                                [&](const Problem& problem, std::span<const Attempt> attempts) {
                                  visit(problem, attempts, judge_attempts(judge_, problem, attempts));
                                });
      }
      for (const auto& [trial, judgements] : try_problems(
               model_.model(), generator, rules_, request,
               [&](double share) { progress((first + share * std::ssize(request.problems)) / all); },
               [&](std::span<const Trial> trials) { return judge_trials(judge_, trials); }))
        visit(*trial.problem, trial.attempts, judgements);
    }
  }

  // Returns the row's line of predictions.
  Json count(const Problem& problem, std::span<const Attempt> attempts, std::span<const Judgement> judgements,
             AnswerEvaluation& figures) const {
    const std::string answer = problem.after_reasoning.value_or(problem.answer.value_or(""));
    const std::string_view expected = options_.task == "exact_match" ? answer : gsm8k::final_answer(answer);
    Json line = place_of_row(options_.data, reading_, problem.row);
    line.update({{"prompt", problem.question},
                 {"expected", !problem.calls.is_null() ? problem.calls : Json(expected)}});
    gsm8k::Verdict any;
    for (size_t i = 0; i < attempts.size(); ++i) {
      const gsm8k::Verdict verdict = gsm8k::judge(attempts[i].text, expected);
      any = {any.is_right || judgements[i].is_right, any.is_close || verdict.is_close,
             any.is_in_format || verdict.is_in_format};
      figures.cut += attempts[i].ran_out_of_room() ? 1 : 0;
      line["completions"].push_back({{"text", attempts[i].text},
                                     {"correct", judgements[i].is_right},
                                     {"cut", attempts[i].ran_out_of_room()}});
      line["completions"].back().update(attempts[i].asides());
      if (!problem.calls.is_null()) line["completions"].back()["tool_calls"] = attempts[i].tool_calls;
    }
    ++figures.total;
    figures.correct += any.is_right ? 1 : 0;
    line["correct"] = any.is_right;
    if (figures.calls && !problem.calls.empty()) {
      const auto has_right_names = [&](const Attempt& attempt) {
        return called_names(attempt.tool_calls) == called_names(problem.calls);
      };
      ++figures.calls->total;
      figures.calls->correct += any.is_right ? 1 : 0;
      figures.calls->right_names += std::ranges::any_of(attempts, has_right_names) ? 1 : 0;
    }
    if (!figures.close || !figures.in_format) return line;
    *figures.close += any.is_close ? 1 : 0;
    *figures.in_format += any.is_in_format ? 1 : 0;
    line.update({{"partial", any.is_close}, {"format", any.is_in_format}});
    return line;
  }

  LoadedModel& model_;
  const EvaluateOptions& options_;
  const JobCallbacks& callbacks_;
  AnswerRules rules_;
  std::vector<Reward> judge_;
  Reading reading_;
  std::vector<Problem> problems_;
  std::vector<int64_t> too_long_;  // of each source
};

template <typename Evaluator>
EvaluateResult evaluate_with(const Evaluator& evaluator, const EvaluateOptions& options, const Ranks& ranks) {
  if (ranks.is_linked())
    require_same_on_all(ranks, {{"the data", evaluator.digest()}}, "Give every host the same files");
  RunFolder folder(options.place, ranks);
  EvaluateResult result{options.task, folder.path()};

  result.trained_on = std::ssize(evaluator.choice.trained_on);
  result.overlapping = evaluator.choice.overlapping;
  evaluator.run(folder, result);
  if (!folder.is_written()) return result;
  folder.keep();
  Json config = options.config;
  config["output_dir"] = folder.path();
  write_file(folder.path() / kRunConfigFile, to_yaml(config));
  write_file(folder.path() / "results.json", dump_json(result.to_json(), 2) + "\n");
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
  return fit_generation(
      model, {rows * options.passes, prompt, prompt, rules.generation.max_new_tokens, options.batch_size},
      true);
}

EvaluateResult run_evaluate(LoadedModel& model, const EvaluateOptions& options,
                            const JobCallbacks& callbacks) {
  RunFolder::check(options.place, model.ranks());
  if (options.task == "loss")
    return evaluate_with(LossEvaluator(model, options, callbacks), options, model.ranks());
  if (options.task == "preference")
    return evaluate_with(PreferenceEvaluator(model, options, callbacks), options, model.ranks());
  if (options.task == "divergence") {
    const Distillation distillation(model, options.distill, options.answer, callbacks.log);
    if (options.has_runs_teacher) require_same_teacher(model);
    return evaluate_with(DivergenceEvaluator(model, distillation, options, callbacks), options,
                         model.ranks());
  }
  return evaluate_with(AnswerEvaluator(model, options, callbacks), options, model.ranks());
}

Json EvaluateResult::to_json() const {
  Json json = {{"task", task}};
  json.update(figures_to_json(figures));
  for (const auto& [name, own] : sets) json["sets"][name] = figures_to_json(own);
  if (unseen) json["unseen"] = figures_to_json(*unseen);
  json.update({{"trained_on", trained_on},
               {"overlapping", overlapping},
               {"cancelled", cancelled},
               {"output_dir", output_dir.string()}});
  return json;
}

}  // namespace burnish
