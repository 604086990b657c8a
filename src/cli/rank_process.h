#pragma once

#include <ostream>
#include <streambuf>

#include "base/log.h"
#include "cluster/cluster.h"

namespace burnish {

// The program as one rank of several. The leader speaks for them all: it shows the job's first error,
// wherever that arose, and every rank exits with that error's status.
class RankProcess {
 public:
  // `signal` is also called on another thread.
  RankProcess(const Launch& launch, double timeout_seconds, std::ostream& err,
              const std::function<int()>& signal);

  bool leads() const { return launch_.rank == 0; }
  Communicator& world() { return cluster_.world(); }
  void configure(double timeout_seconds, LogLevel level);

  // For the other ranks, whose remarks mostly repeat the leader's: they are shown only when debugging.
  Log follower_log();
  std::ostream& nowhere() { return nowhere_; }

  // Shows that this rank is at work. Returns whether it should stop: for a signal, or as the job has ended.
  bool check_in();
  bool has_failed() { return !cluster_.watchdog().ending().message.empty(); }

  // `error` is this rank's own, if it had one. Returns the job's status.
  int leave(int status, const std::string& error);

 private:
  class Discard : public std::streambuf {
    int overflow(int character) override { return traits_type::not_eof(character); }
  };

  void show(const std::string& line) const;
  void show_ending();

  Launch launch_;
  std::ostream& err_;
  bool is_debugging_ = false;
  Discard discard_;
  std::ostream nowhere_{&discard_};
  Cluster cluster_;
};

}  // namespace burnish
