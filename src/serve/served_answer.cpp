#include "serve/served_answer.h"

namespace burnish::serve {

ServedAnswer::ServedAnswer(Generator& generator, int64_t id, const Order& order, int64_t index)
    : generator_(generator), id_(id), order_(order), index_(index) {
  if (const std::optional<ChatTemplate>& chat_template = order.rules.chat_template) {
    splitter_ = {
        chat_template->reasoning_tags(), order.starts_in_reasoning,
        order.tools.is_null() ? std::vector<std::string>() : chat_template->starts_of_calls(order.tools)};
  }
  if (order.request.tool_choice == ApiRequest::ToolChoice::kRequired) {
    choose_function();
  } else {
    order.restricted&& order.tools.is_null() ? begin(Stage::kRestricted, *order.restricted)
                                             : begin(Stage::kFree, order.rules);
  }
}

void ServedAnswer::begin(Stage stage, const AnswerRules& rules) {
  const int64_t samples = order_.request.samples;
  stage_ = stage;
  rules_ = &rules;
  whole_.logprobs.clear();
  builder_.emplace(rules.start(generator_, id_, order_.prompts[index_ / samples],
                               rules.generation.random(index_ / samples, index_ % samples)));
}

void ServedAnswer::choose_function() {
  if (order_.calls.size() == 1) return write_arguments(order_.calls.front());
  std::vector<std::string> openings;
  openings.reserve(order_.calls.size());
  for (const ForcedCall& call : order_.calls) openings.push_back(call.opening);
  AnswerRules& rules = own_rules_.emplace(order_.rules);
  rules.own_opening = "";
  rules.generation.stop_tokens.clear();
  rules.restrict_to(std::move(openings));
  begin(Stage::kFunction, rules);
}

void ServedAnswer::write_arguments(const ForcedCall& call) {
  call_ = &call;
  AnswerRules& rules = own_rules_.emplace(order_.rules);
  rules.own_opening = call.opening;
  rules.stop_strings.clear();
  rules.restrict_to(call.arguments);
  begin(Stage::kArguments, rules);
}

void ServedAnswer::push(const Draw& draw) {
  ++tokens_;
  builder_->push(draw);
  const bool is_stop_token = std::ranges::count(rules_->generation.stop_tokens, draw.token) > 0;
  if (draw.scores && !is_stop_token && (stage_ == Stage::kFree || stage_ == Stage::kRestricted))
    whole_.logprobs.push_back(describe_logprobs(rules_->tokenizer.get(), draw.token, *draw.scores));
  if (builder_->is_finished()) return end_stage();
  // A choice is told whole, and a free answer not at all while it may have to be replaced.
  const bool is_final =
      stage_ == Stage::kFree ? !order_.restricted : stage_ == Stage::kRestricted && rules_->choices.empty();
  if (is_final && order_.request.streams) read_text(false);
}

void ServedAnswer::read_text(bool has_calls) {
  const std::string& text = *builder_->answer().text;
  MessageSplitter::Parts parts{builder_->reasoning(), text};
  if (stage_ == Stage::kFree && rules_->chat_template && rules_->chat_template->channels() == nullptr)
    parts = splitter_.split(text, builder_->is_finished(), has_calls);
  whole_.reasoning += parts.reasoning.substr(std::min(whole_.reasoning.size(), parts.reasoning.size()));
  whole_.content += parts.content.substr(std::min(whole_.content.size(), parts.content.size()));
}

void ServedAnswer::end_free_answer(const Answer& answer) {
  const bool may_call =
      !order_.tools.is_null() && (answer.channels || !splitter_.split(*answer.text, true).is_reasoning);
  Json calls = may_call ? answer.tool_calls : Json::array();
  if (calls.empty() && order_.restricted) return begin(Stage::kRestricted, *order_.restricted);
  if (!order_.request.has_parallel_calls && !calls.empty()) calls.erase(calls.begin() + 1, calls.end());
  read_text(!calls.empty());
  for (const Json& call : calls) {
    const std::string name = call["function"]["name"];
    const std::string arguments = as_text(call["function"]["arguments"]);
    const auto strict = std::ranges::find(order_.calls, name, &ForcedCall::name);
    if (strict != order_.calls.end() &&
        !grammar::Matcher::is_match(strict->arguments->after(strict->arguments->start(), arguments)))
      return write_arguments(*strict);
    whole_.tool_calls.push_back({{"name", name}, {"arguments", arguments}});
  }
  whole_.finish_reason = answer.was_cut() ? "length" : calls.empty() ? "stop" : "tool_calls";
}

void ServedAnswer::end_stage() {
  generator_.remove(id_);
  Answer drawn = builder_->answer();
  drawn.scores.clear();  // they have been told
  const Answer answer = rules_->completed(std::move(drawn), order_.tools);
  if (stage_ == Stage::kFree) return end_free_answer(answer);
  if (stage_ == Stage::kFunction) return write_arguments(order_.calls[*answer.choice]);
  if (stage_ == Stage::kArguments) {
    whole_.tool_calls = Json::array({{{"name", call_->name}, {"arguments", *answer.text}}});
  } else {
    whole_.content = *answer.text;
    whole_.probabilities = answer.details.value("probabilities", Json());
  }
  whole_.finish_reason = answer.was_cut() ? "length" : stage_ == Stage::kArguments ? "tool_calls" : "stop";
}

AnswerPiece ServedAnswer::take_news() {
  AnswerPiece news{whole_.reasoning.substr(told_reasoning_), whole_.content.substr(told_content_),
                   Json::array(), whole_.finish_reason};
  if (news.is_empty()) return news;
  told_reasoning_ = whole_.reasoning.size();
  told_content_ = whole_.content.size();
  news.logprobs = std::exchange(whole_.logprobs, Json::array());
  if (!is_finished()) return news;
  news.tool_calls = whole_.tool_calls;
  news.probabilities = whole_.probabilities;
  return news;
}

}  // namespace burnish::serve
