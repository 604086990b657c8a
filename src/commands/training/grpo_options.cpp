#include "commands/training/grpo.h"
#include "rewards/gsm8k.h"

namespace burnish {
namespace {

std::vector<Reward> parse_rewards(const Settings& settings, std::string_view key) {
  return make_rewards(settings.json(key), std::string(key));
}

Keys grpo_keys() {
  return training_keys()
      .add(declare_grpo_keys)
      .add(declare_answer_keys)
      .add(declare_tool_keys)
      .set_shown(false, {"data.max_length", "data.truncation", "data.train_on", "data.undesirable",
                         "data.packing", "data.cache_dir"});
}

std::unique_ptr<TrainingJob> read_grpo_job(const Settings& settings, const ModelOptions& model,
                                           const Log& log) {
  return std::make_unique<GrpoJob>(settings, model, log);
}

// A program among the rewards is not started.
RunJudge judge_of_rewards(const Json& config) {
  const Json list = config.value(Json::json_pointer("/grpo/rewards"), Json());
  const auto is_callers = [](const Json& entry) {
    return entry.is_object() && entry.value("type", Json()) == kCallersReward;
  };
  if (std::any_of(list.begin(), list.end(), is_callers)) return {""};
  const std::vector<Reward> rewards = make_rewards(list, "the run's grpo.rewards");
  const bool is_gsm8k = std::ranges::any_of(rewards, &Reward::wants_gsm8k_format);
  for (const Reward& reward : rewards) {
    const bool is_match = reward.type.ends_with("_match") || reward.reads_calls;
    if (is_gsm8k ? reward.wants_gsm8k_format && reward.right_at : is_match)
      return {is_gsm8k ? "gsm8k" : reward.type, reward.options};
  }
  return {is_gsm8k ? "gsm8k" : ""};
}

}  // namespace

void declare_grpo_keys(Keys& key, GrpoOptions& grpo) {
  using enum PolicyOptions::LossType;
  using enum PolicyOptions::RatioLevel;
  using enum PolicyOptions::Scaling;
  PolicyOptions& policy = grpo.policy;
  std::optional<double> epsilon_high;
  key("grpo.num_generations", whole(grpo.generations, 2, 1 << 10),
      "completions sampled for each prompt, which form one group", kFixedInRun);
  key("grpo.num_iterations", whole(policy.iterations, 1, 1 << 10),
      "optimizer steps on each batch of completions", kFixedInRun);
  key("grpo.beta", number(policy.beta, 0),
      "weight of the KL penalty from the model that the run began with; 0 skips the reference pass");
  key("grpo.epsilon", number(policy.epsilon, 0), "the probability ratio is clipped below at 1 - `epsilon`");
  key("grpo.epsilon_high", number(epsilon_high, 0),
      "the probability ratio is clipped above at 1 + `epsilon_high`; `null`: `epsilon`");
  policy.epsilon_high = epsilon_high.value_or(policy.epsilon);
  key("grpo.delta", number(policy.delta, 1),
      "a cap, above 1, on the unclipped ratio, which bounds the loss at negative advantages; `null`: none");
  key("grpo.importance_sampling_level",
      one_of(policy.ratio_level, {{"token", kToken}, {"sequence", kSequence}}),
      "`token` for a ratio per token, or `sequence` for one per completion (GSPO)");
  key("grpo.mask_truncated_completions", grpo.masks_cut_completions,
      "do not train on completions that reached the length limit");
  key("grpo.loss_type",
      one_of(policy.loss_type, {{"grpo", kGrpo}, {"dapo", kDapo}, {"bnpo", kDapo}, {"dr_grpo", kDrGrpo}}),
      "how token losses are averaged: `grpo`, `dapo`, `bnpo` or `dr_grpo`");
  key("grpo.scale_rewards",
      one_of(policy.scaling,
             {{"group", kGroup}, {"batch", kBatch}, {"none", kNone}, {"true", kGroup}, {"false", kNone}}),
      "divide advantages by the standard deviation of the `group` or of the `batch`; or `none`");
  key("grpo.rewards", parsed(grpo.rewards, nullptr, parse_rewards),
      "rewards to add up; others are `exact_match`, `numeric_match`, `json_match`, `regex`, `valid_json`, "
      "`tool_calls`, `length` and `program`",
      kMayHoldSecrets);
  key("evaluation.num_samples", whole(grpo.validation_rows, 1),
      "most held-out prompts to answer from each source");
  declare_batch_size(key, grpo.batch_size);
}

GrpoJob::GrpoJob(const Settings& settings, const ModelOptions& model, const Log& log)
    : TrainingJob("grpo", {}) {
  if (settings.integer("grpo.num_generations") < 2)
    settings.refuse("grpo.num_generations",
                    "2 or more, because a completion is judged against the others of its group");
  if (settings.number("generation.temperature") <= 0)
    settings.refuse("generation.temperature",
                    "a number above 0, or a group's completions would all be the same");
  grpo = read_keys(settings, declare_grpo_keys);
  if (grpo.policy.delta == 1.0) settings.refuse("grpo.delta", "a number above 1, or null");
  if (grpo.policy.iterations == 1 &&
      (grpo.policy.delta || grpo.policy.ratio_level == PolicyOptions::RatioLevel::kSequence))
    log.info(
        "With @grpo.num_iterations=1 every ratio is 1, so @grpo.importance_sampling_level and @grpo.delta "
        "change nothing");
  grpo.validation = grpo.rollouts = read_keys(settings, declare_generation_keys);
  if (!settings.is_null("inference_config")) {
    grpo.validation.temperature = grpo.validation.top_p = std::nullopt;
    grpo.validation.top_k.reset();
    grpo.validation = read_keys(settings, declare_inference_config, grpo.validation);
  }
  const bool asks_for_format = std::ranges::any_of(grpo.rewards, &Reward::wants_gsm8k_format);
  options = read_training_options(
      settings, model, log, asks_for_format ? std::optional<std::string>(gsm8k::kInstruction) : std::nullopt);
  grpo.toolbox = make_toolbox(read_keys(settings, declare_tool_keys));
  for (DataSources* sources : {&options.data, &options.held_out}) {
    for (DataOptions& source : *sources)
      source.asks_for_calls = std::ranges::any_of(grpo.rewards, &Reward::reads_calls);
  }
  warn_if_set(settings, {{"data.max_length", DataOptions().max_length}},
              "the limits are generation.max_prompt_length and generation.max_generation_steps", log);
  warn_if_set(settings, {{"data.train_on", "auto"}, {"data.packing", false}},
              "GRPO trains on its own completions, which are never padded", log);
}

constinit const Command kGrpoCommand = {
    .name = "grpo",
    .summary = "Train a model on rewards, by group relative policy optimization",
    .examples =
        "  burnish grpo +experiment=learning_demo          a small task, learned in minutes\n"
        "  burnish grpo model=gemma3_1b                    GSM8K, with its four rewards\n"
        "  burnish grpo data=rows.jsonl 'grpo.rewards=[exact_match,{command: python3 reward.py}]'\n",
    .keys = grpo_keys,
    .can_sweep = true,
    .on_ranks = OnRanks::kCooperates,
    .read_job = read_grpo_job,
    .judge = judge_of_rewards};

}  // namespace burnish
