#pragma once

// The bodies of OpenAI's two requests for completions.

#include <variant>

#include "base/error.h"
#include "base/json.h"
#include "generate/sequence.h"

namespace burnish::serve {

// A refusal that has its own status or code. Any other InputError is a plain 400.
class ApiError : public InputError {
 public:
  ApiError(int http_status, std::string parameter, std::string error_code, const std::string& message)
      : InputError("{}", message),
        status(http_status),
        param(std::move(parameter)),
        code(std::move(error_code)) {}

  int status;
  std::string param;  // either may be empty
  std::string code;
};

struct ApiRequest {
  static constexpr int64_t kMostAnswers = 128;
  enum class ToolChoice { kNone, kAuto, kRequired };

  bool is_chat = false;
  std::optional<std::string> model;

  Json messages;  // with only the fields that a template reads
  Json template_variables = Json::object();
  std::optional<std::string> reasoning_effort;
  Json tools;  // null if there are none
  ToolChoice tool_choice = ToolChoice::kAuto;
  std::optional<std::string> required_tool;
  bool has_parallel_calls = true;

  std::vector<std::variant<std::string, std::vector<TokenId>>> prompts;
  bool echoes = false;

  int64_t samples = 1;
  std::optional<int64_t> max_tokens;
  std::optional<int64_t> seed;
  std::optional<double> temperature;
  std::optional<double> top_p;
  std::optional<int64_t> top_k;
  std::optional<double> min_p;
  std::optional<double> repetition_penalty;
  Steering steering;
  std::vector<std::string> stops;
  bool ignores_eos = false;
  std::optional<int64_t> top_logprobs;
  std::vector<std::string> choices;
  Json schema;

  bool streams = false;
  bool streams_usage = false;
};

// Throws an InputError. A parameter that is not known is refused, unless it cannot change the answer.
ApiRequest parse_request(std::string_view body, bool is_chat);

}  // namespace burnish::serve
