#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "generate/kv_cache.h"
#include "grammar/matcher.h"

namespace burnish {

// What the host does with a sequence's logits, before a token is drawn from them.
struct Steering {
  // As a logit or a bias. It stays finite under any penalty, and has no weight at any temperature.
  static constexpr float kForbidden = -1e30F;

  float frequency_penalty = 0;  // these two are OpenAI's, and count only the tokens that were drawn
  float presence_penalty = 0;
  std::vector<std::pair<TokenId, float>> logit_bias;
  std::shared_ptr<grammar::Matcher> grammar;  // optional

  bool changes_logits() const {
    return frequency_penalty != 0 || presence_penalty != 0 || !logit_bias.empty() || grammar;
  }
};

// How one sequence is sampled, and when it ends.
struct GenerationOptions {
  int64_t max_new_tokens = 0;
  op::Sampling sampling;
  std::vector<TokenId> stop_tokens;
  uint64_t seed = 0;
  Steering steering;
  std::optional<int64_t> top_logprobs;  // if set, each draw is scored, with this many of the likeliest tokens
  std::optional<const Adapter*> adapter;  // in place of the model's; null for the base

  // The random stream of one sample of one prompt.
  Random random(int64_t prompt, int64_t sample = 0) const {
    return Random(seed, Random::Stream::kSampling).fork(prompt).fork(sample);
  }
};

// A prompt, and what has been drawn after it.
struct Sequence {
  int64_t id = 0;
  GenerationOptions options;
  Random random;
  std::vector<TokenId> tokens;    // as with_image_ids gives them, so that only like images share pages
  std::vector<TokenId> distinct;  // the tokens, sorted, each once
  int64_t prompt_tokens = 0;
  const Adapter* adapter = nullptr;
  const Adapter* lane = nullptr;  // the adapter of the passes that it can join; null for those that mix
  std::optional<size_t> choice;   // that it scores, in place of drawing
  grammar::Matcher::Place place;
  CacheHolding holding;
  int64_t last_pass = 0;  // that it was in
  ImageRuns images;

  int64_t length() const { return std::ssize(tokens); }
  std::span<const TokenId> drawn() const { return std::span(tokens).subspan(prompt_tokens); }
  bool needs_logits() const { return options.steering.changes_logits() || options.top_logprobs || choice; }
};

// Log-probabilities are the model's own: before any temperature, penalty, filter or constraint.
struct TokenScores {
  float logprob = 0;
  std::vector<std::pair<TokenId, float>> top;  // the likeliest first
};

enum class Finish {
  kNotYet,
  kStop,
  kLength,  // it has max_new_tokens
  kFull,    // it has the limits' sequence_tokens, or its grammar needs a byte that no token has
};

struct Draw {
  int64_t id = 0;
  TokenId token = 0;
  Finish finish = Finish::kNotYet;
  std::optional<TokenScores> scores;
  std::optional<size_t> choice;       // these two come with the last token of one
  std::vector<double> probabilities;  // of each
};

}  // namespace burnish
