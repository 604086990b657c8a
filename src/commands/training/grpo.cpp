#include "commands/training/grpo.h"

#include <map>

#include "answering/generation_plan.h"
#include "answering/problem_answers.h"
#include "base/strings.h"
#include "commands/training/reference_adapter.h"
#include "commands/training/run_day.h"
#include "data/digest.h"
#include "data/holding_out.h"
#include "data/mixing.h"
#include "rewards/gsm8k.h"
#include "train/policy_progress.h"

namespace burnish {
namespace {

TrainingDemand grpo_demand(const LoadedModel& model, const GrpoJob& job, int64_t prompt, int64_t new_tokens,
                           bool has_reference) {
  // The batch only shrinks as a rollout goes on, so it starts larger than one that is kept full.
  constexpr int64_t kPassTokensPerSequence = 16;
  const GrpoOptions& options = job.grpo;
  const int64_t prompts = job.options.rows_per_step;
  const int64_t ranks = model.ranks().mesh().data_ranks();
  const int64_t length = std::min(new_tokens, model.spec().context_length);
  const int64_t group = prompt + options.generations * length;
  constexpr int64_t kLeastBatch = 8;  // for the held-out prompts
  const GenerationDemand generation{
      .answers = ranks * std::max(kLeastBatch, divide_up(prompts, ranks) * options.generations),
      .longest_prompt = prompt,
      .mean_prompt = prompt,
      .new_tokens = new_tokens,
      .batch_size =
          options.batch_size.value_or(model.backend().saturating_tokens() / kPassTokensPerSequence)};
  return {
      .bounds = {std::min(prompt + length, model.spec().context_length), prompts * group},
      .whole_group = group,
      .generators = generator_choices(model, generation),
      .objective =
          [&options](Device& device, const Model& counted) {
            return std::make_unique<PolicyObjective>(device, counted, options.policy, nullptr);
          },
      .copies_adapter = has_reference,
      .length_key = "generation.max_generation_steps",
      .length = length,
      .shortened = [&model, &job, prompt, has_reference](
                       int64_t shorter) { return grpo_demand(model, job, prompt, shorter, has_reference); }};
}

std::string shown_answer(const Problem& problem) {
  if (!problem.calls.empty()) return dump_json(problem.calls);
  return std::string(gsm8k::final_answer(problem.answer.value_or("")));
}

class GrpoTask final : public TrainingTask {
 public:
  GrpoTask(LoadedModel& model, const GrpoJob& job, const RunStart& start, const JobCallbacks& callbacks)
      : model_(model),
        options_(job.grpo),
        training_(job.options),
        callbacks_(callbacks),
        day_(model, start),
        reference_(model, start, options_.policy.beta > 0),
        rollout_rules_(model, options_.rollouts, callbacks.log),
        validation_rules_(model, options_.validation, {}) {
    require_text_for_rewards();
    load_all(start.history);
    require_reference(start.resumption);
    order_ = training_.order(std::ssize(problems_));

    measure = {.name = "reward", .share = "accuracy", .sign = 1, .share_decides = true};
    schedule = training_.schedule_for(order_.steps_per_epoch(), options_.policy.iterations);
    steps_per_epoch = order_.steps_per_epoch() * options_.policy.iterations;
    rows = std::ssize(problems_);
    scored_rows = std::ssize(held_out_);
    eval_interval = std::clamp<int64_t>(schedule.steps / 5, 10, 100);
    fixed_settings = Keys().add(declare_grpo_keys, options_).values(kFixedInRun);
    // A checkpoint may hold completions that have iterations to come.
    if (options_.policy.iterations > 1)
      fixed_settings["generation.max_generation_steps"] = rollout_rules_.generation.max_new_tokens;
    read_tokens = embedded_tokens(problems_.front().prompt.ids, problems_.front().prompt.images);
    if (model.text()) {
      for (const TokenId token : model.text()->chat_template.end_of_turn_tokens(model.text()->tokenizer)) {
        if (read_tokens.contains(token)) written_tokens.insert(token);
      }
    }
    demand = grpo_demand(model, job, longest_prompt_, rollout_rules_.generation.max_new_tokens,
                         reference_.exists());
  }

