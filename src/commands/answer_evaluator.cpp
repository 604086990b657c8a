#include "commands/answer_evaluator.h"

#include <numeric>
#include <set>

#include "base/strings.h"
#include "data/digest.h"
#include "rewards/gsm8k.h"
#include "rewards/json_match.h"

namespace burnish {
namespace {

// Beside a task, only that says what is right.
std::vector<Reward> make_judge(const EvaluateOptions& options) {
  std::vector<Reward> judge;
  if (!options.rewards.empty()) judge = make_rewards(options.rewards, "evaluation.rewards");
  if (options.task == "rewards") return judge;
  for (Reward& extra : judge) extra.right_at.reset();
  Json entry = options.match.is_object() ? options.match : Json::object();
  entry.update({{"type", options.task == "gsm8k"            ? "check_numbers"
                         : options.task == "classification" ? "exact_match"
                                                            : options.task},
                {"name", "evaluation.task=" + options.task}});
  judge.insert(judge.begin(), make_rewards(entry, "evaluation.match").front());
  return judge;
}

std::string right_answer(const Problem& problem) {
  return problem.after_reasoning.value_or(problem.answer.value_or(""));
}

std::multiset<std::string_view> called_names(const Json& calls) {
  std::multiset<std::string_view> names;
  for (const Json& call : calls) names.insert(text_field(call.at("function"), "name"));
  return names;
}

}  // namespace

AnswerEvaluator::AnswerEvaluator(LoadedModel& model, const EvaluateOptions& options,
                                 const JobCallbacks& callbacks)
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
  if (options.task == "classification" || options.answer.chooses_among_answers) learn_labels(all.problems);
  choice = choose_evaluated_rows(rows_of(all.problems), reading_, trained_prompts(model, options, callbacks),
                                 options, callbacks.log);
  for (Problem& one : all.problems) {
    if (!choice.chosen.contains(one.row)) continue;
    const Problem& problem = problems_.emplace_back(std::move(one));
    if (rules_.refusal(std::ssize(problem.prompt))) ++too_long_[problem.source];
  }
  drop_long_prompts(problems_, rules_, options.data, callbacks.log);
  model.expect_images(images_of(problems_), &options.data.front());
  check_problems(judge_, problems_, options.data);
  check_tools(options.toolbox, problems_, options.data);
  if (judges_calls() &&
      std::ranges::all_of(problems_, [](const Problem& problem) { return problem.calls.empty(); }))
    throw InputError(
        "{}: none of the rows to score has a tool call, so evaluation.task=tool_calls has nothing to "
        "compare. End each row with the assistant's message that makes the right calls",
        describe_sources(options.data));
  if ((options.task == "exact_match" || options.task == "classification") && !rules_.is_restricted() &&
      !options.answer.max_new_tokens && !options.toolbox.call && !options.match.contains("extract"))
    limit_to_answers();
  // A long answer must have room, and its spacing is the model's own.
  if (options.task == "json_match" && !options.answer.max_new_tokens) {
    for (const Problem& problem : problems_) {
      const int64_t tokens = std::ssize(rules_.tokenizer->encode(right_answer(problem), false).ids);
      rules_.generation.max_new_tokens = std::max(rules_.generation.max_new_tokens, 2 * tokens);
    }
  }
  if (options.passes > 1 && rules_.generation.sampling.temperature == 0)
    callbacks.log.warn(
        "decoding is greedy, so a row's passes will all be the same. Set inference_config=standard");
}

std::string AnswerEvaluator::label_key(std::string_view answer) const {
  const bool ignores_case = options_.match.is_object() && options_.match.value("ignore_case", Json()) == true;
  return ignores_case ? ascii_lower(trim(answer)) : std::string(trim(answer));
}

// From all the rows, since those that are scored may lack a rare class.
void AnswerEvaluator::learn_labels(std::span<const Problem> problems) {
  constexpr size_t kMostLabels = 1024;
  for (const std::string& given : rules_.choices) labels_.emplace(label_key(given), trim(given));
  std::set<std::string> lacking;
  for (const Problem& problem : problems) {
    const std::string label(trim(right_answer(problem)));
    if (problem.answer && label.empty())
      throw InputError("{}, row {}: its label is empty. Fill it in, or remove the row",
                       options_.data[problem.source].dataset, problem.row_in_source);
    if (problem.answer && labels_.emplace(label_key(label), label).second) lacking.insert(label);
  }
  if (labels_.size() > kMostLabels)
    throw InputError(
        "{} has {} different answers, which is too many to be classes. Name the labels' column as "
        "@data.completion_column, or set evaluation.task=exact_match",
        describe_sources(options_.data), format_count(std::ssize(labels_)));
  if (!rules_.choices.empty() && !lacking.empty())
    callbacks_.log.warn(
        "generation.choices lacks {} of the rows' labels, such as \"{}\", so those rows cannot be right",
        lacking.size(), excerpt(*lacking.begin()));
  if (options_.answer.chooses_among_answers && !lacking.empty())
    rules_.restrict_to(std::vector(lacking.begin(), lacking.end()));
}

Json AnswerEvaluator::digest() const {
  DataDigest all;
  all.add_problems(problems_);
  return all.to_json();
}

