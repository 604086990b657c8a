#include "rewards/child_process.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "base/error.h"
#include "base/stopwatch.h"
#include "base/strings.h"

namespace burnish {
namespace {

constexpr size_t kLongestReply = 1 << 20;
constexpr size_t kErrorBytesKept = 4 << 10;

std::vector<char*> as_c_strings(std::vector<std::string>& words) {
  std::vector<char*> pointers(words.size() + 1);
  for (size_t i = 0; i < words.size(); ++i) pointers[i] = words[i].data();
  return pointers;
}

std::vector<std::string> child_environment() {
  // Python would otherwise hold its replies in a buffer, and seem to hang.
  std::vector<std::string> variables = {"PYTHONUNBUFFERED=1"};
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view variable = *entry;
    if (variable.starts_with("PMIX_RANK="))
      variables.push_back(fmt::format("BURNISH_{}", variable.substr(5)));
    // With a launcher's variables, a program that uses MPI would take itself for this rank.
    if (!variable.starts_with("OMPI_") && !variable.starts_with("PMIX_") &&
        !variable.starts_with("SLURM_STEP_"))
      variables.emplace_back(variable);
  }
  return variables;
}

// `streams` become its stdin, stdout and stderr. Group 0 is a new one. Returns an errno.
int spawn(pid_t& id, std::vector<std::string> command, std::vector<std::string> variables,
          const std::array<int, 3>& streams, pid_t group) {
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  for (int i = 0; i < std::ssize(streams); ++i) posix_spawn_file_actions_adddup2(&actions, streams[i], i);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
  posix_spawnattr_setpgroup(&attributes, group);
  const int error = posix_spawnp(&id, command.front().c_str(), &actions, &attributes,
                                 as_c_strings(command).data(), as_c_strings(variables).data());
  // posix_spawn may return before the child has joined its group, and the next one needs that group.
  if (error == 0) setpgid(id, group);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  return error;
}

// Appends what can be read at once, up to a pipe's worth. False at the end of the stream.
bool read_some(int descriptor, std::string& text) {
  std::array<char, 1 << 16> buffer{};
  const ssize_t count = read(descriptor, buffer.data(), buffer.size());
  if (count > 0) text.append(buffer.data(), count);
  return count != 0;
}

}  // namespace

std::vector<std::string> in_shell(const std::string& line) { return {"/bin/sh", "-c", line}; }

std::string describe_command(const std::vector<std::string>& command) {
  return excerpt(command.front() == "/bin/sh" ? command.back() : join(command, " "), 100);
}

std::string ChildProcess::Reply::describe_errors() const {
  return trim(errors).empty() ? "It wrote nothing to stderr" : fmt::format("Its stderr:\n{}", trim(errors));
}

ChildProcess::Pipe::Pipe() {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) throw RunError("cannot make a pipe: {}", last_system_error());
  from = ends[0];
  to = ends[1];
}

// The guard comes first, so that at no moment does the program run without one. It leads the group, and
// kills the group when the lifeline closes.
ChildProcess::ChildProcess(const std::vector<std::string>& command) {
  const Pipe nowhere;
  int error =
      spawn(guard_, in_shell("read -r _; kill -9 0"), {}, {lifeline_.from, nowhere.to, nowhere.to}, 0);
  if (error != 0) throw RunError("cannot start /bin/sh: {}", std::generic_category().message(error));
  error = spawn(id_, command, child_environment(), {input_.from, output_.to, errors_.to}, guard_);
  if (error != 0) {
    kill_group();
    throw InputError(
        "cannot start {}: {}. Give its path, or put its interpreter first, as in [python3, reward.py]",
        excerpt(command.front(), 200), std::generic_category().message(error));
  }
  output_.to = {};
  errors_.to = {};
  for (const Descriptor* ours : {&input_.to, &output_.from, &errors_.from}) fcntl(*ours, F_SETFL, O_NONBLOCK);
}

ChildProcess::~ChildProcess() {
  input_.to = {};
  wait_for_exit(1);
  kill_group();
  kill(id_, SIGKILL);  // it may have left the group
  waitpid(id_, nullptr, 0);
}

void ChildProcess::kill_group() const {
  kill(-guard_, SIGKILL);
  waitpid(guard_, nullptr, 0);
}

// It is left to be reaped, so that its id cannot pass to another process before it is killed.
std::string ChildProcess::wait_for_exit(double seconds) const {
  for (const Stopwatch watch;; poll(nullptr, 0, 2)) {
    siginfo_t info{};
    if (waitid(P_PID, id_, &info, WEXITED | WNOHANG | WNOWAIT) != 0) return "ended";
    if (info.si_pid != 0)
      return fmt::format("{} {}", info.si_code == CLD_EXITED ? "exited with status" : "was killed by signal",
                         info.si_status);
    if (watch.seconds() >= seconds) return "";
  }
}

ChildProcess::Reply ChildProcess::ask(std::string_view line, double timeout_seconds,
                                      const std::function<bool()>& cancelled) {
  Reply reply;
  const auto read_errors = [&] {
    if (errors_.from >= 0 && !read_some(errors_.from, reply.errors)) errors_.from = {};
    reply.errors.erase(0, reply.errors.size() - std::min(reply.errors.size(), kErrorBytesKept));
  };
  if (!unread_.empty())
    reply.failure = fmt::format("wrote more than one line for a request: \"{}\"", excerpt(unread_));
  for (const Stopwatch watch;
       reply.failure.empty() && (!line.empty() || unread_.find('\n') == std::string::npos);) {
    if (cancelled && cancelled()) throw Cancelled();
    std::array<pollfd, 3> waits{{{line.empty() ? -1 : static_cast<int>(input_.to), POLLOUT, 0},
                                 {output_.from, POLLIN, 0},
                                 {errors_.from, POLLIN, 0}}};
    const bool is_idle = poll(waits.data(), waits.size(), 50) == 0;
    if (waits[0].revents != 0)
      line.remove_prefix(std::max<ssize_t>(0, write(input_.to, line.data(), line.size())));
    read_errors();
    if (!read_some(output_.from, unread_)) {
      reply.failure = wait_for_exit(1);
      if (reply.failure.empty()) reply.failure = "closed its output";
    } else if (unread_.size() > kLongestReply) {
      reply.failure = fmt::format("wrote a line of over {}", format_bytes(kLongestReply));
    } else if (watch.seconds() > timeout_seconds) {
      reply.failure = fmt::format(
          "gave no reply in {} seconds. Flush each line, or raise its timeout_seconds", timeout_seconds);
    } else if (is_idle && unread_.empty()) {
      reply.failure = wait_for_exit(0);  // a child of its own may be holding the pipe open
    }
  }
  read_errors();
  if (!reply.failure.empty()) return reply;
  reply.line = unread_.substr(0, unread_.find('\n'));
  unread_.erase(0, reply.line.size() + 1);
  return reply;
}

}  // namespace burnish
