#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/files.h"

namespace burnish {

// Bytes that only grow. Past a megabyte they move to a file without a name, which vanishes with the process
// however that ends. They are read by offset, since mapped pages would count as the process's memory.
class SpillFile {
 public:
  // The file is made in the first of `folders` that allows it, or else in the system's temporary folder.
  explicit SpillFile(std::vector<fs::path> folders = {}) : folders_(std::move(folders)) {}
  // Begins with `bytes` of a file that never changes, from `offset`.
  SpillFile(InputFile start, uint64_t offset, uint64_t bytes)
      : start_(std::move(start)), start_offset_(offset), start_bytes_(bytes) {}

  uint64_t size() const { return start_bytes_ + spilled_bytes_ + tail_.size(); }
  // A failure is a RunError.
  void append(std::string_view bytes);
  std::string read(uint64_t offset, size_t count) const;

 private:
  void open_file();
  [[noreturn]] void fail(std::string_view action) const;

  std::vector<fs::path> folders_;
  std::optional<InputFile> start_;
  uint64_t start_offset_ = 0;
  uint64_t start_bytes_ = 0;
  Descriptor descriptor_;
  fs::path folder_;  // of the file
  uint64_t spilled_bytes_ = 0;
  std::string tail_;
};

}  // namespace burnish
