#include "generate/generator.h"

#include <algorithm>

namespace burnish {

Generator::Generator(Device& device, const Model& model, const GeneratorLimits& limits)
    : model_(model),
      limits_(limits),
      cache_(device, model.spec, limits),
      scheduler_(cache_, model.spec, limits),
      runner_(device, model, cache_, limits) {}

void Generator::add(int64_t id, std::vector<TokenId> prompt, const GenerationOptions& options,
                    Random random) {
  const int64_t length = std::ssize(prompt);
  if (length == 0 || length >= limits_.sequence_tokens) {
    throw InputError("a prompt of {} tokens: expected at least 1, and fewer than {}", length,
                     limits_.sequence_tokens);
  }
  std::vector<TokenId> distinct = prompt;
  std::sort(distinct.begin(), distinct.end());
  distinct.erase(std::unique(distinct.begin(), distinct.end()), distinct.end());
  scheduler_.add({id, options, random, std::move(prompt), std::move(distinct), length});
}

Draw Generator::accept(Sequence& sequence, TokenId token) {
  if (token < 0) {
    throw NonFiniteLogits(
        "the model's logits are not finite. Its weights or its adapter hold NaN, or overflow{}",
        std::ranges::any_of(cache_.layers(),
                            [](const LayerCache& layer) { return layer.keys.type == DType::kF16; })
            ? ". If its keys or values pass fp16's range, precision=fp32 holds them"
            : "");
  }
  sequence.tokens.push_back(token);
  const auto place = std::lower_bound(sequence.distinct.begin(), sequence.distinct.end(), token);
  if (place == sequence.distinct.end() || *place != token) sequence.distinct.insert(place, token);

  Draw draw{sequence.id, token};
  if (std::ranges::count(sequence.options.stop_tokens, token) > 0) {
    draw.finish = Finish::kStop;
  } else if (sequence.length() - sequence.prompt_tokens >= sequence.options.max_new_tokens) {
    draw.finish = Finish::kLength;
  } else if (sequence.length() == limits_.sequence_tokens) {
    draw.finish = Finish::kFull;
  }
  if (draw.finish != Finish::kNotYet) remove(draw.id);
  return draw;
}

std::vector<Draw> Generator::step() {
  const Model model{model_.spec, model_.weights, with_adapter_ ? model_.adapter : nullptr};
  const std::vector<Chunk> chunks = scheduler_.plan_pass(model.adapter != nullptr);
  if (chunks.empty()) return {};
  const std::vector<TokenId> tokens = runner_.run(model, chunks);
  std::vector<Draw> draws;
  for (const Chunk& chunk : chunks) {
    if (chunk.draws) draws.push_back(accept(*chunk.sequence, tokens[draws.size()]));
  }
  return draws;
}

void Generator::reset() {
  scheduler_.clear();
  cache_.forget();
  runner_.forget();
}

std::vector<Completion> Generator::complete(std::span<const std::vector<TokenId>> prompts,
                                            const GenerationOptions& options, const TokenListener& listener) {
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
