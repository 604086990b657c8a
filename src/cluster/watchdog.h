#pragma once

#include <array>
#include <atomic>
#include <functional>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "cluster/mpi.h"

namespace burnish {

// Why a job stops short.
struct Ending {
  int status = 0;       // for every rank to exit with
  std::string message;  // none if the job was asked to stop
};

// Each is called on the watchdog's thread.
struct WatchdogCallbacks {
  // Whether the process has been told to stop. A launcher does so when a rank has died, and soon kills it.
  std::function<bool()> is_signalled;
  // Shows a message that cannot wait for the job's own thread.
  std::function<void(const std::string&)> report;
  // The job's thread has not come back in time. This must end the process.
  std::function<void(int status)> give_up;
  // Optional: whether the process is in code that reports no progress, such as a user's script.
  std::function<bool()> is_at_work;
};

// A thread that knows whether the job is still whole. Each rank sends the leader a pulse ten times a second,
// and gets one back. A rank whose pulses stop is dead or cut off, and one whose pulses show no progress
// hangs. Pulses also carry the first Ending to every rank, so nobody waits for a rank that has failed.
class Watchdog {
 public:
  Watchdog(Mpi& mpi, const Launch& launch, double timeout_seconds, WatchdogCallbacks callbacks);
  ~Watchdog();

  void set_timeout(double seconds) { timeout_ = seconds; }
  void note_progress() { has_progressed_ = true; }
  // While it waits for others, a rank is not to blame for standing still.
  void set_waiting(bool is_waiting) { is_waiting_ = is_waiting; }

  bool is_signalled() const { return callbacks_.is_signalled(); }
  // While it defers them, a signal leaves the ranks their usual time to finish a step and save it.
  void defer_signals(bool defers) { defers_signals_ = defers; }
  bool stops_for_signal() const { return !defers_signals_ && is_signalled(); }
  bool has_ended() const { return has_ended_; }
  Ending ending() const;
  // The first ending holds, though the leader prefers its own error to one that it has not shown yet.
  void end(Ending ending);
  // The ending's message, once, and only on the rank that should show it.
  std::optional<std::string> take_message();

  // Says that this rank's work is over, and returns when that of all who still answer is. Pulses then stop.
  void leave();

 private:
  struct Pulse {
    float idle_seconds = 0;
    bool is_waiting = false;
    bool has_left = false;  // from the leader: all have
    bool has_ended = false;
    int status = 0;
    std::array<char, 72> host{};
    std::array<char, 2048> message{};
  };

  // A rank that this one exchanges pulses with.
  struct Peer {
    int rank = 0;
    Pulse last;
    double silent_seconds = 0;
    bool is_lost = false;
    Pulse incoming;
    Pulse outgoing;
    Mpi::Request receiving = nullptr;
    Mpi::Request sending = nullptr;
  };

  void run();
  void watch(double seconds);
  Pulse own_pulse() const;
  void exchange(Peer& peer, const Pulse& pulse, bool is_due);
  void judge();
  void blame(const std::vector<std::string>& ranks, std::string_view fault, std::string_view remedy);
  void settle(Ending ending, bool shows_it);
  void report_now();

  Mpi& mpi_;
  Launch launch_;
  WatchdogCallbacks callbacks_;
  std::string host_;

  std::atomic<double> timeout_;
  std::atomic<bool> has_progressed_ = false;
  std::atomic<bool> is_waiting_ = true;
  std::atomic<bool> defers_signals_ = false;
  std::atomic<bool> is_leaving_ = false;
  std::atomic<bool> has_ended_ = false;
  std::atomic<bool> all_have_left_ = false;
  std::atomic<bool> is_closing_ = false;

  mutable std::mutex mutex_;  // of the next three
  Ending ending_;
  bool shows_message_ = false;
  bool has_shown_message_ = false;

  // The thread's own.
  std::vector<Peer> peers_;
  double idle_seconds_ = 0;
  uint64_t file_bytes_ = 0;
  double since_pulse_ = 1e9;  // the first goes at once, and tells the peers which host this is
  double since_ending_ = 0;
  bool has_started_ = false;  // MPI
  bool has_blamed_ = false;
  std::thread thread_;
};

}  // namespace burnish
