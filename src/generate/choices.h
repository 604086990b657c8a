#pragma once

#include "generate/steering.h"

namespace burnish {

// Answers a prompt with one of some choices. Each is scored whole, by a sequence of its own: the probability
// of its tokens, and then of any stop token. Drawing token by token among them would favour the choice that
// begins best, and would leave the others' probabilities unknown.
class ChoiceScorer {
 public:
  ChoiceScorer(Sequence prompt, std::vector<std::vector<TokenId>> choices);

  int64_t running() const { return static_cast<int64_t>(started_ - ended_); }
  bool has_more_to_start() const { return started_ < choices_.size(); }
  Sequence start_next();
  // Returns the token that the sequence of that choice goes on with, or nothing once it is scored.
  std::optional<TokenId> take(size_t choice, std::span<const float> logits);

  // Once all are scored: the tokens of the one that is picked, one a call.
  std::optional<Draw> next_draw();

 private:
  struct Choice {
    std::vector<TokenId> tokens;
    std::vector<TokenScores> scores;
    double logprob = 0;
  };

  std::vector<double> probabilities(double temperature) const;
  size_t pick() const;

  Sequence prompt_;
  std::vector<Choice> choices_;
  size_t started_ = 0;
  size_t ended_ = 0;
  std::optional<size_t> picked_;
  size_t told_ = 0;  // of its tokens
};

}  // namespace burnish
