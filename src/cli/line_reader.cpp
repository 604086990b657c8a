#include "cli/line_reader.h"

#include <poll.h>
#include <unistd.h>

#include <array>
#include <cerrno>

#include "base/error.h"
#include "base/files.h"
#include "base/strings.h"

namespace burnish {

bool LineReader::is_terminal() const { return isatty(descriptor_) != 0; }

// A signal may go to another thread, and so not end the wait.
bool LineReader::read_more() {
  constexpr int kWaitMilliseconds = 100;
  while (!ended_) {
    if (cancelled_()) throw Cancelled();
    pollfd wanted{.fd = descriptor_, .events = POLLIN};
    if (poll(&wanted, 1, kWaitMilliseconds) <= 0) continue;
    std::array<char, 4096> bytes{};
    const ssize_t count = read(descriptor_, bytes.data(), bytes.size());
    if (count < 0 && (errno == EINTR || errno == EAGAIN)) continue;
    if (count < 0) throw InputError("cannot read the standard input: {}", last_system_error());
    buffer_.append(bytes.data(), count);
    if (count > 0) return true;
    ended_ = true;
  }
  return false;
}

std::optional<std::string> LineReader::next() {
  if (cancelled_()) throw Cancelled();
  size_t end = buffer_.find('\n');
  for (size_t searched = buffer_.size(); end == std::string::npos && read_more(); searched = buffer_.size())
    end = buffer_.find('\n', searched);
  if (buffer_.empty()) return std::nullopt;
  std::string line = buffer_.substr(0, end);
  buffer_.erase(0, line.size() + 1);
  if (line.ends_with('\r')) line.pop_back();
  if (line.starts_with(kByteOrderMark)) line.erase(0, kByteOrderMark.size());
  return line;
}

}  // namespace burnish
