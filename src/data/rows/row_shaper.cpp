#include "data/rows/row_shaper.h"

#include <algorithm>

#include "base/error.h"
#include "base/strings.h"
#include "data/rows/row_images.h"
#include "data/rows/unread_columns.h"
#include "text/chat.h"

namespace burnish {
namespace {

// A prompt or a completion may also be text that only begins like a list.
bool holds_list_as_text(const ShapedRow& shaped, const std::string& column) {
  const std::string_view text = trim(text_field(shaped.row(), column.c_str()));
  if (column.empty() || !text.starts_with('[') || shaped.form.kind == RowForm::Kind::kText) return false;
  if (shaped.form.kind != RowForm::Kind::kExchange) return true;
  if (!text.starts_with("[{")) return false;
  const Json list = Json::parse(text, nullptr, false);
  return list.is_array() && std::all_of(list.begin(), list.end(), [](const Json& message) {
           return !role_of(message).empty() && (message.contains("content") || calls_tools(message));
         });
}

ShapedRow shape_by(const RowTemplates& templates, const Json& row, bool with_completion) {
  if (!row.is_object()) throw InputError("a row must be an object, but this is {}", describe_value(row));
  const DataOptions& options = templates.columns();
  ShapedRow shaped{&row};
  if (!templates.empty()) shaped.rewritten = templates.apply(row, with_completion);
  std::optional<Columns> columns;
  const auto recognize = [&] {
    columns.emplace(shaped.row(), options.ignored_columns);
    shaped.form =
        with_completion ? recognize_form(*columns, options) : recognize_prompt_form(*columns, options);
  };
  recognize();
  for (const std::string& column : {shaped.form.main, shaped.form.completion}) {
    if (!holds_list_as_text(shaped, column)) continue;
    if (!shaped.rewritten) shaped.rewritten = row;
    (*shaped.rewritten)[column] = parsed_if_text(shaped.row()[column], column_place(column));
    recognize();  // the messages may turn out to be ShareGPT's
  }
  if (has_pictures(row)) shaped.form.images = "images";
  if (with_completion)
    shaped.is_left_out = !check_unread_answers(*columns, shaped.form, options, shaped.remarks);
  check_unread_inputs(*columns, shaped.form, options, shaped.remarks);
  return shaped;
}

}  // namespace

RowShaper::RowShaper(const DataOptions& options) : templates_(options) {
  if (!options.prompt_is_recorded && !options.completion_is_recorded) return;
  DataOptions own = options;
  if (options.prompt_is_recorded)
    own.text_column = own.text_template = own.prompt_column = own.prompt_template = std::nullopt;
  if (options.completion_is_recorded) own.completion_column = own.completion_template = std::nullopt;
  unrecorded_.emplace(own);
}

bool RowShaper::bypasses_record(const Json& row) const {
  const DataOptions& options = templates_.columns();
  return std::ranges::any_of(std::array{"input_ids", "messages", "conversations"}, [&](const char* column) {
    return row.contains(column) && !row[column].is_null() && !templates_.reads(column) &&
           options.prompt_column != column && options.text_column != column;
  });
}

// A prompt under a usual name is treated as one that the user has typed.
ShapedRow RowShaper::shape_without_record(const Json& row, bool with_completion) const {
  ShapedRow shaped = shape_by(*unrecorded_, row, with_completion);
  const DataOptions& options = templates_.columns();
  if (!options.prompt_is_recorded || !options.prompt_template || !shaped.row()[shaped.form.main].is_string())
    return shaped;
  if (const auto filled = fill_prompt_template(*options.prompt_template, shaped.row()[shaped.form.main])) {
    if (!shaped.rewritten) shaped.rewritten = row;
    (*shaped.rewritten)[shaped.form.main] = *filled;
  } else {
    shaped.remarks.emplace_back(
        phrase("the prompt is taken as it is: the adapter's @data.prompt_template needs columns that the row "
               "lacks"));
  }
  return shaped;
}

ShapedRow RowShaper::shape(const Json& row, bool with_completion) const {
  if (!unrecorded_) return shape_by(templates_, row, with_completion);
  if (bypasses_record(row)) return shape_by(*unrecorded_, row, with_completion);
  try {
    return shape_by(templates_, row, with_completion);
  } catch (const InputError&) {
    const std::exception_ptr first = std::current_exception();
    try {
      if (ShapedRow shaped = shape_without_record(row, with_completion); shaped.form.is_chat()) return shaped;
    } catch (const InputError&) {
      std::rethrow_exception(first);
    }
    throw;
  }
}

bool RowShaper::is_prompt(const Json& row) const {
  const RowUse use = templates_.columns().use;
  if (use != RowUse::kAnswersOrPrompts) return use == RowUse::kPrompts;
  try {
    const ShapedRow shaped = for_training(row);
    const RowForm& form = shaped.form;
    if (form.kind == RowForm::Kind::kExchange)
      return form.completion.empty() || is_blank(shaped.row()[form.completion]);
    return form.kind == RowForm::Kind::kConversation && ends_with_question(shaped.row()[form.main]);
  } catch (const UnknownForm&) {
    return true;
  }
}

const RowTemplates& RowShaper::templates_for_answer(const Json& row) const {
  if (!unrecorded_) return templates_;
  try {
    if (bypasses_record(row)) return *unrecorded_;
    const Json shaped = templates_.apply(row, true);
    const std::optional<std::string>& column = templates_.columns().completion_column;
    return !column || !Columns(shaped, {}).find(*column, true).empty() ? templates_ : *unrecorded_;
  } catch (const InputError&) {
    return *unrecorded_;
  }
}

}  // namespace burnish
