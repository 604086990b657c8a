#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "base/json.h"

namespace burnish {

// Reads values from the middle of a text, as chat templates and models write them: JSON, Python's literals,
// and objects with bare keys. A call that fails leaves the reader where the fault is.
class LiteralReader {
 public:
  // `quote` is a further way to begin and end a string, within which nothing is escaped.
  explicit LiteralReader(std::string_view text, std::string_view quote = {}) : rest_(text), quote_(quote) {}

  std::optional<Json> value() { return value_at_depth(0); }
  // Of a function or an argument. Empty if there is none.
  std::string_view name();
  // Passes over `word`, if it comes next after any white space.
  bool take(std::string_view word);

  std::string_view rest() const { return rest_; }

 protected:
  std::string_view rest_;

 private:
  std::optional<Json> value_at_depth(int depth);
  std::optional<Json> list(std::string_view closing, int depth);
  std::optional<Json> object(int depth);
  std::optional<std::string> string();
  std::optional<Json> word();

  std::string_view quote_;
};

// The value that is the whole of `text`, if it is one.
std::optional<Json> read_literal(std::string_view text);

}  // namespace burnish
