#include "answering/answer_rules.h"

#include <algorithm>
#include <set>

#include "base/strings.h"
#include "data/rows/text_examples.h"
#include "grammar/schema.h"

namespace burnish {
namespace {

op::Sampling sampling_for(LoadedModel& model, const AnswerOptions& options, const Log& log) {
  const op::Sampling defaults = model.default_sampling();
  op::Sampling sampling{static_cast<float>(options.repetition_penalty.value_or(defaults.repetition_penalty)),
                        static_cast<float>(options.temperature.value_or(defaults.temperature)),
                        options.top_k.value_or(defaults.top_k),
                        static_cast<float>(options.top_p.value_or(defaults.top_p)),
                        static_cast<float>(options.min_p.value_or(defaults.min_p))};
  if (!std::isnormal(sampling.temperature)) sampling.temperature = 0;  // too small to divide by
  if (sampling.temperature == 0 && (options.top_k || options.top_p || options.min_p)) {
    log.warn(
        "decoding is greedy, so top_k, top_p and min_p change nothing. Set @generation.temperature above 0 "
        "to "
        "sample");
  }
  return sampling;
}

// The keys with which Transformers would draw other tokens, and the value at which each does nothing.
void warn_of_unapplied_settings(const JsonFields& config, const Log& log) {
  const Json idle = {{"num_beams", 1},
                     {"penalty_alpha", 0},
                     {"typical_p", 1},
                     {"epsilon_cutoff", 0},
                     {"eta_cutoff", 0},
                     {"top_h", nullptr},
                     {"min_length", 0},
                     {"min_new_tokens", 0},
                     {"no_repeat_ngram_size", 0},
                     {"bad_words_ids", nullptr},
                     {"suppress_tokens", nullptr},
                     {"begin_suppress_tokens", nullptr},
                     {"sequence_bias", nullptr},
                     {"forced_bos_token_id", nullptr},
                     {"forced_eos_token_id", nullptr}};
  std::vector<std::string> keys;
  for (const auto& [key, value] : idle.items()) {
    if (!config.raw(key).empty() && config.raw(key) != value) keys.push_back(key);
  }
  if (!keys.empty()) log.warn("generation_config.json sets {}, which Burnish does not apply", join(keys));
}

std::vector<std::string> default_stop_strings(const JsonFields& config) {
  std::vector<std::string> stops = config.raw("stop_strings").is_string()
                                       ? std::vector{config.text("stop_strings")}
                                       : config.texts("stop_strings");
  std::erase(stops, "");
  return stops;
}

std::shared_ptr<const Tokenizer> tokenizer_of_answers(const TextFiles& text) {
  return std::make_shared<Tokenizer>(
      text.tokenizer.never_skipping(text.chat_template.markup_tokens(text.tokenizer)));
}

// Logs reasoning a line at a time, as it comes.
class ReasoningLog {
 public:
  explicit ReasoningLog(Log log) : log_(std::move(log)) {}

  void catch_up(std::string_view reasoning, bool has_paused) {
    const std::string_view fresh = reasoning.substr(shown_);
    const std::string_view lines = has_paused ? fresh : fresh.substr(0, fresh.rfind('\n') + 1);
    for (const std::string& line : split_at(lines, "\n")) {
      if (!trim(line).empty()) log_.info("(reasoning) {}", line);
    }
    shown_ += lines.size();
  }

