#pragma once

#include <functional>
#include <span>
#include <vector>

#include "base/error.h"
#include "generate/runner.h"

namespace burnish {

class NonFiniteLogits : public RunError {
 public:
  using RunError::RunError;
};

enum class Finish {
  kNotYet,
  kStop,
  kLength,  // it has max_new_tokens
  kFull,    // it has the limits' sequence_tokens
};

struct Draw {
  int64_t id = 0;
  TokenId token = 0;
  Finish finish = Finish::kNotYet;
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
  // Takes the KV cache from the device's current scope.
  Generator(Device& device, const Model& model, const GeneratorLimits& limits);
  Generator(const Generator&) = delete;
  Generator& operator=(const Generator&) = delete;

  // All at once, after a reset. For several samples of a prompt, repeat it.
  std::vector<Completion> complete(std::span<const std::vector<TokenId>> prompts,
                                   const GenerationOptions& options, const TokenListener& listener = {});

  // Or a pass at a time. `id` is the caller's name for the sequence, which is removed after its last draw.
  void add(int64_t id, std::vector<TokenId> prompt, const GenerationOptions& options, Random random);
  std::vector<Draw> step();
  // Ends a sequence early, if it has not ended.
  void remove(int64_t id) { scheduler_.remove(id); }
  // Sequences that have not ended, whether running or waiting.
  int64_t size() const { return scheduler_.size(); }

  // Off, the model is its base. The cache keeps the two apart.
  void use_adapter(bool on) { with_adapter_ = on; }
  // Drops every sequence and all that is cached, as it must once the weights have changed.
  void reset();

  const GeneratorLimits& limits() const { return limits_; }
  const SchedulerCounts& counts() const { return scheduler_.counts(); }

  // For a dry run: a pass that needs as much memory as any.
  void rehearse() { runner_.rehearse(model_); }

 private:
  Draw accept(Sequence& sequence, TokenId token);

  Model model_;
  bool with_adapter_ = true;
  GeneratorLimits limits_;
  KvCache cache_;
  Scheduler scheduler_;
  Runner runner_;
};

}  // namespace burnish
