#include "serve/response.h"

#include <ctime>
#include <random>

namespace burnish::serve {
namespace {

int64_t count_characters(std::ranges::range auto&& bytes) {
  return std::ranges::count_if(bytes, [](uint8_t byte) { return (byte & 0xc0) != 0x80; });
}

}  // namespace

http::Response json_response(const Json& body) { return {200, "application/json", dump_json(body)}; }

http::Response error_response(int status, const std::string& message, const std::string& param,
                              const std::string& code) {
  const auto or_null = [](const std::string& text) { return text.empty() ? Json() : Json(text); };
  const char* type = status >= 500   ? "server_error"
                     : status == 429 ? "rate_limit_error"
                                     : "invalid_request_error";
  http::Response response = json_response(
      {{"error",
        {{"message", message}, {"type", type}, {"param", or_null(param)}, {"code", or_null(code)}}}});
  response.status = status;
  if (status == 429) response.headers = {{"Retry-After", "1"}};
  if (status == 401) response.headers = {{"WWW-Authenticate", "Bearer"}};
  return response;
}

http::Response error_response(const std::exception& error) {
  if (const auto* own = dynamic_cast<const ApiError*>(&error))
    return error_response(own->status, own->what(), own->param, own->code);
  return error_response(dynamic_cast<const InputError*>(&error) != nullptr ? 400 : 500, error.what());
}

Responder::Responder(const Order& order, http::Reply& reply)
    : order_(order),
      reply_(reply),
      random_(uint64_t{std::random_device()()} << 32 | std::random_device()(), Random::Stream::kData),
      id_((order.request.is_chat ? "chatcmpl-" : "cmpl-") + new_id(24)),
      created_(std::time(nullptr)),
      choices_(Json::array()),
      has_begun_(order.answers()),
      offsets_(order.answers()) {}

std::string Responder::new_id(size_t letters) {
  constexpr std::string_view kLetters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789";
  random_ = random_.fork(0);
  std::string id;
  while (id.size() < letters) id += kLetters[random_.below(id.size() + 1, kLetters.size())];
  return id;
}

int64_t Responder::prompt_tokens() const {
  int64_t tokens = 0;
  for (const Prompt& prompt : order_.prompts) tokens += std::ssize(prompt);
  return tokens;
}

Json Responder::message_of(const AnswerPiece& piece) {
  constexpr size_t kCallIdLetters = 9;  // Mistral's templates take no other
  Json message = Json::object();
  const bool is_whole = !order_.request.streams;
  if (is_whole) message["role"] = "assistant";
  if (is_whole || !piece.content.empty())
    message["content"] = piece.content.empty() && !piece.tool_calls.empty() ? Json() : Json(piece.content);
  if (!piece.reasoning.empty()) message["reasoning_content"] = piece.reasoning;
  if (is_whole) message["refusal"] = nullptr;
  for (const Json& function : piece.tool_calls) {
    Json call = {{"id", new_id(kCallIdLetters)}, {"type", "function"}, {"function", function}};
    if (!is_whole) call["index"] = message["tool_calls"].size();
    message["tool_calls"].push_back(std::move(call));
  }
  return message;
}

// The older API has a list for each field.
Json Responder::text_logprobs(int64_t index, const Json& logprobs) {
  const Json none = Json::array();
  Json lists = {{"tokens", none}, {"token_logprobs", none}, {"top_logprobs", none}, {"text_offset", none}};
  for (const Json& own : logprobs) {
    Json top = Json::object();
    for (const Json& other : own["top_logprobs"])
      top.emplace(as_text(other["token"]), Json(other["logprob"]));
    top.emplace(as_text(own["token"]), Json(own["logprob"]));
    lists["tokens"].push_back(own["token"]);
    lists["token_logprobs"].push_back(own["logprob"]);
    lists["top_logprobs"].push_back(std::move(top));
    lists["text_offset"].push_back(offsets_[index]);
    offsets_[index] += count_characters(own["bytes"].get<std::vector<uint8_t>>());
  }
  return lists;
}

void Responder::add(int64_t index, const AnswerPiece& piece) {
  const ApiRequest& request = order_.request;
  const bool is_first = !has_begun_[index];
  const bool is_scored = order_.rules.generation.top_logprobs.has_value();
  has_begun_[index] = true;
  Json choice = {{"index", index}};
  if (request.is_chat) {
    // Clients expect the role in an event of its own.
    if (is_first && request.streams) {
      const Json role = {{"role", "assistant"}, {"content", ""}};
      send_event(envelope(Json::array(
          {{{"index", index}, {"delta", role}, {"logprobs", nullptr}, {"finish_reason", nullptr}}})));
    }
    choice[request.streams ? "delta" : "message"] = message_of(piece);
    choice["logprobs"] = is_scored ? Json{{"content", piece.logprobs}, {"refusal", nullptr}} : Json();
  } else {
    std::string prompt;
    if (is_first) {
      const auto* text = std::get_if<std::string>(&request.prompts[index / request.samples]);
      prompt = text != nullptr ? *text
                               : order_.rules.tokenizer->decode(order_.prompts[index / request.samples].ids);
      offsets_[index] = count_characters(prompt);
    }
    choice["text"] = (request.echoes ? prompt : "") + piece.content;
    choice["logprobs"] = is_scored ? text_logprobs(index, piece.logprobs) : Json();
  }
  choice["finish_reason"] = piece.finish_reason.empty() ? Json() : Json(piece.finish_reason);
  if (!piece.probabilities.is_null()) choice["probabilities"] = piece.probabilities;
  if (request.streams) return send_event(envelope(Json::array({std::move(choice)})));
  choices_[index] = std::move(choice);
}

Json Responder::envelope(Json choices) const {
  const ApiRequest& request = order_.request;
  Json whole = {{"id", id_},
                {"object", !request.is_chat  ? "text_completion"
                           : request.streams ? "chat.completion.chunk"
                                             : "chat.completion"},
                {"created", created_},
                {"model", order_.model->name},
                {"choices", std::move(choices)}};
  if (request.streams_usage) whole["usage"] = nullptr;
  return whole;
}

void Responder::send_event(const Json& event) {
  has_streamed_ = true;
  reply_.stream(fmt::format("data: {}\n\n", dump_json_line(event)), false);
}

void Responder::finish(int64_t completion_tokens) {
  Json last = envelope(std::move(choices_));
  last["usage"] = {{"prompt_tokens", prompt_tokens()},
                   {"completion_tokens", completion_tokens},
                   {"total_tokens", prompt_tokens() + completion_tokens}};
  if (!order_.request.streams) return reply_.send(json_response(last));
  if (order_.request.streams_usage) send_event(last);
  reply_.stream("data: [DONE]\n\n", true);
}

void Responder::fail(const http::Response& error) {
  has_streamed_ ? reply_.stream(fmt::format("data: {}\n\n", error.body), true) : reply_.send(error);
}

}  // namespace burnish::serve
