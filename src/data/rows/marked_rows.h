#pragma once

// Rows with one answer, and a label that says whether it is good.

#include "data/example.h"
#include "data/rows/row_shaper.h"

namespace burnish {

struct MarkedRow {
  Mark mark = Mark::kNone;
  std::optional<ShapedRow> shaped;  // absent for prompt_ids and completion_ids
  std::string form;                 // in words
};

// Threads may share it.
class MarkShaper {
 public:
  explicit MarkShaper(const DataOptions& options);

  // Nothing unless the options have this row read as a marked answer.
  std::optional<MarkedRow> shape(const Json& row) const;

 private:
  bool looks_marked(const Json& row) const;

  DataOptions options_;
  RowShaper shaper_;  // which leaves the label alone
};

}  // namespace burnish
