#pragma once

// KTO's loss of one answer that is marked as good or bad.

#include <cmath>

namespace burnish {

struct MarkLossOptions {
  double beta = 0.1;
  double desirable_weight = 1;
  double undesirable_weight = 1;
  bool subtracts_kl = true;  // else it is TRL's apo_zero_unpaired
};

struct MarkLoss {
  double loss = 0;
  double slope = 0;  // by the gain
};

// `gain` is the answer's log-probability less the reference's, and `kl` what any answer gains.
inline MarkLoss mark_loss(const MarkLossOptions& options, bool is_good, double gain, double kl) {
  const double weight = is_good ? options.desirable_weight : options.undesirable_weight;
  const double beta = is_good ? options.beta : -options.beta;
  const double shortfall = 1 / (1 + std::exp(beta * (gain - kl)));
  return {weight * shortfall, -weight * beta * shortfall * (1 - shortfall)};
}

}  // namespace burnish
