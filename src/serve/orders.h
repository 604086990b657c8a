#pragma once

// From a request to what the engine needs. That takes templates, tokenizing and schemas, and so has a thread
// of its own.

#include "serve/request.h"
#include "serve/served_models.h"

namespace burnish::serve {

// A function that the model may be made to call.
struct ForcedCall {
  std::string name;
  std::string opening;  // what the model writes before the arguments
  std::shared_ptr<grammar::Matcher> arguments;
};

struct Order {
  ApiRequest request;
  const ServedModel* model = nullptr;
  AnswerRules rules;                      // of an answer that is free
  std::optional<AnswerRules> restricted;  // by choices or a schema
  std::vector<Prompt> prompts;
  Json tools;  // that the prompt shows, if calls are to be looked for
  std::vector<ForcedCall> calls;
  bool starts_in_reasoning = false;

  int64_t answers() const { return std::ssize(prompts) * request.samples; }
};

class OrderTaker {
 public:
  // The models must outlive it.
  explicit OrderTaker(const ServedModels& models) : models_(models) {}

  // Throws an InputError.
  Order take(ApiRequest request);

 private:
  struct Compiled {
    std::string schema;
    const grammar::Spellings* spellings;
    std::shared_ptr<grammar::Matcher> matcher;
  };

  void set_sampling(Order& order) const;
  void add_prompts(Order& order) const;
  void add_calls(Order& order, std::string_view prompt);
  void restrict(Order& order);
  std::shared_ptr<grammar::Matcher> matcher_of(const Json& schema, const ServedModel& model,
                                               const std::string& param);

  const ServedModels& models_;
  std::list<Compiled> compiled_;  // the latest first, so that requests with one schema share its tokens
};

}  // namespace burnish::serve
