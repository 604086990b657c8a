#include "data/rows/marked_rows.h"

#include "base/error.h"
#include "base/strings.h"
#include "data/rows/unread_columns.h"

namespace burnish {
namespace {

// TRL's name, and LLaMA-Factory's. Where a row has both, the label is something else.
std::string find_mark(const Columns& columns) { return columns.find_filled({"kto_tag", "label"}); }

Mark mark_in(const Columns& columns) {
  const std::string column = find_mark(columns);
  if (const std::string empty = columns.find("label"); column.empty() && !empty.empty())
    throw InputError("{} is empty. Give true for a good answer, and false for a bad one",
                     column_place(empty));
  if (column.empty()) {
    throw InputError(
        "the row has no label. Its columns: {}. Give each answer a label of true or false, or give pairs of "
        "chosen and rejected",
        list_columns(columns.row()));
  }
  const Json& value = columns.row()[column];
  if (const std::optional<bool> is_good = truth_of(value))
    return *is_good ? Mark::kDesirable : Mark::kUndesirable;
  throw InputError("{} is {}. Give true or 1 for a good answer, and false or 0 for a bad one",
                   column_place(column), excerpt(dump_json(value)));
}

DataOptions with_labels_left_alone(DataOptions options) {
  options.undesirable = Undesirable::kTrain;
  return options;
}

}  // namespace

MarkShaper::MarkShaper(const DataOptions& options)
    : options_(options), shaper_(with_labels_left_alone(options)) {}

// A label of 0 or 1 is more often a class than a verdict.
bool MarkShaper::looks_marked(const Json& row) const {
  if (options_.undesirable != Undesirable::kStop || !row.is_object()) return false;
  const Columns columns(row, options_.ignored_columns);
  const std::string column = find_mark(columns);
  if (column.empty() || !truth_of(row[column])) return false;
  if (!columns.find("completion_ids").empty()) return true;
  const std::string text = ascii_lower(trim(as_text(row[column])));
  if (same_column(column, "label") && text != "true" && text != "false") return false;
  const RowForm form = shaper_.for_training(row).form;
  return form.is_chat() && form.completion != column;
}

std::optional<MarkedRow> MarkShaper::shape(const Json& row) const {
  if (options_.use == RowUse::kAsGiven ? !looks_marked(row) : options_.use != RowUse::kMarked)
    return std::nullopt;
  if (!row.is_object()) throw InputError("a row must be an object, but this is {}", describe_value(row));
  const Columns columns(row, options_.ignored_columns);
  const Mark mark = mark_in(columns);
  if (!columns.find("completion_ids").empty())
    return MarkedRow{mark, std::nullopt, "marked token ids (columns prompt_ids, completion_ids, label)"};

  ShapedRow shaped = shaper_.for_training(row);
  if (!shaped.form.is_chat() && shaped.form.labels.empty() && shaped.form.loss_masks.empty()) {
    throw InputError(
        "nothing in {} tells the answer from its prompt. Give a prompt and a completion, or messages",
        column_place(shaped.form.main));
  }
  shaped.form.history_is_context = true;
  RowForm listed = shaped.form;
  listed.name = "marked answers";
  listed.loss_masks.push_back(find_mark(columns));
  std::string form = describe_form(listed, shaped.row());
  return MarkedRow{mark, std::move(shaped), std::move(form)};
}

}  // namespace burnish
