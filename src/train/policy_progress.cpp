#include "train/policy_progress.h"

#include "base/strings.h"

namespace burnish {

std::string describe_rewards(const Json& metrics) {
  std::vector<std::string> each;
  for (const auto& [key, mean] : metrics.items()) {
    if (key.starts_with("rewards/"))
      each.push_back(fmt::format("{} {:.2f}", excerpt(key.substr(key.find('/') + 1)), mean.get<double>()));
  }
  const double kl = number_in(metrics, "kl");
  const double calls = number_in(metrics, "tools/call_frequency");
  return fmt::format("reward {:.3f} ({}){}  length {:.1f}  cut {:.0f}%  no signal {:.0f}%{}",
                     number_in(metrics, "reward"), join(each),
                     std::isnan(kl) ? "" : fmt::format("  KL {:.4f}", kl),
                     number_in(metrics, "completion_length"), 100 * number_in(metrics, "cut_fraction"),
                     100 * number_in(metrics, "no_signal_fraction"),
                     std::isnan(calls) ? "" : fmt::format("  calls {:.2f}", calls));
}

void RewardWatch::look(int64_t step, const Json& /*line*/, const Log& log) {
  constexpr size_t kEnoughSteps = 5;
  if (reward_.count < std::min(window_, kEnoughSteps) && step < steps_) return;
  const std::string lately = "over the latest " + counted(std::ssize(reward_.latest), "step");
  const bool has_learned = reward_.sure_change() > 0;  // then equal rewards are the task being solved
  if (no_signal_.latest_mean() >= 0.8 && !has_learned && is_news("no signal")) {
    log.warn(
        "{:.0f}% of the groups had equal rewards {}, and such a group teaches nothing. Raise "
        "@generation.temperature or @grpo.num_generations, reward partial success, or start from an SFT "
        "adapter",
        100 * no_signal_.latest_mean(), lately);
  }
  if (cut_.latest_mean() > 0.5 && is_news("cut")) {
    log.warn(
        "{:.0f}% of the completions were cut off {}. Raise @generation.max_generation_steps, unless the "
        "rewards are meant to shorten them",
        100 * cut_.latest_mean(), lately);
  }
  if (window_ < kEnoughSteps) return;
  if (reward_.sure_change() < 0 && is_news("falling")) {
    log.warn("the reward is falling: {}. Lower @optimizer.learning_rate, or raise grpo.beta",
             reward_.describe());
  } else if (step == steps_ && reward_.latest_mean() <= reward_.first_mean() && !told_.contains("falling")) {
    log.warn(
        "the reward is flat: {}. Raise @optimizer.learning_rate, which reached {:.2g}, or take more steps",
        reward_.describe(), peak_rate_);
  }
}

}  // namespace burnish
