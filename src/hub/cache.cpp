#include "hub/cache.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>

#include "base/error.h"
#include "base/json.h"
#include "base/strings.h"
#include "hub/names.h"
#include "hub/retry.h"

namespace burnish {
namespace {

std::string cache_folder_name(std::string repository, RepositoryKind kind) {
  if (const size_t slash = repository.find('/'); slash != std::string::npos)
    repository.replace(slash, 1, "--");
  return (kind == RepositoryKind::kModel ? "models--" : "datasets--") + repository;
}

// Some versions of Python's filelock remove the file on release, which leaves a waiter locking nothing.
bool is_still_at(int descriptor, const fs::path& path) {
  struct stat opened {};
  struct stat named {};
  return fstat(descriptor, &opened) == 0 && stat(path.c_str(), &named) == 0 && opened.st_ino == named.st_ino;
}

}  // namespace

RepositoryCache::RepositoryCache(const fs::path& root, const std::string& repository, RepositoryKind kind)
    : folder_(root / cache_folder_name(repository, kind)),
      locks_(root / ".locks" / cache_folder_name(repository, kind)) {}

std::optional<bool> RepositoryCache::lists_file(std::string_view commit, const std::string& file) const try {
  const Json files =
      read_json_object(folder_ / "trees" / fmt::format("{}.json", commit)).value("files", Json());
  return files.is_object() ? std::optional(files.contains(file)) : std::nullopt;
} catch (const InputError&) {
  return std::nullopt;
}

std::optional<std::string> RepositoryCache::cached_commit(const std::string& revision) const {
  std::error_code error;
  std::string commit = revision;
  if (!is_commit(commit) && is_file(ref(revision))) commit = trim(read_file(ref(revision)));
  if (!is_commit(commit) || fs::is_empty(snapshot(commit), error) || error) return std::nullopt;
  return commit;
}

std::optional<fs::path> RepositoryCache::cached_file(std::string_view commit, std::string_view file) const {
  const fs::path path = snapshot(commit) / file;
  return !commit.empty() && is_file(path) ? std::optional(path) : std::nullopt;
}

bool RepositoryCache::is_marked_absent(std::string_view commit, std::string_view file) const {
  return !commit.empty() && is_file(folder_ / ".no_exist" / commit / file);
}

void RepositoryCache::add_commit(const std::string& revision, const std::string& commit) const {
  make_cache_folder(snapshot(commit));  // huggingface_hub calls a ref without a snapshot corrupt
  if (revision == commit) return;
  make_cache_folder(ref(revision).parent_path());
  write_file(ref(revision), commit);
}

void RepositoryCache::mark_absent(std::string_view commit, std::string_view file) const {
  const fs::path marker = folder_ / ".no_exist" / commit / file;
  make_cache_folder(marker.parent_path());
  append_file(marker, "");
}

fs::path RepositoryCache::add_file(std::string_view commit, std::string_view file,
                                   std::string_view blob_name) const {
  fs::path link = snapshot(commit) / file;
  make_cache_folder(link.parent_path());
  std::error_code error;
  if (!cached_file(commit, file)) fs::remove(link, error);  // a link whose blob was deleted
  fs::create_symlink(blob(blob_name).lexically_relative(link.parent_path()), link, error);
  // FAT, exFAT and some network mounts have no links.
  if (error == std::errc::operation_not_permitted || error == std::errc::operation_not_supported ||
      error == std::errc::function_not_supported) {
    fs::rename(blob(blob_name), link, error);
  }
  if (error && !cached_file(commit, file)) fail_to_write_cache(link, error);
  return link;
}

void make_cache_folder(const fs::path& folder) {
  std::error_code error;
  fs::create_directories(folder, error);
  if (error) fail_to_write_cache(folder, error);
}

void fail_to_write_cache(const fs::path& path, std::error_code error) {
  const bool full = error.value() == ENOSPC || error.value() == EDQUOT;
  throw RunError("cannot write {}: {}. {}, or set HF_HUB_CACHE to another folder", path.string(),
                 error.message(), full ? "Free some space" : "Check the folder and its rights");
}

BlobLock::BlobLock(const fs::path& path, std::string_view subject, const HubCallbacks& callbacks) {
  constexpr double kPollSeconds = 0.1;
  make_cache_folder(path.parent_path());
  for (bool first = true;; first = false) {
    descriptor_ = open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (descriptor_ < 0) fail_to_write_cache(path, {errno, std::generic_category()});
    const int failure = flock(descriptor_, LOCK_EX | LOCK_NB) == 0 ? 0 : errno;
    if (failure == 0 && is_still_at(descriptor_, path)) return;
    descriptor_ = {};
    if (failure != 0 && failure != EWOULDBLOCK && failure != EINTR) return;
    if (first) callbacks.log.info("{}: waiting for another process that is downloading it", subject);
    wait_unless_cancelled(kPollSeconds, callbacks);
  }
}

}  // namespace burnish