GenerationDemand AnswerEvaluator::demand() const {
  GenerationDemand demand{.answers = std::ssize(problems_) * options_.passes,
                          .mean_prompt = 0,
                          .batch_size = options_.batch_size};
  for (const Problem& problem : problems_) {
    demand.longest_prompt = std::max(demand.longest_prompt, std::ssize(problem.prompt));
    demand.mean_prompt += std::ssize(problem.prompt);
  }
  demand.mean_prompt /= std::ssize(problems_);
  return demand.under(rules_);
}

void AnswerEvaluator::run(const RunFolder& folder, EvaluateResult& result) const {
  if (options_.toolbox.start) options_.toolbox.start(callbacks_.log, callbacks_.cancelled);
  for (const Reward& reward : judge_) {
    if (reward.start) reward.start(callbacks_.log, callbacks_.cancelled);
  }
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

AnswerEvaluation AnswerEvaluator::no_answers(int64_t too_long) const {
  AnswerEvaluation figures{.passes = options_.passes, .too_long = too_long};
  if (options_.task == "gsm8k") figures.close = figures.in_format = 0;
  if (judges_calls()) figures.calls.emplace();
  if (options_.task == "classification") figures.confusion.emplace();
  if (options_.task == "json_match") figures.fields.emplace();
  figures.tells_right =
      std::ranges::any_of(judge_, [](const Reward& one) { return one.right_at.has_value(); });
  for (const Reward& reward : std::span(judge_).subspan(first_extra_reward()))
    figures.rewards.emplace_back(reward.name, RowMean());
  return figures;
}

// What is far longer than every answer cannot match one, and the longest must have room.
// Reasoning may take any length.
void AnswerEvaluator::limit_to_answers() {
  const auto reasons = [](const Problem& problem) { return problem.after_reasoning.has_value(); };
  if (rules_.chat_template->knows_reasoning() || std::ranges::any_of(problems_, reasons)) return;
  int64_t longest = 0;
  for (const Problem& problem : problems_)
    longest = std::max(longest,
                       std::ssize(rules_.tokenizer
                                      ->encode(problem.answer.value_or("") +
                                                   (problem.calls.empty() ? "" : dump_json(problem.calls, 1)),
                                               false)
                                      .ids));
  rules_.generation.max_new_tokens = 2 * longest + 16;
}

// In order. One data rank keeps its batch full throughout; several meet after each round of many batches.
void AnswerEvaluator::answer_all(Generator& generator, const Visitor& visit) const {
  const std::string phase = fmt::format("Answering {}", counted(std::ssize(problems_), "row"));
  const std::function<void(double)> progress = callbacks_.phase(phase);
  const int64_t ranks = model_.ranks().mesh().data_ranks();
  const int64_t all = std::ssize(problems_);
  const int64_t round =
      ranks == 1 ? all : ranks * divide_up(generator.limits().sequences * kWaitingAnswers, options_.passes);
  for (int64_t first = 0; first < all; first += round) {
    AttemptRequest request{.samples = options_.passes, .toolbox = options_.toolbox};
    for (int64_t i = first; i < std::min(all, first + round); ++i) request.problems.push_back(&problems_[i]);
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
Json AnswerEvaluator::count(const Problem& problem, std::span<const Attempt> attempts,
                            std::span<const Judgement> judgements, AnswerEvaluation& figures) const {
  const std::string answer = right_answer(problem);
  const bool is_numeric = options_.task == "gsm8k" || options_.task == "numeric_match";
  const std::string_view expected = is_numeric ? gsm8k::final_answer(answer) : answer;
  Json line = place_of_row(options_.data, reading_, problem.row);
  line.update({{"prompt", problem.question},
               {"expected", !problem.calls.is_null() ? problem.calls : Json(expected)}});
  for (const ImageRun& run : problem.prompt.images) {
    if (run.tile == 0 && !run.picture->path.empty()) line["images"].push_back(run.picture->path);
  }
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
  if (figures.tells_right) line["correct"] = any.is_right;
  line.update(count_by_task(problem, attempts.front(), figures));
  for (size_t i = first_extra_reward(); auto& [name, mean] : figures.rewards) {
    RowMean own;
    for (const Judgement& judgement : judgements) own.add(judgement.scores[i]);
    mean.add(line["rewards"][name] = own.mean());
    ++i;
  }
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

// Returns what the row's line gains.
Json AnswerEvaluator::count_by_task(const Problem& problem, const Attempt& attempt,
                                    AnswerEvaluation& figures) const {
  if (!figures.confusion && !figures.fields) return Json::object();
  const std::optional<std::string_view> given = judge_.front().find_answer(attempt);
  if (figures.fields)
    return {
        {"wrong_fields", figures.fields->add(*json_in(right_answer(problem)), json_in(given.value_or("")))}};
  const auto found = given ? labels_.find(label_key(*given)) : labels_.end();
  const std::optional<std::string> label =
      found != labels_.end() ? std::optional(found->second) : std::nullopt;
  figures.confusion->add(labels_.at(label_key(right_answer(problem))), label);
  return {{"predicted", value_or_null(label)}};
}

}  // namespace burnish
