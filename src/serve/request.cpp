#include "serve/request.h"

#include <algorithm>
#include <set>

#include "answering/answer_options.h"
#include "base/strings.h"
#include "image/data_url.h"
#include "text/chat.h"

namespace burnish::serve {
namespace {

constexpr size_t kMostMessages = 4096;
constexpr size_t kMostTools = 128;
constexpr size_t kMostStops = 16;
constexpr size_t kLongestStop = 256;
constexpr size_t kMostBiases = 1024;
constexpr size_t kMostKeys = 5000;  // of any object, since finding one takes time linear in their number

// A value of the body, with its path. Null stands for one that is absent.
class Param {
 public:
  Param(const Json& json, std::string path) : value(json), path_(std::move(path)) {}

  explicit operator bool() const { return !value.is_null(); }
  Param operator[](const std::string& key) const {
    static const Json kAbsent;
    if (*this && !value.is_object()) refuse("an object");
    return {value.contains(key) ? value[key] : kAbsent, path_.empty() ? key : path_ + "." + key};
  }

  std::vector<Param> list(size_t least, size_t most) const {
    if (!value.is_array() || value.size() < least || value.size() > most)
      refuse(fmt::format("a list of {} to {} items", least, most));
    std::vector<Param> items;
    for (const Json& item : value) items.emplace_back(item, fmt::format("{}[{}]", path_, items.size()));
    return items;
  }
  std::string text() const {
    if (!value.is_string()) refuse("text");
    return value;
  }
  std::string one_of(const std::vector<std::string>& words) const {
    if (!value.is_string() || std::ranges::count(words, text()) == 0) refuse(join(words, " or "));
    return value;
  }
  bool flag(bool usual) const {
    if (*this && !value.is_boolean()) refuse("true or false");
    return *this ? value.get<bool>() : usual;
  }
  std::optional<double> number(double least, double most) const {
    if (*this && (!value.is_number() || value < least || value > most))
      refuse(fmt::format("a number from {} to {}", least, most));
    return *this ? std::optional(value.get<double>()) : std::nullopt;
  }
  std::optional<int64_t> whole(int64_t least, int64_t most) const {
    if (!*this) return std::nullopt;
    const bool fits =
        value.is_number_integer() && (!value.is_number_unsigned() || value.get<uint64_t>() <= INT64_MAX);
    if (!fits || value.get<int64_t>() < least || value.get<int64_t>() > most)
      refuse(fmt::format("a whole number from {} to {}", least, most));
    return value.get<int64_t>();
  }

  [[noreturn]] void refuse(std::string_view expected) const {
    throw ApiError(
        400, path_, *this ? "invalid_value" : "missing_required_parameter",
        fmt::format("{} is {}: expected {}", path_, *this ? excerpt(dump_json(value)) : "missing", expected));
  }

  const Json& value;

