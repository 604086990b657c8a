#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "answering/answer_options.h"
#include "generate/answer.h"
#include "loading/loaded_model.h"

namespace burnish {

// AnswerOptions, settled for one model.
struct AnswerRules {
  AnswerRules(LoadedModel& model, const AnswerOptions& options, const Log& log)
      : AnswerRules(model, model.text(), options, log) {}
  // With another tokenizer and template than the model's own.
  AnswerRules(LoadedModel& model, const std::optional<TextFiles>& text, const AnswerOptions& options,
              const Log& log);

  void add_stop_string(const std::string& stop);
  // A restricted answer begins at once: what the template writes before one with no reasoning joins the
  // prompt.
  void restrict_to(std::vector<std::string> answers);
  void restrict_to(std::shared_ptr<grammar::Matcher> matcher);
  bool is_restricted() const { return !choices.empty() || generation.steering.grammar; }
  // The most tokens that follow a prompt.
  int64_t answer_room() const { return generation.max_new_tokens + opening_tokens; }

  // Why a prompt of this length cannot be answered, if it cannot.
  std::optional<std::string> refusal(int64_t prompt_tokens) const;
  // Adds a sequence to the generator. `spent` tokens of the answer are in the prompt already. The rules must
  // outlive the result.
  AnswerBuilder start(Generator& generator, int64_t id, Prompt prompt, Random random,
                      int64_t spent = 0) const;
  // With its tool calls parsed, and its details. `tools` may be null.
  Answer completed(Answer answer, const Json& tools = nullptr) const;

  GenerationOptions generation;
  std::vector<std::string> stop_strings;
  // Null if the model has none. It writes out the special tokens that mark reasoning and calls.
  std::shared_ptr<const Tokenizer> tokenizer;
  std::optional<ChatTemplate> chat_template;
  int64_t context;
  int64_t longest_prompt;
  bool stops_as_told;             // at the tokens that the user named, and no others
  bool continues_prompt = false;  // as one text, so a first token keeps its space
  std::vector<std::string> choices;
  int64_t choice_tokens = 0;               // of them all
  std::optional<std::string> own_opening;  // of a restricted answer, in place of the template's
  int64_t opening_tokens = 0;              // at most

 private:
  void make_room_for_opening();
  // The fewest tokens that must fit after a prompt.
  int64_t least_room() const { return choices.empty() ? opening_tokens + 1 : answer_room(); }
};

// One token's `id` and `logprob`, and its `top_logprobs`. With a tokenizer, also its `token` and `bytes`, as
// OpenAI's API gives them.
Json describe_logprobs(const Tokenizer* tokenizer, TokenId token, const TokenScores& scores);

// Answers one prompt with an idle generator, passing the text to `on_text` as it comes, and to the log any
// reasoning and calls that are not in that text. If it is cancelled, the answer is unfinished.
Answer answer_alone(Generator& generator, Prompt prompt, Random random, const AnswerRules& rules,
                    const JobCallbacks& callbacks);

}  // namespace burnish
