#include "jobs/evaluate.h"

#include <set>

#include "base/strings.h"
#include "config/compose.h"
#include "data/loading.h"
#include "jobs/attempts.h"
#include "jobs/resumption.h"
#include "rewards/gsm8k.h"
#include "train/held_out.h"

namespace burnish {
namespace {

constexpr double kErrorsFor95 = 1.959964;

// The places, among `count` rows, of those that are asked for.
std::vector<int64_t> chosen_rows(const EvaluateOptions& options, int64_t count,
                                 const std::function<int64_t(int64_t)>& row_at) {
  std::set<int64_t> missing;
  if (options.rows) missing = {options.rows->begin(), options.rows->end()};
  std::vector<int64_t> places;
  for (int64_t i = 0; i < count; ++i) {
    if (!options.rows || missing.erase(row_at(i)) > 0) places.push_back(i);
  }
  if (!missing.empty()) {
    throw InputError(
        "{} has no row {} to score, which evaluation.rows or the run's held-out rows name. If the data has "
        "changed, set evaluation.rows=all",
        options.data.dataset, *missing.begin());
  }
  places.resize(std::min(std::ssize(places), options.max_rows.value_or(INT64_MAX)));
  return places;
}

class LossEvaluator {
 public:
  LossEvaluator(LoadedModel& model, const EvaluateOptions& options, const JobCallbacks& callbacks)
      : model_(model), callbacks_(callbacks) {
    const Dataset all =
        load_dataset(row_encoder(model.text(), model.spec().vocabulary, options.data), callbacks.for_data());
    rows_ = all.select(chosen_rows(options, all.size(), [&](int64_t i) { return all.row(i); }));
  }

  static TrainingDemand demand(const BatchBounds& bounds) {
    return {.bounds = bounds,
            .length_key = "data.max_length",
            .length = bounds.longest_example,
            .shortened = [=](int64_t length) {
              return demand({length, bounds.largest_step});
            }};
  }
  TrainingDemand demand() const {
    return demand(batch_bounds(rows_, kRowsScoredAtOnce * model_.ranks().mesh().data_ranks()));
  }

  Json digest() const {
    DataDigest all;
    all.add_rows(rows_);
    return all.to_json();
  }

  void run(const RunFolder& folder, EvaluateResult& result) const {
    const TrainingPlan plan = fit_training_or_refuse(model_, demand(), {});
    model_.load();
    Device device(model_.backend(), plan.memory.job_bytes());
    const std::vector<RowLoss> rows =
        score_rows(device, model_.model(), rows_, plan.pass, callbacks_.phase("Scoring rows"));
    const HeldOutScore score = sum_up(rows);
    if (!std::isfinite(score.loss))
      throw RunError("the loss is not finite. The model's weights or its adapter hold NaN, or overflow");
    // A row's tokens rise and fall together, so the error is that of a ratio of sums over rows.
    double squares = 0;
    for (const RowLoss& row : rows) {
      squares += std::pow(row.sum - score.loss * row.targets, 2);
      folder.append(kPredictionsFile,
                    {{"row", row.row}, {"loss", row.sum / row.targets}, {"trained_tokens", row.targets}});
    }
    const double margin =
        score.rows > 1 ? kErrorsFor95 * std::sqrt(squares * score.rows / (score.rows - 1)) / score.targets
                       : NAN;
    result.figures = LossEvaluation{
        score.loss, {std::max(score.loss - margin, 0.0), score.loss + margin}, score.rows, score.targets};
  }

 private:
  LoadedModel& model_;
  const JobCallbacks& callbacks_;
  Dataset rows_;
};

std::vector<Reward> make_judge(const EvaluateOptions& options) {
  Json entry = options.match.is_object() ? options.match : Json::object();
  entry.update({{"type", options.task == "gsm8k" ? "check_numbers" : options.task},
                {"name", "evaluation.task=" + options.task}});
  return make_rewards(entry, "evaluation.match");
}

class AnswerEvaluator {
 public:
  AnswerEvaluator(LoadedModel& model, const EvaluateOptions& options, const JobCallbacks& callbacks)
      : model_(model),
        options_(options),
        callbacks_(callbacks),
        rules_(model, options.answer, callbacks.log),
        judge_(make_judge(options)) {
    if (!model.text())
      throw InputError("evaluation.task={} reads text, and the model has no tokenizer. Set model.tokenizer",
                       options.task);
    std::vector<Problem> all =
        load_problems(row_encoder(model.text(), model.spec().vocabulary, options.data), callbacks.for_data());
    for (const int64_t i : chosen_rows(options, std::ssize(all), [&](int64_t at) { return all[at].row; }))
      problems_.push_back(std::move(all[i]));
    too_long_ = drop_long_prompts(problems_, rules_, options.data.dataset, callbacks.log);
    check_problems(judge_, problems_, options.data.dataset);
    if (options.task == "exact_match" && !options.answer.max_new_tokens && !options.match.contains("extract"))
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
    const GenerationPlan plan = fit_generation_and_load(model_, demand());
    Device device(model_.backend(), plan.memory.job_bytes());
    Generator generator(device, model_.model(), plan.limits);
    AnswerEvaluation figures{.passes = options_.passes, .too_long = too_long_};
    if (is_gsm8k()) figures.close = figures.in_format = 0;
    try {
      answer_all(generator, [&](const Problem& problem, std::span<const Attempt> attempts,
                                std::span<const Judgement> judgements) {
        folder.append(kPredictionsFile, count(problem, attempts, judgements, figures));
      });
    } catch (const Cancelled&) {
      if (figures.total == 0) throw;
      result.cancelled = true;
    }
    result.figures = figures;
  }

