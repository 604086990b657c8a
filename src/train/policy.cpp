#include "train/policy.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "data/batching.h"
#include "train/held_out.h"
#include "train/sample_statistics.h"

namespace burnish {
namespace {

// Those that were given; or a single 0, if none was.
std::vector<double> rewards_of(std::span<const Group> groups) {
  std::vector<double> rewards;
  for (const Group& group : groups) {
    for (const RewardedCompletion& completion : group.completions) {
      if (!std::isnan(completion.reward)) rewards.push_back(completion.reward);
    }
  }
  return rewards.empty() ? std::vector{0.0} : rewards;
}

double mean_length(std::span<const Group> groups) {
  double tokens = 0;
  for (const Group& group : groups) {
    for (const RewardedCompletion& completion : group.completions) tokens += completion.own_tokens();
  }
  return tokens / (std::ssize(groups) * std::ssize(groups.front().completions));
}

bool has_signal(const Group& group) {
  const auto [least, greatest] = std::ranges::minmax(rewards_of({&group, 1}));
  return least != greatest;
}

using LogProbs = std::vector<float> RewardedCompletion::*;

// Between a list for each completion, and one for all of a batch's targets.
std::vector<float> joined(std::span<RewardedCompletion* const> completions, LogProbs field) {
  std::vector<float> values;
  for (const RewardedCompletion* completion : completions)
    values.insert(values.end(), (completion->*field).begin(), (completion->*field).end());
  return values;
}

void share_out(std::span<const float> values, std::span<RewardedCompletion* const> completions,
               LogProbs field) {
  for (RewardedCompletion* completion : completions) {
    (completion->*field).assign(values.begin(), values.begin() + completion->own_tokens());
    values = values.subspan(completion->own_tokens());
  }
}

// Schulman's estimator, which is never negative.
double kl_term(double log_prob, double reference) {
  return std::expm1(reference - log_prob) - (reference - log_prob);
}

// The one that gives the lesser objective: the clipped ratio, or the ratio under its cap.
double ratio_in_loss(const PolicyOptions& options, double ratio, double advantage) {
  const double clipped = std::clamp(ratio, 1 - options.epsilon, 1 + options.epsilon_high);
  const double capped = std::min(ratio, options.delta.value_or(INFINITY));
  return advantage < 0 ? std::max(capped, clipped) : std::min(capped, clipped);
}

}  // namespace

std::vector<std::vector<double>> PolicyObjective::advantages() const {
  constexpr double kLeastDeviation = 1e-4;  // TRL's
  const SampleStatistics of_batch = statistics_of(rewards_of(rollout_.groups));
  std::vector<std::vector<double>> all;
  for (const Group& group : rollout_.groups) {
    const SampleStatistics own = statistics_of(rewards_of({&group, 1}));
    const double deviation = (options_.scaling == PolicyOptions::Scaling::kGroup ? own : of_batch).deviation;
    const double divisor =
        options_.scaling == PolicyOptions::Scaling::kNone ? 1 : deviation + kLeastDeviation;
    const bool differ = has_signal(group);
    std::vector<double>& values = all.emplace_back();
    for (const RewardedCompletion& completion : group.completions)
      values.push_back(differ && !std::isnan(completion.reward) ? (completion.reward - own.mean) / divisor
                                                                : 0);
  }
  return all;
}

double PolicyObjective::token_weight(const RewardedCompletion& completion) const {
  const double completions = std::ssize(rollout_.groups) * (examples_per_group() - 1);
  switch (options_.loss_type) {
    case PolicyOptions::LossType::kGrpo: return 1 / (completions * completion.own_tokens());
    case PolicyOptions::LossType::kDrGrpo: return 1 / (completions * options_.max_new_tokens);
    case PolicyOptions::LossType::kDapo: break;
  }
  return 1.0 / trained_tokens_;
}

// For each of the part's `log_probs`.
std::vector<double> PolicyObjective::ratios(const Part& part) const {
  std::vector<double> values(part.log_probs.size());
  for (size_t i = 0; i < std::min(values.size(), part.old_log_probs.size()); ++i)
    values[i] = double{part.log_probs[i]} - part.old_log_probs[i];
  if (options_.ratio_level == PolicyOptions::RatioLevel::kSequence) {
    for (auto first = values.begin(); const RewardedCompletion* completion : part.completions) {
      const int64_t length = completion->own_tokens();
      first = std::fill_n(first, length, std::accumulate(first, first + length, 0.0) / length);
    }
  }
  for (double& value : values) value = std::exp(value);
  return values;
}

// A group starts a new batch unless all of it fits in the last, so its prompt repeats only if it fits in
// none.
void PolicyObjective::lay_out(size_t index, std::span<const double> advantages, int64_t tokens, Step& step) {
  std::vector<Batch>& batches = step.batches;
  const size_t closed = step.micro_batch_ends.empty() ? 0 : step.micro_batch_ends.back();
  Group& group = rollout_.groups[index];
  const auto prompt_length = static_cast<int32_t>(group.prompt.size());
  const auto example = static_cast<int32_t>(index * examples_per_group());
  int64_t needed = prompt_length;
  for (const RewardedCompletion& completion : group.completions) needed += completion.run_tokens();

  int32_t parent = -1;
  bool is_first = true;
  for (int32_t i = 0; i < std::ssize(group.completions); ++i) {
    RewardedCompletion& completion = group.completions[i];
    if (completion.is_masked) continue;
    const std::span<const TokenId> ids = completion.ids;
    const auto length = static_cast<int32_t>(prompt_length + ids.size());
    if (parent >= 0 &&
        !rotate_alike(model_.spec, length,
                      batches.back().origins[batches.back().segments[parent].begin].sequence_length))
      parent = -1;
    if (!std::exchange(is_first, false)) needed = parent < 0 ? length : std::ssize(ids);
    if (batches.size() == closed || parts_.back().size + needed > tokens) {
      batches.emplace_back();
      parts_.emplace_back();
      parent = -1;
    }
    Batch& batch = batches.back();
    Part& part = parts_.back();
    if (parent < 0) {
      parent = static_cast<int32_t>(batch.segments.size());
      batch.add_segment(group.prompt.ids, {0, example, length}, -1, group.prompt.images);
      part.size += prompt_length;
    }
    // The first token is predicted by the prompt's last row. The last predicts nothing, but it is routed.
    const std::span<const TokenId> run = options_.micro_batch > 0 ? ids : ids.first(ids.size() - 1);
    const int32_t begin = run.empty() ? 0
                                      : batch.add_segment(run, {prompt_length, example + 1 + i, length},
                                                          parent, group.prompt.images);
    const auto weight = static_cast<float>(token_weight(completion));
    for (int32_t j = 0; j < std::ssize(ids); ++j) {
      if (!completion.is_given.empty() && completion.is_given[j]) continue;
      batch.add_target(j == 0 ? batch.segments[parent].begin + prompt_length - 1 : begin + j - 1, ids[j],
                       weight);
    }
    part.size += std::ssize(ids);
    part.completions.push_back(&completion);
    part.advantages.resize(batch.targets.rows.size(), static_cast<float>(advantages[i]));
  }
}

void PolicyObjective::score_reference(Part& part, const Batch& batch, const PassPlan& plan) {
  part.reference_log_probs = joined(part.completions, &RewardedCompletion::reference_log_probs);
  if (options_.beta == 0 || part.reference_log_probs.size() == part.advantages.size()) return;
  device_.begin_phase("reference");
  part.reference_log_probs = score_batch(device_, reference_, batch, plan, options_.temperature).log_probs;
  share_out(part.reference_log_probs, part.completions, &RewardedCompletion::reference_log_probs);
}

// Dealt by their tokens, whichever rank drew them: alone, or in whole micro-batches.
std::vector<size_t> PolicyObjective::own_groups() const {
  const size_t together = std::max<int64_t>(1, options_.micro_batch);
  std::vector<int64_t> tokens(divide_up(std::ssize(rollout_.groups), static_cast<int64_t>(together)));
  for (size_t i = 0; i < rollout_.groups.size(); ++i) {
    const Group& group = rollout_.groups[i];
    // Without a KL term or a balance, equal rewards give a loss and a gradient of zero.
    if (options_.beta == 0 && options_.micro_batch == 0 && !has_signal(group)) continue;
    tokens[i / together] += std::ssize(group.prompt);
    for (const RewardedCompletion& completion : group.completions)
      tokens[i / together] += completion.run_tokens();
  }
  std::vector<size_t> own;
  for (const size_t dealt : model_.ranks().share_of(tokens)) {
    const size_t end = std::min((dealt + 1) * together, rollout_.groups.size());
    for (size_t i = dealt * together; i < end && tokens[dealt] > 0; ++i) own.push_back(i);
  }
  return own;
}

// A checkpoint holds them all, and may be resumed on another mesh.
void PolicyObjective::pool_old_log_probs() {
  Json own = Json::array();
  for (const size_t group : own_groups()) {
    const std::vector<RewardedCompletion>& completions = rollout_.groups[group].completions;
    for (size_t i = 0; i < completions.size(); ++i) own.push_back({group, i, completions[i].old_log_probs});
  }
  for (const Json& theirs : model_.pool(own)) {
    for (const Json& entry : theirs)
      entry[2].get_to(rollout_.groups[entry[0]].completions[entry[1]].old_log_probs);
  }
}

Step PolicyObjective::step(int64_t index, const PassPlan& plan) {
  if (iterations_left_ == 0) rollout_ = source_(index / options_.iterations);
  Step step;
  trained_tokens_ = 0;
  for (const Group& group : rollout_.groups) {
    step.rows.push_back(group.row);
    step.tokens += std::ssize(group.prompt);
    for (const RewardedCompletion& completion : group.completions) {
      step.tokens += std::ssize(completion.ids);
      trained_tokens_ += completion.trained_tokens();
    }
  }

  parts_.clear();
  const std::vector<std::vector<double>> of_groups = advantages();
  const int64_t together = options_.micro_batch;
  if (together > 0) step.micro_batches = divide_up(std::ssize(rollout_.groups), together);
  for (const size_t i : own_groups()) {
    lay_out(i, of_groups[i], plan.tokens, step);
    if (together > 0 && ((i + 1) % together == 0 || i + 1 == rollout_.groups.size()))
      step.micro_batch_ends.push_back(step.batches.size());
  }
  for (size_t i = 0; i < parts_.size(); ++i) {
    score_reference(parts_[i], step.batches[i], plan);
    parts_[i].old_log_probs = joined(parts_[i].completions, &RewardedCompletion::old_log_probs);
  }
  if (options_.beta != 0) reference_.finish_walks();
  return step;
}

Batch PolicyObjective::worst_batch(const PassPlan& plan) {
  const std::vector<float> zeros(plan.tokens);
  parts_ = {{.advantages = zeros, .old_log_probs = zeros, .reference_log_probs = zeros}};
  return worst_case_batch(plan.tokens);
}

// In the first iteration every ratio is 1, so neither the level nor the cap matters.
bool PolicyObjective::needs_preview(size_t part) const {
  return !parts_[part].old_log_probs.empty() &&
         (options_.ratio_level == PolicyOptions::RatioLevel::kSequence || options_.delta);
}

// A completion's tokens have one weight, so under its mean ratio each still pulls by advantage * ratio.
void PolicyObjective::preview(size_t part, std::span<const float> log_probs) {
  Part& terms = parts_[part];
  terms.log_probs.assign(log_probs.begin(), log_probs.end());
  terms.pulls = terms.advantages;
  for (size_t i = 0; const double ratio : ratios(terms)) {
    float& pull = terms.pulls[i++];
    pull *=
        ratio_in_loss(options_, ratio, pull) == ratio || std::isnan(ratio) ? static_cast<float>(ratio) : 0;
  }
}

Coefficients PolicyObjective::coefficients(const Pass& pass, size_t part) const {
  const Part& terms = parts_[part];
  const bool has_pulls = needs_preview(part);
  const auto upload = [&](const std::vector<float>& values) {
    return values.empty() ? Tensor{} : device_.copy_of(values);
  };
  const op::PolicyGradient whole{.old_log_probs = has_pulls ? Tensor{} : upload(terms.old_log_probs),
                                 .reference_log_probs = upload(terms.reference_log_probs),
                                 .advantages = upload(has_pulls ? terms.pulls : terms.advantages),
                                 .weights = pass.batch.target_weights,
                                 .lowest_ratio = static_cast<float>(1 - options_.epsilon),
                                 .highest_ratio = static_cast<float>(1 + options_.epsilon_high),
                                 .beta = static_cast<float>(options_.beta)};
  return [this, whole](const Tensor& log_probs, int64_t first) {
    op::PolicyGradient chunk = whole;
    for (Tensor* tensor :
         {&chunk.old_log_probs, &chunk.reference_log_probs, &chunk.advantages, &chunk.weights}) {
      if (*tensor) *tensor = tensor->slice_rows(first, log_probs.rows);
    }
    chunk.log_probs = log_probs;
    chunk.coefficients = device_.tensor(log_probs.rows, 1);
    device_.run(chunk);
    return chunk.coefficients;
  };
}

double PolicyObjective::loss(const Batch& batch, size_t part, std::span<const float> log_probs) {
  Part& terms = parts_[part];
  terms.log_probs.assign(log_probs.begin(), log_probs.end());
  double loss = 0;
  const std::vector<double> of_targets = ratios(terms);
  for (size_t i = 0; i < log_probs.size(); ++i) {
    const double advantage = terms.advantages[i];
    const double kl =
        terms.reference_log_probs.empty() ? 0 : kl_term(log_probs[i], terms.reference_log_probs[i]);
    loss += batch.targets.weights[i] *
            (options_.beta * kl - ratio_in_loss(options_, of_targets[i], advantage) * advantage);
  }
  return loss;
}

Json PolicyObjective::finish_step() {
  double kl = 0;
  double clipped = 0;
  for (const Part& part : parts_) {
    for (size_t i = 0; i < part.reference_log_probs.size(); ++i)
      kl += kl_term(part.log_probs[i], part.reference_log_probs[i]);
    const std::vector<double> of_targets = ratios(part);
    for (size_t i = 0; i < part.old_log_probs.size(); ++i) {
      const double ratio = of_targets[i];
      if ((part.advantages[i] > 0 && ratio > 1 + options_.epsilon_high) ||
          (part.advantages[i] < 0 && ratio < 1 - options_.epsilon))
        ++clipped;
    }
    if (iterations_left_ == 0)
      share_out(part.log_probs, part.completions, &RewardedCompletion::old_log_probs);
  }
  if (iterations_left_ == 0 && options_.iterations > 1) pool_old_log_probs();
  for (const Json& share : model_.pool({std::exchange(kl, 0), std::exchange(clipped, 0)})) {
    kl += share[0].get<double>();
    clipped += share[1].get<double>();
  }
  iterations_left_ = (iterations_left_ == 0 ? options_.iterations : iterations_left_) - 1;

  const std::vector<double> rewards = rewards_of(rollout_.groups);
  const double groups = std::ssize(rollout_.groups);
  const double tokens = std::max<int64_t>(1, trained_tokens_);
  Json metrics = {{"reward", statistics_of(rewards).mean},
                  {"reward_std", statistics_of(rewards).deviation},
                  {"kl", options_.beta > 0 ? Json(kl / tokens) : Json()},
                  {"completion_length", mean_length(rollout_.groups)},
                  {"no_signal_fraction", 1 - std::ranges::count_if(rollout_.groups, has_signal) / groups},
                  {"clip_fraction", clipped / tokens}};
  metrics.update(rollout_.metrics);
  return metrics;
}

// Only a batch that has iterations to come. The reference's log-probabilities can be found again.
Json PolicyObjective::state() const {
  if (iterations_left_ == 0) return nullptr;
  Json groups = Json::array();
  for (const Group& group : rollout_.groups) {
    Json completions = Json::array();
    for (const RewardedCompletion& completion : group.completions)
      completions.push_back({{"ids", completion.ids},
                             {"reward", completion.reward},
                             {"old_log_probs", completion.old_log_probs},
                             {"is_masked", completion.is_masked},
                             {"is_given", completion.is_given}});
    groups.push_back({{"row", group.row}, {"prompt", group.prompt.ids}, {"completions", completions}});
  }
  return {{"iterations_left", iterations_left_}, {"groups", groups}, {"metrics", rollout_.metrics}};
}

void PolicyObjective::restore(const Json& state) {
  if (state.is_null()) return;
  // JSON writes what is not finite as null.
  const auto number = [](const Json& value) { return value.is_null() ? NAN : value.get<double>(); };
  iterations_left_ = state.at("iterations_left");
  rollout_ = {.metrics = state.at("metrics")};
  for (const Json& stored : state.at("groups")) {
    Group& group = rollout_.groups.emplace_back(
        Group{stored.at("row"), stored.at("prompt").get<std::vector<TokenId>>()});
    if (options_.images_of) group.prompt.images = options_.images_of(group.row, group.prompt.ids);
    for (const Json& completion : stored.at("completions")) {
      std::vector<float> old;
      for (const Json& value : completion.at("old_log_probs"))
        old.push_back(static_cast<float>(number(value)));
      group.completions.push_back({.ids = completion.at("ids").get<std::vector<TokenId>>(),
                                   .reward = number(completion.at("reward")),
                                   .old_log_probs = old,
                                   .is_masked = completion.value("is_masked", false),
                                   .is_given = completion.value("is_given", std::vector<bool>())});
    }
  }
}

}  // namespace burnish