  Json digest() const override { return day_.added_to(digest_.to_json()); }
  PromptWalk training_prompts() const override { return prompts_of(problems_); }

  std::string describe(const StepMetrics& step) const override { return describe_rewards(step.others); }
  std::unique_ptr<CurveWatch> watch() const override { return std::make_unique<RewardWatch>(schedule.steps); }

  void begin() const override {
    for (const Reward& reward : options_.rewards) {
      if (reward.start) reward.start(callbacks_.log, callbacks_.cancelled);
    }
    if (options_.toolbox.start) options_.toolbox.start(callbacks_.log, callbacks_.cancelled);
  }

  void save(const fs::path& checkpoint) const override { reference_.save(model_.backend(), checkpoint); }

  std::unique_ptr<Objective> objective(Device& device, const TrainingPlan& plan,
                                       const RunFolder& folder) override {
    PolicyOptions policy = options_.policy;
    policy.temperature = rollout_rules_.generation.sampling.temperature;
    policy.max_new_tokens = rollout_rules_.generation.max_new_tokens;
    policy.micro_batch = training_.balanced_rows();
    policy.images_of = [this](int64_t row, const std::vector<TokenId>& ids) {
      const auto found = std::ranges::find_if(
          problems_, [&](const Problem& problem) { return problem.row == row && problem.prompt.ids == ids; });
      return found == problems_.end() ? ImageRuns() : found->prompt.images;
    };
    reference_.load(device, model_.model());
    return std::make_unique<PolicyObjective>(
        device, model_.model(), policy, [&](int64_t batch) { return roll_out(device, plan, folder, batch); },
        reference_.get());
  }

  RunScore score(Device& device, const TrainingPlan& plan) override {
    AttemptRequest request{.toolbox = options_.toolbox};
    for (const Problem& problem : held_out_) request.problems.push_back(&problem);
    const std::vector<JudgedTrial> trials =
        attempt(device, plan, validation_rules_, request, "Answering held-out prompts", judge());
    samples_.clear();
    for (int64_t i = 0; i < std::min(std::ssize(trials), training_.sample_answers); ++i) {
      const auto& [problem, attempts] = trials[i].trial;
      samples_.push_back({problem->question, shown_answer(*problem), "",
                          attempts[0].text + (attempts[0].was_cut ? "..." : ""),
                          thumbnails_of(problem->prompt.images)});
    }
    const bool tells =
        std::ranges::any_of(options_.rewards, [](const Reward& one) { return one.right_at.has_value(); });
    std::vector<RowScore> scores;
    for (const auto& [trial, judgements] : trials) {
      const Judgement& one = judgements.front();
      scores.push_back({trial.problem->row, one.total, one.is_scored() ? 1.0 : 0.0,
                        tells ? std::optional(one.is_right) : std::nullopt});
    }
    return held_out->sum_up(scores, measure);
  }

  std::vector<SampleAnswer> samples(Device& /*device*/, const TrainingPlan& /*plan*/) override {
    return samples_;
  }

 private:
  void require_text_for_rewards() const {
    for (const Reward& reward : options_.rewards) {
      if (reward.reads_text && !model_.text())
        throw InputError("the reward {} reads text, and the model has no tokenizer. Set @model.tokenizer",
                         reward.name);
    }
  }

  LoadedProblems load(const DataSources& sources) {
    LoadedProblems loaded = load_problems(model_.encoders(day_.applied_to(sources)), callbacks_.for_data());
    drop_long_prompts(loaded.problems, rollout_rules_, sources, callbacks_.log);
    check_problems(options_.rewards, loaded.problems, sources);
    check_tools(options_.toolbox, loaded.problems, sources);
    for (const Problem& problem : loaded.problems)
      longest_prompt_ = std::max(longest_prompt_, std::ssize(problem.prompt));
    model_.expect_images(images_of(loaded.problems), &training_.data.front());
    return loaded;
  }

