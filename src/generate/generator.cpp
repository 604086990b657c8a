#include "generate/generator.h"

#include <algorithm>

#include "model/vision/vision.h"

namespace burnish {

Generator::Generator(Device& device, const Model& model, const GeneratorLimits& limits,
                     std::vector<const Adapter*> adapters)
    : model_(model),
      adapters_(std::move(adapters)),
      limits_(model.weights.vision != nullptr
                  ? limits.with_room_for_tile(model.weights.vision->demand.tile_tokens)
                  : limits),
      cache_(device, model.spec, limits_),
      scheduler_(cache_, model.spec, limits_),
      runner_(device, model, cache_, limits_) {}

const Adapter* Generator::lane_of(const Adapter* adapter) const {
  return adapter != nullptr && !adapters_.empty() && adapter->has_only_pairs() ? nullptr : adapter;
}

void Generator::rehearse() {
  for (const Adapter* adapter : adapters_.empty() ? std::vector{model_.adapter} : adapters_)
    runner_.rehearse({model_.spec, model_.weights, lane_of(adapter)}, adapter);
}

void Generator::warm_up() {
  cache_.touch();
  add(0, std::vector<TokenId>(std::min(limits_.pass_tokens, limits_.sequence_tokens - 1)),
      {.max_new_tokens = 1}, {});
  while (size() > 0) step();
  reset();
  scheduler_.zero_counts();
}

// It must have room for that many tokens after its prompt.
Sequence Generator::make_sequence(int64_t id, Prompt prompt, const GenerationOptions& options, Random random,
                                  int64_t room) const {
  const int64_t length = std::ssize(prompt);
  if (length == 0 || length + room > limits_.sequence_tokens) {
    throw InputError("a prompt of {} tokens: expected at least 1, and fewer than {}", length,
                     limits_.sequence_tokens - room + 1);
  }
  std::vector<TokenId> distinct = prompt.ids;
  std::sort(distinct.begin(), distinct.end());
  distinct.erase(std::unique(distinct.begin(), distinct.end()), distinct.end());
  const Adapter* adapter = options.adapter.value_or(model_.adapter);
  Sequence sequence{
      id,     options, random,          with_image_ids(prompt.ids, prompt.images), std::move(distinct),
      length, adapter, lane_of(adapter)};
  sequence.images = std::move(prompt.images);
  return sequence;
}

void Generator::add(int64_t id, Prompt prompt, const GenerationOptions& options, Random random) {
  Sequence sequence = make_sequence(id, std::move(prompt), options, random, 1);
  if (options.steering.grammar) sequence.place = options.steering.grammar->start();
  scheduler_.add(std::move(sequence));
}

void Generator::add(int64_t id, Prompt prompt, std::vector<std::vector<TokenId>> choices,
                    const GenerationOptions& options, Random random) {
  const int64_t longest = std::ssize(*std::ranges::max_element(choices, {}, &std::vector<TokenId>::size));
  scorers_.emplace(
      id, ChoiceScorer(make_sequence(id, std::move(prompt), options, random, longest), std::move(choices)));
}

void Generator::remove(int64_t id) {
  scheduler_.remove(id);
  scorers_.erase(id);
}

int64_t Generator::size() const {
  int64_t count = scheduler_.size();
  for (const auto& [id, scorer] : scorers_) count += 1 - scorer.running();
  return count;
}

// Each prompt has at least one choice under way, so a long list holds no other back. The oldest gets the rest
// of the batch.
void Generator::start_choices() {
  for (auto& [id, scorer] : scorers_) {
    if (scorer.has_more_to_start() && scorer.running() == 0) scheduler_.add(scorer.start_next());
  }
  for (auto& [id, scorer] : scorers_) {
    while (scorer.has_more_to_start() && scheduler_.size() < limits_.sequences)
      scheduler_.add(scorer.start_next());
  }
}

void Generator::require_finite(TokenId token) const {
  if (token >= 0) return;
  throw NonFiniteLogits(
      "the model's logits are not finite. Its weights or its adapter hold NaN, or overflow{}",
      std::ranges::any_of(cache_.layers(),
                          [](const LayerCache& layer) { return layer.keys.type == DType::kF16; })
          ? ". If its keys or values pass fp16's range, precision=fp32 holds them"
          : "");
}

Draw Generator::accept(Sequence& sequence, const Runner::Drawn& drawn) {
  const GenerationOptions& options = sequence.options;
  const TokenId token = drawn.token;
  sequence.tokens.push_back(token);
  const auto place = std::lower_bound(sequence.distinct.begin(), sequence.distinct.end(), token);
  if (place == sequence.distinct.end() || *place != token) sequence.distinct.insert(place, token);

  Draw draw{sequence.id, token};
  if (options.top_logprobs) draw.scores = LogProbabilities(drawn.logits).scores(token, *options.top_logprobs);
  if (std::ranges::count(options.stop_tokens, token) > 0) {
    draw.finish = Finish::kStop;
  } else if (std::ssize(sequence.drawn()) >= options.max_new_tokens) {
    draw.finish = Finish::kLength;
  } else if (sequence.length() == limits_.sequence_tokens) {
    draw.finish = Finish::kFull;
  }
  if (grammar::Matcher* matcher = options.steering.grammar.get();
      matcher != nullptr && draw.finish != Finish::kStop) {
    sequence.place = matcher->after(std::move(sequence.place), token);
    if (matcher->tokens_at(sequence.place).count == 0)
      draw.finish = grammar::Matcher::is_match(sequence.place) ? Finish::kStop : Finish::kFull;
  }
  if (draw.finish != Finish::kNotYet) remove(draw.id);
  return draw;
}

void Generator::score(Sequence& sequence, std::span<const float> logits) {
  const std::optional<TokenId> next = scorers_.at(sequence.id).take(*sequence.choice, logits);
  next ? sequence.tokens.push_back(*next) : scheduler_.remove(sequence.id, sequence.choice);
}

std::vector<Draw> Generator::step() {
  start_choices();
  std::vector<Chunk> chunks = scheduler_.plan_pass();
  std::ranges::stable_sort(chunks, std::less(), [](const Chunk& chunk) { return chunk.sequence->adapter; });
  std::vector<Draw> draws;
  if (!chunks.empty()) {
    for (const Runner::Drawn& drawn :
         runner_.run({model_.spec, model_.weights, chunks.front().sequence->lane}, chunks)) {
      require_finite(drawn.token);
      drawn.sequence->choice ? score(*drawn.sequence, drawn.logits)
                             : draws.push_back(accept(*drawn.sequence, drawn));
    }
  }
  for (auto next = scorers_.begin(); next != scorers_.end();) {
    const std::optional<Draw> draw = next->second.next_draw();
    if (draw) draws.push_back(*draw);
    next = draw && draw->finish != Finish::kNotYet ? scorers_.erase(next) : std::next(next);
  }
  return draws;
}

void Generator::reset() {
  scheduler_.clear();
  scorers_.clear();
  cache_.forget();
  runner_.forget();
}

std::vector<Completion> Generator::complete(std::span<const Prompt> prompts, const GenerationOptions& options,
                                            const TokenListener& listener) {
  reset();
  std::vector<Completion> completions(prompts.size());
  for (int64_t i = 0; i < std::ssize(prompts) && options.max_new_tokens > 0; ++i)
    add(i, prompts[i], options, options.random(i));
  while (size() > 0) {
    for (const Draw& draw : step()) {
      Completion& completion = completions[draw.id];
      completion.ids.push_back(draw.token);
      completion.stopped = draw.finish == Finish::kStop || (listener && !listener(draw.id, draw.token));
      if (completion.stopped) remove(draw.id);
    }
  }
  return completions;
}

}  // namespace burnish
