#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "base/files.h"
#include "hub/settings.h"

namespace burnish {

enum class RepositoryKind : bool { kModel, kDataset };

// One repository's part of the cache, laid out as huggingface_hub does it:
//
//   models--OWNER--NAME/refs/REVISION             the commit that a branch or tag named
//                       blobs/DIGEST              content
//                       snapshots/COMMIT/FILE     a relative link to a blob
//                       .no_exist/COMMIT/FILE     an empty file: this commit has no such file
//                       trees/COMMIT.json         huggingface_hub's list of the commit's files
//                       .listings/COMMIT          ours alone: the commit's files, one a line
//   .locks/models--OWNER--NAME/DIGEST.lock
//
// A data set has "datasets" for "models". Names must have been checked (names.h). A failure to write is a
// RunError.
class RepositoryCache {
 public:
  RepositoryCache(const std::filesystem::path& root, const std::string& repository, RepositoryKind kind);

  std::filesystem::path ref(std::string_view revision) const { return folder_ / "refs" / revision; }
  std::filesystem::path blob(std::string_view name) const { return folder_ / "blobs" / name; }
  std::filesystem::path snapshot(std::string_view commit) const { return folder_ / "snapshots" / commit; }
  std::filesystem::path listing(std::string_view commit) const { return folder_ / ".listings" / commit; }
  std::filesystem::path lock(const std::string& blob_name) const { return locks_ / (blob_name + ".lock"); }

  // The commit of `revision`, if any of its files are here.
  std::optional<std::string> cached_commit(const std::string& revision) const;
  std::optional<std::filesystem::path> cached_file(std::string_view commit, std::string_view file) const;
  bool is_marked_absent(std::string_view commit, std::string_view file) const;
  // Nothing if there is no list of the commit's files.
  std::optional<bool> lists_file(std::string_view commit, const std::string& file) const;

  void add_commit(const std::string& revision, const std::string& commit) const;
  void mark_absent(std::string_view commit, std::string_view file) const;
  // Makes a whole blob appear in the snapshot, and returns its path there.
  std::filesystem::path add_file(std::string_view commit, std::string_view file,
                                 std::string_view blob_name) const;

 private:
  std::filesystem::path folder_;
  std::filesystem::path locks_;
};

void make_cache_folder(const std::filesystem::path& folder);
[[noreturn]] void fail_to_write_cache(const std::filesystem::path& path, std::error_code error);

// The flock that huggingface_hub also takes on a blob. The system frees it if the process dies.
class BlobLock {
 public:
  // Waits until it is free. `subject` names the file in the log.
  BlobLock(const std::filesystem::path& path, std::string_view subject, const HubCallbacks& callbacks);

  // False on a file system without locks, such as some mounts of Lustre and NFS.
  bool is_held() const { return descriptor_ >= 0; }

 private:
  Descriptor descriptor_;
};

}  // namespace burnish