  void load_all(const RowHistory& history) {
    LoadedProblems loaded = load(training_.data);
    LoadedProblems other = load(training_.held_out);
    const Reading reading = loaded.reading;
    held_out_ = hold_out_problems(loaded.problems, history.choose(rows_of(loaded.problems), training_));
    if (!training_.held_out.empty()) held_out_ = std::move(other.problems);
    problems_ = weighted(std::move(loaded), training_.data, training_.row_seed());
    held_out.emplace(rows_of(held_out_), other.reading, training_prompts(), history, training_,
                     callbacks_.log);
    row_counts = held_out->count_rows(reading, count_distinct_rows(rows_of(problems_)));
    template_needs = reading.needs;

    digest_.add_problems(problems_);
    digest_.add_problems(first_of_each_source(held_out_));
    std::erase_if(held_out_, [&](const Problem& problem) { return !held_out->is_scored(problem.row); });
    held_out_ = first_of_each_source(held_out_);
  }

  std::vector<Problem> first_of_each_source(const std::vector<Problem>& problems) const {
    std::map<size_t, int64_t> counts;
    std::vector<Problem> first;
    for (const Problem& problem : problems) {
      if (++counts[problem.source] <= options_.validation_rows.value_or(INT64_MAX)) first.push_back(problem);
    }
    return first;
  }

  // The KL term holds the policy to the one that the run began with. That is the base, unless it began with
  // an adapter; a run of version 1 took the base even then.
  void require_reference(const std::optional<Resumption>& resumption) const {
    const bool began_with_adapter = resumption && resumption->config.value("adapter", Json()).is_string();
    if (began_with_adapter && !reference_.exists() && options_.policy.beta > 0 &&
        !resumption->is_of_version_1())
      throw InputError(
          "the run began with an adapter and grpo.beta=0, so it kept no reference for a KL term. Leave "
          "grpo.beta at 0, or start a new run with adapter={}",
          resumption->checkpoint.folder.string());
  }

  Json completions_line(int64_t batch, const Trial& trial, std::span<const Judgement> judgements) const {
    const auto& [problem, attempts] = trial;
    Json line = {{"step", batch * options_.policy.iterations + 1},
                 {"row", problem->row},
                 {"prompt", problem->question},
                 {"expected", shown_answer(*problem)}};
    for (size_t i = 0; i < attempts.size(); ++i) {
      Json scores = Json::object();
      for (size_t k = 0; k < options_.rewards.size(); ++k)
        scores[options_.rewards[k].name] = judgements[i].scores[k];
      line["completions"].push_back({{"text", attempts[i].text},
                                     {"reward", judgements[i].total},
                                     {"rewards", scores},
                                     {"cut", attempts[i].was_cut}});
      line["completions"].back().update(attempts[i].asides());
    }
    return line;
  }

  TrialJudge judge() const {
    return [this](std::span<const Trial> trials) { return judge_trials(options_.rewards, trials); };
  }

  // On the very weights that are being trained. The cache takes the region that activations will have next.
  std::vector<JudgedTrial> attempt(Device& device, const TrainingPlan& plan, const AnswerRules& rules,
                                   const AttemptRequest& request, std::string_view phase,
                                   const TrialJudge& scores) const {
    const auto scope = device.scope();
    Generator generator(device, model_.model(), plan.generator);
    return try_problems(model_.model(), generator, rules, request, callbacks_.phase(phase), scores);
  }

