#pragma once

#include <map>
#include <span>
#include <string_view>
#include <utility>

#include "text/jinja/sandbox.h"

namespace burnish::jinja {

using ByteRange = std::pair<size_t, size_t>;  // its begin and its end

// What the template, a macro or a `set` block has written, and the parts of it that `generation` wrote.
struct Output {
  explicit Output(Sandbox& sandbox) : text(sandbox), generated(sandbox) {}

  Text text;
  Builder<ByteRange> generated;
};

// Follows generated text out of a macro or a `set` block, to where it is printed. The text is known by its
// address, which survives being assigned, trimmed and sliced.
class GenerationTracker {
 public:
  // Turns an output into a string.
  std::string_view capture(const Output& output);
  void write(Output& output, std::string_view text);
  // Throws if generated text was lost track of, rather than let the loss mask be wrong.
  void check_all_written() const;

 private:
  struct Mark {
    size_t size;
    bool written = false;
  };

  std::map<uintptr_t, Mark> marks_;  // by the address of the end
};

}  // namespace burnish::jinja
