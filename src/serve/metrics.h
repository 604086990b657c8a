#pragma once

#include <array>
#include <map>
#include <mutex>
#include <string>

#include "generate/scheduler.h"

namespace burnish::serve {

// What the server has done, in Prometheus's text format. Any thread may use it.
class ServerMetrics {
 public:
  // The status that nginx gives a request whose client has left.
  static constexpr int kClientLeft = 499;

  struct Answered {
    std::string model;
    int64_t prompt_tokens = 0;
    int64_t completion_tokens = 0;
    double seconds_to_first_token = 0;
    double seconds = 0;
  };

  void count_status(int status);
  void count_answered(const Answered& request);
  void set_work(const SchedulerCounts& counts);
  void set_running(int64_t sequences);
  std::string text(int64_t open_requests) const;

 private:
  struct Histogram {
    static constexpr std::array kBounds = {0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0, 300.0};

    void add(double seconds);
    std::string text(std::string_view name, std::string_view help) const;

    std::array<int64_t, kBounds.size()> within{};
    int64_t count = 0;
    double sum = 0;
  };

  mutable std::mutex mutex_;
  std::map<std::string, int64_t> statuses_;
  std::map<std::string, int64_t> prompt_tokens_;  // by model, as is the next
  std::map<std::string, int64_t> completion_tokens_;
  Histogram first_token_;
  Histogram whole_;
  int64_t sequences_ = 0;
  SchedulerCounts counts_;
};

}  // namespace burnish::serve
