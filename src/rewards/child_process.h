#pragma once

#include <sys/types.h>

#include <array>
#include <functional>
#include <string>
#include <vector>

#include "base/files.h"

namespace burnish {

std::vector<std::string> in_shell(const std::string& line);
// As the user gave it.
std::string describe_command(const std::vector<std::string>& command);

// Another program, which answers each line of its input with a line of output. It has a process group of its
// own, so that Ctrl-C reaches only us, and it ends with all its children when this is destroyed
// or this process is killed.
class ChildProcess {
 public:
  // An InputError says why it cannot be started.
  explicit ChildProcess(const std::vector<std::string>& command);
  ~ChildProcess();

  struct Reply {
    std::string line;
    std::string failure;  // empty if a line came. Else "exited with status 1", and so on
    std::string errors;   // the end of what it wrote to stderr meanwhile

    std::string describe_errors() const;
  };

  // Throws Cancelled once `cancelled`, which may be empty, returns true.
  Reply ask(std::string_view line, double timeout_seconds, const std::function<bool()>& cancelled);

 private:
  struct Pipe {
    Pipe();

    Descriptor from;  // the end to read
    Descriptor to;
  };

  void kill_group() const;
  // Waits a little for it to end, and says how it did; or nothing if it has not.
  std::string wait_for_exit(double seconds) const;

  Pipe input_;  // its reading end stays open here too, so that writing never raises SIGPIPE
  Pipe output_;
  Pipe errors_;
  Pipe lifeline_;  // never written to; the guard reads its end as our death
  pid_t id_ = 0;
  pid_t guard_ = 0;
  std::string unread_;  // of its output
};

}  // namespace burnish
