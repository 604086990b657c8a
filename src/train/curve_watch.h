#pragma once

#include <cmath>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "base/json.h"
#include "base/log.h"

namespace burnish {

// Reads a run's curves as they grow, and warns of each sign that it is not learning: once, with the evidence
// and the key to change. Which signs to look for is for each objective to say.
class CurveWatch {
 public:
  explicit CurveWatch(int64_t steps);
  virtual ~CurveWatch() = default;

  // `line` is the step's line of metrics.jsonl.
  void add(const Json& line, const Log& log);
  // Tells it the held-out score from before training, which may come to be known only after some steps.
  virtual void start_from(double /*held_out*/) {}

 protected:
  // The first and the latest values of a metric, a window of each.
  struct Curve {
    std::vector<double> first;
    std::vector<double> latest;
    size_t count = 0;

    void add(double value, size_t window);
    double first_mean() const;
    double latest_mean() const;
    // How far the mean has moved beyond what noise explains; 0 until the windows are apart.
    double sure_change() const;
    std::string describe() const;
  };

  virtual void look(int64_t step, const Json& line, const Log& log) = 0;
  bool is_news(const std::string& sign) { return told_.insert(sign).second; }

  int64_t steps_;
  size_t window_;
  double peak_rate_ = 0;
  std::map<std::string, Curve> curves_;  // by metric
  std::set<std::string> told_;
};

// For an objective whose loss should fall.
class LossWatch final : public CurveWatch {
 public:
  // `held_out_loss` is from before training: NaN if there is none, and infinity if `start_from` will tell it.
  LossWatch(int64_t steps, double held_out_loss)
      : CurveWatch(steps), first_held_out_(held_out_loss), best_held_out_(held_out_loss) {}

  void start_from(double held_out) override {
    if (std::isinf(first_held_out_)) first_held_out_ = best_held_out_ = held_out;
  }

 private:
  void look(int64_t step, const Json& line, const Log& log) override;
  void watch_held_out(int64_t step, double loss, const Log& log);

  const Curve& loss_ = curves_["loss"];
  double first_held_out_;
  double best_held_out_;
  int64_t best_step_ = 0;
};

}  // namespace burnish
