#pragma once

// The host's part of drawing a token.

#include <span>

#include "generate/sequence.h"

namespace burnish {

bool are_finite(std::span<const float> logits);

// Applies the sequence's penalties, biases and grammar to its next token's logits.
void steer(const Sequence& sequence, std::span<float> logits);

// One row of logits, as log-probabilities. They must outlive it.
class LogProbabilities {
 public:
  explicit LogProbabilities(std::span<const float> logits);

  float of(TokenId token) const { return logits_[token] - log_sum_; }
  TokenScores scores(TokenId token, int64_t top) const;

 private:
  std::span<const float> logits_;
  float log_sum_;
};

}  // namespace burnish
