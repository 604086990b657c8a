#include "train/pair_loss.h"

#include <algorithm>
#include <cmath>

namespace burnish {
namespace {

using PairLossType = PairLossOptions::Type;

double logistic(double x) { return 1 / (1 + std::exp(-x)); }
// -log(logistic(x)), which does not overflow.
double logistic_loss(double x) { return std::max(-x, 0.0) + std::log1p(std::exp(-std::abs(x))); }

struct ValueAndSlope {
  double value;
  double slope;
};

// The logistic loss of x, and of -x for a label that may be flipped, each with its weight.
ValueAndSlope mixed_logistic_loss(double x, double as_labelled, double flipped) {
  return {as_labelled * logistic_loss(x) + flipped * logistic_loss(-x),
          flipped * logistic(x) - as_labelled * logistic(-x)};
}

// An answer's score, of its sum less the reference's.
ValueAndSlope score_of(PairLossType type, double gain, int64_t length) {
  using enum PairLossOptions::Type;
  const double share = 1 / static_cast<double>(length);
  if (type == kIpo || type == kSigmoidNorm || type == kSimpo) return {gain * share, share};
  if (type != kOrpo) return {gain, 1};
  // The log-odds of the mean token. An answer that is certain in fp32 would have infinite ones.
  const double mean = std::min(gain * share, -1e-12);
  return {mean - std::log(-std::expm1(mean)), share / -std::expm1(mean)};
}

// `margin` is the chosen answer's score less the rejected one's.
ValueAndSlope loss_of_margin(const PairLossOptions& options, double margin) {
  using enum PairLossOptions::Type;
  const double beta = options.beta;
  const double flips = options.smooths_labels() ? options.label_smoothing : 0;
  const auto scaled = [&](ValueAndSlope inner) { return ValueAndSlope{inner.value, beta * inner.slope}; };
  switch (options.type) {
    case kHinge: return {std::max(1 - beta * margin, 0.0), beta * margin < 1 ? -beta : 0};
    case kIpo: return {std::pow(margin - 0.5 / beta, 2), 2 * (margin - 0.5 / beta)};
    case kOrpo: return mixed_logistic_loss(margin, beta, 0);
    case kSimpo: return scaled(mixed_logistic_loss(beta * margin - options.simpo_gamma, 1 - flips, flips));
    default:
      return scaled(
          mixed_logistic_loss(beta * margin, (1 - flips) / (1 - 2 * flips), -flips / (1 - 2 * flips)));
  }
}

}  // namespace

CrossEntropyWeights::CrossEntropyWeights(const PairLossOptions& options, const PairLengths& together)
    : of_prompt(options.trains_prompt() ? 1 / static_cast<double>(together.prompt + together.answers[0]) : 0),
      of_chosen(of_prompt + options.sft_weight / static_cast<double>(together.answers[0])) {}

PairLoss pair_loss(const PairLossOptions& options, const PairLengths& lengths, const AnswerSums& policy,
                   const AnswerSums& reference) {
  PairLoss result;
  std::array<ValueAndSlope, 2> scores{};
  for (size_t side = 0; side < 2; ++side) {
    const double gain = double{policy[side]} - (options.has_reference() ? reference[side] : 0);
    scores[side] = score_of(options.type, gain, lengths.answers[side]);
    result.rewards[side] = options.beta * gain / (options.has_reference() ? 1.0 : lengths.answers[side]);
  }
  if (options.type == PairLossType::kApoZero) {
    const double chosen = logistic(result.rewards[0]);
    const double rejected = logistic(result.rewards[1]);
    result.loss = 1 - chosen + rejected;
    result.slopes = {-options.beta * chosen * (1 - chosen), options.beta * rejected * (1 - rejected)};
    return result;
  }
  const auto [loss, slope] = loss_of_margin(options, scores[0].value - scores[1].value);
  result.loss = loss;
  result.slopes = {slope * scores[0].slope, -slope * scores[1].slope};
  return result;
}

}  // namespace burnish
