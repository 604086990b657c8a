#include "data/rows/row_form.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/strings.h"
#include "data/rows/messages.h"
#include "data/rows/row_images.h"
#include "data/rows/row_templates.h"
#include "data/rows/unread_columns.h"
#include "text/chat.h"

namespace burnish {
namespace {

using Forms = std::vector<RowForm>;

// The first three of each belong together. Any other pair counts only in a row that has none of those.
constexpr size_t kUsualPairs = 3;
constexpr std::array kPromptNames = {"prompt", "instruction", "question", "query", "problem", "input"};
constexpr std::array kCompletionNames = {"completion", "output", "answer",    "response",
                                         "solution",   "target", "tool_calls"};
constexpr std::array kPairNames = {"prompt and completion", "Alpaca", "question and answer"};
constexpr std::array kConversationNames = {"messages", "conversations", "conversation"};

bool holds_messages(const Json& value) { return value.is_array() && !value.empty() && value[0].is_object(); }

bool is_sharegpt(const Json& value) { return holds_messages(value) && !text_field(value[0], "from").empty(); }

class FormRecognizer {
 public:
  FormRecognizer(const Columns& columns, const DataOptions& options, bool null_counts)
      : columns_(columns), row_(columns.row()), options_(options), null_counts_(null_counts) {}

  // Ids leave nothing to decide. Responses come before plain text, which is often only a rendering of them.
  Forms candidates() const {
    if (options_.prompt_column || options_.completion_column) return named_exchanges();
    if (options_.rules == RowRules::kTrl) {
      if (std::optional<RowForm> form = in_trls_order()) return {std::move(*form)};
    }
    if (options_.text_column) return {whole(named("data.text_column", *options_.text_column))};
    if (const std::string ids = find("input_ids"); !ids.empty()) return {tokens(ids)};

    Forms forms;
    for (size_t i = 0; i < kUsualPairs; ++i)
      add_exchange(find(kPromptNames[i]), find(kCompletionNames[i]), forms);
    for (const std::string& column : conversations()) add_conversation(column, forms);
    if (forms.empty()) add_exchanges(found(kPromptNames, 0), found(kCompletionNames, 0), forms);
    if (forms.empty() && !find("tools").empty())
      add_exchanges(found(kPromptNames, 0), {find("answers")}, forms);  // xLAM's
    if (const std::string segments = find("segments"); forms.empty() && is_segments(segments))
      forms.push_back({.kind = RowForm::Kind::kSegments, .name = "segments", .main = segments});
    if (const std::string text = find("text"); forms.empty() && !text.empty()) forms.push_back(whole(text));
    return forms;
  }

  // Prompts for reinforcement learning, which have nothing to train. Only a list of messages counts: a text
  // without its answer is far more likely a row with a misspelled or missing column.
  Forms unanswered() const {
    const std::string prompt =
        options_.completion_column ? "" : find(options_.prompt_column.value_or("prompt"));
    if (prompt.empty() || !row_[prompt].is_array()) return {};
    return {exchange(prompt, "")};
  }

  // A conversation comes before a bare prompt, which is often only its first message.
  Forms prompt_candidates() const {
    if (options_.text_column) return {whole(named("data.text_column", *options_.text_column))};
    if (options_.prompt_column) return {exchange(named("data.prompt_column", *options_.prompt_column), "")};
    const std::string prompt = find("prompt");
    if (options_.rules == RowRules::kTrl && !prompt.empty()) return {exchange(prompt, "")};
    if (const std::string ids = find("input_ids"); !ids.empty()) return {tokens(ids)};
    if (const std::vector<std::string> chats = conversations(); !chats.empty())
      return {conversation(chats[0])};
    if (!prompt.empty()) return {exchange(prompt, "")};
    Forms forms;
    for (const std::string& column : found(kPromptNames, kUsualPairs)) forms.push_back(exchange(column, ""));
    // Beside text alone, a column such as "query" may be metadata. Beside an answer, it is the prompt.
    const std::string text = find("text");
    const bool is_usual = !find("instruction").empty() || !find("question").empty();
    if (!text.empty() && !is_usual && found(kCompletionNames, 0).empty()) forms.clear();
    if (forms.empty() && !text.empty()) forms.push_back(whole(text));
    return forms;
  }

 private:
  std::string find(std::string_view name) const { return columns_.find(name, null_counts_); }

