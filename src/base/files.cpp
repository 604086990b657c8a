#include "base/files.h"

#include <fcntl.h>
#include <pwd.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdlib>
#include <system_error>

#include "base/error.h"

namespace burnish {
namespace {

std::atomic<uint64_t> bytes_moved = 0;

[[noreturn]] void fail_to_write(const fs::path& path) {
  const bool full = errno == ENOSPC || errno == EDQUOT || errno == EFBIG;
  throw RunError("cannot write {}: {}. {}", path.string(), last_system_error(),
                 full ? "Free some space, or write to another disk" : "Check the folder and its rights");
}

fs::path home_folder() {
  const char* home = std::getenv("HOME");
  if (home != nullptr && *home != '\0') return home;
  passwd entry{};
  passwd* found = nullptr;
  std::array<char, 4096> storage{};
  getpwuid_r(getuid(), &entry, storage.data(), storage.size(), &found);
  return found != nullptr ? entry.pw_dir : ".";  // a container's user may have no entry
}

fs::file_status status_of(const fs::path& path) {
  std::error_code unreachable;
  return fs::status(path, unreachable);
}

}  // namespace

std::string last_system_error() { return std::generic_category().message(errno); }

Descriptor::~Descriptor() {
  if (number_ >= 0) close(number_);
}

bool Descriptor::write_all(std::string_view bytes) const {
  while (!bytes.empty()) {
    const ssize_t count = write(number_, bytes.data(), bytes.size());
    if (count < 0 && errno != EINTR) return false;
    if (count > 0) bytes.remove_prefix(count);
  }
  return true;
}

InputFile::InputFile(fs::path path) : path_(std::move(path)) {
  struct stat status {};
  if (stat(path_.c_str(), &status) == 0 && !S_ISREG(status.st_mode)) {
    throw InputError("cannot read {}: it is {}, and a file is needed", path_.string(),
                     S_ISDIR(status.st_mode) ? "a folder" : "a pipe or a device");
  }
  descriptor_ = open(path_.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor_ < 0) throw InputError("cannot read {}: {}", path_.string(), last_system_error());
  size_ = status.st_size;
}

void InputFile::read(uint64_t offset, std::span<std::byte> bytes) const {
  while (!bytes.empty()) {
    const ssize_t count = pread(descriptor_, bytes.data(), bytes.size(), static_cast<off_t>(offset));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) throw InputError("cannot read {}: {}", path_.string(), last_system_error());
    if (count == 0) throw InputError("{} ends early, at byte {}. Copy it again", path_.string(), offset);
    bytes = bytes.subspan(count);
    offset += count;
    bytes_moved += count;
  }
}

std::string InputFile::read(uint64_t offset, uint64_t count) const {
  std::string bytes(count, '\0');
  read(offset, std::as_writable_bytes(std::span(bytes)));
  return bytes;
}

void InputFile::forget(uint64_t offset, uint64_t bytes) const {
  posix_fadvise(descriptor_, offset, bytes, POSIX_FADV_DONTNEED);
}