  Rollout roll_out(Device& device, const TrainingPlan& plan, const RunFolder& folder, int64_t batch) const {
    AttemptRequest request{.samples = options_.generations,
                           .round = static_cast<uint64_t>(batch) + 1,
                           .toolbox = options_.toolbox};
    for (const int64_t index : order_.examples_of(batch)) request.problems.push_back(&problems_[index]);
    device.begin_phase("rollouts");
    const std::vector<JudgedTrial> trials = attempt(device, plan, rollout_rules_, request,
                                                    "Sampling completions", [&](std::span<const Trial> own) {
                                                      device.begin_phase("rewards");
                                                      return judge()(own);
                                                    });
    folder.append(kCompletionsFile, completions_line(batch, trials.front().trial, trials.front().judgements));

    const auto count = static_cast<double>(std::ssize(trials) * request.samples);
    std::vector<double> sums(options_.rewards.size());
    int64_t cut = 0;
    double calls = 0;
    double failed_calls = 0;
    Rollout rollout;
    for (const auto& [trial, judgements] : trials) {
      const auto& [problem, attempts] = trial;
      Group& group = rollout.groups.emplace_back(Group{problem->row, problem->prompt});
      for (size_t i = 0; i < attempts.size(); ++i) {
        group.completions.push_back({.ids = attempts[i].ids,
                                     .reward = judgements[i].is_scored() ? judgements[i].total : NAN,
                                     .is_masked = options_.masks_cut_completions && attempts[i].was_cut,
                                     .is_given = attempts[i].is_given});
        for (size_t k = 0; k < sums.size(); ++k) sums[k] += judgements[i].scores[k];
        cut += attempts[i].ran_out_of_room() ? 1 : 0;
        calls += attempts[i].calls;
        failed_calls += attempts[i].failed_calls;
      }
    }
    rollout.metrics["cut_fraction"] = cut / count;
    if (options_.toolbox.call)
      rollout.metrics.update({{"tools/call_frequency", calls / count},
                              {"tools/failure_frequency", failed_calls / std::max(calls, 1.0)}});
    for (size_t k = 0; k < sums.size(); ++k)
      rollout.metrics["rewards/" + options_.rewards[k].name] = sums[k] / count;
    device.begin_phase("batching");
    return rollout;
  }

  LoadedModel& model_;
  const GrpoOptions& options_;
  const TrainingOptions& training_;
  const JobCallbacks& callbacks_;
  RunDay day_;
  ReferenceAdapter reference_;
  AnswerRules rollout_rules_;
  AnswerRules validation_rules_;
  std::vector<Problem> problems_;
  std::vector<Problem> held_out_;
  DataDigest digest_;
  int64_t longest_prompt_ = 0;
  StepOrder order_;
  std::vector<SampleAnswer> samples_;
};

}  // namespace

std::unique_ptr<TrainingTask> GrpoJob::read_data(LoadedModel& model, const RunStart& start,
                                                 const JobCallbacks& callbacks) const {
  return std::make_unique<GrpoTask>(model, *this, start, callbacks);
}

std::pair<int64_t, TrainingDemand> GrpoJob::guess(LoadedModel& model, const JobCallbacks& callbacks) const {
  const AnswerRules rules(model, grpo.rollouts, callbacks.log);
  callbacks.log.info("The model has no tokenizer, so every prompt counts as {} tokens", rules.longest_prompt);
  double weights = 0;
  for_each_guessed_question(
      options.data, 1,
      [&](const AskedRow& row, Example&& /*question*/) { weights += options.data[row.source].weight; },
      callbacks.for_data());
  int64_t rows = std::max<int64_t>(1, std::llround(weights));
  if (options.held_out.empty()) rows -= held_out_count(rows, options.eval_fraction);
  return {options.schedule_for(options.order(rows).steps_per_epoch(), grpo.policy.iterations).steps,
          grpo_demand(model, *this, rules.longest_prompt, rules.generation.max_new_tokens,
                      grpo.policy.beta > 0 && !model.has_new_adapter())};
}

}  // namespace burnish
