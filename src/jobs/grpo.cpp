#include "jobs/grpo.h"

#include "base/strings.h"
#include "data/loading.h"
#include "jobs/attempts.h"
#include "jobs/generation_plan.h"
#include "jobs/resumption.h"
#include "jobs/training_run.h"
#include "rewards/gsm8k.h"

namespace burnish {
namespace {

TrainingDemand grpo_demand(const LoadedModel& model, const GrpoOptions& options, int64_t prompt,
                           int64_t new_tokens) {
  // The batch only shrinks as a rollout goes on, so it starts larger than one that is kept full.
  constexpr int64_t kPassTokensPerSequence = 16;
  const int64_t prompts = options.training.rows_per_step;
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
  return {.bounds = {std::min(prompt + length, model.spec().context_length), prompts * group},
          .whole_group = group,
          .generators = generator_choices(model, generation),
          .objective =
              [&options](Device& device, const Model& counted) {
                return std::make_unique<PolicyObjective>(device, counted, options.policy, nullptr);
              },
          .length_key = "generation.max_generation_steps",
          .length = length,
          .shortened = [&model, &options,
                        prompt](int64_t shorter) { return grpo_demand(model, options, prompt, shorter); }};
}

std::string shown_answer(const Problem& problem) {
  return std::string(gsm8k::final_answer(problem.answer.value_or("")));
}

class GrpoTask final : public TrainingTask {
 public:
  GrpoTask(LoadedModel& model, const GrpoOptions& options, const JobCallbacks& callbacks)
      : model_(model),
        options_(options),
        callbacks_(callbacks),
        rollout_rules_(model, options.rollouts, callbacks.log),
        validation_rules_(model, options.validation, {}) {
    const TrainingOptions& training = options.training;
    check_options();
    problems_ = load(training.data);
    const std::optional<DataOptions> other = training.held_out_data();
    held_out_ =
        other ? load(*other) : hold_out_problems(problems_, training.eval_fraction, training.data_seed);
    for (size_t i = 0; i < held_out_.size() && !other; ++i) held_out_rows.push_back(held_out_[i].row);
    held_out_.resize(std::min(std::ssize(held_out_), options.validation_rows.value_or(INT64_MAX)));
    order_ = training.order(std::ssize(problems_));

    command = "grpo";
    schedule = training.schedule_for(order_.steps_per_epoch(), options.policy.iterations);
    steps_per_epoch = order_.steps_per_epoch() * options.policy.iterations;
    rows = std::ssize(problems_);
    scored_rows = std::ssize(held_out_);
    eval_interval = std::clamp<int64_t>(schedule.steps / 5, 10, 100);
    fixed_settings = {{"grpo.num_iterations", options.policy.iterations},
                      {"grpo.num_generations", options.generations}};
    // A checkpoint may hold completions that have iterations to come.
    if (options.policy.iterations > 1)
      fixed_settings["generation.max_generation_steps"] = rollout_rules_.generation.max_new_tokens;
    read_tokens = {problems_.front().prompt.begin(), problems_.front().prompt.end()};
    if (model.text()) {
      for (const TokenId token : model.text()->chat_template.end_of_turn_tokens(model.text()->tokenizer)) {
        if (read_tokens.contains(token)) written_tokens.insert(token);
      }
    }
    demand = grpo_demand(model, options, longest_prompt_, rollout_rules_.generation.max_new_tokens);
  }

  Json digest() const override {
    DataDigest all;
    all.add_problems(problems_);
    all.add_problems(held_out_);
    return all.to_json();
  }

  std::unique_ptr<Objective> objective(Device& device, const TrainingPlan& plan,
                                       const RunFolder& folder) override {
    PolicyOptions policy = options_.policy;
    policy.temperature = rollout_rules_.generation.sampling.temperature;
    policy.max_new_tokens = rollout_rules_.generation.max_new_tokens;
    return std::make_unique<PolicyObjective>(
        device, model_.model(), policy, [&](int64_t batch) { return roll_out(device, plan, folder, batch); });
  }

  RunScore score(Device& device, const TrainingPlan& plan) override {
    AttemptRequest request;
    for (const Problem& problem : held_out_) request.problems.push_back(&problem);
    double reward = 0;
    int64_t right = 0;
    samples_.clear();
    for (const auto& [trial, judgements] :
         attempt(device, plan, validation_rules_, request, "Answering held-out prompts", judge())) {
      reward += judgements.front().total;
      right += judgements.front().is_right ? 1 : 0;
      const Attempt& first = trial.attempts.front();
      if (std::ssize(samples_) < options_.training.sample_answers)
        samples_.push_back({trial.problem->question, shown_answer(*trial.problem), "",
                            first.text + (first.was_cut ? "..." : "")});
    }
    const bool tells =
        std::ranges::any_of(options_.rewards, [](const Reward& one) { return one.right_at.has_value(); });
    return {.rows = scored_rows,
            .reward = reward / scored_rows,
            .right_rows = tells ? std::optional(right) : std::nullopt};
  }

