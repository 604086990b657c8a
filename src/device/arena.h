#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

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
//
// With BURNISH_CHECK_MEMORY=1 in the environment, each piece is an allocation of its own, of just its size. A
// memory checker then sees a kernel that runs past a piece, or uses one after its scope.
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
    explicit Scope(Arena& arena) : arena_(arena), used_(arena.used_), pieces_(arena.pieces_.size()) {}
    ~Scope() {
      arena_.used_ = used_;
      arena_.release_pieces(pieces_);
    }
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;

   private:
    Arena& arena_;
    MemoryTally used_;
    size_t pieces_;
  };

  uintptr_t take(uint64_t wanted, MemoryUse use);
  // A block of the host's memory, which lasts as long as the arena. There is only one, so it may be asked
  // for again, if no larger.
  uintptr_t take_on_host(uint64_t bytes);

  bool only_counts() const { return backend_ == nullptr; }
  bool separates() const { return separates_; }
  // What was in use when most was.
  const MemoryTally& peak() const { return peak_; }

 private:
  void release_pieces(size_t kept);

  Backend* backend_ = nullptr;
  bool separates_ = false;
  std::vector<std::pair<uintptr_t, size_t>> pieces_;  // if it separates: addresses and sizes
  uintptr_t base_ = kAlignment;                       // not 0, which marks an absent tensor
  uintptr_t host_base_ = kAlignment;
  uint64_t capacity_ = 0;
  MemoryTally used_;
  MemoryTally peak_;
};

}  // namespace burnish
