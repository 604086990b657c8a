#pragma once

#include <cstdint>
#include <fstream>
#include <optional>
#include <string_view>

#include "base/files.h"
#include "base/json.h"

namespace burnish {

// A JSON Lines file of answers, which only ever grows by whole lines. It is its own record of progress: a run
// that resumes holds the lines that it finds to the rows that it has, and goes on after the last.
class AnswerFile {
 public:
  // Refuses a file that would be overwritten. It writes nothing.
  static void check(const fs::path& path, bool resume);

  // Takes the file from other runs. One that is made here and gets no line is removed again.
  AnswerFile(fs::path path, bool resume);
  ~AnswerFile();

  // Whether the file already has its next line, which must begin with `start`. `where` names that line's row.
  bool skip_line(std::string_view start, std::string_view where);
  // After the last skip_line. Refuses lines that were written by another `author`, of which a hidden file
  // beside it keeps a note. Drops the part of a line that a kill may have left.
  void begin_writing(Json author, std::string_view precision);
  // Of the lines that were skipped, if there are any.
  std::optional<std::string> earlier_precision() const;

  // `line` ends in a line feed. If it cannot be written whole, none of it stays.
  void append(std::string_view line);
  void sync() const;

 private:
  fs::path note() const { return path_.parent_path() / ("." + path_.filename().string() + ".burnish"); }
  void check_author(const Json& author) const;
  [[noreturn]] void refuse_line(std::string_view complaint) const;
  [[noreturn]] void fail(int error) const;

  fs::path path_;
  Descriptor descriptor_;
  bool is_new_ = false;
  bool is_regular_ = false;  // else a pipe or a device, which is only written to
  std::ifstream earlier_;    // open while lines may remain to be skipped
  int64_t lines_ = 0;        // read from it
  uint64_t size_ = 0;        // up to the end of the last whole line
  bool lacks_line_feed_ = false;
};

}  // namespace burnish
