#pragma once

// How a run of GRPO is followed. Its loss is near 0 whatever happens, so the reward leads.

#include "train/curve_watch.h"

namespace burnish {

// For the line of progress, from the step's line of metrics.jsonl.
std::string describe_rewards(const Json& metrics);

class RewardWatch final : public CurveWatch {
 public:
  using CurveWatch::CurveWatch;

 private:
  void look(int64_t step, const Json& line, const Log& log) override;

  const Curve& reward_ = curves_["reward"];
  const Curve& no_signal_ = curves_["no_signal_fraction"];
  const Curve& cut_ = curves_["cut_fraction"];
};

}  // namespace burnish
