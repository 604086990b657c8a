#include "generate/choices.h"

#include <algorithm>
#include <cmath>
#include <set>

namespace burnish {

ChoiceScorer::ChoiceScorer(Sequence prompt, std::vector<std::vector<TokenId>> choices)
    : prompt_(std::move(prompt)) {
  prompt_.options.steering = {};
  for (std::vector<TokenId>& tokens : choices) choices_.push_back({std::move(tokens)});
}

Sequence ChoiceScorer::start_next() {
  Sequence sequence = prompt_;
  sequence.choice = started_++;
  return sequence;
}

std::optional<TokenId> ChoiceScorer::take(size_t choice, std::span<const float> logits) {
  const GenerationOptions& options = prompt_.options;
  const LogProbabilities logprobs(logits);
  Choice& own = choices_[choice];
  std::set<TokenId> stops(options.stop_tokens.begin(), options.stop_tokens.end());
  std::erase_if(stops, [&](TokenId token) { return token >= std::ssize(logits); });
  const bool is_at_stop = own.scores.size() == own.tokens.size();
  if (is_at_stop)
    own.tokens.push_back(std::ranges::max(stops, {}, [&](TokenId token) { return logits[token]; }));
  const TokenId token = own.tokens[own.scores.size()];
  own.scores.push_back(logprobs.scores(token, options.top_logprobs.value_or(0)));
  own.logprob += logprobs.of(token);
  if (is_at_stop) {
    double odds = 0;
    for (const TokenId stop : stops) odds += std::exp(double{logits[stop]} - logits[token]);
    own.logprob += std::log(odds);
  }
  if (!is_at_stop && (!stops.empty() || own.scores.size() < own.tokens.size())) return token;
  ++ended_;
  return std::nullopt;
}

std::vector<double> ChoiceScorer::probabilities(double temperature) const {
  const double best = std::ranges::max_element(choices_, {}, &Choice::logprob)->logprob;
  std::vector<double> shares;
  double sum = 0;
  for (const Choice& choice : choices_)
    sum += shares.emplace_back(std::exp((choice.logprob - best) / temperature));
  for (double& share : shares) share /= sum;
  return shares;
}

size_t ChoiceScorer::pick() const {
  if (const double temperature = prompt_.options.sampling.temperature; temperature > 0) {
    double left = prompt_.random.uniform(prompt_.length());
    for (size_t i = 0; const double share : probabilities(temperature)) {
      if ((left -= share) < 0) return i;
      ++i;
    }
  }
  return std::ranges::max_element(choices_, {}, &Choice::logprob) - choices_.begin();
}

std::optional<Draw> ChoiceScorer::next_draw() {
  if (ended_ < choices_.size()) return std::nullopt;
  if (!picked_) picked_ = pick();
  const Choice& choice = choices_[*picked_];
  Draw draw{prompt_.id, choice.tokens[told_]};
  if (prompt_.options.top_logprobs) draw.scores = choice.scores[told_];
  if (++told_ < choice.tokens.size()) return draw;
  draw.finish = Finish::kStop;
  draw.choice = picked_;
  draw.probabilities = probabilities(1);
  return draw;
}

}  // namespace burnish
