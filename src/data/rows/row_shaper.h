#pragma once

#include <optional>

#include "data/rows/row_form.h"
#include "data/rows/row_templates.h"

namespace burnish {

// A row and its form. It refers to the row as it was read, unless that had to be rewritten.
struct ShapedRow {
  const Json* original = nullptr;
  std::optional<Json> rewritten;
  RowForm form;
  std::vector<std::string> remarks;
  bool is_left_out = false;  // by its label

  const Json& row() const { return rewritten ? *rewritten : *original; }
};

// Brings a row into one of the forms: it applies the user's templates, parses the lists that a table holds as
// JSON text, and checks the columns that are left over. Threads may share it.
class RowShaper {
 public:
  explicit RowShaper(const DataOptions& options);

  ShapedRow for_training(const Json& row) const { return shape(row, true); }
  ShapedRow for_answering(const Json& row) const { return shape(row, false); }
  // Whether the options have this row answered by the model, in training.
  bool is_prompt(const Json& row) const;
  // Those by which the row's right answer is found.
  const RowTemplates& templates_for_answer(const Json& row) const;

 private:
  ShapedRow shape(const Json& row, bool with_completion) const;
  ShapedRow shape_without_record(const Json& row, bool with_completion) const;
  bool bypasses_record(const Json& row) const;

  RowTemplates templates_;
  std::optional<RowTemplates> unrecorded_;  // without the keys that are the adapter's, if any is
};

}  // namespace burnish
