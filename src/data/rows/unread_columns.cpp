#include "data/rows/unread_columns.h"

#include <algorithm>

#include "base/error.h"
#include "base/strings.h"
#include "data/rows/image_values.h"

namespace burnish {
namespace {

bool is_unread(const std::string& column, const RowForm& form) {
  return !column.empty() && std::ranges::count(form.used_columns(), column) == 0;
}

bool names_columns(const DataOptions& options) {
  return options.text_column || options.prompt_column || options.completion_column;
}

// Whether the prompt has the column's text, or the text of each of its items.
bool is_quoted_in(const Json& value, const Json& prompt) {
  if (value.is_structured())
    return std::all_of(value.begin(), value.end(),
                       [&](const Json& item) { return is_quoted_in(item, prompt); });
  const std::string text = as_text(value);
  if (prompt.is_string()) return prompt.get_ref<const std::string&>().find(trim(text)) != std::string::npos;
  return prompt.is_structured() && std::any_of(prompt.begin(), prompt.end(),
                                               [&](const Json& part) { return is_quoted_in(value, part); });
}

// TRL's KTO has `label`, and LLaMA-Factory's `kto_tag`. A label of 0 or "no" is more often a class than a
// verdict, unless the user has said otherwise.
std::string find_bad_label(const Columns& columns, bool zero_is_bad) {
  for (const std::string_view name : {"label", "kto_tag"}) {
    std::string column = columns.find(name);
    if (column.empty()) continue;
    const Json& value = columns.row()[column];
    if (truth_of(value) == false &&
        (zero_is_bad || name == "kto_tag" || ascii_lower(trim(as_text(value))) == "false"))
      return column;
  }
  return "";
}

void check_text_labels(const Columns& columns, const RowForm& form, const DataOptions& options,
                       std::vector<std::string>& remarks) {
  const std::string label = columns.find_filled(
      {"label_text", "label_name", "category", "intent", "sentiment", "emotion", "class", "label", "labels",
       "completion", "output", "answer", "response", "target", "summary", "translation"});
  if (label.empty() || names_columns(options) || options.is_of_a_stored_run) return;
  const std::string keys = fmt::format("{} {}", column_override("data.prompt_column", form.main),
                                       column_override("data.completion_column", label));
  if (options.rules == RowRules::kTrl) {
    remarks.push_back(fmt::format("only the text is trained, as in TRL, and not {}. To predict that: {}",
                                  column_place(label), keys));
    return;
  }
  throw InputError(
      "{} may be the answer to {}, or only metadata. To learn to give it, as a classifier does: {}. To train "
      "on the text alone: {}",
      column_place(label), column_place(form.main), keys, column_override("data.text_column", form.main));
}

void refuse_unread_images(const Columns& columns, const RowForm& form, const DataOptions& options) {
  if (options.why_no_images || !options.image_column || !form.images.empty() ||
      options.rules == RowRules::kTrl)
    return;
  if (const std::string column = likely_image_column(columns, form.used_columns()); !column.empty())
    throw InputError("{} seems to hold an image. To show it to the model, set {}; to go on without it, {}",
                     column_place(column), column_override("data.image_column", column),
                     column_override("data.ignore_columns", column));
}

}  // namespace

std::optional<bool> truth_of(const Json& value) {
  const std::string text = ascii_lower(trim(as_text(value)));
  if (text == "true" || text == "yes" || text == "1" || text == "1.0") return true;
  if (text == "false" || text == "no" || text == "0" || text == "0.0") return false;
  return std::nullopt;
}

bool is_skipped_as_bad(const Columns& columns, const RowForm& form, const DataOptions& options,
                       std::vector<std::string>& remarks) {
  const std::string label = options.undesirable == Undesirable::kSkip ? find_bad_label(columns, true) : "";
  if (!is_unread(label, form) || same_column(label, options.completion_column.value_or(""))) return false;
  remarks.push_back(fmt::format("{} marks the answer as bad, so the row is left out", column_place(label)));
  return true;
}

std::string find_context(const Columns& columns) {
  return columns.find_filled({"context", "contexts", "passage", "passages", "document", "documents"});
}

// One word, such as Nemotron's "on", is a setting and no reasoning.
std::string find_reasoning(const Columns& columns) {
  std::string column =
      columns.find_filled({"reasoning_content", "reasoning", "thinking", "complex_cot", "cot"});
  const std::string_view text = trim(text_field(columns.row(), column.c_str()));
  return std::ranges::all_of(text, [](unsigned char c) { return std::isalpha(c) != 0; }) ? "" : column;
}

// An empty answer is an answer too. A boolean is the flag of some review.
std::string find_rejected(const Columns& columns) {
  for (const std::string_view name :
       {"rejected", "rejected_response", "rejected_messages", "response_rejected", "non_preferred_output"}) {
    std::string column = columns.find(name);
    if (!column.empty() && !columns.row()[column].is_boolean()) return column;
  }
  return "";
}

std::string find_chosen(const Columns& columns) {
  for (const std::string_view name :
       {"chosen", "chosen_response", "response_chosen", "preferred_output", "response"}) {
    if (std::string column = columns.find(name); !column.empty()) return column;
  }
  return "";
}

void refuse_preferences(const Columns& columns, const DataOptions& options) {
  const std::string worse = find_rejected(columns);
  if (worse.empty() || options.completion_column || options.is_of_a_stored_run ||
      (options.text_column && options.rules != RowRules::kTrl))
    return;
  const Json& value = columns.row()[worse];
  if (is_blank(value) || value.is_number()) return;  // more likely the flag of some review
  const std::string better = find_chosen(columns);
  const std::string messages = columns.find_filled({"messages", "conversations"});
  const bool has_prompt =
      !columns.find_filled({"prompt", "instruction", "question", "query", "input"}).empty() ||
      !messages.empty();
  const std::string key = better.empty() && !messages.empty()
                              ? column_override("data.text_column", messages)
                              : column_override(has_prompt ? "data.completion_column" : "data.text_column",
                                                better.empty() ? "COLUMN" : better);
  throw InputError(
      "{} has a rejected answer, so the row is a preference pair. `burnish dpo`, or Python's DPOTrainer, "
      "learns from both answers. To train on one alone, pick it with {}",
      column_place(worse), key);
}

void check_unread_inputs(const Columns& columns, const RowForm& form, const DataOptions& options,
                         std::vector<std::string>& remarks) {
  if (!form.is_chat()) return;
  for (const std::string& media : {columns.find_filled({"images", "image"}),
                                   columns.find_filled({"videos", "video", "audios", "audio"})}) {
    if (!is_unread(media, form) || options.is_of_a_stored_run) continue;
    const bool is_of_images = same_column(media, "images") || same_column(media, "image");
    if (is_of_images && !options.image_column) continue;
    throw InputError("{}: {}. To go on without what it holds, set {}", column_place(media),
                     is_of_images && options.why_no_images ? *options.why_no_images
                                                           : "only text and one column of images are read",
                     column_override("data.ignore_columns", media));
  }
  refuse_unread_images(columns, form, options);
  const Json& row = columns.row();
  std::vector<std::string> inputs = {find_context(columns), columns.find_filled({"choices", "options"})};
  if (form.kind == RowForm::Kind::kExchange && row[form.main].is_string()) {
    const bool has_lettered_choices =
        !columns.find_filled({"b"}).empty() && !columns.find_filled({"c"}).empty();
    if (has_lettered_choices) inputs.push_back(columns.find_filled({"a"}));
    if (!options.prompt_column)
      inputs.insert(inputs.end(), {columns.find_filled({"instruction"}), columns.find_filled({"question"})});
    // Alpaca's is only a rendering of the other columns.
    const std::string text = columns.find_filled({"text"});
    if (is_unread(text, form) && !options.prompt_template && !is_quoted_in(row[form.main], row[text]) &&
        !is_quoted_in(row[text], row[form.main]))
      remarks.push_back(
          phrase("{} is not in the prompt. If it belongs there, write it in with @data.prompt_template",
                 column_place(text)));
  }
  for (const std::string& input : inputs) {
    if (!is_unread(input, form) || options.prompt_template) continue;
    const auto has_it = [&](const std::string& used) {
      return used != form.completion && is_quoted_in(row[input], row[used]);
    };
    if (std::ranges::any_of(form.used_columns(), has_it)) continue;
    const std::string message =
        phrase("{} is not in the prompt. Write it in with @data.prompt_template, or leave it out with {}",
               column_place(input), column_override("data.ignore_columns", input));
    if (!options.prompt_column && !options.text_column && options.rules != RowRules::kTrl &&
        !options.is_of_a_stored_run)
      throw InputError("{}", message);
    remarks.push_back(message);
  }
}

bool check_unread_answers(const Columns& columns, const RowForm& form, const DataOptions& options,
                          std::vector<std::string>& remarks) {
  if (form.kind == RowForm::Kind::kText) check_text_labels(columns, form, options, remarks);
  if (!form.is_chat()) return true;
  // In TRL's own forms, the one answer to train is the row's completion or its conversation.
  if (options.rules != RowRules::kTrl ||
      (form.kind == RowForm::Kind::kExchange && !same_column(form.completion, "completion")))
    refuse_preferences(columns, options);

  const std::string solution = columns.find_filled({"solution"});
  if (is_unread(solution, form) && same_column(form.completion, "answer") && !options.completion_column)
    remarks.push_back(fmt::format("only the answer is trained. {} would train the solution",
                                  column_override("data.completion_column", solution)));

  if (options.undesirable != Undesirable::kStop) return !is_skipped_as_bad(columns, form, options, remarks);
  const std::string label = find_bad_label(columns, false);
  if (const std::string zero = find_bad_label(columns, true); label.empty() && is_unread(zero, form))
    remarks.push_back(
        phrase("{} is {}. If that marks the answer as bad, set @data.undesirable=skip, or use `burnish kto`",
               column_place(zero), as_text(columns.row()[zero])));
  if (!is_unread(label, form)) return true;
  if (options.is_of_a_stored_run) {
    remarks.push_back(column_place(label) + " marks the answer as bad, and the run trains it all the same");
    return true;
  }
  throw InputError(
      "{} marks the answer as bad, as KTO's data does, and it would be trained like a good one. "
      "`burnish kto`, or Python's KTOTrainer, learns from both kinds. "
      "@data.undesirable=skip keeps only the good answers; @data.undesirable=train is for a label that means "
      "something else",
      column_place(label));
}

}  // namespace burnish
