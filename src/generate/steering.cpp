#include "generate/steering.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <utility>

namespace burnish {
namespace {

void forbid_by_grammar(const Sequence& sequence, std::span<float> logits) {
  const std::vector<uint64_t>& allowed = sequence.options.steering.grammar->tokens_at(sequence.place).words;
  std::vector<std::pair<TokenId, float>> stops;
  for (const TokenId token : sequence.options.stop_tokens) {
    if (token < std::ssize(logits))
      stops.emplace_back(token,
                         grammar::Matcher::is_match(sequence.place) ? logits[token] : Steering::kForbidden);
  }
  for (size_t first = 0; first < logits.size(); first += 64) {
    const std::span<float> own = logits.subspan(first, std::min<size_t>(64, logits.size() - first));
    const uint64_t word = first / 64 < allowed.size() ? allowed[first / 64] : 0;
    if (word == 0) std::ranges::fill(own, Steering::kForbidden);
    for (uint64_t left = word == 0 ? 0 : ~word; std::cmp_less(std::countr_zero(left), own.size());
         left &= left - 1)
      own[std::countr_zero(left)] = Steering::kForbidden;
  }
  for (const auto& [token, logit] : stops) logits[token] = logit;
}

}  // namespace

// In lanes, which the compiler turns into vectors. NaN and infinity give NaN when they are multiplied by 0.
bool are_finite(std::span<const float> logits) {
  std::array<float, 16> sums{};
  for (; logits.size() >= sums.size(); logits = logits.subspan(sums.size())) {
    for (size_t i = 0; i < sums.size(); ++i) sums[i] += logits[i] * 0;
  }
  const auto is_finite = [](float value) { return std::isfinite(value); };
  return std::ranges::all_of(sums, is_finite) && std::ranges::all_of(logits, is_finite);
}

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