  // The row's columns among `names`. Any among the first `preferred` rule out the others.
  std::vector<std::string> found(std::span<const char* const> names, size_t preferred) const {
    std::vector<std::string> columns;
    for (size_t i = 0; i < names.size(); ++i) {
      // An input is the prompt only where nothing else is.
      if (!columns.empty() && (i == preferred || names[i] == std::string_view("input"))) break;
      if (std::string column = find(names[i]); !column.empty()) columns.push_back(std::move(column));
    }
    return columns;
  }

  // "conversation" is also a usual name for an id or a transcript.
  std::vector<std::string> conversations() const {
    std::vector<std::string> columns = found(kConversationNames, 2);
    std::erase_if(columns, [&](const std::string& column) {
      return same_column(column, "conversation") && !row_[column].is_array() &&
             !text_field(row_, column.c_str()).starts_with("[{");
    });
    return columns;
  }

  std::string named(std::string_view key, const std::string& name) const {
    if (std::string column = columns_.find(name, true); !column.empty()) return column;
    throw InputError(Message{fmt::format("{} is \"{}\", but the row has no such column. Its columns: {}",
                                         spelled(key), excerpt(name), list_columns(row_)),
                             std::string(key)});
  }

  // To TRL, `conversations` is a conversation only in ShareGPT's spelling, and the text comes last.
  std::optional<RowForm> in_trls_order() const {
    if (const std::string ids = find("input_ids"); !ids.empty()) return tokens(ids);
    if (!find("prompt").empty() && !find("completion").empty())
      return exchange(find("prompt"), find("completion"));
    const std::vector<std::string> chats = conversations();
    for (const std::string& column : chats) {
      if (same_column(column, "messages") ? !holds_messages(row_[column]) : !is_sharegpt(row_[column]))
        continue;
      Forms forms;
      add_conversation(column, forms);
      return forms.front();
    }
    if (const std::string text = find(options_.text_column.value_or("text")); !text.empty())
      return whole(text);
    return options_.text_column && !chats.empty() ? std::optional(conversation(chats[0])) : std::nullopt;
  }

  bool is_segments(const std::string& column) const {
    return !column.empty() && holds_messages(row_[column]) && row_[column][0].contains("label");
  }

  RowForm tokens(const std::string& column) const {
    RowForm form{.kind = RowForm::Kind::kTokens,
                 .name = "token ids",
                 .main = column,
                 .labels = columns_.find("labels"),
                 .attention_mask = columns_.find("attention_mask"),
                 .boundaries = columns_.find_filled({"seq_lengths", "position_ids"})};
    // As in TRL, labels leave the masks nothing to say.
    for (const std::string_view name : {"completion_mask", "assistant_masks", "loss_mask"}) {
      const std::string mask = columns_.find(name);
      const bool is_overruled = name == "completion_mask" && options_.train_on == TrainOn::kAll;
      if (!mask.empty() && form.labels.empty() && !is_overruled) form.loss_masks.push_back(mask);
    }
    return form;
  }

  RowForm with_chat_columns(RowForm form) const {
    form.system = columns_.find_filled({"system", "system_prompt", "system_message"});
    form.history = columns_.find_filled({"history", "chat_history"});
    form.tools = columns_.find_filled({"tools", "functions"});
    form.variables = columns_.find_filled({"chat_template_kwargs"});
    for (std::string* extra : {&form.system, &form.history, &form.tools, &form.reasoning}) {
      if (*extra == form.main || *extra == form.completion) extra->clear();
    }
    std::erase_if(form.inputs, [&](const std::string& input) {
      return input.empty() || input == form.main || input == form.completion;
    });
    return form;
  }

  RowForm conversation(const std::string& column) const {
    return with_chat_columns({.kind = RowForm::Kind::kConversation,
                              .name = is_sharegpt(row_[column]) ? "ShareGPT" : "messages",
                              .main = column,
                              .documents = columns_.find_filled({"documents"})});
  }

  RowForm whole(const std::string& column) const {
    if (holds_messages(row_[column]) || holds_alternating_texts(row_[column])) return conversation(column);
    return {.kind = RowForm::Kind::kText, .name = "plain text", .main = column};
  }

