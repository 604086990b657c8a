#pragma once

#include <ostream>
#include <string>

#include "base/stopwatch.h"
#include "loading/callbacks.h"

namespace burnish {

struct Stream {
  std::ostream& text;
  int width = 0;  // of the terminal; 0 if it is not one
};

int terminal_width(int descriptor);

// Notes, warnings and progress. On a terminal, progress is one line that is redrawn; elsewhere it is plain
// lines, a few seconds apart.
class Console {
 public:
  explicit Console(Stream stream) : stream_(stream) {}
  ~Console() { clear_status(); }

  JobCallbacks callbacks();
  // Above kInfo there is no progress either.
  void show_from(LogLevel level) { level_ = level; }
  // For all ranks but the leader.
  void silence() { is_silent_ = true; }
  void line(std::string_view text);
  // Leaves the cursor after it, for the user to type.
  void prompt(std::string_view text);
  void clear_status();

 private:
  // A status that is `kept` stays on the screen, or is sure to reach the log.
  void status(const std::string& text, bool kept);
  void show_step(const StepReport& report);
  void show_answers(const AnswersReport& report);
  void show_download(const DownloadProgress& progress);
  std::string bar(double share) const;

  Stream stream_;
  LogLevel level_ = LogLevel::kInfo;
  bool is_silent_ = false;
  bool status_shown_ = false;
  Stopwatch since_status_;
  Stopwatch since_kept_;
  Stopwatch since_first_step_;
  double first_step_seconds_ = 0;
  double recent_tokens_ = 0;
  double recent_seconds_ = 0;
};

}  // namespace burnish
