#pragma once

#include "base/token.h"
#include "config/keys.h"

namespace burnish {

inline constexpr int64_t kMostTopLogprobs = 20;

// What the user says of answers. What is left unset comes from the model's generation_config.json.
struct AnswerOptions {
  std::optional<int64_t> max_prompt_tokens;
  std::optional<int64_t> max_new_tokens;
  std::optional<double> temperature;
  std::optional<int64_t> top_k;
  std::optional<double> top_p;
  std::optional<double> min_p;
  std::optional<double> repetition_penalty;
  std::optional<std::vector<TokenId>> stop_tokens;
  std::optional<std::vector<std::string>> stop_strings;
  uint64_t seed = 42;
  std::vector<std::string> choices;
  bool chooses_among_answers = false;  // generation.choices=auto: those of the rows that are scored
  Json json_schema;
  std::optional<int64_t> top_logprobs;
};

// The keys of `generation`.
void declare_generation_keys(Keys& key, AnswerOptions& answer);
// inference_config names a temperature, top_k and top_p, for those of them that are unset.
void declare_inference_config(Keys& key, AnswerOptions& answer);
// Both.
void declare_answer_keys(Keys& key, AnswerOptions& answer);
// generation.choices, json_schema and logprobs, which training does not have.
void declare_output_keys(Keys& key, AnswerOptions& answer);
// For a command that answers many prompts.
void declare_batch_size(Keys& key, std::optional<int64_t>& answers);

}  // namespace burnish
