#include "export/destination.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <vector>

#include "base/error.h"
#include "base/strings.h"

namespace burnish {
namespace {

constexpr const char* kStagingSuffix = ".burnish-partial";

[[noreturn]] void refuse_taken_output(const fs::path& path) {
  throw InputError("{} already exists, and an export replaces nothing. Choose another output, or remove it",
                   path.string());
}

[[noreturn]] void refuse_unwritable_output(const fs::path& path, const std::string& cause) {
  throw InputError("output={} cannot be written: {}. Choose another", path.string(), cause);
}

std::vector<fs::path> entries_of(const fs::path& folder) { return {fs::directory_iterator(folder), {}}; }

void move_without_replacing(const fs::path& from, const fs::path& to) {
  if (renameat2(AT_FDCWD, from.c_str(), AT_FDCWD, to.c_str(), RENAME_NOREPLACE) == 0) return;
  if (is_taken(to)) refuse_taken_output(to);
  fs::rename(from, to);  // NFS and others lack the flag
}

// So that the names in it outlast a loss of power. Not every file system can.
void sync_folder(const fs::path& folder) {
  fsync(Descriptor(open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC)));
}

}  // namespace

Destination check_destination(const fs::path& path, bool is_one_file) {
  Destination destination{path.has_filename() || !path.has_relative_path() ? path : path.parent_path(),
                          is_one_file ? Destination::Kind::kFile : Destination::Kind::kNewFolder};
  const bool taken = is_taken(destination.path);
  if (taken && (is_one_file || !is_folder(destination.path))) refuse_taken_output(destination.path);
  if (const std::string cause = why_unwritable(destination.path); !cause.empty())
    refuse_unwritable_output(path, cause);
  if (!taken) return destination;

  for (const fs::path& entry : entries_of(destination.path)) {
    if (entry.filename() == kStagingSuffix) continue;
    throw InputError(
        "{} already exists with files in it, and an export replaces nothing. Choose a new folder, or with "
        "format=gguf a file such as {}",
        destination.path.string(), (destination.path / "tuned.gguf").string());
  }
  destination.kind = Destination::Kind::kEmptyFolder;
  return destination;
}

void check_space(const Destination& destination, uint64_t bytes) {
  const uint64_t free = fs::space(nearest_existing(destination.path)).available;
  if (free >= bytes) return;
  throw RunError("output={} needs {}, and its disk has {} free. Free some space, or write to another disk",
                 destination.path.string(), format_bytes(bytes), format_bytes(free));
}

Staging::Staging(Destination destination) : destination_(std::move(destination)) {
  // An empty folder is filled, not replaced: it may be a mount point, or someone's working folder.
  const bool inside = destination_.kind == Destination::Kind::kEmptyFolder;
  root_ = inside ? destination_.path / kStagingSuffix : fs::path(destination_.path.string() + kStagingSuffix);
  std::error_code error;
  fs::create_directories(root_, error);
  if (error) refuse_unwritable_output(destination_.path, error.message());
  lock_ = open(root_.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
  if (lock_ < 0) refuse_taken_output(root_);
  if (flock(lock_, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    throw InputError("another export is writing output={}. Wait for it, or choose another",
                     destination_.path.string());
  }
  for (const fs::path& leftover : entries_of(root_)) fs::remove_all(leftover, error);
}

Staging::~Staging() {
  std::error_code ignored;
  if (!root_.empty()) fs::remove_all(root_, ignored);
}

void Staging::publish() {
  if (destination_.kind == Destination::Kind::kNewFolder) {
    sync_folder(root_);
    move_without_replacing(root_, destination_.path);
    root_.clear();
    return sync_folder(fs::absolute(destination_.path).parent_path());
  }
  // The largest first, so that what describes the weights never appears without them.
  std::vector<fs::path> entries = entries_of(root_);
  std::ranges::sort(entries, std::greater<>(),
                    [](const fs::path& entry) { return fs::is_directory(entry) ? 0 : fs::file_size(entry); });
  for (const fs::path& entry : entries)
    move_without_replacing(entry, destination_.folder() / entry.filename());
  sync_folder(fs::absolute(root_).parent_path());
}

}  // namespace burnish