  // A key that names the prompt, or the completion, says that nothing else belongs to it.
  RowForm exchange(const std::string& prompt, const std::string& completion) const {
    RowForm form{.kind = RowForm::Kind::kExchange,
                 .name = completion.empty() ? "prompts" : kPairNames[0],
                 .main = prompt,
                 .completion = completion};
    for (size_t i = 1; i < kUsualPairs && !completion.empty() && !options_.prompt_column; ++i) {
      if (same_column(prompt, kPromptNames[i])) form.name = kPairNames[i];
    }
    if (same_column(prompt, "instruction") || !options_.prompt_column)
      form.inputs.push_back(columns_.find("input"));
    if (!options_.prompt_column) form.inputs.push_back(find_context(columns_));
    if (!completion.empty() && !options_.completion_column) form.reasoning = find_reasoning(columns_);
    return with_chat_columns(std::move(form));
  }

  void add_exchange(const std::string& prompt, const std::string& completion, Forms& forms) const {
    if (!prompt.empty() && !completion.empty() && prompt != completion)
      forms.push_back(exchange(prompt, completion));
  }

  void add_exchanges(const std::vector<std::string>& prompts, const std::vector<std::string>& completions,
                     Forms& forms) const {
    for (const std::string& prompt : prompts) {
      for (const std::string& completion : completions) add_exchange(prompt, completion, forms);
    }
  }

  // One that ends with a question may have its answer in a column.
  void add_conversation(const std::string& column, Forms& forms) const {
    const size_t before = forms.size();
    if (ends_with_question(row_[column])) add_exchanges({column}, found(kCompletionNames, 0), forms);
    if (forms.size() == before) forms.push_back(conversation(column));
  }

  // One key is enough if the other half has a usual name.
  Forms named_exchanges() const {
    std::vector<std::string> prompts = found(kPromptNames, kUsualPairs);
    std::vector<std::string> completions = found(kCompletionNames, kUsualPairs);
    if (options_.completion_column)
      completions = {named("data.completion_column", *options_.completion_column)};
    if (options_.prompt_column) {
      prompts = {named("data.prompt_column", *options_.prompt_column)};
    } else if (prompts.empty()) {
      prompts = conversations();
    } else if (options_.rules == RowRules::kTrl && !find("prompt").empty()) {
      prompts = {find("prompt")};  // a script often leaves the columns that it made the prompt from
    }
    Forms forms;
    add_exchanges(prompts, completions, forms);
    // Pairs of preferences may hold whole conversations.
    if (prompts.empty() && options_.completion_column && !row_[completions[0]].is_null())
      forms.push_back(whole(completions[0]));
    std::erase_if(forms, [](const RowForm& form) { return form.kind == RowForm::Kind::kText; });
    return forms;
  }

