#include "data/rows/tool_rows.h"

#include <algorithm>
#include <deque>

#include "base/error.h"
#include "base/strings.h"
#include "data/rows/columns.h"
#include "text/chat.h"
#include "text/chat/call_parser.h"
#include "text/chat/literal.h"

namespace burnish {
namespace {

template <typename Test>
size_t erase_members(Json& object, const Test& is_unwanted) {
  Json::object_t kept;
  kept.reserve(object.size());
  for (auto& [key, value] : object.get_ref<Json::object_t&>()) {
    if (!is_unwanted(key, value)) kept.emplace_back(key, std::move(value));
  }
  const size_t erased = object.size() - kept.size();
  object = std::move(kept);
  return erased;
}

// In a schema, only a default or a constant can be meant as null.
bool has_null_filler(const Json& schema) {
  if (!schema.is_structured()) return false;
  for (const auto& [key, value] : schema.items()) {
    if (schema.is_object() && (key == "default" || key == "const")) continue;
    if ((schema.is_object() && value.is_null()) || has_null_filler(value)) return true;
  }
  return false;
}

// A null that the author wrote is kept. So is one for a required parameter, which cannot be filler.
void drop_filler(Json& arguments, const Json* parameters, bool has_filler) {
  const Json none;
  const Json& declared =
      parameters != nullptr && parameters->contains("properties") ? (*parameters)["properties"] : none;
  const Json& required =
      parameters != nullptr && parameters->contains("required") ? (*parameters)["required"] : none;
  erase_members(arguments, [&](const std::string& key, Json& value) {
    if (has_filler) drop_null_members(value);
    const bool is_unknown = declared.is_object() && !declared.contains(key);
    return value.is_null() && (has_filler || is_unknown) &&
           std::find(required.begin(), required.end(), key) == required.end();
  });
}

// Templates print the arguments as JSON, so those that OpenAI's form holds as text would be quoted twice.
Json read_tool_call(const Json& source, const RowTools& tools, std::string_view place) {
  const Json& function =
      source.contains("function") && source["function"].is_object() ? source["function"] : source;
  const std::string_view name = text_field(function, "name");
  if (name.empty()) {
    throw InputError(R"({}: a tool call has no name. Write it as {{"name": "...", "arguments": {{...}}}})",
                     place);
  }
  Json given;
  for (const char* key : {"arguments", "parameters", "input", "args"}) {
    if (given.is_null()) given = function.value(key, Json());
  }
  Json arguments = is_blank(given) ? Json::object()
                                   : parsed_if_text(given, fmt::format("{}, a tool call's arguments", place));
  if (!arguments.is_object()) {
    throw InputError(
        "{}: the arguments of its call to {} are {}. Write them as an object of names and values", place,
        excerpt(name), describe_value(arguments));
  }
  if (given.is_object()) drop_filler(arguments, find_parameters(tools.schemas, name), tools.has_filler);
  Json call = make_call(name, std::move(arguments));
  if (!is_blank(source.value("id", Json()))) call["id"] = text_in(source["id"], place);
  return call;
}

}  // namespace

bool drop_null_members(Json& value) {
  if (!value.is_structured()) return false;
  bool dropped = false;
  for (Json& item : value) dropped = drop_null_members(item) || dropped;
  const auto is_null = [](const std::string& /*key*/, const Json& member) { return member.is_null(); };
  return (value.is_object() && erase_members(value, is_null) > 0) || dropped;
}

RowTools read_tools(const Json& value, bool wraps, std::string_view place) {
  const bool is_prose = value.is_string() && !trim(value.get<std::string>()).starts_with('[') &&
                        !trim(value.get<std::string>()).starts_with('{');
  RowTools tools{is_prose ? value : parsed_if_text(value, place), has_null_filler(value)};
  if (tools.has_filler) drop_null_members(tools.schemas);
  if (tools.schemas.empty()) return {};
  if (!tools.schemas.is_array()) tools.schemas = Json::array({std::move(tools.schemas)});
  for (Json& tool : tools.schemas) {
    if (tool.is_string()) tool = Json::parse(tool.get<std::string>(), nullptr, false);
    if (!tool.is_object()) {
      throw InputError(
          "{}: expected a list of objects, each a tool's JSON schema. Correct it, or leave it out with "
          "@data.ignore_columns",
          place);
    }
    // Anthropic names the schema otherwise, and OpenAI's Responses API has the type beside the name.
    const bool is_foreign = tool.contains("input_schema") || (tool.contains("type") && tool.contains("name"));
    if (tool.contains("function") || !(wraps || is_foreign)) continue;
    if (tool.contains("input_schema")) tool["parameters"] = Json(tool["input_schema"]);
    for (const char* key : {"input_schema", "type"}) tool.erase(key);
    tool = Json{{"type", "function"}, {"function", tool}};
  }
  return tools;
}

Json read_tool_calls(const Json& value, const RowTools& tools, std::string_view place) {
  if (is_blank(value)) return Json::array();
  Json calls = parsed_if_text(value, fmt::format("{}, its tool call", place));
  if (!calls.is_array()) calls = Json::array({std::move(calls)});
  const RowTools as_written{.schemas = nullptr};  // Arrow adds nothing to text
  for (Json& call : calls) call = read_tool_call(call, value.is_string() ? as_written : tools, place);
  return calls;
}

std::optional<Json> calls_in_json_text(std::string_view text) try {
  std::optional<Json> calls = read_literal(text);
  if (!calls || !calls->is_structured() || calls->empty()) return std::nullopt;
  return read_tool_calls(*calls, {}, "");
} catch (const InputError&) {
  return std::nullopt;
}

void lift_tagged_calls(Json& message) {
  const CallSyntax hermes;
  const std::string_view text = text_field(message, "content");
  if (calls_tools(message) || !trim_end(text).ends_with(hermes.closer)) return;
  ParsedCalls parsed = parse_calls(text, hermes);
  // Text between the calls, or a block that is malformed, has no place among structured calls.
  size_t blocks = 0;
  for (std::string_view rest = trim(text.substr(parsed.before.size())); rest.starts_with(hermes.opener);
       ++blocks)
    rest = trim(rest.substr(rest.find(hermes.closer) + hermes.closer.size()));
  if (parsed.calls.empty() || !parsed.after.empty() || blocks != parsed.calls.size()) return;
  message["content"] = std::string(parsed.before);
  message["tool_calls"] = std::move(parsed.calls);
}

std::vector<std::string> tagged_results(std::string_view text) {
  constexpr std::string_view kOpen = "<tool_response>";
  constexpr std::string_view kClose = "</tool_response>";
  std::vector<std::string> results;
  for (text = trim(text); text.starts_with(kOpen);) {
    const size_t end = text.find(kClose);
    if (end == std::string_view::npos) break;
    results.emplace_back(trim(text.substr(kOpen.size(), end - kOpen.size())));
    text = trim(text.substr(end + kClose.size()));
  }
  return text.empty() ? results : std::vector<std::string>();
}

void link_calls_to_results(Json& messages) {
  std::deque<const Json*> unanswered;
  int64_t calls = 0;
  for (Json& message : messages) {
    if (calls_tools(message)) {
      unanswered.clear();
      for (Json& call : message["tool_calls"]) {
        if (!call.contains("id"))
          call["id"] = fmt::format("call{:05}", ++calls);  // Mistral wants nine letters
        unanswered.push_back(&call);
      }
    } else if (role_of(message) == "tool" && !unanswered.empty()) {
      auto call = std::ranges::find_if(unanswered, [&](const Json* one) {
        return message.contains("tool_call_id") ? (*one)["id"] == message["tool_call_id"]
                                                : (*one)["function"]["name"] == text_field(message, "name");
      });
      if (call == unanswered.end()) call = unanswered.begin();
      if (!message.contains("tool_call_id")) message["tool_call_id"] = (**call)["id"];
      if (!message.contains("name")) message["name"] = (**call)["function"]["name"];
      unanswered.erase(call);
    }
  }
}

void order_results_as_calls(Json& messages) {
  const auto is_result = [](const Json& message) { return role_of(message) == "tool"; };
  for (auto turn = messages.begin(); turn != messages.end(); ++turn) {
    if (!calls_tools(*turn)) continue;
    const Json& calls = (*turn)["tool_calls"];
    const auto place_of = [&](const Json& result) {
      return std::find_if(calls.begin(), calls.end(), [&](const Json& call) {
        return call["id"] == result.value("tool_call_id", Json());
      });
    };
    std::stable_sort(turn + 1, std::find_if_not(turn + 1, messages.end(), is_result),
                     [&](const Json& one, const Json& other) { return place_of(one) < place_of(other); });
  }
}

bool lists_tools(std::string_view text, const Json& schemas) {
  const size_t list = text.find("<tools>");
  return list != std::string_view::npos && std::all_of(schemas.begin(), schemas.end(), [&](const Json& tool) {
           return text.find(text_field(tool.contains("function") ? tool["function"] : tool, "name"), list) !=
                  std::string_view::npos;
         });
}

}  // namespace burnish
