#pragma once

#include "serve/message_parts.h"
#include "serve/orders.h"

namespace burnish::serve {

// One of a response's answers, or what has been added to it.
struct AnswerPiece {
  std::string reasoning;
  std::string content;
  Json logprobs = Json::array();  // of the tokens after any reasoning, but for a stop token

  // These come at its end.
  std::string finish_reason;
  Json tool_calls = Json::array();  // each with a name, and its arguments as text
  Json probabilities;

  bool is_empty() const { return reasoning.empty() && content.empty() && finish_reason.empty(); }
};

// Takes one answer through the generator. A call that must be made takes two sequences: the functions'
// openings are choices, and the arguments then follow a schema. Where a call is optional, the model first
// answers freely, and again under the restriction if it makes no call, or under a strict tool's schema if its
// call breaks that.
class ServedAnswer {
 public:
  // Starts it. The generator and the order must outlive it.
  ServedAnswer(Generator& generator, int64_t id, const Order& order, int64_t index);
  ~ServedAnswer() { generator_.remove(id_); }
  ServedAnswer(const ServedAnswer&) = delete;
  ServedAnswer& operator=(const ServedAnswer&) = delete;

  void push(const Draw& draw);
  bool is_finished() const { return !whole_.finish_reason.empty(); }
  // Of its last sequence.
  int64_t tokens() const { return tokens_; }
  // All that no earlier call has returned.
  AnswerPiece take_news();

 private:
  enum class Stage { kFree, kRestricted, kFunction, kArguments };

  void begin(Stage stage, const AnswerRules& rules);
  void choose_function();
  void write_arguments(const ForcedCall& call);
  MessageSplitter::Parts split(bool has_calls) const;
  void read_text(bool has_calls);
  void end_free_answer(const Answer& answer);
  void end_stage();

  Generator& generator_;
  int64_t id_;
  const Order& order_;
  int64_t index_;
  Stage stage_ = Stage::kFree;
  std::optional<AnswerRules> own_rules_;  // of a forced call's stages
  const AnswerRules* rules_ = nullptr;
  const ForcedCall* call_ = nullptr;
  std::optional<AnswerBuilder> builder_;
  MessageSplitter splitter_;
  int64_t tokens_ = 0;
  AnswerPiece whole_;
  size_t told_reasoning_ = 0;
  size_t told_content_ = 0;
};

}  // namespace burnish::serve
