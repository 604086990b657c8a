#include "text/chat/call_parser.h"

#include <algorithm>
#include <optional>

#include "base/strings.h"
#include "text/chat.h"
#include "text/chat/literal.h"

namespace burnish {
namespace {

// Each reader takes one call from the start of `rest()`, and moves past all that it has looked at.
class CallReader : public LiteralReader {
 public:
  CallReader(std::string_view text, const CallSyntax& syntax, const Json& tools)
      : LiteralReader(text, syntax.quote), syntax_(syntax), tools_(tools) {}

  std::optional<Json> read() {
    switch (syntax_.shape) {
      case CallSyntax::Shape::kObject: return read_object();
      case CallSyntax::Shape::kNameAndObject: return read_name_and_object();
      case CallSyntax::Shape::kPythonCall: return read_python_call();
      case CallSyntax::Shape::kTaggedArguments: break;
    }
    return read_tagged_arguments();
  }

  void move_to(std::string_view rest) { rest_ = rest; }

 private:
  std::optional<std::string_view> take_until(std::string_view word) {
    const size_t end = rest_.find(word);
    const std::string_view passed = rest_.substr(0, end);
    rest_.remove_prefix(end == std::string_view::npos ? rest_.size() : end + word.size());
    return end == std::string_view::npos ? std::nullopt : std::optional(passed);
  }

  std::optional<Json> read_object() {
    if (!trim_start(rest_).starts_with('{')) return std::nullopt;
    const Json object = value().value_or(Json::object());
    const std::string_view called = text_field(object, syntax_.name_key.c_str());
    // With no opener, any JSON answer that has a name would otherwise be a call.
    if (called.empty() || (syntax_.opener.empty() && !object.contains(syntax_.arguments_key)))
      return std::nullopt;
    Json arguments = object.value(syntax_.arguments_key, object.size() == 1 ? Json::object() : Json());
    if (arguments.is_string()) arguments = read_literal(arguments.get<std::string>()).value_or(Json());
    return arguments.is_object() ? std::optional(make_call(called, std::move(arguments))) : std::nullopt;
  }

  std::optional<Json> read_name_and_object() {
    constexpr size_t kLongestGap = 64;  // for a channel, a type or a fence
    const std::string_view called = name();
    const size_t gap = rest_.substr(0, kLongestGap).find('{');
    if (called.empty() || gap == std::string_view::npos) return std::nullopt;
    rest_.remove_prefix(gap);
    std::optional<Json> arguments = value();
    return arguments ? std::optional(make_call(called, std::move(*arguments))) : std::nullopt;
  }

  std::optional<Json> read_python_call() {
    const std::string_view called = name();
    if (called.empty() || !take("(")) return std::nullopt;
    Json arguments = Json::object();
    for (bool goes_on = true; !take(")"); goes_on = take(",")) {
      const std::string key(goes_on ? name() : "");
      std::optional<Json> argument = !key.empty() && take("=") ? value() : std::nullopt;
      if (!argument) return std::nullopt;
      arguments[key] = std::move(*argument);
    }
    return make_call(called, std::move(arguments));
  }

  std::optional<Json> read_tagged_arguments() {
    const std::string_view called = name();
    if (called.empty() || !take(trim(syntax_.after_name)) || syntax_.before_key.empty()) return std::nullopt;
    Json arguments = Json::object();
    while (take(syntax_.before_key)) {
      const std::optional<std::string_view> key = take_until(trim(syntax_.before_value));
      std::optional<std::string_view> text = key ? take_until(trim(syntax_.after_value)) : std::nullopt;
      if (!text) return std::nullopt;
      if (syntax_.before_value.ends_with('\n') && text->starts_with('\n')) text->remove_prefix(1);
      if (syntax_.after_value.starts_with('\n') && text->ends_with('\n')) text->remove_suffix(1);
      arguments[std::string(trim(*key))] = typed_argument(called, trim(*key), *text);
    }
    if (!trim_start(rest_).starts_with("</")) return std::nullopt;  // it was cut off
    return make_call(called, std::move(arguments));
  }

  // Between tags, the string "7" and the number 7 look alike.
  Json typed_argument(std::string_view called, std::string_view key, std::string_view text) const {
    const Json* schema = find_parameters(tools_, called);
    for (const std::string_view step : {std::string_view("properties"), key, std::string_view("type")})
      schema = schema != nullptr && schema->contains(step) ? &(*schema)[step] : nullptr;
    std::optional<Json> parsed = read_literal(text);
    const auto allows = [&](const char* type) {
      return schema != nullptr && std::find(schema->begin(), schema->end(), type) != schema->end();
    };
    if (!parsed || parsed->is_string() || (allows("string") && !(parsed->is_null() && allows("null"))))
      return text;
    return std::move(*parsed);
  }

  const CallSyntax& syntax_;
  const Json& tools_;
};

// Without the white space at its end, and as much of `lead` as stands there.
std::string_view without_lead(std::string_view text, const CallSyntax& syntax) {
  const std::string_view start =
      trim(std::string_view(syntax.lead).substr(0, syntax.lead.size() - syntax.opener.size()));
  text = trim_end(text);
  return text.ends_with(start) ? trim_end(text.substr(0, text.size() - start.size())) : text;
}

}  // namespace

ParsedCalls parse_calls(std::string_view answer, const CallSyntax& syntax, const Json& tools) {
  ParsedCalls parsed{.before = answer};
  const std::string_view opener = syntax.opener.empty() ? "{" : std::string_view(syntax.opener);
  CallReader reader(answer, syntax, tools);
  for (size_t at = 0; (at = answer.find(opener, at)) != std::string_view::npos;) {
    reader.move_to(answer.substr(at + syntax.opener.size()));
    reader.take("[");
    while (std::optional<Json> call = reader.read()) {
      if (parsed.calls.empty()) parsed.before = without_lead(answer.substr(0, at), syntax);
      parsed.calls.push_back(std::move(*call));
      parsed.after = reader.rest();
      reader.take(",");
      if (trim_start(reader.rest()).starts_with(syntax.opener) && !syntax.opener.empty()) break;
    }
    at = std::max(at + 1, answer.size() - reader.rest().size());
  }
  if (const size_t end = parsed.after.find(syntax.closer); end != std::string_view::npos)
    parsed.after.remove_prefix(end + syntax.closer.size());
  parsed.after = trim(trim(parsed.after) == "]" ? "" : parsed.after);
  return parsed;
}

Json make_call(std::string_view name, Json arguments) {
  return {{"type", "function"}, {"function", {{"name", name}, {"arguments", std::move(arguments)}}}};
}

const Json* find_parameters(const Json& tools, std::string_view name) {
  for (const Json& tool : tools) {
    const Json& function = tool.contains("function") ? tool["function"] : tool;
    if (text_field(function, "name") == name && function.contains("parameters"))
      return &function["parameters"];
  }
  return nullptr;
}

bool same_calls(const Json& first, const Json& second) {
  return std::is_permutation(
      first.begin(), first.end(), second.begin(), second.end(), [](const Json& one, const Json& other) {
        return one["function"]["name"] == other["function"]["name"] &&
               same_value(one["function"]["arguments"], other["function"]["arguments"]);
      });
}

}  // namespace burnish
