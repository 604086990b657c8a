#include "base/spill_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>

#include "base/error.h"

namespace burnish {

void SpillFile::append(std::string_view bytes) {
  constexpr size_t kMostTailBytes = size_t{1} << 20;
  tail_ += bytes;
  if (tail_.size() < kMostTailBytes) return;
  if (descriptor_ < 0) open_file();
  if (!descriptor_.write_all(tail_)) fail("write");
  spilled_bytes_ += tail_.size();
  tail_.clear();
}

std::string SpillFile::read(uint64_t offset, size_t count) const {
  std::string bytes(count, '\0');
  std::span<char> rest(bytes);
  if (start_ && offset < start_bytes_) {
    const std::span<char> piece = rest.first(std::min<uint64_t>(count, start_bytes_ - offset));
    start_->read(start_offset_ + offset, std::as_writable_bytes(piece));
    rest = rest.subspan(piece.size());
  }
  const auto position = [&] { return offset + (count - rest.size()) - start_bytes_; };
  while (!rest.empty() && position() < spilled_bytes_) {
    const ssize_t got =
        pread(descriptor_, rest.data(), std::min<uint64_t>(rest.size(), spilled_bytes_ - position()),
              static_cast<off_t>(position()));
    if (got < 0 && errno == EINTR) continue;
    if (got <= 0) fail("read");
    rest = rest.subspan(got);
  }
  if (!rest.empty()) tail_.copy(rest.data(), rest.size(), position() - spilled_bytes_);
  return bytes;
}

void SpillFile::open_file() {
  const char* temporary = std::getenv("TMPDIR");
  folders_.emplace_back(temporary != nullptr && *temporary != '\0' ? temporary : "/tmp");
  for (const fs::path& folder : folders_) {
    folder_ = folder;
    std::string name = folder / "burnish-XXXXXX";
    descriptor_ = mkostemp(name.data(), O_CLOEXEC);
    if (descriptor_ < 0) continue;
    unlink(name.c_str());
    return;
  }
  fail("write");
}

void SpillFile::fail(std::string_view action) const {
  throw RunError(
      "cannot {} the rows in {}: {}. Free some space there, or set data.cache_dir or TMPDIR to another "
      "folder",
      action, folder_.string(), last_system_error());
}

}  // namespace burnish
