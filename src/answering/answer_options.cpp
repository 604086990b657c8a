#include "answering/answer_options.h"

#include "base/strings.h"

namespace burnish {
namespace {

std::vector<std::string> parse_stop_strings(const Settings& settings, std::string_view key) {
  std::vector<std::string> stops = settings.text_list(key);
  for (std::string& stop : stops) {
    if (stop.empty()) settings.refuse(key, "text that is not empty, or [] for none");
    if (settings.json(key).is_string() && stop.starts_with('[') && stop.ends_with(']'))
      settings.refuse(key, R"(quotes around each string of a list, as in 'generation.stop=["</a>","[b]"]')");
    stop = with_line_breaks(stop);
  }
  return stops;
}

std::vector<TokenId> parse_token_ids(const Settings& settings, std::string_view key) {
  const std::vector<int64_t> ids = settings.integer_list(key, 0, kMaxCount);
  return {ids.begin(), ids.end()};
}

}  // namespace

void declare_generation_keys(Keys& key, AnswerOptions& answer) {
  key("seed", whole(answer.seed, 0, Settings::kHighest), "of sampling");
  key("generation.max_prompt_length", whole(answer.max_prompt_tokens, 1),
      "in tokens; a longer prompt is never cut. null: the model's context, or in a chat 4096");
  key("generation.max_generation_steps", whole(answer.max_new_tokens, 1),
      "new tokens at most; null: the model's max_new_tokens, or 512");
  key("generation.temperature", number(answer.temperature, 0, 1e6),
      "0 is greedy; null, here and below: as in the model's generation_config.json");
  key("generation.top_k", whole(answer.top_k, 0), "0 for no limit");
  key("generation.top_p", number(answer.top_p, 0, 1));
  key("generation.min_p", number(answer.min_p, 0, 1));
  key("generation.repetition_penalty", number(answer.repetition_penalty, 1e-3, 1e6));
  key("generation.eos_tokens", parsed(answer.stop_tokens, nullptr, parse_token_ids),
      "ids that end the answer; [] never stops early");
  key("generation.stop", or_auto(parsed(answer.stop_strings, nullptr, parse_stop_strings)),
      "a string that ends the answer, or a list of them; auto: the model's");
}

void declare_inference_config(Keys& key, AnswerOptions& answer) {
  std::optional<std::string> name;
  key("inference_config", choice(name, {"greedy", "standard", "liberal"}),
      "greedy, standard or liberal: a temperature, top_k and top_p. In training, for held-out prompts");
  if (!name) return;
  const bool liberal = name == "liberal";
  answer.temperature = answer.temperature.value_or(name == "greedy" ? 0 : liberal ? 0.85 : 0.7);
  if (name == "greedy" || answer.temperature == 0) return;
  answer.top_k = answer.top_k.value_or(liberal ? 2000 : 50);
  answer.top_p = answer.top_p.value_or(liberal ? 1 : 0.95);
}

void declare_answer_keys(Keys& key, AnswerOptions& answer) {
  declare_generation_keys(key, answer);
  declare_inference_config(key, answer);
}

void declare_batch_size(Keys& key, std::optional<int64_t>& answers) {
  key("generation.batch_size", whole(answers, 1, 1 << 14),
      "answers in progress at once; null: the most that is useful and fits");
}

}  // namespace burnish
