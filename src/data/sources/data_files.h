#pragma once

#include <memory>
#include <string>
#include <vector>

#include "data/options.h"
#include "data/sources/file_layout.h"
#include "data/sources/split_choice.h"

namespace burnish {

class RemoteRepository;

// The files that data.dataset, data.subset and data.split name, wherever they are. What exists on disk wins
// over a name on the hub. Failures are InputErrors.
class DataFiles {
 public:
  // A split's files, and which of their rows are wanted.
  struct Part {
    std::vector<std::string> files;
    SplitChoice rows;
  };

  DataFiles(const DataOptions& options, const HubCallbacks& callbacks);
  ~DataFiles();

  const std::vector<Part>& parts() const { return parts_; }
  bool is_remote() const { return remote_ != nullptr; }
  // Downloads the file if need be, so those that a slice does not reach never are.
  fs::path fetch(const std::string& file);
  void fetch_if_there(const std::string& file);
  std::unique_ptr<RowReader> open(const std::string& file, const HeaderHint& hint, const Log& log);

  // The size of the files, if they are on this machine's disk to begin with.
  std::optional<uint64_t> local_bytes() const;
  // The same for the same rows, wherever they lie. It reads all of the local files.
  std::string describe_content() const;
  // Whether a local file has been written to since this was made.
  bool have_changed() const { return stamps() != first_stamps_; }

 private:
  std::vector<std::string> list_repository(const std::string& name);
  std::vector<std::string> list_named_files() const;
  void choose_parts(std::vector<std::string> files, bool has_splits);
  void name_other_splits(const SplitFiles& splits) const;
  std::string stamps() const;

  DataOptions options_;
  HubCallbacks callbacks_;
  std::unique_ptr<RemoteRepository> remote_;
  fs::path folder_;  // that a local file's name is relative to
  std::vector<Part> parts_;
  std::string first_stamps_;
};

// Whether a file at `path`, once it is there, may be read as part of `dataset`.
bool lies_in_dataset(const fs::path& path, const std::string& dataset);

// `dataset` as it is named from any working folder.
std::string absolute_dataset(const std::string& dataset);

}  // namespace burnish