  const Columns& columns_;
  const Json& row_;
  const DataOptions& options_;
  bool null_counts_;
};

[[noreturn]] void refuse_ambiguous(const Json& row, const Forms& forms) {
  std::vector<std::string> choices;
  choices.reserve(forms.size());
  for (const RowForm& form : forms) {
    choices.push_back(form.kind == RowForm::Kind::kExchange
                          ? column_override("data.prompt_column", form.main) + ' ' +
                                column_override("data.completion_column", form.completion)
                          : column_override("data.text_column", form.main));
  }
  throw InputError("the row can be read in several ways. Its columns: {}. Choose with {}", list_columns(row),
                   join(choices, ", or "));
}

[[noreturn]] void refuse_unknown(const Json& row) {
  std::string hint;
  for (size_t i = 0; i < kUsualPairs; ++i) {
    if (row.contains(kPromptNames[i]))
      hint = fmt::format(" It has \"{}\" but no \"{}\".", kPromptNames[i], kCompletionNames[i]);
  }
  for (const auto& column : row.items()) {
    if (!hint.empty() || !holds_messages(column.value())) continue;
    hint = column.value()[0].contains("role") || is_sharegpt(column.value())
               ? fmt::format(" For its conversation: {}.", column_override("data.text_column", column.key()))
               : fmt::format(" If \"{}\" holds the rows, save that list alone as the file.",
                             excerpt(column.key()));
  }
  if (hint.empty() && row.size() == 2 && has_pictures(row)) {
    const std::string& answer = (row.begin().key() == "images" ? std::next(row.begin()) : row.begin()).key();
    hint = phrase(" To ask the same of every image: '@data.prompt_template=QUESTION' {}.",
                  column_override("data.completion_column", answer));
  } else if (hint.empty() && row.size() == 2 && !row.contains("system")) {
    hint = fmt::format(" If the first asks and the second answers: {} {}.",
                       column_override("data.prompt_column", row.begin().key()),
                       column_override("data.completion_column", std::next(row.begin()).key()));
  }
  throw UnknownForm(
      "the row has no known form. Its columns: {}.{} Set @data.prompt_column and @data.completion_column, or "
      "@data.text_column, or the templates of the same names; or name the columns text, messages, "
      "conversations, input_ids, prompt and completion, instruction and output, or question and answer",
      list_columns(row), hint);
}

}  // namespace

std::vector<std::string> RowForm::used_columns() const {
  std::vector<std::string> used = {system, history, main};
  used.insert(used.end(), inputs.begin(), inputs.end());
  used.insert(used.end(), {documents, reasoning, completion, labels, attention_mask});
  used.insert(used.end(), loss_masks.begin(), loss_masks.end());
  used.insert(used.end(), {boundaries, tools, variables, images});
  std::erase(used, "");
  return used;
}

RowForm recognize_form(const Columns& columns, const DataOptions& options) {
  // If only nulls make a form, its reader names them.
  Forms forms = FormRecognizer(columns, options, false).candidates();
  if (forms.size() != 1) refuse_preferences(columns, options);
  if (forms.empty()) forms = FormRecognizer(columns, options, true).candidates();
  if (forms.empty()) forms = FormRecognizer(columns, options, false).unanswered();
  if (forms.empty()) refuse_unknown(columns.row());
  if (forms.size() > 1) refuse_ambiguous(columns.row(), forms);
  return std::move(forms.front());
}

RowForm recognize_prompt_form(const Columns& columns, const DataOptions& options) {
  Forms forms = FormRecognizer(columns, options, false).prompt_candidates();
  if (forms.empty()) forms = FormRecognizer(columns, options, true).prompt_candidates();
  if (forms.size() == 1) return std::move(forms.front());
  if (!forms.empty()) {
    throw InputError("the row has two prompts. Choose with {}, or {}",
                     column_override("data.prompt_column", forms[0].main),
                     column_override("data.prompt_column", forms[1].main));
  }
  throw InputError(
      "the row has no prompt. Its columns: {}. Set @data.prompt_column, or name the column prompt, messages, "
      "conversations, instruction, question, input_ids or text",
      list_columns(columns.row()));
}

std::string describe_form(const RowForm& form, const Json& row, std::string_view others) {
  const std::vector<std::string> used = form.used_columns();
  std::vector<std::string> unused;
  for (const auto& [name, value] : row.get_ref<const Json::object_t&>()) {
    if (!is_blank(value) && std::ranges::count(used, name) == 0) unused.push_back(name);
  }
  std::ranges::sort(unused);
  return fmt::format("{} (column{} {}{})", form.name, used.size() == 1 ? "" : "s", list_column_names(used),
                     unused.empty() ? "" : fmt::format("; {}: {}", others, list_column_names(unused)));
}

bool ends_with_question(const Json& messages) {
  return holds_messages(messages) &&
         (role_of(messages.back()) == "user" || text_field(messages.back(), "from") == "human");
}

bool is_usual_column(std::string_view name) {
  constexpr std::array kOthers = {"text",  "messages", "conversations", "input_ids", "labels",  "system",
                                  "tools", "history",  "context",       "chosen",    "rejected"};
  const auto is_it = [&](const char* usual) { return same_column(name, usual); };
  return is_usual_completion(name) || std::ranges::any_of(kOthers, is_it) ||
         std::ranges::any_of(kPromptNames, is_it);
}

bool is_usual_completion(std::string_view name) {
  return std::ranges::any_of(kCompletionNames, [&](const char* usual) { return same_column(name, usual); });
}

HeaderHint header_hint(const DataOptions& options) {
  return [options, templates = RowTemplates(options)](std::string_view cell) {
    for (const auto* column : {&options.text_column, &options.prompt_column, &options.completion_column}) {
      if (*column && same_column(cell, **column)) return 2;
    }
    if (templates.reads(cell)) return 2;
    return is_usual_column(cell) ? 1 : 0;
  };
}

}  // namespace burnish
