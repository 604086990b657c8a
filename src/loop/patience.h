#pragma once

#include <algorithm>
#include <optional>

#include "base/json.h"

namespace burnish {

// Early stopping: counts the held-out scores since the best one.
class Patience {
 public:
  // `state` is that of the checkpoint which the run resumes from, if any. Without a limit it never runs out.
  Patience(std::optional<int64_t> limit, const Json& state)
      : limit_(limit), since_best_(state.value("scores_since_best", 0)) {
    if (state.value("best_merit", Json()).is_number()) best_ = state["best_merit"].get<double>();
  }

  void count(std::optional<double> merit) {
    since_best_ = merit > best_ ? 0 : since_best_ + 1;
    best_ = std::max(best_, merit);
  }
  bool has_run_out() const { return limit_ && since_best_ >= *limit_; }
  Json state() const { return {{"best_merit", value_or_null(best_)}, {"scores_since_best", since_best_}}; }

 private:
  std::optional<int64_t> limit_;
  int64_t since_best_;
  std::optional<double> best_;
};

}  // namespace burnish
