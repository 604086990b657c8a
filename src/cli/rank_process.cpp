#include "cli/rank_process.h"

#include <cstdlib>

#include "base/strings.h"

namespace burnish {

RankProcess::RankProcess(const Launch& launch, double timeout_seconds, std::ostream& err,
                         const std::function<int()>& signal)
    : launch_(launch),
      err_(err),
      cluster_(launch, timeout_seconds,
               {.is_signalled = [&signal] { return signal() != 0; },
                .report = [this](const std::string& message) { show("error: " + message); },
                .give_up = [](int status) { std::_Exit(status); }}) {}

void RankProcess::configure(double timeout_seconds, LogLevel level) {
  cluster_.watchdog().set_timeout(timeout_seconds);
  is_debugging_ = level == LogLevel::kDebug;
}

Log RankProcess::follower_log() {
  return Log([this](LogLevel level, std::string_view message) {
    if (is_debugging_)
      show(fmt::format("rank {}: {}{}", launch_.rank, level == LogLevel::kWarning ? "warning: " : "",
                       message));
  });
}

bool RankProcess::check_in() {
  cluster_.watchdog().note_progress();
  return cluster_.watchdog().has_ended() || cluster_.watchdog().stops_for_signal();
}

int RankProcess::leave(int status, const std::string& error) {
  if (status != 0) cluster_.watchdog().end({status, error});
  show_ending();
  status = cluster_.leave();
  show_ending();
  return status;
}

void RankProcess::show(const std::string& line) const { err_ << printable(line) + "\n" << std::flush; }

void RankProcess::show_ending() {
  if (const std::optional<std::string> message = cluster_.watchdog().take_message())
    show("error: " + *message);
}

}  // namespace burnish
