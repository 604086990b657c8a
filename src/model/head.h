#pragma once

#include <functional>

#include "model/pass.h"

namespace burnish {

// Each is [targets, 1].
struct TargetScores {
  Tensor log_probs;  // but see Teaching
  Tensor is_likeliest;
};

// Given the log-probabilities of the targets from `first` on, returns -d(loss) / d(log-probability) for each.
using Coefficients = std::function<Tensor(const Tensor& log_probs, int64_t first)>;

// Scores the batch's targets, at most `chunk` at a time, so that the logits of a whole batch never exist.
// Given coefficients, it also takes each chunk backward at once, and replaces `hidden` with its gradient.
TargetScores score_targets(const Pass& pass, const Tensor& hidden, int64_t chunk,
                           const Coefficients& coefficients);

}  // namespace burnish