 private:
  bool is_gsm8k() const { return options_.task == "gsm8k"; }

  // What is far longer than every answer cannot match one, and the longest must have room.
  void limit_to_answers() {
    int64_t longest = 0;
    for (const Problem& problem : problems_)
      longest =
          std::max(longest, std::ssize(rules_.tokenizer->encode(problem.answer.value_or(""), false).ids));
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
      AttemptRequest request{.samples = options_.passes};
      for (int64_t i = first; i < std::min(all, first + round); ++i)
        request.problems.push_back(&problems_[i]);
      if (ranks == 1) {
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
    const std::string answer = problem.answer.value_or("");
    const std::string_view expected = options_.task == "exact_match" ? answer : gsm8k::final_answer(answer);
    Json line = {{"row", problem.row}, {"prompt", problem.question}, {"expected", expected}};
    gsm8k::Verdict any;
    for (size_t i = 0; i < attempts.size(); ++i) {
      const gsm8k::Verdict verdict = gsm8k::judge(attempts[i].text, expected);
      any = {any.is_right || judgements[i].is_right, any.is_close || verdict.is_close,
             any.is_in_format || verdict.is_in_format};
      figures.cut += attempts[i].was_cut ? 1 : 0;
      line["completions"].push_back(
          {{"text", attempts[i].text}, {"correct", judgements[i].is_right}, {"cut", attempts[i].was_cut}});
    }
    ++figures.total;
    figures.correct += any.is_right ? 1 : 0;
    line["correct"] = any.is_right;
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
  std::vector<Problem> problems_;
  int64_t too_long_ = 0;
};

template <typename Evaluator>
EvaluateResult evaluate_with(const Evaluator& evaluator, const EvaluateOptions& options, const Ranks& ranks) {
  if (ranks.is_linked())
    require_same_on_all(ranks, {{"the data", evaluator.digest()}}, "Give every host the same files");
  RunFolder folder(options.place, ranks);
  EvaluateResult result{options.task, folder.path()};

  evaluator.run(folder, result);
  if (!folder.is_written()) return result;
  folder.keep();
  Json config = options.config;
  config["output_dir"] = folder.path();
  write_file(folder.path() / kRunConfigFile, to_yaml(config));
  write_file(folder.path() / "results.json", dump_json(result.to_json(), 2) + "\n");
  return result;
}

Json figures_to_json(const LossEvaluation& figures) {
  return {{"loss", figures.loss},
          {"loss_interval", {figures.interval.low, figures.interval.high}},
          {"perplexity", std::exp(figures.loss)},
          {"perplexity_interval", {std::exp(figures.interval.low), std::exp(figures.interval.high)}},
          {"trained_tokens", figures.trained_tokens},
          {"rows", figures.rows}};
}

Json figures_to_json(const AnswerEvaluation& figures) {
  Json json = {{"correct", figures.correct}, {"total", figures.total}};
  for (const auto& [name, count] :
       {std::pair<std::string, std::optional<int64_t>>{"accuracy", figures.correct},
        {"partial_accuracy", figures.close},
        {"format_accuracy", figures.in_format}}) {
    const Interval interval = interval_of_share(count.value_or(0), figures.total);
    json[name] = count ? Json(100.0 * *count / figures.total) : Json();
    json[name + "_interval"] = count ? Json{interval.low, interval.high} : Json();
  }
  json.update({{"num_passes", figures.passes}, {"cut", figures.cut}, {"too_long", figures.too_long}});
  return json;
}

}  // namespace

Interval interval_of_share(int64_t count, int64_t total) {
  const double square = kErrorsFor95 * kErrorsFor95;
  const double centre = (count + square / 2) / (total + square);
  const double margin = kErrorsFor95 *
                        std::sqrt(static_cast<double>(count) * (total - count) / total + square / 4) /
                        (total + square);
  return {count == 0 ? 0 : 100 * (centre - margin), count == total ? 100 : 100 * (centre + margin)};
}

EvaluationPlan dry_run_evaluate(LoadedModel& model, const EvaluateOptions& options,
                                const JobCallbacks& callbacks) {
  RunFolder::check(options.place, model.ranks());
  const bool guesses = !model.text() && !model.has_local_weights();
  const int64_t length = options.data.max_length;
  const int64_t rows = guesses ? count_rows(options.data, callbacks.for_data()) : 0;
  if (guesses)
    callbacks.log.info("The model has no tokenizer, so every row counts as data.max_length = {} tokens",
                       length);
  if (options.task == "loss") {
    EvaluateOptions unwritten = options;
    unwritten.data.may_write_cache = false;
    const TrainingDemand demand =
        guesses
            ? LossEvaluator::demand(
                  {length, length * std::min(rows, kRowsScoredAtOnce * model.ranks().mesh().data_ranks())})
            : LossEvaluator(model, unwritten, callbacks).demand();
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
  return evaluate_with(AnswerEvaluator(model, options, callbacks), options, model.ranks());
}

Json EvaluateResult::to_json() const {
  Json json = {{"task", task}};
  json.update(std::visit([](const auto& found) { return figures_to_json(found); }, figures));
  json.update({{"cancelled", cancelled}, {"output_dir", output_dir.string()}});
  return json;
}

}  // namespace burnish
