#pragma once

#include "http/server.h"
#include "serve/served_answer.h"

namespace burnish::serve {

// As OpenAI's API has it. `param` and `code` may be empty.
http::Response error_response(int status, const std::string& message, const std::string& param = "",
                              const std::string& code = "");
// An ApiError has its own status, an InputError 400, and any other 500.
http::Response error_response(const std::exception& error);
http::Response json_response(const Json& body);

// Writes an order's answers to its client: whole, or as events. Both must outlive it.
class Responder {
 public:
  Responder(const Order& order, http::Reply& reply);

  // Without streaming, each answer is one piece.
  void add(int64_t index, const AnswerPiece& piece);
  void finish(int64_t completion_tokens);
  void fail(const http::Response& error);

  int64_t prompt_tokens() const;

 private:
  Json message_of(const AnswerPiece& piece);
  Json text_logprobs(int64_t index, const Json& logprobs);
  Json envelope(Json choices) const;
  std::string new_id(size_t letters);
  void send_event(const Json& event);

  const Order& order_;
  http::Reply& reply_;
  Random random_;
  std::string id_;
  int64_t created_;
  Json choices_;
  std::vector<bool> has_begun_;
  std::vector<int64_t> offsets_;  // in characters: of each answer's next token
  bool has_streamed_ = false;
};

}  // namespace burnish::serve
