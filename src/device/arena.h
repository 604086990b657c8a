#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "device/backend.h"

namespace burnish {

enum class MemoryUse { kWeights, kAdapter, kOptimizer, kActivations, kLogits, kKvCache };

struct MemoryTally {
  std::array<uint64_t, 6> bytes{};
  uint64_t on_host = 0;  // set aside in the host's memory, and so no part of the total

  uint64_t& operator[](MemoryUse use) { return bytes[static_cast<size_t>(use)]; }
  uint64_t operator[](MemoryUse use) const { return bytes[static_cast<size_t>(use)]; }
  uint64_t total() const;
};

// One block of device memory, handed out as a stack. What is taken inside a Scope returns when the scope
// ends; what is taken outside every scope lasts as long as the arena.
class Arena {
 public:
  static constexpr uint64_t kAlignment = 256;  // what cuBLAS asks, and whole cache lines

  // An arena that only counts: its addresses lead nowhere.
  Arena() = default;
  Arena(Backend& backend, uint64_t capacity);
  ~Arena();
  Arena(const Arena&) = delete;
  Arena& operator=(const Arena&) = delete;

  class Scope {
   public:
    explicit Scope(Arena& arena) : arena_(arena), used_(arena.used_) {}
    ~Scope() { arena_.used_ = used_; }
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;

   private:
    Arena& arena_;
    MemoryTally used_;
  };

  uintptr_t take(uint64_t bytes, MemoryUse use);
  // A block of the host's memory, which lasts as long as the arena. There is only one, so it may be asked
  // for again, if no larger.
  uintptr_t take_on_host(uint64_t bytes);

  bool only_counts() const { return backend_ == nullptr; }
  // What was in use when most was.
  const MemoryTally& peak() const { return peak_; }

 private:
  Backend* backend_ = nullptr;
  uintptr_t base_ = kAlignment;  // not 0, which marks an absent tensor
  uintptr_t host_base_ = kAlignment;
  uint64_t capacity_ = 0;
  MemoryTally used_;
  MemoryTally peak_;
};

}  // namespace burnish
