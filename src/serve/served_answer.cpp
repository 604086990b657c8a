#include "serve/served_answer.h"

#include "text/chat/call_parser.h"

namespace burnish::serve {
namespace {

// The first `properties` in a schema that lists all of an object's keys.
const Json* find_properties(const Json& schema, const Json& object) {
  if (!schema.is_structured()) return nullptr;
  if (const auto own = schema.find("properties"); own != schema.end() && own->is_object()) {
    if (std::ranges::all_of(keys_of(object), [&](const std::string& key) { return own->contains(key); }))
      return &*own;
  }
  for (const Json& inner : schema) {
    if (const Json* found = find_properties(inner, object)) return found;
  }
  return nullptr;
}

// A matcher knows only the schema's order of keys, and a model may write another.
Json in_schema_order(Json value, const Json& schema) {
  if (!value.is_structured()) return value;
  for (Json& inner : value) inner = in_schema_order(std::move(inner), schema);
  const Json* properties = value.is_object() ? find_properties(schema, value) : nullptr;
  if (properties == nullptr) return value;
  Json ordered = Json::object();
  for (const std::string& key : keys_of(*properties)) {
    if (value.contains(key)) ordered[key] = std::move(value[key]);
  }
  return ordered;
}

}  // namespace

ServedAnswer::ServedAnswer(Generator& generator, int64_t id, const Order& order, int64_t index)
    : generator_(generator), id_(id), order_(order), index_(index) {
  if (const std::optional<ChatTemplate>& chat_template = order.rules.chat_template) {
    splitter_ = {
        chat_template->reasoning_tags(), order.starts_in_reasoning,
        order.tools.is_null() ? std::vector<std::string>() : chat_template->starts_of_calls(order.tools)};
  }
  if (order.request.tool_choice == ApiRequest::ToolChoice::kRequired) {
    choose_function();
  } else if (order.restricted && order.tools.is_null()) {
    begin(Stage::kRestricted, *order.restricted);
  } else {
    begin(Stage::kFree, order.rules);
  }
}

void ServedAnswer::begin(Stage stage, const AnswerRules& rules) {
  const int64_t samples = order_.request.samples;
  stage_ = stage;
  rules_ = &rules;
  tokens_ = 0;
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
  if (draw.scores && !is_stop_token && (stage_ == Stage::kFree || stage_ == Stage::kRestricted)) {
    whole_.logprobs.push_back(describe_logprobs(rules_->tokenizer.get(), draw.token, *draw.scores));
    if (const MessageSplitter::Parts parts = split(false); parts.has_preamble && parts.content.empty())
      whole_.logprobs.clear();
  }
  if (builder_->is_finished()) return end_stage();
  // A choice is told whole, and a free answer not at all while it may have to be replaced.
  const bool is_final =
      stage_ == Stage::kFree ? !order_.restricted : stage_ == Stage::kRestricted && rules_->choices.empty();
  if (is_final && order_.request.streams) read_text(false);
}

MessageSplitter::Parts ServedAnswer::split(bool has_calls) const {
  const std::string& text = *builder_->answer().text;
  if (stage_ != Stage::kFree || !rules_->chat_template) return {.content = text};
  if (rules_->chat_template->channels() != nullptr)
    return {.reasoning = builder_->reasoning(), .content = text, .has_preamble = true};
  return splitter_.split(text, builder_->is_finished(), has_calls);
}

void ServedAnswer::read_text(bool has_calls) {
  const MessageSplitter::Parts parts = split(has_calls);
  whole_.reasoning += parts.reasoning.substr(std::min(whole_.reasoning.size(), parts.reasoning.size()));
  whole_.content += parts.content.substr(std::min(whole_.content.size(), parts.content.size()));
}

void ServedAnswer::end_free_answer(const Answer& answer) {
  Json calls = !order_.tools.is_null() && !split(false).is_reasoning ? answer.tool_calls : Json::array();
  if (calls.empty() && order_.restricted) return begin(Stage::kRestricted, *order_.restricted);
  if (!order_.request.has_parallel_calls && !calls.empty()) calls.erase(calls.begin() + 1, calls.end());
  read_text(!calls.empty());
  const ForcedCall* broken = nullptr;
  for (const Json& call : calls) {
    const std::string name = call["function"]["name"];
    const Json& arguments = call["function"]["arguments"];
    const auto strict = std::ranges::find(order_.calls, name, &ForcedCall::name);
    if (strict != order_.calls.end()) {
      const std::string ordered =
          as_text(in_schema_order(arguments, *find_parameters(order_.request.tools, name)));
      if (!grammar::Matcher::is_match(strict->arguments->after(strict->arguments->start(), ordered))) {
        broken = &*strict;
        continue;
      }
    }
    // Strict tools promise a name that was offered.
    if (order_.calls.empty() || find_parameters(order_.request.tools, name) != nullptr)
      whole_.tool_calls.push_back({{"name", name}, {"arguments", as_text(arguments)}});
  }
  if (broken != nullptr) return write_arguments(*broken);
  if (!calls.empty() && whole_.tool_calls.empty()) return choose_function();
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
    const auto is_the_same = [&](const Json& earlier) {
      return earlier["name"] == call_->name &&
             same_value(Json::parse(as_text(earlier["arguments"]), nullptr, false),
                        Json::parse(*answer.text, nullptr, false));
    };
    if (std::ranges::none_of(whole_.tool_calls, is_the_same))
      whole_.tool_calls.push_back({{"name", call_->name}, {"arguments", *answer.text}});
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
