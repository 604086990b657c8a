#pragma once

#include <cstdint>
#include <list>
#include <vector>

#include "generate/sequence.h"

namespace burnish {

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
// A pass is of one lane, and the lanes take turns.
class Scheduler {
 public:
  Scheduler(KvCache& cache, const ModelSpec& spec, const GeneratorLimits& limits)
      : cache_(cache), spec_(spec), limits_(limits) {}

  int64_t size() const { return std::ssize(running_) + std::ssize(waiting_); }
  const SchedulerCounts& counts() const { return counts_; }
  void zero_counts() { counts_ = {}; }

  void add(Sequence sequence) { waiting_.push_back(std::move(sequence)); }
  // Every sequence of that id; or of its choices, only that one.
  void remove(int64_t id, std::optional<size_t> choice = std::nullopt);
  void clear();

  // The cache counts these chunks as computed from now on. There are none if the scheduler is empty, or if
  // the lane whose turn it is has had to give up its pages.
  std::vector<Chunk> plan_pass();

 private:
  using Place = std::list<Sequence>::iterator;

  PageName root_of(const Sequence& sequence) const;
  void suspend(Place sequence);
  bool make_room(Place sequence, int64_t tokens);
  bool admit(std::span<const Chunk> planned);

  KvCache& cache_;
  const ModelSpec& spec_;
  GeneratorLimits limits_;
  std::list<Sequence> running_;  // oldest first
  std::list<Sequence> waiting_;  // they hold no pages
  SchedulerCounts counts_;
  int64_t passes_ = 0;
};

}  // namespace burnish
