#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <utility>

namespace burnish {

namespace fs = std::filesystem;

// An open file or pipe, which is closed with its owner. It is -1 if it is not open.
class Descriptor {
 public:
  Descriptor(int number = -1) : number_(number) {}  // implicit, to take what open() returns
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor();
  operator int() const { return number_; }

  // False if it fails, with errno set.
  bool write_all(std::string_view bytes) const;

 private:
  int number_;
};

// What errno says, in words.
std::string last_system_error();

// A file read by offset. Unlike a mapping, what was read does not stay in the process's memory.
// Failures are InputErrors that name the file.
class InputFile {
 public:
  explicit InputFile(fs::path path);

  const fs::path& path() const { return path_; }
  uint64_t size() const { return size_; }
  // Fills all of `bytes`.
  void read(uint64_t offset, std::span<std::byte> bytes) const;
  std::string read(uint64_t offset, uint64_t count) const;
  // The first `most` bytes, or all of a shorter file.
  std::string read_start(uint64_t most) const { return read(0, most < size_ ? most : size_); }
  // Asks the system to drop these bytes from its page cache.
  void forget(uint64_t offset, uint64_t bytes) const;

 private:
  fs::path path_;
  Descriptor descriptor_;
  uint64_t size_ = 0;
};

// A file that appears under its name whole or not at all. Failures are RunErrors that name the file.
class AtomicFile {
 public:
  explicit AtomicFile(fs::path path);
  ~AtomicFile();

  void write(std::string_view text);
  void write(std::span<const std::byte> bytes) {
    write({reinterpret_cast<const char*>(bytes.data()), bytes.size()});
  }
  // Syncs and renames. Without this call the file is discarded.
  void commit();

 private:
  fs::path path_;
  fs::path temporary_;
  Descriptor descriptor_;
};

// How many bytes those two have read and written, on every thread. While it grows, a long save is no hang.
uint64_t file_bytes_moved();

// Unlike std::filesystem's, these never throw: what cannot be reached is not there.
bool is_there(const fs::path& path);
bool is_folder(const fs::path& path);
bool is_file(const fs::path& path);
bool is_same_place(const fs::path& a, const fs::path& b);
// A dangling link counts too, so that reading it says what is wrong, and nothing is written over it.
bool is_taken(const fs::path& path);

// The path itself if it is taken, or else the nearest folder above it that is.
fs::path nearest_existing(const fs::path& path);
// Why no files can be made in `folder`, which need not exist yet. Empty if they can.
std::string why_unwritable(const fs::path& folder);

// Replaces a leading ~ with the user's home, which a shell does not always do after an =.
fs::path expand_home(std::string_view path);

// Where Burnish keeps what it can make again, or do without: ~/.cache/burnish, or as XDG_CACHE_HOME says.
fs::path user_cache_folder();

std::string read_file(const fs::path& path);
void write_file(const fs::path& path, std::string_view content);
// The same with another file's content, which is never whole in memory.
void write_copy(const fs::path& path, const fs::path& source);
void append_file(const fs::path& path, std::string_view content);

// Waits until a file's bytes, or a folder's names, are on the disk.
void sync_path(const fs::path& path);

// Makes `path` a folder of what `fill` writes, whole or not at all, and on the disk. One that is there
// already is replaced.
void write_folder(const fs::path& path, const std::function<void(const fs::path&)>& fill);
// So that no part of it is ever left under its name.
void remove_folder(const fs::path& path);
// The suffix of what those two and AtomicFile leave behind if the process is killed.
inline constexpr std::string_view kPartialSuffix = ".partial";

// Throws an InputError if `start`, the first bytes of `path`, shows a Git LFS pointer in place of the file.
void refuse_lfs_pointer(const fs::path& path, std::string_view start);

// A new folder of the system's, which goes with all that it holds.
class ScratchFolder {
 public:
  ScratchFolder();
  ~ScratchFolder();
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;

  const fs::path& path() const { return path_; }

 private:
  fs::path path_;
};

}  // namespace burnish