  std::vector<SampleAnswer> samples(Device& /*device*/, const TrainingPlan& /*plan*/) override {
    return samples_;
  }

 private:
  void check_options() const {
    if (options_.generations < 2)
      throw InputError(
          "grpo.num_generations is {}, but a completion is judged against the others of its group. Give 2 or "
          "more",
          options_.generations);
    if (rollout_rules_.generation.sampling.temperature == 0)
      throw InputError(
          "generation.temperature is 0, so a group's completions would all be the same. Give a number above "
          "0");
    for (const Reward& reward : options_.rewards) {
      if (reward.reads_text && !model_.text())
        throw InputError("the reward {} reads text, and the model has no tokenizer. Set model.tokenizer",
                         reward.name);
    }
  }

  std::vector<Problem> load(const DataOptions& data) {
    std::vector<Problem> problems =
        load_problems(row_encoder(model_.text(), model_.spec().vocabulary, data), callbacks_.for_data());
    drop_long_prompts(problems, rollout_rules_, data.dataset, callbacks_.log);
    check_problems(options_.rewards, problems, data.dataset);
    for (const Problem& problem : problems)
      longest_prompt_ = std::max(longest_prompt_, std::ssize(problem.prompt));
    return problems;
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
    AttemptRequest request{.samples = options_.generations, .round = static_cast<uint64_t>(batch) + 1};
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
    Rollout rollout;
    for (const auto& [trial, judgements] : trials) {
      const auto& [problem, attempts] = trial;
      Group& group = rollout.groups.emplace_back(Group{problem->row, problem->prompt});
      for (size_t i = 0; i < attempts.size(); ++i) {
        group.completions.push_back({attempts[i].ids, judgements[i].is_scored() ? judgements[i].total : NAN});
        for (size_t k = 0; k < sums.size(); ++k) sums[k] += judgements[i].scores[k];
        cut += attempts[i].was_cut ? 1 : 0;
      }
    }
    rollout.metrics["cut_fraction"] = cut / count;
    for (size_t k = 0; k < sums.size(); ++k)
      rollout.metrics["rewards/" + options_.rewards[k].name] = sums[k] / count;
    device.begin_phase("batching");
    return rollout;
  }

  LoadedModel& model_;
  const GrpoOptions& options_;
  const JobCallbacks& callbacks_;
  AnswerRules rollout_rules_;
  AnswerRules validation_rules_;
  std::vector<Problem> problems_;
  std::vector<Problem> held_out_;
  int64_t longest_prompt_ = 0;
  StepOrder order_;
  std::vector<SampleAnswer> samples_;
};

GrpoOptions checked_for_all_ranks(GrpoOptions options, const Ranks& ranks, const Log& log) {
  RunFolder::check(options.training.place, ranks);
  options.training = for_all_ranks(options.training, ranks.mesh(), log);
  return options;
}

}  // namespace

TrainingDryRun dry_run_grpo(LoadedModel& model, const GrpoOptions& asked, const JobCallbacks& callbacks) {
  const GrpoOptions options = checked_for_all_ranks(asked, model.ranks(), callbacks.log);
  const TrainingOptions& training = options.training;
  model.prepare_adapter(training.lora, training.seed);
  if (model.text() || model.has_local_weights())
    return dry_run_training(model, training, GrpoTask(model, options, callbacks), callbacks.log);

  const AnswerRules rules(model, options.rollouts, callbacks.log);
  callbacks.log.info("The model has no tokenizer, so every prompt counts as {} tokens", rules.longest_prompt);
  int64_t rows = 0;
  for_each_guessed_question(
      training.data, 1,
      [&](const Json& /*row*/, Example&& /*question*/, std::string_view /*where*/) { ++rows; },
      callbacks.for_data());
  if (!training.held_out_data()) rows -= held_out_rows(rows, training.eval_fraction);
  return {
      model, training.schedule_for(training.order(rows).steps_per_epoch(), options.policy.iterations).steps,
      fit_training(model, grpo_demand(model, options, rules.longest_prompt, rules.generation.max_new_tokens),
                   training.plan_choices(), true)};
}

TrainingResult run_grpo(LoadedModel& model, const GrpoOptions& asked, const JobCallbacks& callbacks) {
  const GrpoOptions options = checked_for_all_ranks(asked, model.ranks(), callbacks.log);
  model.prepare_adapter(options.training.lora, options.training.seed);
  GrpoTask task(model, options, callbacks);
  for (const Reward& reward : options.rewards) {
    if (reward.start) reward.start(callbacks.log, callbacks.cancelled);
  }
  return run_training(model, options.training, task, callbacks);
}

}  // namespace burnish
