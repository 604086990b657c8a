#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "formats/compression.h"
#include "formats/rows.h"

namespace burnish {

// Lines end with LF, CRLF or CR.
int64_t count_line_ends(std::string_view text);

// The length of the first line, with its end. Nothing if that depends on what follows `text`.
std::optional<size_t> line_length(std::string_view text, bool is_all);

// Why `text`, which begins on `line`, is not UTF-8, and what to do. Nothing if it is.
std::optional<std::string> encoding_fault(std::string_view text, int64_t line);

// A file's text as UTF-8, through a window that moves forward. The encoding is the one that a byte order
// mark shows, else the one named, else UTF-8, or with a warning uchardet's guess. UTF-8 is passed on
// unchecked, so that a stray byte spoils only its row.
class TextStream {
 public:
  explicit TextStream(ByteStream bytes, const std::optional<std::string>& encoding = {}, Log log = {});

  const fs::path& path() const { return bytes_.path(); }
  double share() const { return bytes_.share(); }
  // Where the window begins, from 1.
  int64_t line() const { return line_; }
  // "data.jsonl, row 3 (line 4)"
  std::string place(int64_t row, int64_t line) const;

  // At least `wanted` bytes, unless the file ends first. They last until the next call of this or of scan().
  std::string_view ahead(size_t wanted);
  void skip(size_t bytes);

  // Shows `find(text, is_all)` more and more until it returns something, which it must once it has all.
  // Nothing if that takes more than a row may hold.
  template <typename Find>
  auto scan(const Find& find) -> decltype(find("", true)) {
    for (size_t wanted = 1; wanted <= kMaxRowBytes + 1;) {
      const std::string_view text = ahead(wanted);
      if (auto found = find(text, text.size() < wanted)) return found;
      wanted = std::max(text.size() + 1, std::min(2 * text.size(), kMaxRowBytes + 1));
    }
    return std::nullopt;
  }

 private:
  enum class Basis : uint8_t { kOnlyAscii, kGuessed, kKnown };

  bool read_piece();
  void convert_from(const std::string& encoding);
  void guess_encoding();
  void convert(bool is_last);
  [[noreturn]] void refuse_encoding(std::string_view cause, std::string_view before) const;

  ByteStream bytes_;
  Log log_;
  Basis basis_ = Basis::kKnown;
  std::string encoding_;
  std::shared_ptr<void> converter_;  // none for UTF-8
  std::string raw_;                  // read, and not yet converted
  std::string text_;
  size_t cursor_ = 0;  // the window's start in text_
  int64_t line_ = 1;
  bool after_return_ = false;  // so a line feed that follows ends no further line
};

// All of a small file that a user wrote, read as above. It must be text.
std::string read_users_text(const fs::path& path);

}  // namespace burnish
