// The input is the body of a request to the server.

#include "serve/request.h"

#include "fuzz.h"

void burnish::fuzz::try_input(std::string_view input) {
  using serve::ApiRequest;
  const ApiRequest request = serve::parse_request(input, input.find("prompt") == std::string_view::npos);
  require(request.is_chat ? !request.messages.empty() : !request.prompts.empty(),
          "there is something to answer");
  require(request.samples * std::max<int64_t>(1, std::ssize(request.prompts)) <= ApiRequest::kMostAnswers,
          "the answers are within their limit");
  require(request.choices.empty() || request.schema.is_null(), "there is one restriction at most");
}
