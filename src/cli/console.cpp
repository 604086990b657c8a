#include "cli/console.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <utility>

#include "base/strings.h"

namespace burnish {
namespace {

std::string describe_held_out(const RunScore& score) {
  std::vector<std::string> sets;
  sets.reserve(score.sets.size());
  for (const RunScore& set : score.sets) sets.push_back(fmt::format("{} {:.4f}", set.name, set.value));
  const std::string each = sets.empty() ? "" : fmt::format(" ({})", join(sets));
  const char* rows = score.was_trained_on ? "trained-on" : "held-out";
  const Measure& measure = score.measure;
  const std::optional<double> percent = measure.share_decides ? score.percent_right() : std::nullopt;
  return fmt::format("{} {} {:.4f}{}{}", rows, measure.name, score.value, each,
                     percent ? fmt::format(", {} {:.0f}%", measure.share, *percent) : "");
}

}  // namespace

int terminal_width(int descriptor) {
  const char* terminal = std::getenv("TERM");
  if (isatty(descriptor) == 0 || (terminal != nullptr && std::string_view(terminal) == "dumb")) return 0;
  winsize size{};
  return ioctl(descriptor, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

JobCallbacks Console::callbacks() {
  return {.log = Log([this](LogLevel level, std::string_view message) {
            if (level >= level_)
              line(fmt::format("{}{}", level == LogLevel::kWarning ? "warning: " : "", message));
          }),
          .on_download = [this](const DownloadProgress& progress) { show_download(progress); },
          .on_phase = [this](std::string_view phase,
                             double share) { status(fmt::format("{} {}", phase, bar(share)), false); },
          .on_step = [this](const StepReport& report) { show_step(report); },
          .on_answers = [this](const AnswersReport& report) { show_answers(report); }};
}

void Console::line(std::string_view text) {
  if (is_silent_) return;
  clear_status();
  stream_.text << printable(text) + "\n" << std::flush;
}

void Console::prompt(std::string_view text) {
  clear_status();
  stream_.text << text << std::flush;
}

void Console::clear_status() {
  if (std::exchange(status_shown_, false)) stream_.text << "\r\x1b[K" << std::flush;
}

void Console::status(const std::string& text, bool kept) {
  if (is_silent_ || level_ > LogLevel::kInfo) return;
  if (!kept && since_status_.seconds() < (stream_.width > 0 ? 0.1 : 5)) return;
  since_status_ = {};
  if (kept) since_kept_ = {};
  if (kept || stream_.width == 0) return line(text);
  stream_.text << "\r" + printable(text).substr(0, stream_.width - 1) + "\x1b[K" << std::flush;
  status_shown_ = true;
}

std::string Console::bar(double share) const {
  constexpr int kCells = 20;
  std::string percent = fmt::format("{:.0f}%", 100 * share);
  if (stream_.width == 0) return percent;
  return fmt::format("[{:<{}}] {}", std::string(std::lround(std::clamp(share, 0.0, 1.0) * kCells), '='),
                     kCells, percent);
}

void Console::show_download(const DownloadProgress& progress) {
  const auto& [file, done, total] = progress;
  if (done == total)
    return status(fmt::format("Downloaded {}, {}", file, format_bytes(total)), total >= 1 << 20);
  status(total == 0 ? fmt::format("Downloading {}: {}", file, format_bytes(done))
                    : fmt::format("Downloading {} {} of {}", file, bar(static_cast<double>(done) / total),
                                  format_bytes(total)),
         false);
}

void Console::show_answers(const AnswersReport& report) {
  std::string text =
      fmt::format("{}/{} answers  {}  {} tokens/s", format_count(report.written),
                  format_count(report.answers), bar(static_cast<double>(report.written) / report.answers),
                  format_count(std::llround(report.new_tokens / std::max(report.seconds, 1e-9))));
  if (const int64_t done = report.written - report.resumed; done > 0)
    text +=
        fmt::format("  {} left", format_duration(report.seconds / done * (report.answers - report.written)));
  status(text, false);
}

void Console::show_step(const StepReport& report) {
  constexpr double kMemory = 0.8;         // of earlier steps, in the speed shown
  constexpr size_t kRedrawnFigures = 40;  // in characters
  const StepMetrics& metrics = report.metrics;
  const int64_t taken = metrics.step - report.resumed_steps;
  if (taken == 1) {
    since_first_step_ = {};
    first_step_seconds_ = metrics.seconds;
    recent_tokens_ = recent_seconds_ = 0;
  }
  recent_tokens_ = kMemory * recent_tokens_ + metrics.tokens;
  recent_seconds_ = kMemory * recent_seconds_ + metrics.seconds;
  const double left =
      (first_step_seconds_ + since_first_step_.seconds()) / taken * (report.steps - metrics.step);
  std::string text = fmt::format("step {}/{}  {}  {} tokens/s  {}  {} left", metrics.step, report.steps,
                                 report.figures, format_count(std::llround(recent_tokens_ / recent_seconds_)),
                                 format_bytes(report.memory_bytes), format_duration(left));
  if (report.held_out) text += "  " + describe_held_out(*report.held_out);
  // Many figures are too long to be redrawn, and the next phase's progress would hide them.
  status(text, taken == 1 || metrics.step == report.steps || report.held_out ||
                   (report.figures.size() > kRedrawnFigures && since_kept_.seconds() > 1));
}

}  // namespace burnish
