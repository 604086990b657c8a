#include "data/rows/chat_rows.h"

#include <algorithm>
#include <cctype>
#include <string>
#include <utility>

#include "base/error.h"
#include "base/strings.h"
#include "data/rows/messages.h"

namespace burnish {
namespace {

// Once any message of a table's column has calls, Arrow gives the user's messages null ones.
bool has_null_calls(const Json& messages) {
  return messages.is_array() && std::any_of(messages.begin(), messages.end(), [](const Json& message) {
           return role_of(message) == "user" && message.contains("tool_calls") &&
                  message["tool_calls"].is_null();
         });
}

// A list of passages has a blank line between them.
std::string input_text(const Json& value, const std::string& column) {
  if (value.is_array() && std::ranges::all_of(value, &Json::is_string))
    return join(value.get<std::vector<std::string>>(), "\n\n");
  if (!value.is_structured()) return as_text(value);
  throw InputError(
      "{} belongs in the prompt, but is {}. Write it in with @data.prompt_template, or leave it out with {}",
      column_place(column), describe_value(value), column_override("data.ignore_columns", column));
}

class ChatReader {
 public:
  ChatReader(const Json& row, const RowForm& form, std::string_view template_source)
      : row_(row), form_(form), reader_(tools_, template_source) {
    if (!form.variables.empty())
      variables_ = checked_template_variables(row[form.variables], column_place(form.variables));
    const bool wraps = form.name == "ShareGPT" || same_column(form.tools, "functions");
    if (!form.tools.empty()) {
      tools_ = read_tools(row[form.tools], wraps, column_place(form.tools));
    } else if (const Json& holder = row[form.main].is_object() ? row[form.main] : variables_;
               holder.contains("tools")) {
      tools_ = read_tools(holder["tools"], wraps, "its tools");
    }
    variables_.erase("tools");
    tools_.has_filler = tools_.has_filler || has_null_calls(row[form.main]);
  }

  RowChat read(const DataOptions& options, std::string_view template_source) && {
    if (!form_.history.empty()) read_history();
    const size_t history = messages().size();
    form_.kind == RowForm::Kind::kExchange ? read_exchange() : read_conversation();
    if (form_.history_is_context && form_.kind == RowForm::Kind::kConversation)
      make_context(0, messages().rend() - last_question());
    if (tools_.schemas.is_null()) tools_.schemas = options.tools;
    if (role_of(messages()[history]) == "system")
      std::rotate(messages().begin(), messages().begin() + history, messages().begin() + history + 1);
    add_system_message(options.system);
    link_calls_to_results(messages());
    order_results_as_calls(messages());

    RowChat read{{std::move(messages()), tools_.schemas, options.template_variables},
                 tools_.schemas,
                 reader_.has_marks};
    read.chat.variables.update(variables_);
    if (!form_.documents.empty()) add_documents(read.chat, template_source);
    if (lists_tools(text_field(read.chat.messages[0], "content"), read.tools)) read.chat.tools = nullptr;
    return read;
  }

 private:
  Json& messages() { return reader_.messages; }
  Json::reverse_iterator last_question() {
    return std::find_if(messages().rbegin(), messages().rend(),
                        [](const Json& message) { return role_of(message) == "user"; });
  }

  // Its answers are trained too, as they are in LLaMA-Factory and ms-swift.
  void read_history() {
    const Json& value = row_[form_.history];
    if (!value.is_array() && !trim(text_field(row_, form_.history.c_str())).starts_with('[')) {
      throw InputError(
          "{}: expected earlier turns, as [[question, answer], ...], found {}. If it is something else, "
          "write it in with @data.prompt_template, or leave it out with {}",
          column_place(form_.history), describe_value(value),
          column_override("data.ignore_columns", form_.history));
    }
    reader_.read(parsed_if_text(value, column_place(form_.history)), "user", column_place(form_.history));
    if (form_.history_is_context) make_context(0, messages().size());
  }

  void read_conversation() {
    if (!row_[form_.main].is_array()) {
      throw InputError(
          R"({}: expected a list of messages, found {}. Write it as [{{"role": "user", "content": "..."}}, ...])",
          column_place(form_.main), describe_value(row_[form_.main]));
    }
    const Json& turns = row_[form_.main];
    if (!holds_alternating_texts(turns)) return reader_.read(turns, "user", column_place(form_.main));
    for (size_t i = 0; i < turns.size(); ++i)
      reader_.read(turns[i], i % 2 == 0 ? "user" : "assistant", column_place(form_.main));
  }