AtomicFile::AtomicFile(fs::path path)
    : path_(std::move(path)),
      temporary_(fmt::format("{}.{}{}", path_.string(), syscall(SYS_gettid), kPartialSuffix)) {
  descriptor_ = open(temporary_.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
  if (descriptor_ < 0) fail_to_write(path_);
}

AtomicFile::~AtomicFile() {
  if (descriptor_ >= 0) unlink(temporary_.c_str());
}

void AtomicFile::write(std::string_view text) {
  if (!descriptor_.write_all(text)) fail_to_write(path_);
  bytes_moved += text.size();
}

void AtomicFile::commit() {
  if (fsync(descriptor_) != 0 || std::rename(temporary_.c_str(), path_.c_str()) != 0) fail_to_write(path_);
  descriptor_ = {};
}

uint64_t file_bytes_moved() { return bytes_moved; }

fs::path expand_home(std::string_view path) {
  if (path != "~" && !path.starts_with("~/")) return path;
  return home_folder().concat(path.substr(1));
}

bool is_there(const fs::path& path) { return fs::exists(status_of(path)); }
bool is_folder(const fs::path& path) { return fs::is_directory(status_of(path)); }
bool is_file(const fs::path& path) { return fs::is_regular_file(status_of(path)); }
bool is_same_place(const fs::path& a, const fs::path& b) {
  std::error_code unreachable;
  return fs::equivalent(a, b, unreachable);
}

bool is_taken(const fs::path& path) {
  std::error_code unreachable;
  return fs::exists(fs::symlink_status(path, unreachable));
}

fs::path nearest_existing(const fs::path& path) {
  return is_taken(fs::absolute(path)) ? fs::absolute(path)
                                      : nearest_existing(fs::absolute(path).parent_path());
}

std::string why_unwritable(const fs::path& folder) {
  const fs::path existing = nearest_existing(folder);
  if (!is_folder(existing)) return existing.string() + " is a file";
  return access(existing.c_str(), W_OK | X_OK) == 0 ? "" : std::generic_category().message(errno);
}

fs::path user_cache_folder() {
  const char* caches = std::getenv("XDG_CACHE_HOME");
  return expand_home(caches != nullptr && *caches != '\0' ? caches : "~/.cache") / "burnish";
}

std::string read_file(const fs::path& path) { return InputFile(path).read_start(UINT64_MAX); }

void write_file(const fs::path& path, std::string_view content) {
  AtomicFile file(path);
  file.write(content);
  file.commit();
}

void write_copy(const fs::path& path, const fs::path& source) {
  const InputFile from(source);
  AtomicFile to(path);
  constexpr uint64_t kPieceBytes = 1 << 18;
  for (uint64_t done = 0; done < from.size(); done += kPieceBytes)
    to.write(from.read(done, std::min(kPieceBytes, from.size() - done)));
  to.commit();
}

void append_file(const fs::path& path, std::string_view content) {
  const Descriptor file = open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
  // NFS reports a full disk only when a descriptor is closed.
  if (file < 0 || !file.write_all(content) || close(dup(file)) != 0) fail_to_write(path);
}

// Some file systems cannot sync a folder, and say so with EINVAL.
void sync_path(const fs::path& path) {
  const Descriptor file = open(path.empty() ? "." : path.c_str(), O_RDONLY | O_CLOEXEC);
  if (file < 0 || (fsync(file) != 0 && errno != EINVAL)) fail_to_write(path);
}

void write_folder(const fs::path& path, const std::function<void(const fs::path&)>& fill) {
  const fs::path partial = fs::path(path).concat(kPartialSuffix);
  fs::remove_all(partial);
  if (mkdir(partial.c_str(), 0777) != 0) fail_to_write(path);
  try {
    fill(partial);
    sync_path(partial);
    // Where the two can be swapped, the name is never without a folder.
    if (renameat2(AT_FDCWD, partial.c_str(), AT_FDCWD, path.c_str(), RENAME_EXCHANGE) == 0) {
      fs::remove_all(partial);
    } else {
      remove_folder(path);
      if (std::rename(partial.c_str(), path.c_str()) != 0) fail_to_write(path);
    }
  } catch (...) {
    std::error_code ignored;
    fs::remove_all(partial, ignored);
    throw;
  }
  sync_path(path.parent_path());
}

void remove_folder(const fs::path& path) {
  if (!fs::exists(path)) return;
  const fs::path doomed = fs::path(path).concat(".old").concat(kPartialSuffix);
  fs::remove_all(doomed);
  fs::rename(path, doomed);
  fs::remove_all(doomed);
}

void refuse_lfs_pointer(const fs::path& path, std::string_view start) {
  if (!start.starts_with("version https://git-lfs")) return;
  throw InputError(
      "{} is a Git LFS pointer, not the file itself. Run `git lfs install && git lfs pull` in its "
      "repository, "
      "or give the name on the hub in place of the folder",
      path.string());
}

ScratchFolder::ScratchFolder() {
  std::string name = fs::temp_directory_path() / "burnish-XXXXXX";
  if (mkdtemp(name.data()) == nullptr)
    throw ResourceError("{} cannot be made: {}. Set TMPDIR to a folder that can be written", name,
                        last_system_error());
  path_ = name;
}

ScratchFolder::~ScratchFolder() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

}  // namespace burnish
