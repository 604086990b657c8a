#include "generate/steering.h"

#include <algorithm>
#include <cmath>

namespace burnish {
namespace {

void forbid_by_grammar(const Sequence& sequence, std::span<float> logits) {
  const std::vector<bool>& allowed = sequence.options.steering.grammar->tokens_at(sequence.place).allowed;
  std::vector<std::pair<TokenId, float>> stops;
  for (const TokenId token : sequence.options.stop_tokens) {
    if (token < std::ssize(logits))
      stops.emplace_back(token,
                         grammar::Matcher::is_match(sequence.place) ? logits[token] : Steering::kForbidden);
  }
  const size_t known = std::min(logits.size(), allowed.size());
  auto is_allowed = allowed.begin();
  for (float& logit : logits.first(known)) logit = *is_allowed++ ? logit : Steering::kForbidden;
  std::ranges::fill(logits.subspan(known), Steering::kForbidden);
  for (const auto& [token, logit] : stops) logits[token] = logit;
}

}  // namespace

void steer(const Sequence& sequence, std::span<float> logits) {
  const Steering& steering = sequence.options.steering;
  for (const auto& [token, bias] : steering.logit_bias) logits[token] += bias;
  if (steering.frequency_penalty != 0 || steering.presence_penalty != 0) {
    std::vector<bool> is_present(logits.size());
    for (const TokenId token : sequence.drawn()) {
      logits[token] -= steering.frequency_penalty + (is_present[token] ? 0 : steering.presence_penalty);
      is_present[token] = true;
    }
  }
  if (steering.grammar) forbid_by_grammar(sequence, logits);
}

LogProbabilities::LogProbabilities(std::span<const float> logits) : logits_(logits) {
  constexpr float kNegligible = -28;  // a million such terms add less than 1e-6
  const float largest = std::ranges::max(logits);
  double sum = 0;
  for (const float logit : logits) sum += logit - largest > kNegligible ? std::exp(logit - largest) : 0;
  log_sum_ = largest + static_cast<float>(std::log(sum));
}

TokenScores LogProbabilities::scores(TokenId token, int64_t top) const {
  TokenScores found{of(token)};
  for (TokenId other = 0; other < std::ssize(logits_) && top > 0; ++other) {
    if (std::ssize(found.top) == top && of(other) <= found.top.back().second) continue;
    if (std::ssize(found.top) == top) found.top.pop_back();
    const auto place =
        std::ranges::upper_bound(found.top, of(other), std::greater(), &std::pair<TokenId, float>::second);
    found.top.emplace(place, other, of(other));
  }
  return found;
}

}  // namespace burnish
