#include "rewards/reward.h"

#include <cmath>

#include "base/error.h"

namespace burnish {
namespace {

std::vector<double> scores_of(const Reward& reward, std::span<const Trial> trials) {
  std::vector<double> scores = reward.score_together ? reward.score_together(trials) : std::vector<double>();
  size_t attempts = 0;
  for (const Trial& trial : trials) {
    attempts += trial.attempts.size();
    if (reward.score_together) continue;
    const std::vector<double> own = reward.score(*trial.problem, trial.attempts);
    if (own.size() != trial.attempts.size())
      throw RunError("the reward {} gave {} scores for the {} completions of row {}", reward.name, own.size(),
                     trial.attempts.size(), trial.problem->row);
    scores.insert(scores.end(), own.begin(), own.end());
  }
  if (scores.size() != attempts)
    throw RunError("the reward {} gave {} scores for {} completions", reward.name, scores.size(), attempts);
  return scores;
}

void add_score(const Reward& reward, double score, const Problem& problem, Judgement& judgement) {
  const bool abstains = reward.score_together && std::isnan(score);
  judgement.scores.push_back(abstains ? 0 : score);
  if (abstains) {
    ++judgement.abstentions;
    return;
  }
  judgement.total += reward.weight * score;
  judgement.is_right = judgement.is_right || (reward.right_at && score >= *reward.right_at);
  if (!std::isfinite(static_cast<float>(judgement.total)))
    throw RunError("the reward {} gave {} on row {}. Return numbers of an ordinary size", reward.name, score,
                   problem.row);
}

}  // namespace

Json Attempt::asides() const {
  Json fields = details;
  if (!reasoning.empty()) fields["reasoning_content"] = reasoning;
  if (!messages.is_null()) fields["messages"] = messages;
  return fields;
}

void check_problems(std::span<const Reward> rewards, std::span<const Problem> problems,
                    const DataSources& sources) {
  for (const Problem& problem : problems) {
    for (const Reward& reward : rewards) {
      if (const std::optional<std::string> objection =
              reward.objection ? reward.objection(problem) : std::nullopt)
        throw InputError("{}, row {}: {} cannot score it: {}", sources[problem.source].dataset,
                         problem.row_in_source, reward.name, *objection);
    }
  }
}

std::vector<Judgement> judge_attempts(std::span<const Reward> rewards, const Problem& problem,
                                      std::span<const Attempt> attempts) {
  const Trial trial{&problem, {attempts.begin(), attempts.end()}};
  return judge_trials(rewards, {&trial, 1}).front();
}

std::vector<std::vector<Judgement>> judge_trials(std::span<const Reward> rewards,
                                                 std::span<const Trial> trials) {
  std::vector<std::vector<Judgement>> judgements;
  for (const Trial& trial : trials) judgements.emplace_back(trial.attempts.size());
  for (const Reward& reward : rewards) {
    const std::vector<double> scores = scores_of(reward, trials);
    auto score = scores.begin();
    for (size_t i = 0; i < trials.size(); ++i) {
      for (Judgement& judgement : judgements[i]) add_score(reward, *score++, *trials[i].problem, judgement);
    }
  }
  return judgements;
}

}  // namespace burnish
