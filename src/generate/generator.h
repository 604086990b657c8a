#pragma once

#include <functional>
#include <map>
#include <span>
#include <vector>

#include "base/error.h"
#include "generate/choices.h"
#include "generate/runner.h"

namespace burnish {

class NonFiniteLogits : public RunError {
 public:
  using RunError::RunError;
};

struct Completion {
  std::vector<TokenId> ids;  // with the stop token, if one came
  bool stopped = false;      // else it reached its length
};

// Told of each token as it is drawn, but for a stop token. Returning false stops that prompt's completion.
using TokenListener = std::function<bool(size_t prompt, TokenId token)>;

// Completes prompts, many at once, in memory that is taken when it is made. Each sequence has its own
// options and random stream, so its completion does not depend on the others. Sequences with a common prefix
// share its pages of the KV cache.
class Generator {
 public:
  // Takes the KV cache from the device's current scope. If it is given the `adapters` that sequences will
  // name, those that have only pairs share passes with each other and with the base.
  Generator(Device& device, const Model& model, const GeneratorLimits& limits,
            std::vector<const Adapter*> adapters = {});
  Generator(const Generator&) = delete;
  Generator& operator=(const Generator&) = delete;

  // All at once, after a reset. For several samples of a prompt, repeat it.
  std::vector<Completion> complete(std::span<const Prompt> prompts, const GenerationOptions& options,
                                   const TokenListener& listener = {});

  // Or a pass at a time. `id` is the caller's name for the sequence, which is removed after its last draw.
  void add(int64_t id, Prompt prompt, const GenerationOptions& options, Random random);
  // The same for an answer that is one of the choices, of which none is empty. See ChoiceScorer.
  void add(int64_t id, Prompt prompt, std::vector<std::vector<TokenId>> choices,
           const GenerationOptions& options, Random random);
  // At most one draw for each id.
  std::vector<Draw> step();
  // Ends a sequence early, if it has not ended.
  void remove(int64_t id);
  // Sequences that have not ended, whether running or waiting. A prompt with choices counts once.
  int64_t size() const;

  // Drops every sequence and all that is cached, as it must once the weights have changed.
  void reset();

  const GeneratorLimits& limits() const { return limits_; }
  const SchedulerCounts& counts() const { return scheduler_.counts(); }

  // Uses all of its memory once, so that the process has it from now on. That work is not counted.
  void warm_up();

  // For a dry run: a pass that needs as much memory as any.
  void rehearse();

 private:
  const Adapter* lane_of(const Adapter* adapter) const;
  Sequence make_sequence(int64_t id, Prompt prompt, const GenerationOptions& options, Random random,
                         int64_t room) const;
  void start_choices();
  void require_finite(TokenId token) const;
  Draw accept(Sequence& sequence, const Runner::Drawn& drawn);
  void score(Sequence& sequence, std::span<const float> logits);

  Model model_;
  std::vector<const Adapter*> adapters_;
  std::map<int64_t, ChoiceScorer> scorers_;  // by id
  GeneratorLimits limits_;
  KvCache cache_;
  Scheduler scheduler_;
  Runner runner_;
};

}  // namespace burnish
