#pragma once

#include <memory>
#include <optional>
#include <string>

#include "data/sources/data_files.h"

namespace burnish {

struct SourceRow {
  Json values;
  int64_t number = 0;                // among the chosen rows, from 1
  std::string where;                 // "data/b.csv, row 3 (line 4)"
  std::optional<std::string> fault;  // in place of the values: why it cannot be read, and where it is
  fs::path folder;                   // of its file, from which the paths of its images start
};

// The one place that knows where rows come from: it reads the chosen rows of each file in turn, up to the
// limit and no further. A fault that leaves the rest of a file unreadable is an InputError.
class RowSource {
 public:
  // `about_rows` is told what the files' content gives rise to, and the callbacks' log how they were found.
  RowSource(const DataOptions& options, const HubCallbacks& callbacks, Log about_rows);

  // Having no rows at all is an InputError.
  std::optional<SourceRow> next();

  const DataFiles& files() const { return files_; }
  // Whether a row's number is also its number in the file.
  bool is_one_file() const;
  // What the limit and the slices let through at most.
  int64_t most_rows() const;
  // From 0 to 1, roughly.
  double share_read() const;

 private:
  bool open_next_file();
  void begin_part(const DataFiles::Part& part);
  int64_t count_rows_in(const DataFiles::Part& part);
  std::optional<SourceRow> read_row();
  std::optional<std::string> fetch_images(const Json& row, const std::string& file);

  DataOptions options_;
  HubCallbacks callbacks_;
  Log about_rows_;
  DataFiles files_;
  HeaderHint hint_;
  std::unique_ptr<RowReader> reader_;
  fs::path folder_;  // of the file that is open
  size_t part_ = 0;
  size_t next_file_ = 0;  // in the part
  int64_t index_ = 0;     // of the next row in the part
  int64_t begin_ = 0;     // of the part's slice
  int64_t end_ = 0;
  int64_t rows_ = 0;
};

}  // namespace burnish