 private:
  Log log_;
  size_t shown_ = 0;
};

}  // namespace

AnswerRules::AnswerRules(LoadedModel& model, const std::optional<TextFiles>& text,
                         const AnswerOptions& options, const Log& log)
    : tokenizer(text ? tokenizer_of_answers(*text) : nullptr),
      chat_template(text ? std::optional(text->chat_template) : std::nullopt),
      context(model.spec().context_length),
      longest_prompt(std::min(options.max_prompt_tokens.value_or(context), context - 1)),
      stops_as_told(options.stop_tokens.has_value()) {
  constexpr int64_t kDefaultNewTokens = 512;
  const JsonFields config = model.generation_config();
  warn_of_unapplied_settings(config, log);
  generation = {
      options.max_new_tokens ? *options.max_new_tokens : config.size("max_new_tokens", kDefaultNewTokens),
      sampling_for(model, options, log), options.stop_tokens ? *options.stop_tokens : model.stop_tokens(text),
      options.seed};
  generation.top_logprobs = options.top_logprobs;
  for (const TokenId token : options.stop_tokens.value_or(std::vector<TokenId>())) {
    if (token < model.spec().vocabulary) continue;
    throw InputError("@generation.eos_tokens: {} is outside the model's vocabulary of {}", token,
                     model.spec().vocabulary);
  }
  for (const std::string& stop : options.stop_strings ? *options.stop_strings : default_stop_strings(config))
    add_stop_string(stop);
  if (options.choices.empty() && options.json_schema.is_null()) return;
  if (!options.choices.empty() && !options.json_schema.is_null())
    throw InputError("@generation.choices and @generation.json_schema cannot both hold. Give one of them");
  if (!text)
    throw InputError("restricted answers need a tokenizer, and the model has none. Set @model.tokenizer");
  if (options.choices.empty()) {
    restrict_to(std::make_shared<grammar::Matcher>(
        grammar::compile_schema(options.json_schema, spelled("generation.json_schema")),
        std::make_shared<grammar::Spellings>(*tokenizer)));
  } else
    try {
      restrict_to(options.choices);
    } catch (const InputError& error) {
      throw InputError(error.at(spelled("generation.choices")));
    }
}

// An answer's text lacks most special tokens, so a string that spells one must stop it by its id.
void AnswerRules::add_stop_string(const std::string& stop) {
  if (tokenizer == nullptr) {
    throw InputError(
        "@generation.stop: strings need a tokenizer, and the model has none. Set @model.tokenizer, or give "
        "ids as @generation.eos_tokens");
  }
  for (const TokenId id : tokenizer->encode(stop, false).ids) {
    if (!tokenizer->is_special(id) || stop.find(tokenizer->token(id)) == std::string::npos) continue;
    if (trim(stop) == tokenizer->token(id)) return generation.stop_tokens.push_back(id);
    throw InputError("@generation.stop: \"{}\" mixes text with the special token {}. Give the token alone",
                     excerpt(stop), tokenizer->token(id));
  }
  stop_strings.push_back(stop);
}

void AnswerRules::make_room_for_opening() {
  if (!chat_template && !own_opening) own_opening = "";
  const std::string longest = own_opening ? *own_opening : chat_template->opening_of_answer("");
  const bool may_close = !own_opening && chat_template->knows_reasoning();
  const std::string closing = may_close ? chat_template->reasoning_tags().close : "";
  opening_tokens = std::ssize(encode_continuation(*tokenizer, longest + closing).ids);
  longest_prompt = std::min(longest_prompt, context - least_room());
}

void AnswerRules::restrict_to(std::vector<std::string> answers) {
  constexpr size_t kMostChoices = 1024;
  constexpr int64_t kMostTokens = 16384;
  if (answers.size() > kMostChoices)
    throw InputError("there are {} choices, and the limit is {}", answers.size(), kMostChoices);
  std::set<std::string_view> seen;
  generation.max_new_tokens = choice_tokens = 0;
  for (const std::string& answer : answers) {
    if (trim(answer).empty()) throw InputError("a choice is empty. Remove it");
    if (!seen.insert(answer).second) throw InputError("\"{}\" is there twice. Remove one", excerpt(answer));
    const int64_t tokens = 1 + std::ssize(encode_continuation(*tokenizer, answer).ids);
    generation.max_new_tokens = std::max({generation.max_new_tokens, tokens,
                                          1 + std::ssize(encode_continuation(*tokenizer, " " + answer).ids)});
    if ((choice_tokens += tokens) > kMostTokens)
      throw InputError("together they have over {} tokens. Shorten them", format_count(kMostTokens));
  }
  choices = std::move(answers);
  stop_strings.clear();
  make_room_for_opening();
}

void AnswerRules::restrict_to(std::shared_ptr<grammar::Matcher> matcher) {
  generation.steering.grammar = std::move(matcher);
  make_room_for_opening();
}

AnswerBuilder AnswerRules::start(Generator& generator, int64_t id, Prompt prompt, Random random,
                                 int64_t spent) const {
  GenerationOptions options = generation;
  options.max_new_tokens -= spent;
  if (!is_restricted()) {
    generator.add(id, std::move(prompt), options, random);
    AnswerBuilder builder(tokenizer.get(), stop_strings, chat_template ? chat_template->channels() : nullptr,
                          !stops_as_told);
    if (continues_prompt) builder.keep_leading_space();
    return builder;
  }
  const std::string text = tokenizer->decode(prompt.ids);
  const std::string opening = own_opening                        ? *own_opening
                              : chat_template->has_written(text) ? chat_template->opening_of_answer(text)
                                                                 : "";
  // A space before the answer is a part of its first token.
  const size_t spaces = opening.find_last_not_of(' ') + 1;
  std::ranges::copy(encode_continuation(*tokenizer, opening.substr(0, spaces)).ids,
                    std::back_inserter(prompt.ids));
  if (choices.empty()) {
    if (options.steering.grammar->tokens_at(options.steering.grammar->start()).count == 0)
      throw InputError("no token of this model can begin an answer that the schema admits");
    generator.add(id, std::move(prompt), options, random);
  } else {
    std::vector<std::vector<TokenId>> tokens;
    tokens.reserve(choices.size());
    for (const std::string& choice : choices) {
      tokens.push_back(encode_continuation(*tokenizer, opening.substr(spaces) + choice).ids);
      if (tokens.back().empty())
        throw InputError("the tokenizer has no tokens for the choice \"{}\"", excerpt(choice));
    }
    generator.add(id, std::move(prompt), std::move(tokens), options, random);
  }
  AnswerBuilder builder(tokenizer.get(), stop_strings);
  builder.skip_leading_spaces();
  return builder;
}

Json describe_logprobs(const Tokenizer* tokenizer, TokenId token, const TokenScores& scores) {
  const auto describe = [&](TokenId id, float logprob) -> Json {
    if (tokenizer == nullptr) return {{"id", id}, {"logprob", logprob}};
    const std::string bytes = tokenizer->bytes_of(id);
    std::string text = bytes;
    if (valid_utf8_prefix(bytes) < bytes.size()) {
      text = "bytes:";
      for (const uint8_t byte : bytes) text += fmt::format("\\x{:02x}", byte);
    }
    return {{"id", id},
            {"token", text},
            {"logprob", logprob},
            {"bytes", std::vector<uint8_t>(bytes.begin(), bytes.end())}};
  };
  Json own = describe(token, scores.logprob);
  Json& top = own["top_logprobs"] = Json::array();
  for (const auto& [other, logprob] : scores.top) top.push_back(describe(other, logprob));
  return own;
}

Answer AnswerRules::completed(Answer answer, const Json& tools) const {
  for (size_t i = 0; i < answer.scores.size(); ++i)
    answer.details["logprobs"].push_back(describe_logprobs(tokenizer.get(), answer.ids[i], answer.scores[i]));
  for (size_t i = 0; i < answer.probabilities.size(); ++i)
    answer.details["probabilities"][choices[i]] = answer.probabilities[i];
  if (answer.choice) answer.text = choices[*answer.choice];
  if (is_restricted()) return answer;
  if (answer.channels) answer.tool_calls = answer.channels->calls;
  if (answer.channels || !chat_template) return answer;
  // An answer's text lacks its stop token and any stop string, which may be the end of a call.
  const Json message = chat_template->parse_answer(tokenizer->decode(answer.ids, false), tools);
  answer.tool_calls = message.value("tool_calls", Json::array());
  return answer;
}

std::optional<std::string> AnswerRules::refusal(int64_t prompt_tokens) const {
  if (prompt_tokens <= longest_prompt) return std::nullopt;
  if (prompt_tokens + least_room() > context) {
    return fmt::format("the prompt has {}, which leaves no room in the model's context of {}. Shorten it",
                       counted(prompt_tokens, "token"), format_count(context));
  }
  return phrase("the prompt has {}, and the limit is {}. Shorten it, or raise @generation.max_prompt_length",
                counted(prompt_tokens, "token"), format_count(longest_prompt));
}

Answer answer_alone(Generator& generator, Prompt prompt, Random random, const AnswerRules& rules,
                    const JobCallbacks& callbacks) {
  AnswerBuilder builder = rules.start(generator, 0, std::move(prompt), random);
  const Log aside = callbacks.on_text ? callbacks.log : Log();
  ReasoningLog reasoning(aside);
  const auto show = [&](const std::string& text) {
    reasoning.catch_up(builder.reasoning(), !text.empty());
    if (callbacks.on_text && !text.empty()) callbacks.on_text(text);
  };
  try {
    while (!builder.is_finished() && !(callbacks.cancelled && callbacks.cancelled())) {
      for (const Draw& draw : generator.step()) show(builder.push(draw));
    }
  } catch (...) {
    generator.reset();
    throw;
  }
  generator.remove(0);
  show(builder.flush());
  reasoning.catch_up(builder.reasoning(), true);
  Answer answer = rules.completed(builder.answer());
  for (const Json& call : answer.channels ? answer.tool_calls : Json::array())
    aside.info("(call) {}", dump_json(call["function"]));
  return answer;
}

}  // namespace burnish