  void read_exchange() {
    const size_t begin = messages().size();
    reader_.read(row_[form_.main], "user", column_place(form_.main));
    const size_t end = messages().size();
    for (const std::string& column : form_.inputs) add_input(column);
    if (!form_.completion.empty()) read_completion();
    // A pair's answer may be the whole conversation, with the prompt once more.
    const auto at = [&](size_t index) { return messages().begin() + static_cast<ptrdiff_t>(index); };
    if (const auto again = std::search(at(end), messages().end(), at(begin), at(end));
        again != messages().end() && role_of(*at(end)) != "assistant") {
      const size_t repeated_end = (again - at(end)) + end;
      messages().erase(at(begin), at(end));
      return make_context(begin, repeated_end);
    }
    make_context(begin, end);
  }

  void make_context(size_t begin, size_t end) {
    for (size_t i = begin; i < end; ++i) {
      if (role_of(messages()[i]) == "assistant") messages()[i]["weight"] = 0;
    }
  }

  // Alpaca's input always follows its instruction. Any other prompt may have been made with it already.
  void add_input(const std::string& column) {
    const std::string input = input_text(row_[column], column);
    Json& question = last_question() == messages().rend() ? messages().back() : *last_question();
    const bool is_alpacas = same_column(column, "input") && same_column(form_.main, "instruction");
    const auto has_it = [&](const Json& message) {
      return text_field(message, "content").find(trim(input)) != std::string::npos;
    };
    if (trim(input).empty() || (!is_alpacas && std::any_of(messages().begin(), messages().end(), has_it)))
      return;
    const std::string_view asked = text_field(question, "content");
    question["content"] = asked.empty() ? input : fmt::format("{}\n\n{}", asked, input);
  }

  void read_completion() {
    const Json& value = row_[form_.completion];
    const bool is_xlams = same_column(form_.completion, "answers") && !tools_.schemas.is_null() &&
                          (value == "[]" || calls_in_json_text(value.is_string() ? value.get<std::string>()
                                                                                 : dump_json(value)));
    if (is_xlams || same_column(form_.completion, "tool_calls")) {
      reader_.read({{"role", "assistant"}, {"content", ""}, {"tool_calls", value}}, "",
                   column_place(form_.completion));
    } else {
      reader_.read(value, "assistant", column_place(form_.completion));
    }
    if (form_.reasoning.empty() || !row_[form_.reasoning].is_string()) return;
    Json& answer = messages().back();
    const std::string_view reasoning = trim(text_field(row_, form_.reasoning.c_str()));
    if (!answer.contains("reasoning_content") &&
        text_field(answer, "content").find(reasoning) == std::string::npos)
      answer.update({{"reasoning_content", reasoning}, {"thinking", reasoning}});
  }

  void add_system_message(const std::optional<std::string>& fallback) {
    const std::string own =
        form_.system.empty() ? "" : text_in(row_[form_.system], column_place(form_.system));
    const Json& first = messages()[0];
    if (role_of(first) != "system" && role_of(first) != "developer") {
      if (!own.empty() || fallback)
        messages().insert(messages().begin(), make_message("system", own.empty() ? *fallback : own));
    } else if (!own.empty() && trim(text_field(first, "content")) != trim(own)) {
      throw InputError(
          "{}: the conversation has another system message of its own. Keep only one, as with {}",
          column_place(form_.system), column_override("data.ignore_columns", form_.system));
    }
  }

  void add_documents(Chat& chat, std::string_view template_source) const {
    if (template_source.find("documents") == std::string::npos) {
      throw InputError(
          "{}: the chat template does not show documents. Write them into the messages, set "
          "@model.chat_template to a template that does, or leave them out with {}",
          column_place(form_.documents), column_override("data.ignore_columns", form_.documents));
    }
    drop_null_members(chat.variables["documents"] =
                          parsed_if_text(row_[form_.documents], column_place(form_.documents)));
  }

  const Json& row_;
  const RowForm& form_;
  Json variables_ = Json::object();
  RowTools tools_;
  MessageReader reader_;
};

}  // namespace

RowChat read_chat(const Json& row, const RowForm& form, const DataOptions& options,
                  std::string_view template_source) {
  return ChatReader(row, form, template_source).read(options, template_source);
}

Json checked_template_variables(const Json& value, std::string_view place) {
  const Json given = value.is_null() ? Json::object() : parsed_if_text(value, place);
  if (!given.is_object()) {
    throw InputError(
        "{}: expected the chat template's variables, such as {{enable_thinking: false}}, found {}", place,
        describe_value(given));
  }
  Json variables = Json::object();
  for (const auto& [name, variable] : given.items()) {
    const bool is_name = !name.empty() && std::isdigit(static_cast<unsigned char>(name[0])) == 0 &&
                         std::ranges::all_of(name, is_name_letter);
    if (!is_name || name == "messages" || name == "add_generation_prompt")
      throw InputError("{}: \"{}\" cannot be set as a variable of the chat template. Remove it", place,
                       excerpt(name));
    if (!variable.is_null()) variables[name] = variable;
  }
  return variables;
}

}  // namespace burnish
