#include "cluster/watchdog.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include "base/error.h"
#include "base/files.h"
#include "base/machine.h"
#include "base/stopwatch.h"
#include "base/strings.h"

namespace burnish {
namespace {

constexpr std::chrono::milliseconds kWatchInterval(10);
constexpr double kPulseSeconds = 0.1;
// Of the timeout. The rest is for the leader to save the run, and for every rank to exit.
constexpr double kShareToWait = 0.7;
constexpr double kShareToExit = 0.2;
// When a rank dies, mpirun waits a second, signals the others, and kills them after another.
constexpr double kSilenceWhenSignalled = 0.8;
constexpr int kLostRankStatus = 1;
constexpr std::string_view kResumeRemedy = "Any checkpoint is whole, and resume= goes on from it";

template <size_t kSize>
void copy_text(std::string_view text, std::array<char, kSize>& into) {
  text.copy(into.data(), kSize - 1);
}

std::string name_of_rank(int rank, std::string_view host) {
  return host.empty() ? fmt::format("rank {}", rank) : fmt::format("rank {} on {}", rank, host);
}

}  // namespace

Watchdog::Watchdog(Mpi& mpi, const Launch& launch, double timeout_seconds, WatchdogCallbacks callbacks)
    : mpi_(mpi),
      launch_(launch),
      callbacks_(std::move(callbacks)),
      host_(host_name()),
      timeout_(timeout_seconds) {
  for (int rank = 0; rank < launch.size; ++rank) {
    if ((rank == 0) != (launch.rank == 0)) peers_.push_back({rank});
  }
  thread_ = std::thread([this] { run(); });
}

Watchdog::~Watchdog() {
  is_closing_ = true;
  thread_.join();
}

Ending Watchdog::ending() const {
  const std::lock_guard lock(mutex_);
  return ending_;
}

// An error outranks a stop, since a launcher stops every rank when one has died.
void Watchdog::settle(Ending ending, bool shows_it) {
  const std::lock_guard lock(mutex_);
  if (has_ended_ && (ending.message.empty() || !ending_.message.empty())) return;
  ending_ = std::move(ending);
  shows_message_ = shows_it;
  has_ended_ = true;
}

void Watchdog::end(Ending ending) {
  if (launch_.rank != 0 && !ending.message.empty())
    ending.message = fmt::format("{}: {}", name_of_rank(launch_.rank, host_), ending.message);
  settle(ending, launch_.rank == 0);
  const std::lock_guard lock(mutex_);
  if (launch_.rank == 0 && !ending.message.empty() && !has_shown_message_) ending_ = std::move(ending);
}

std::optional<std::string> Watchdog::take_message() {
  const std::lock_guard lock(mutex_);
  if (!shows_message_ || ending_.message.empty() || std::exchange(has_shown_message_, true))
    return std::nullopt;
  return ending_.message;
}

void Watchdog::report_now() {
  if (const std::optional<std::string> message = take_message()) callbacks_.report(*message);
}

void Watchdog::leave() {
  is_waiting_ = true;
  is_leaving_ = true;
  while (!all_have_left_) std::this_thread::sleep_for(kWatchInterval);
}

// Time counts only while this thread runs, so a job that was suspended as a whole blames nobody.
void Watchdog::run() {
  constexpr double kLongestInterval = 0.25;
  for (Stopwatch interval; !is_closing_; std::this_thread::sleep_for(kWatchInterval)) {
    const double seconds = std::min(std::exchange(interval, {}).seconds(), kLongestInterval);
    watch(seconds);
    // The job's thread may be stuck, as in a GPU's collective that a failed rank will never join. Once all
    // have left, MPI's own parting has a limit too.
    if (has_blamed_ || all_have_left_ || (has_ended_ && !is_leaving_)) since_ending_ += seconds;
    const bool has_failed =
        has_ended_ && !ending().message.empty();  // a mere stop leaves time for a long save
    if (since_ending_ < timeout_ * (has_failed ? kShareToExit : 1)) continue;
    report_now();
    callbacks_.give_up(ending().status);
  }
}

void Watchdog::watch(double seconds) {
  if (const uint64_t moved = file_bytes_moved(); std::exchange(file_bytes_, moved) != moved) note_progress();
  if (callbacks_.is_at_work && callbacks_.is_at_work()) note_progress();
  idle_seconds_ = has_progressed_.exchange(false) ? 0 : idle_seconds_ + seconds;
  if (all_have_left_) return;
  const Pulse pulse = own_pulse();
  const bool is_due = (since_pulse_ += seconds) >= kPulseSeconds;
  // The job's thread holds the lock while MPI starts. If that takes too long, the peers count as silent.
  const std::unique_lock lock(mpi_.mutex(), kWatchInterval);
  has_started_ = has_started_ || lock.owns_lock();
  if (is_due && lock) since_pulse_ = 0;
  for (Peer& peer : peers_) {
    peer.silent_seconds += seconds;
    try {
      if (lock) exchange(peer, pulse, is_due);
    } catch (const RunError&) {
      peer.receiving = peer.sending = nullptr;  // and it falls silent
    }
  }
  judge();

  const auto is_finished = [&](const Peer& peer) {
    return peer.is_lost ||
           (launch_.rank == 0 ? peer.outgoing.has_left && peer.sending == nullptr : peer.last.has_left);
  };
  if (!is_leaving_ || !std::ranges::all_of(peers_, is_finished) || (!lock && !has_blamed_)) return;
  for (Peer& peer : peers_) {
    if (!has_ended_) mpi_.cancel(peer.receiving);
  }
  all_have_left_ = true;
}

Watchdog::Pulse Watchdog::own_pulse() const {
  const bool is_last = std::ranges::all_of(
      peers_, [](const Peer& peer) { return peer.rank == 0 || peer.last.has_left || peer.is_lost; });
  Pulse pulse{static_cast<float>(idle_seconds_), is_waiting_, is_leaving_ && is_last, has_ended_};
  const Ending known = ending();
  pulse.status = known.status;
  copy_text(host_, pulse.host);
  copy_text(known.message, pulse.message);
  return pulse;
}

// A peer that does not answer is sent one pulse, and no more.
void Watchdog::exchange(Peer& peer, const Pulse& pulse, bool is_due) {
  for (bool is_new = peer.receiving != nullptr; mpi_.is_done(peer.receiving); is_new = true) {
    if (is_new) {
      peer.last = peer.incoming;
      peer.silent_seconds = 0;
      if (peer.last.has_ended) settle({peer.last.status, peer.last.message.data()}, launch_.rank == 0);
    }
    peer.receiving = mpi_.start_receive(std::as_writable_bytes(std::span(&peer.incoming, 1)), peer.rank);
  }
  const bool has_news =
      pulse.has_ended != peer.outgoing.has_ended || pulse.has_left != peer.outgoing.has_left;
  const bool is_over = launch_.rank == 0 && peer.outgoing.has_left;
  if (!mpi_.is_done(peer.sending) || is_over || !(is_due || has_news)) return;
  peer.outgoing = pulse;
  peer.sending = mpi_.start_send(std::as_bytes(std::span(&peer.outgoing, 1)), peer.rank);
}

// The leader judges every rank, itself included. The others judge only whether they still hear from it.
void Watchdog::judge() {
  const double patience = kShareToWait * timeout_;
  const bool is_stopping = stops_for_signal();
  const bool leads = launch_.rank == 0;
  std::vector<std::string> silent;
  std::vector<std::string> hung;
  if (leads && !is_waiting_ && idle_seconds_ > patience) hung.push_back(name_of_rank(0, host_));
  bool all_stand_still = leads && !is_leaving_ && idle_seconds_ > patience;
  for (Peer& peer : peers_) {
    const bool is_idle = peer.last.idle_seconds > patience;
    const bool is_urgent = is_stopping && peer.last.host.front() != 0;  // and it was heard before
    const bool is_silent = peer.silent_seconds > (is_urgent ? kSilenceWhenSignalled : patience);
    all_stand_still = all_stand_still && is_idle;
    if (peer.is_lost || !(is_silent || (leads && is_idle && !peer.last.is_waiting))) continue;
    peer.is_lost = true;
    (is_silent ? silent : hung).push_back(name_of_rank(peer.rank, peer.last.host.data()));
  }
  if (!silent.empty() && !has_started_) {
    blame({name_of_rank(launch_.rank, host_)},
          fmt::format("has waited {:.3g} s for MPI to start on every rank", patience),
          "Check that the program starts on each host, and that no firewall stands between them");
  } else if (!silent.empty()) {
    blame(silent, "stopped answering: the process has died or is frozen, or the network is down",
          "Check that host's log, its memory and its link");
  } else if (!hung.empty()) {
    blame(hung, fmt::format("made no progress for {:.3g} s", patience),
          "Check the device and the disks there; if it is only slow, raise distributed.timeout_seconds");
  } else if (all_stand_still) {
    blame({"every rank"}, fmt::format("has waited {:.3g} s for the others", patience),
          "Check that each host can reach each other one, and not only that of rank 0");
  }
  if (is_signalled() && has_blamed_) report_now();
}

void Watchdog::blame(const std::vector<std::string>& ranks, std::string_view fault, std::string_view remedy) {
  const std::string message = fmt::format("{} {}. {}", join(ranks), fault, remedy);
  settle({kLostRankStatus, has_started_ ? fmt::format("{}. {}", message, kResumeRemedy) : message}, true);
  has_blamed_ = true;
  if (launch_.rank == 0) return;
  const std::lock_guard lock(mutex_);
  shows_message_ = true;  // whatever it is, since the leader will not show it
}

}  // namespace burnish
