#include "runs/scores.h"

#include <algorithm>
#include <cmath>

#include "base/strings.h"
#include "train/sample_statistics.h"

namespace burnish {
namespace {

// With fewer, even a gain on every prompt comes by chance more than one time in twenty.
constexpr int64_t kFewestPrompts = 6;
// Of the score before. A smaller change may be sure, and is still nothing that a user would notice.
constexpr double kLeastChange = 0.02;

// By Fisher's series, which from five degrees on is right to three digits.
double students_t_for_95(double degrees) {
  return 1.959964 + (2.372272 + (2.822499 + (2.555850 + 1.589534 / degrees) / degrees) / degrees) / degrees;
}

std::optional<Gain> gain_between(const RunScore& before, const RunScore& after) {
  if (before.by_prompt.size() != after.by_prompt.size()) return std::nullopt;
  std::vector<double> gains;
  for (size_t i = 0; i < after.by_prompt.size(); ++i) {
    const double rise = after.by_prompt[i] - before.by_prompt[i];
    if (!std::isnan(rise)) gains.push_back(after.measure.sign * rise);
  }
  if (std::ssize(gains) < kFewestPrompts) return std::nullopt;
  const SampleStatistics spread = statistics_of(gains);
  const double margin = students_t_for_95(static_cast<double>(gains.size() - 1)) * spread.error;
  return Gain{spread.mean, spread.mean - margin, spread.mean + margin, std::ssize(gains)};
}

// 1 or -1 if the prompts surely got better or worse, and the whole score went the same way; else 0.
int direction_of(const RunScore& before, const RunScore& after) {
  const std::optional<Gain> gain = gain_between(before, after);
  const double whole = after.measure.sign * (after.value - before.value);
  if (!gain || std::abs(whole) <= kLeastChange * std::abs(before.value)) return 0;
  return gain->low > 0 && whole > 0 ? 1 : gain->high < 0 && whole < 0 ? -1 : 0;
}

bool has_surely_fewer_right(const RunScore& before, const RunScore& after) {
  const auto then = static_cast<double>(before.right_rows.value_or(0));
  const auto now = static_cast<double>(after.right_rows.value_or(0));
  return then - now > 2 * std::sqrt(then + now);
}

std::vector<std::string> worse_sets(const RunScore& before, const RunScore& after) {
  std::vector<std::string> names;
  for (const RunScore& set : after.sets) {
    const auto then = std::ranges::find(before.sets, set.name, &RunScore::name);
    if (then != before.sets.end() && (direction_of(*then, set) < 0 || has_surely_fewer_right(*then, set)))
      names.push_back(set.name);
  }
  return names;
}

}  // namespace

std::optional<double> RunScore::merit(const std::optional<std::string>& set) const {
  const auto named = std::ranges::find_if(sets, [&](const RunScore& one) { return one.name == set; });
  if (named != sets.end()) return named->merit();
  if (!std::isfinite(value)) return std::nullopt;
  const double signed_value = measure.sign * value;
  return measure.share_decides && right_rows ? *percent_right() + 1e-6 * std::atan(signed_value)
                                             : signed_value;
}

void add_score(Json& line, const std::optional<RunScore>& score) {
  if (!score) return;
  const std::string prefix =
      (score->was_trained_on ? "trained_on_" : "eval_") + score->name + (score->name.empty() ? "" : "_");
  line[prefix + score->measure.name] = score->value;
  if (score->right_rows) line[prefix + score->measure.share] = *score->percent_right();
  for (const RunScore& set : score->sets) add_score(line, set);
}

Json score_to_json(const std::optional<RunScore>& score, bool with_prompts) {
  if (!score) return nullptr;
  Json json = {{score->measure.name, score->value},
               {"rows", score->rows},
               {score->measure.share, value_or_null(score->percent_right())}};
  if (score->was_trained_on) json["trained_on"] = true;
  if (with_prompts) json["by_prompt"] = score->by_prompt;
  for (const RunScore& set : score->sets) json["sets"][set.name] = score_to_json(set, with_prompts);
  return json;
}

std::optional<RunScore> score_from_json(const Json& json, const Measure& measure) {
  if (json.is_null()) return std::nullopt;
  RunScore score{.measure = measure,
                 .rows = json.at("rows"),
                 .value = number_in(json, measure.name),
                 .was_trained_on = json.value("trained_on", false)};
  if (const double percent = number_in(json, measure.share); !std::isnan(percent))
    score.right_rows = std::llround(percent * score.rows / 100);
  for (const Json& value : json.value("by_prompt", Json::array()))
    score.by_prompt.push_back(value.is_null() ? NAN : value.get<double>());
  const Json sets = json.value("sets", Json::object());
  for (const auto& [name, set] : sets.items())
    score.sets.emplace_back(score_from_json(set, measure).value_or(RunScore())).name = name;
  return score;
}

Json Finding::to_json() const {
  return {
      {"verdict", verdict},
      {"verdict_reason", reason},
      {"gain",
       gain ? Json{{"mean", gain->mean}, {"interval", {gain->low, gain->high}}, {"prompts", gain->prompts}}
            : Json()}};
}

Finding compare_scores(const std::optional<RunScore>& before, const std::optional<RunScore>& after) {
  if (!before || !after) return {.reason = "No held-out rows were scored before and after training."};
  if (after->was_trained_on)
    return {.reason = "Every held-out row was also trained on, so the score says nothing of new rows."};
  if (before->by_prompt.size() != after->by_prompt.size())
    return {.reason =
                "The score before training was not kept for each prompt. `burnish evaluate step=0,best -m` "
                "gives intervals."};
  Finding finding{.gain = gain_between(*before, *after)};
  if (!finding.gain) {
    finding.reason = fmt::format(
        "It takes {} held-out prompts to tell, and the run scored {}. Raise data.eval_fraction, or add rows.",
        kFewestPrompts,
        std::ranges::count_if(after->by_prompt, [](double value) { return !std::isnan(value); }));
    return finding;
  }
  const auto& [mean, low, high, prompts] = *finding.gain;
  finding.reason =
      fmt::format("Over {}, the {} improved by {:.3g} on average (95% interval {:.3g} to {:.3g}).",
                  counted(prompts, "held-out prompt"), after->measure.name, mean, low, high);
  const int direction = direction_of(*before, *after);
  if (const std::vector<std::string> sets = worse_sets(*before, *after); !sets.empty() && direction >= 0) {
    finding.reason += fmt::format(" But it got worse on {}.", join(sets));
  } else if (direction > 0 && has_surely_fewer_right(*before, *after)) {
    finding.reason += " But fewer answers are right.";
  } else if (direction != 0) {
    finding.verdict = direction > 0 ? "learned" : "worse";
  } else {
    finding.reason += " That is too small a change, or may be chance.";
  }
  return finding;
}

}  // namespace burnish
