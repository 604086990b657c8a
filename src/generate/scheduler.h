#pragma once

#include <cstdint>
#include <list>
#include <vector>

#include "generate/kv_cache.h"

namespace burnish {

// How one sequence is sampled, and when it ends.
struct GenerationOptions {
  int64_t max_new_tokens = 0;
  op::Sampling sampling;
  std::vector<TokenId> stop_tokens;
  uint64_t seed = 0;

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
  std::vector<TokenId> tokens;
  std::vector<TokenId> distinct;  // the tokens, sorted, each once
  int64_t prompt_tokens = 0;
  CacheHolding holding;

  int64_t length() const { return std::ssize(tokens); }
};

// The tokens of one sequence that a pass computes.
struct Chunk {
  Sequence* sequence = nullptr;
  int64_t first = 0;
  int64_t count = 0;
  bool draws = false;  // whether it reaches the sequence's end
  std::optional<StateSlots> states;
};

// Totals over a scheduler's life.
struct SchedulerCounts {
  int64_t computed_tokens = 0;
  int64_t reused_tokens = 0;  // found in the cache
  int64_t suspensions = 0;    // for want of pages
};

// Decides what each pass computes. Sequences are served oldest first, and one joins as soon as there is room.
// They take pages as they grow; when none is left, the youngest gives up its own and is later read again.
class Scheduler {
 public:
  Scheduler(KvCache& cache, const ModelSpec& spec, const GeneratorLimits& limits)
      : cache_(cache), spec_(spec), limits_(limits) {}

  int64_t size() const { return std::ssize(running_) + std::ssize(waiting_); }
  const SchedulerCounts& counts() const { return counts_; }

  void add(Sequence sequence) { waiting_.push_back(std::move(sequence)); }
  void remove(int64_t id);
  void clear();

  // Not empty, unless the scheduler is. The cache counts these chunks as computed from now on.
  std::vector<Chunk> plan_pass(bool with_adapter);

 private:
  using Place = std::list<Sequence>::iterator;

  PageName root_of(const Sequence& sequence, bool with_adapter) const;
  void suspend(Place sequence);
  bool make_room(Place sequence, int64_t tokens);
  bool admit(bool with_adapter, std::span<const Chunk> planned);

  KvCache& cache_;
  const ModelSpec& spec_;
  GeneratorLimits limits_;
  std::list<Sequence> running_;  // oldest first
  std::list<Sequence> waiting_;  // they hold no pages
  SchedulerCounts counts_;
};

}  // namespace burnish