 private:
  std::string path_;
};

void limit_keys(const Json& value) {
  if (value.is_object() && value.size() > kMostKeys)
    throw InputError("an object of the body has {} keys, and the limit is {}", value.size(), kMostKeys);
  if (value.is_structured()) std::for_each(value.begin(), value.end(), limit_keys);
}

void refuse_other_parameters(const Json& body, bool is_chat) {
  using Names = std::set<std::string, std::less<>>;
  static const Names kOfBoth = {"choices",
                                "frequency_penalty",
                                "ignore_eos",
                                "logit_bias",
                                "logprobs",
                                "max_tokens",
                                "min_p",
                                "model",
                                "n",
                                "presence_penalty",
                                "repetition_penalty",
                                "response_format",
                                "seed",
                                "stop",
                                "stream",
                                "stream_options",
                                "temperature",
                                "top_k",
                                "top_p"};
  static const Names kOfChat = {
      "chat_template_kwargs", "max_completion_tokens", "messages", "parallel_tool_calls",
      "reasoning_effort",     "tool_choice",           "tools",    "top_logprobs"};
  static const Names kOfText = {"echo", "prompt"};
  static const Names kHarmless = {"metadata",
                                  "prediction",
                                  "prompt_cache_key",
                                  "prompt_cache_retention",
                                  "safety_identifier",
                                  "service_tier",
                                  "store",
                                  "user"};
  static const Json kIdleValues = {
      {"best_of", 1}, {"suffix", ""}, {"modalities", {"text"}}, {"verbosity", "medium"}};
  for (const auto& [name, value] : body.items()) {
    if (value.is_null() || kOfBoth.contains(name) || (is_chat ? kOfChat : kOfText).contains(name) ||
        kHarmless.contains(name) || kIdleValues.value(name, Json()) == value)
      continue;
    throw ApiError(400, excerpt(name), "unsupported_parameter",
                   fmt::format("{} is not supported here, and might change the answer. {}", excerpt(name),
                               name.starts_with("function") ? "Use tools and tool_choice" : "Remove it"));
  }
}

void check_content(const Param& content) {
  if (content.value.is_string()) return;
  if (!content.value.is_array()) content.refuse("text, or a list of parts");
  for (const Param& part : content.list(0, kMostMessages)) {
    const bool is_image = part["type"].one_of({"text", "image_url"}) == "image_url";
    const Param value = is_image ? part["image_url"]["url"] : part["text"];
    if (const std::string text = value.text(); is_image && !is_data_url(text))
      value.refuse("a data: URL, since this server fetches nothing and reads no file");
  }
}

Json read_message(const Param& given) {
  if (!given) given.refuse("a message");
  const std::string role = given["role"].one_of({"system", "developer", "user", "assistant", "tool"});
  Json message = {{"role", role}, {"content", ""}};
  if (given["content"] || role != "assistant") check_content(given["content"]);
  if (!given["content"].value.empty()) message["content"] = given["content"].value;
  for (const char* key : {"name", "tool_call_id", "reasoning_content"}) {
    if (given[key]) message[key] = given[key].text();
  }
  for (const char* key : {"function_call", "audio"}) {
    if (given[key]) given[key].refuse("none: it is not supported");
  }
  for (const Param& call :
       given["tool_calls"] ? given["tool_calls"].list(0, kMostTools) : std::vector<Param>()) {
    Json own = {
        {"type", "function"},
        {"function",
         {{"name", call["function"]["name"].text()}, {"arguments", call["function"]["arguments"].text()}}}};
    if (const Param arguments = call["function"]["arguments"];
        !trim(arguments.text()).empty() && !Json::accept(arguments.text()))
      arguments.refuse("JSON. A call that was cut off cannot be sent back");
    if (call["id"]) own["id"] = call["id"].text();
    message["tool_calls"].push_back(std::move(own));
  }
  return message;
}

void read_tools(const Param& body, ApiRequest& request) {
  constexpr size_t kLongestName = 64;
  std::set<std::string> names;
  for (const Param& tool : body["tools"] ? body["tools"].list(0, kMostTools) : std::vector<Param>()) {
    tool["type"].one_of({"function"});
    const Param function = tool["function"];
    const std::string name = function["name"].text();
    const auto is_allowed = [](char letter) {
      return is_name_letter(letter) || letter == '-' || letter == '.';
    };
    if (name.empty() || name.size() > kLongestName || !std::ranges::all_of(name, is_allowed) ||
        !names.insert(name).second)
      function["name"].refuse(
          "up to 64 letters, digits, dots, dashes and underscores, and unlike the other tools' names");
    const Param parameters = function["parameters"];
    if (parameters["type"]) parameters["type"].one_of({"object"});
    function["strict"].flag(false);
    request.tools.push_back(tool.value);
    if (parameters.value.empty())
      request.tools.back()["function"]["parameters"] = {{"type", "object"}, {"properties", Json::object()}};
  }
  request.has_parallel_calls = body["parallel_tool_calls"].flag(true);
  const Param choice = body["tool_choice"];
  if (choice.value.is_object()) {
    choice["type"].one_of({"function"});
    request.required_tool = choice["function"]["name"].text();
    if (!names.contains(*request.required_tool))
      choice["function"]["name"].refuse("the name of one of the tools");
  } else if (choice) {
    choice.one_of({"none", "auto", "required"});
  }
  if (choice.value == "none") request.tool_choice = ApiRequest::ToolChoice::kNone;
  if (choice.value == "required" || request.required_tool)
    request.tool_choice = ApiRequest::ToolChoice::kRequired;
  if (choice.value == "required" && names.empty())
    body["tools"].refuse("some, since tool_choice requires a call");
}

void read_chat(const Param& body, ApiRequest& request) {
  for (const Param& message : body["messages"].list(1, kMostMessages))
    request.messages.push_back(read_message(message));
  read_tools(body, request);
  if (const Param variables = body["chat_template_kwargs"]) {
    if (!variables.value.is_object() || variables["tools"]) variables.refuse("an object, without tools");
    request.template_variables = variables.value;
  }
  if (body["reasoning_effort"])
    request.reasoning_effort =
        body["reasoning_effort"].one_of({"none", "minimal", "low", "medium", "high", "xhigh"});
  if (body["max_completion_tokens"]) request.max_tokens = body["max_completion_tokens"].whole(1, kMaxCount);
  const std::optional<int64_t> top = body["top_logprobs"].whole(0, kMostTopLogprobs);
  if (body["logprobs"].flag(false)) request.top_logprobs = top.value_or(0);
  if (top > 0 && !request.top_logprobs) body["logprobs"].refuse("true, since top_logprobs is given");
}

void read_prompts(const Param& body, ApiRequest& request) {
  const Param prompt = body["prompt"];
  const bool is_one = prompt.value.is_string() ||
                      (prompt.value.is_array() && !prompt.value.empty() && prompt.value[0].is_number());
  if (!is_one && !prompt.value.is_array()) prompt.refuse("text, a list of token ids, or a list of either");
  for (const Param& one :
       is_one ? std::vector{prompt} : prompt.list(1, ApiRequest::kMostAnswers / request.samples)) {
    if (one.value.is_string()) {
      request.prompts.emplace_back(one.text());
      continue;
    }
    const auto is_id = [](const Json& id) { return id.is_number_unsigned() && id <= kMaxCount; };
    if (!one.value.is_array() || !std::ranges::all_of(one.value, is_id))
      one.refuse("text, or a list of token ids");
    request.prompts.emplace_back(one.value.get<std::vector<TokenId>>());
  }
  request.top_logprobs = body["logprobs"].whole(0, kMostTopLogprobs);
  request.echoes = body["echo"].flag(false);
  if (request.echoes && request.top_logprobs)
    body["echo"].refuse("false beside logprobs: a prompt's are not computed");
}

void read_sampling(const Param& body, ApiRequest& request) {
  request.seed = body["seed"].whole(INT64_MIN, INT64_MAX);
  request.temperature = body["temperature"].number(0, 2);
  request.top_p = body["top_p"].number(0, 1);
  request.top_k = body["top_k"].whole(-1, kMaxCount);
  request.min_p = body["min_p"].number(0, 1);
  request.repetition_penalty = body["repetition_penalty"].number(0.01, 100);
  request.steering.frequency_penalty =
      static_cast<float>(body["frequency_penalty"].number(-2, 2).value_or(0));
  request.steering.presence_penalty = static_cast<float>(body["presence_penalty"].number(-2, 2).value_or(0));
  const Param biases = body["logit_bias"];
  if (biases && (!biases.value.is_object() || biases.value.size() > kMostBiases))
    biases.refuse(fmt::format("a map from up to {} token ids to numbers", kMostBiases));
  for (const auto& entry : biases.value.items()) {
    const std::optional<TokenId> token = parse_number<TokenId>(entry.key());
    if (!token || *token < 0) biases.refuse("token ids as its keys");
    request.steering.logit_bias.emplace_back(*token, biases[entry.key()].number(-100, 100).value_or(0));
  }
  request.ignores_eos = body["ignore_eos"].flag(false);
  const Param stop = body["stop"];
  for (const Param& one : !stop                    ? std::vector<Param>()
                          : stop.value.is_string() ? std::vector{stop}
                                                   : stop.list(0, kMostStops)) {
    if (one.text().empty() || one.text().size() > kLongestStop)
      one.refuse(fmt::format("1 to {} bytes of text", kLongestStop));
    request.stops.push_back(one.text());
  }
}

void read_restriction(const Param& body, ApiRequest& request) {
  constexpr size_t kMostChoices = 1024;
  const Param format = body["response_format"];
  const std::string type = format ? format["type"].one_of({"text", "json_object", "json_schema"}) : "text";
  if (type == "json_object") request.schema = {{"type", "object"}};
  if (type == "json_schema") {
    const Param schema = format["json_schema"]["schema"];
    if (!schema.value.is_object()) schema.refuse("a JSON schema");
    request.schema = schema.value;
  }
  if (!body["choices"]) return;
  if (type != "text") body["choices"].refuse("only one of choices and response_format");
  for (const Param& choice : body["choices"].list(1, kMostChoices)) request.choices.push_back(choice.text());
}

}  // namespace

ApiRequest parse_request(std::string_view body, bool is_chat) {
  const Json whole = parse_json(body, "the body");
  if (!whole.is_object()) throw InputError("the body is {}: expected a JSON object", excerpt(body));
  limit_keys(whole);
  refuse_other_parameters(whole, is_chat);
  const Param root(whole, "");
  ApiRequest request{.is_chat = is_chat};
  if (root["model"]) request.model = root["model"].text();
  request.samples = root["n"].whole(1, ApiRequest::kMostAnswers).value_or(1);
  request.max_tokens = root["max_tokens"].whole(1, kMaxCount);
  is_chat ? read_chat(root, request) : read_prompts(root, request);
  read_sampling(root, request);
  read_restriction(root, request);
  request.streams = root["stream"].flag(false);
  request.streams_usage = root["stream_options"]["include_usage"].flag(false);
  return request;
}

}  // namespace burnish::serve
