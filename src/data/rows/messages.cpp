#include "data/rows/messages.h"

#include <algorithm>
#include <string>
#include <utility>

#include "base/error.h"
#include "base/strings.h"
#include "data/rows/columns.h"
#include "data/rows/message_content.h"
#include "text/chat/traits.h"

namespace burnish {
namespace {

constexpr std::pair<std::string_view, std::string_view> kRoleNames[] = {
    {"system", "system"},
    {"developer", "developer"},
    {"user", "user"},
    {"human", "user"},
    {"input", "user"},
    {"prompter", "user"},
    {"assistant", "assistant"},
    {"gpt", "assistant"},
    {"chatgpt", "assistant"},
    {"model", "assistant"},
    {"bot", "assistant"},
    {"ai", "assistant"},
    {"bing", "assistant"},
    {"bard", "assistant"},
    {"output", "assistant"},
    {"function_call", "function_call"},
    {"tool_call", "function_call"},
    {"tool", "tool"},
    {"ipython", "tool"},
    {"function", "tool"},
    {"observation", "tool"},
    {"observations", "tool"},
    {"function_response", "tool"},
    {"tool_response", "tool"},
};

// Tables give every message every field. Templates ask whether a field is there, not whether it is null.
Json with_standard_fields(const Json& source) {
  Json message = {{"role", nullptr}, {"content", nullptr}};
  for (const auto& field : source.items()) {
    if (field.value().is_null()) continue;
    std::string key = field.key();
    if (key == "from" && source.value("role", Json()).is_null()) key = "role";
    if ((key == "value" || key == "text" || key == "refusal") && message["content"].is_null())
      key = "content";
    if (key == "function_call") key = "tool_calls";
    if (key != "tool_calls" || !is_blank(field.value())) message[key] = field.value();
  }
  return message;
}

// An exchange in one item: ms-swift's {"human", "assistant"}, XTuner's {"input", "output"}, or a history's
// list of two.
std::optional<std::pair<Json, Json>> as_pair(const Json& item) {
  if (item.is_array() && item.size() == 2) return std::pair(item[0], item[1]);
  if (item.contains("role") || item.contains("from")) return std::nullopt;
  for (const char* question : {"human", "user", "input"}) {
    for (const char* answer : {"assistant", "gpt", "bot", "output"}) {
      if (item.contains(question) && item.contains(answer)) return std::pair(item[question], item[answer]);
    }
  }
  return std::nullopt;
}

// Templates know the reasoning by different names, and Transformers supplies each.
void alias_reasoning(Json& message) {
  for (const char* key : {"reasoning_content", "thinking", "reasoning"}) {
    const std::string reasoning(text_field(message, key));
    if (reasoning.empty()) continue;
    message.update({{"reasoning_content", reasoning}, {"thinking", reasoning}});
    return;
  }
}

[[noreturn]] void refuse_missing_content(std::string_view place) {
  throw InputError("{}: it has no \"content\". Give it some text, or remove it", place);
}

}  // namespace

std::optional<std::string_view> standard_role(std::string_view name) {
  for (const auto& [alias, role] : kRoleNames) {
    if (name == alias) return role;
  }
  for (const auto& [alias, role] : kRoleNames) {
    if (same_column(name, alias)) return role;
  }
  return std::nullopt;
}

bool holds_alternating_texts(const Json& value) {
  return value.is_array() && !value.empty() && value.size() % 2 == 0 &&
         std::ranges::all_of(value, &Json::is_string);
}

void MessageReader::read(const Json& value, std::string_view role, std::string_view place) {
  if (value.contains("role") || value.contains("from")) return read_item(value, place);
  if (value.contains("messages")) return read(value["messages"], role, place);  // OpenAI's pairs
  if (!value.is_array()) return read_message(make_message(role, text_in(value, place)), place);
  if (value.empty())
    throw InputError("{}: the list of messages is empty. Fill it in, or remove the row", place);
  for (size_t i = 0; i < value.size(); ++i) read_item(value[i], fmt::format("{}, message {}", place, i + 1));
}

void MessageReader::read_item(const Json& source, std::string_view place) {
  if (const std::optional<std::pair<Json, Json>> pair = as_pair(source)) {
    if (!text_field(source, "system").empty()) read(source["system"], "system", place);
    read(pair->first, "user", place);
    read(pair->second, "assistant", place);
  } else if (source.is_object()) {
    read_message(with_standard_fields(source), place);
  } else {
    throw InputError(R"({}: expected an object such as {{"role": "user", "content": "..."}}, found {})",
                     place, describe_value(source));
  }
}

// An unknown role is refused, because a misspelled "assistant" would be rendered and never trained.
std::string MessageReader::read_role(const Json& value, std::string_view place) const {
  std::string name = value.is_string() ? value.get<std::string>() : "";
  if (const std::optional<std::string_view> role = standard_role(name)) return std::string(*role);
  if (names_word(template_source_, name)) return name;
  throw InputError("{}: the role is {}. Give it a \"role\" of system, user, assistant or tool", place,
                   value.is_null() ? "missing" : describe_value(value));
}

void MessageReader::read_message(Json message, std::string_view place) {
  const std::string role = read_role(message["role"], place);
  message["role"] = role;
  if (role == "function_call") return read_calls_turn(std::move(message), place);
  if (role == "assistant") return read_answer(std::move(message), place);
  if (calls_tools(message))
    throw InputError("{}: it has tool calls, but its role is {}. Only the assistant calls tools", place,
                     role);
  if (message["content"].is_null()) refuse_missing_content(place);
  role == "tool" ? read_result(std::move(message), place) : read_other(std::move(message), place);
}

void MessageReader::read_answer(Json message, std::string_view place) {
  alias_reasoning(message);
  Json calls = read_tool_calls(message.value("tool_calls", Json()), tools_, place);
  if (message["content"].is_null() && calls.empty() && !message.contains("reasoning_content"))
    refuse_missing_content(place);
  if (message["content"].is_null()) message["content"] = "";

  MessageContent content = read_content(message, true, place);
  message["content"] = std::move(content.text);
  if (!content.reasoning.empty()) {
    message.update({{"reasoning_content", content.reasoning}, {kReasoningWasPart, true}});
    alias_reasoning(message);
  }
  for (Json& call : read_tool_calls(content.calls, tools_, place)) calls.push_back(std::move(call));
  message.erase("tool_calls");
  if (!calls.empty()) message["tool_calls"] = std::move(calls);
  lift_tagged_calls(message);

  const bool is_trained = read_training_mark(message, true, place).value_or(true);
  message.erase("weight");
  if (!is_trained) message["weight"] = 0;
  has_marks = has_marks || content.has_marks || !is_trained;
  messages.push_back(std::move(message));
}

// It goes on from the assistant's text or calls just before it, since the model writes them as one turn.
void MessageReader::read_calls_turn(Json message, std::string_view place) {
  const std::string text(text_field(message, "content"));
  const auto reasoned = trim(text).starts_with('<') ? ReasoningTags().split(text) : std::nullopt;
  const std::string_view rest = reasoned ? reasoned->answer : text;
  message["role"] = "assistant";
  if (!trim(rest).starts_with(CallSyntax().opener) && !calls_tools(message)) {
    message["tool_calls"] = reasoned ? Json(rest) : message["content"];
    message["content"] = trim(std::string_view(text).substr(0, text.size() - rest.size()));
  }
  read_answer(std::move(message), place);

  if (messages.size() < 2) return;
  Json& earlier = messages[messages.size() - 2];
  const Json& turn = messages.back();
  if (role_of(earlier) != "assistant" || is_trained(earlier) != is_trained(turn) || !calls_tools(turn) ||
      !text_field(turn, "content").empty() || turn.contains("reasoning_content"))
    return;
  for (const Json& call : turn["tool_calls"]) earlier["tool_calls"].push_back(call);
  messages.erase(messages.size() - 1);
}

// An object or a list of values stays one, so that the template can write it in its own way.
void MessageReader::read_result(Json message, std::string_view place) {
  Json& value = message["content"];
  const auto is_text_part = [](const Json& part) { return text_field(part, "type").ends_with("text"); };
  const bool has_parts =
      value.is_array() && !value.empty() && std::all_of(value.begin(), value.end(), is_text_part);
  if (value.is_string() || has_parts) {
    MessageContent content = read_content(message, false, place);
    has_marks = has_marks || content.has_marks;
    value = std::move(content.text);
  } else if (!value.is_structured()) {
    value = dump_json(value);
  } else if (tools_.has_filler) {
    drop_null_members(value);
  }
  const std::vector<std::string> results = tagged_results(text_field(message, "content"));
  if (results.size() > 1) {
    for (const std::string& result : results) messages.push_back(make_message("tool", result));
    return;
  }
  if (!results.empty()) value = results.front();
  messages.push_back(std::move(message));
}

// Results may also come in a message of the user's: as Anthropic's parts, or in the tags that Qwen writes.
void MessageReader::read_other(Json message, std::string_view place) {
  MessageContent content = read_content(message, false, place);
  has_marks = has_marks || content.has_marks;
  for (const Json& result : content.results) {
    read_result(with_standard_fields({{"role", "tool"},
                                      {"content", result.value("content", Json(""))},
                                      {"tool_call_id", result.value("tool_use_id", Json())}}),
                place);
  }
  if (!content.results.empty() && content.text.empty()) return;
  const bool follows_call =
      !messages.empty() && (calls_tools(messages.back()) || role_of(messages.back()) == "tool");
  if (follows_call && !tagged_results(content.text).empty())
    return read_result(make_message("tool", content.text), place);
  message["content"] = std::move(content.text);
  messages.push_back(std::move(message));
}

}  // namespace burnish
