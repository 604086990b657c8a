#include "answering/episode.h"

#include "data/rows/tool_rows.h"

namespace burnish {
namespace {

// A prompt may have opened the reasoning, and an answer that is cut off in it then has no tag at all.
size_t start_of_answer(const Attempt& attempt, std::span<const TokenId> prompt, const AnswerRules& rules) {
  constexpr size_t kLongestPrefill = 16;
  if (!rules.chat_template) return 0;
  const size_t start = rules.chat_template->start_of_answer(attempt.text);
  if (start > 0 || !attempt.was_cut) return start;
  const std::string ending =
      rules.tokenizer->decode(prompt.last(std::min(kLongestPrefill, prompt.size())), false);
  return rules.chat_template->opens_reasoning(ending) ? attempt.text.size() : 0;
}

bool ends_with_stop_token(std::span<const TokenId> ids, const AnswerRules& rules) {
  return std::ranges::count(rules.generation.stop_tokens, ids.back()) > 0;
}

}  // namespace

Episode::Episode(Generator& generator, int64_t id, const Problem& problem, const AnswerRules& rules,
                 const Toolbox& toolbox, Random random)
    : generator_(generator), id_(id), problem_(problem), rules_(rules), toolbox_(toolbox), random_(random) {
  start_turn();
}

void Episode::start_turn() {
  context_ = problem_.prompt;
  context_.ids.insert(context_.ids.end(), attempt_.ids.begin(), attempt_.ids.end());
  turn_.emplace(rules_.start(generator_, id_, context_,
                             earlier_turns_ == 0 ? random_ : random_.fork(earlier_turns_),
                             std::ssize(attempt_.ids)));
}

// Unlike an answer's text, an attempt's keeps a stop string, which may be the very tag that a reward looks
// for.
void Episode::take_turn(const Answer& answer) {
  attempt_.ids.insert(attempt_.ids.end(), answer.ids.begin(), answer.ids.end());
  if (earlier_turns_ > 0) attempt_.is_given.resize(attempt_.ids.size(), false);
  attempt_.was_cut = answer.was_cut();
  if (rules_.generation.top_logprobs || answer.choice) attempt_.details = rules_.completed(answer).details;
  if (rules_.is_restricted()) {
    attempt_.text = answer.choice ? rules_.choices[*answer.choice] : *answer.text;
    return;
  }
  if (answer.channels) {
    attempt_.text = answer.channels->text;
    attempt_.reasoning = answer.channels->reasoning;
  } else if (rules_.tokenizer != nullptr) {
    attempt_.text = rules_.tokenizer->decode(
        std::span(answer.ids).first(answer.ids.size() - (ends_with_stop_token(answer.ids, rules_) ? 1 : 0)),
        true);
  }
  attempt_.answer_start = start_of_answer(attempt_, context_.ids, rules_);
  if (!problem_.calls.is_null() && earlier_turns_ == 0)
    attempt_.tool_calls = rules_.completed(answer, problem_.tools).tool_calls;
  if (toolbox_.call && rules_.chat_template)
    attempt_.messages.push_back(
        rules_.chat_template->parse_answer(rules_.tokenizer->decode(answer.ids, false), problem_.tools));
}

// False if the attempt ends here. As in TRL, results that leave no room for another turn are not shown.
bool Episode::add_results() {
  if (attempt_.messages.is_null() || !calls_tools(attempt_.messages.back()) || attempt_.was_cut ||
      earlier_turns_ == toolbox_.max_turns)
    return false;
  Chat exchange{Json::array({attempt_.messages.back()}), problem_.tools, problem_.variables};
  for (const Json& call : attempt_.messages.back()["tool_calls"]) {
    const ToolResult result = toolbox_.call(problem_, call["function"]);
    ++attempt_.calls;
    attempt_.failed_calls += result.failed ? 1 : 0;
    exchange.messages.push_back(
        {{"role", "tool"}, {"name", call["function"]["name"]}, {"content", result.content}});
  }
  const Json results(exchange.messages.begin() + 1, exchange.messages.end());
  link_calls_to_results(exchange.messages);
  const ChatText shown = rules_.chat_template->render_results(std::move(exchange));
  std::vector<TokenId> ids = rules_.tokenizer->encode(shown.text, false, shown.guards).ids;
  // They start with the token that ends the call's turn, which the model has mostly written itself.
  if (ends_with_stop_token(attempt_.ids, rules_)) ids.erase(ids.begin());
  const int64_t room = std::min(rules_.generation.max_new_tokens,
                                generator_.limits().sequence_tokens - std::ssize(problem_.prompt));
  attempt_.results_did_not_fit = std::ssize(attempt_.ids) + std::ssize(ids) >= room;
  if (attempt_.results_did_not_fit) return false;

  attempt_.messages.insert(attempt_.messages.end(), results.begin(), results.end());
  attempt_.is_given.resize(attempt_.ids.size(), false);
  attempt_.ids.insert(attempt_.ids.end(), ids.begin(), ids.end());
  attempt_.is_given.resize(attempt_.ids.size(), true);
  ++earlier_turns_;
  return true;
}

void Episode::push(const Draw& draw) {
  turn_->push(draw);
  if (!turn_->is_finished()) return;
  generator_.remove(id_);
  take_turn(turn_->answer());
  turn_.reset();
  if (add_results()) start_turn();
}

}  // namespace burnish
