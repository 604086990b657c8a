// Runs a grid on the host: one block at a time, and a fiber for each of its threads.
//
// A warp runs until it meets a barrier, and the order of warps and of lanes changes from block to block. So a
// missing barrier shows as a stale value, or as the NaN with which shared memory starts.

#include <boost/context/fiber.hpp>
#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <deque>
#include <span>
#include <utility>
#include <vector>

#include "base/dtype.h"
#include "cuda/emulator/device.h"
#include "cuda/emulator/machine.h"

// AddressSanitizer must be told where the stack is. Without it these are null.
// NOLINTBEGIN(readability-identifier-naming)
extern "C" [[gnu::weak]] void __sanitizer_start_switch_fiber(void** fake_stack, const void* bottom,
                                                             size_t size);
extern "C" [[gnu::weak]] void __sanitizer_finish_switch_fiber(void* fake_stack, const void** bottom,
                                                              size_t* size);
// NOLINTEND(readability-identifier-naming)

namespace burnish::emulator {
namespace {

namespace context = boost::context;

constexpr int kLanes = 32;

struct Thread;
using Warp = std::span<Thread* const, kLanes>;

constexpr size_t kMostThreads = 1024;
constexpr size_t kStackBytes = 512 << 10;
constexpr size_t kStackGuardBytes = 64 << 10;

struct Thread {
  enum class State { kAtBarrier, kInWarpCall, kDone };

  State state = State::kDone;
  unsigned index = 0;
  void (*warp_call)(Warp) = nullptr;  // run once, when all lanes have come
  void* operands = nullptr;
  Thread* next = nullptr;  // what runs when this pauses: another lane, or the scheduler
  context::fiber fiber;    // while it is paused
  std::vector<std::pair<uint4*, uint4>> pending_copies;
};

struct Block {
  std::deque<Thread> pool;
  Thread scheduler;
  Thread* running = &scheduler;
  Thread* paused_last = nullptr;
  const std::function<void()>* body = nullptr;
  std::span<std::byte> memory;
  unsigned blocks_run = 0;
  // One mapping, which AddressSanitizer takes for one stack. Telling it of each switch would double their
  // cost.
  std::byte* stacks = static_cast<std::byte*>(mmap(nullptr, kMostThreads* kStackBytes, PROT_NONE,
                                                   MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
};

// Never destroyed: its fibers never end.
Block& block = *new Block;

struct Stack {
  const void* bottom = nullptr;
  size_t size = 0;
};

// Returns the one that it replaces.
Stack announce_stack(const Stack& stack) {
  Stack replaced;
  if (__sanitizer_start_switch_fiber == nullptr) return replaced;
  void* fake_stack = nullptr;
  __sanitizer_start_switch_fiber(&fake_stack, stack.bottom, stack.size);
  __sanitizer_finish_switch_fiber(fake_stack, &replaced.bottom, &replaced.size);
  return replaced;
}

[[gnu::always_inline]] inline void switch_to(Thread& thread) {
  block.paused_last = std::exchange(block.running, &thread);
  threadIdx.x = thread.index;
  context::fiber resumer = std::move(thread.fiber).resume();
  block.paused_last->fiber = std::move(resumer);
}

[[gnu::always_inline]] inline void pause(Thread::State state) {
  block.running->state = state;
  switch_to(*block.running->next);
}

[[noreturn]] context::fiber thread_main(context::fiber&& resumer) {
  block.paused_last->fiber = std::move(resumer);
  for (;;) {
    (*block.body)();
    block.running->pending_copies.clear();
    pause(Thread::State::kDone);
  }
}

struct KeptStack {
  void deallocate(context::stack_context& /*stack*/) {}
};

// Tops are staggered, or all of a warp's frames would fall on the same few lines of the cache.
void add_thread() {
  Thread& thread = block.pool.emplace_back();
  thread.index = block.pool.size() - 1;
  std::byte* bottom = block.stacks + thread.index * kStackBytes + kStackGuardBytes;
  mprotect(bottom, kStackBytes - kStackGuardBytes, PROT_READ | PROT_WRITE);
  context::stack_context stack;
  stack.size = kStackBytes - kStackGuardBytes - thread.index % kLanes * (4096 + 256);
  stack.sp = bottom + stack.size;
  thread.fiber = context::fiber(std::allocator_arg, context::preallocated(stack.sp, stack.size, stack),
                                KeptStack(), thread_main);
}

// Returns the state in which its lanes have stopped.
Thread::State run_warp(Warp warp, bool backwards) {
  Thread* leader = &block.scheduler;
  for (int i = 0; i < kLanes; ++i) {
    Thread* lane = warp[backwards ? i : kLanes - 1 - i];
    lane->next = std::exchange(leader, lane);
  }
  for (;;) {
    switch_to(*leader);
    const Thread& first = *warp[0];
    for (const Thread* thread : warp) {
      if (thread->state != first.state ||
          (first.state == Thread::State::kInWarpCall && thread->warp_call != first.warp_call)) {
        fault("a warp's lanes did not all reach the same barrier, shuffle or matrix instruction");
      }
    }
    if (first.state != Thread::State::kInWarpCall) return first.state;
    first.warp_call(warp);
  }
}

void run_block(std::span<Thread* const> threads) {
  std::fill(block.memory.begin(), block.memory.end(), std::byte{0xff});
  const int warps = std::ssize(threads) / kLanes;
  const unsigned order = block.blocks_run++ * 0x9e3779b9U >> 16;
  for (int at_barrier = warps; at_barrier > 0;) {
    at_barrier = 0;
    for (int i = 0; i < warps; ++i) {
      const int first = ((order & 1 ? i : warps - 1 - i) + (order >> 2)) % warps * kLanes;
      at_barrier += run_warp(threads.subspan(first).first<kLanes>(), order & 2) == Thread::State::kAtBarrier;
    }
    if (at_barrier % warps != 0) fault("some of a block's warps ended while others wait at a barrier");
  }
}

// Runs Call::run on every lane's Call, once all have come.
template <typename Call>
[[gnu::always_inline]] inline void join_warp(Call& call) {
  block.running->operands = &call;
  block.running->warp_call = [](Warp warp) {
    std::array<Call*, kLanes> calls{};
    for (int lane = 0; lane < kLanes; ++lane) calls[lane] = static_cast<Call*>(warp[lane]->operands);
    Call::run(calls);
  };
  pause(Thread::State::kInWarpCall);
}

void require_shared_chunk(const void* chunk) {
  const uintptr_t offset =
      reinterpret_cast<uintptr_t>(chunk) - reinterpret_cast<uintptr_t>(block.memory.data());
  if (offset % 16 != 0 || offset >= block.memory.size() / 16 * 16)
    fault("not 16 aligned bytes of shared memory");
}

struct Shuffle {
  uint64_t value;
  int source;
  uint64_t result = 0;

  static void run(const std::array<Shuffle*, kLanes>& lanes) {
    for (Shuffle* lane : lanes) lane->result = lanes.at(lane->source)->value;
  }
};

// The value of every pattern of 16 bits.
std::vector<float> values_of(float (*widen)(uint16_t)) {
  std::vector<float> values(1 << 16);
  for (size_t bits = 0; bits < values.size(); ++bits) values[bits] = widen(bits);
  return values;
}

// mma.m16n8k16
struct Multiply {
  bool is_bf16;
  float* c;
  const uint32_t* a;
  const uint32_t* b;

  static void run(const std::array<Multiply*, kLanes>& lanes) {
    if (lanes[0]->is_bf16 && machine().architecture < 80) fault("bf16 on tensor cores needs sm_80");
    static const std::vector<float> tables[] = {values_of(from_f16), values_of(from_bf16)};
    const float* value_of = tables[lanes[0]->is_bf16 ? 1 : 0].data();
    float left[16][16];
    float right[16][8];
    for (int lane = 0; lane < kLanes; ++lane) {
#pragma GCC unroll 8
      for (int i = 0; i < 8; ++i) {
        const int depth = lane % 4 * 2 + i % 2;
        left[lane / 4 + i / 2 % 2 * 8][depth + i / 4 * 8] =
            value_of[lanes[lane]->a[i / 2] >> i % 2 * 16 & 0xffff];
        if (i < 4)
          right[depth + i / 2 * 8][lane / 4] = value_of[lanes[lane]->b[i / 2] >> i % 2 * 16 & 0xffff];
      }
    }
    if (machine().has_faulty_tensor_cores) std::fill_n(right[15], 8, 0);
    for (int row = 0; row < 16; ++row) {
      using Four [[gnu::vector_size(16)]] = float;
      Four sums[2] = {};
#pragma GCC unroll 16
      for (int k = 0; k < 16; ++k) {
        sums[0] += left[row][k] * Four{right[k][0], right[k][1], right[k][2], right[k][3]};
        sums[1] += left[row][k] * Four{right[k][4], right[k][5], right[k][6], right[k][7]};
      }
#pragma GCC unroll 8
      for (int column = 0; column < 8; ++column)
        lanes[row % 8 * 4 + column / 2]->c[row / 8 * 2 + column % 2] += sums[column / 4][column % 4];
    }
  }
};

// ldmatrix.m8n8.x4
struct LoadMatrices {
  bool transposed;
  uint32_t* matrices;
  const uint16_t* row;

  static void run(const std::array<LoadMatrices*, kLanes>& lanes) {
    for (int matrix = 0; matrix < 4; ++matrix) {
      unsigned banks = 0;
      uint16_t elements[8][8];
      for (int i = 0; i < 8; ++i) {
        const uint16_t* row = lanes[matrix * 8 + i]->row;
        banks |= 1U << reinterpret_cast<uintptr_t>(row) / 16 % 8;
        if (lanes[0]->transposed) {
#pragma GCC unroll 8
          for (int j = 0; j < 8; ++j) elements[j][i] = row[j];
        } else {
          std::memcpy(elements[i], row, sizeof(elements[i]));
        }
      }
      if (machine().has_faulty_ldmatrix) std::fill_n(elements[7], 8, 0);
      for (unsigned lane = 0; lane < kLanes; ++lane)
        std::memcpy(&lanes[lane]->matrices[matrix], &elements[lane / 4][lane % 4 * 2], sizeof(uint32_t));
      if (banks != 0xff) fault("ldmatrix has a bank conflict, which would be right but slow");
    }
  }
};

}  // namespace

void run_grid(dim3 blocks, int threads, size_t shared_bytes, const std::function<void()>& thread) {
  if (threads % kLanes != 0) fault("only whole warps are emulated");
  while (std::ssize(block.pool) < threads) add_thread();
  std::vector<Thread*> team(threads);
  for (int i = 0; i < threads; ++i) team[i] = &block.pool[i];
  std::vector<std::byte> memory(shared_bytes);  // of exactly this size, for AddressSanitizer to guard
  block.memory = memory;
  block.body = &thread;
  counts().blocks += uint64_t{blocks.x} * blocks.y * blocks.z;
  gridDim = blocks;
  blockDim = threads;
  threadIdx = {0, 0, 0};
  const Stack own_stack = announce_stack({block.stacks, kMostThreads * kStackBytes});
  for (uint64_t i = uint64_t{blocks.x} * blocks.y * blocks.z; i-- > 0;) {
    blockIdx = dim3(i % blocks.x, i / blocks.x % blocks.y, i / blocks.x / blocks.y);
    run_block(team);
  }
  announce_stack(own_stack);
}

void* block_memory() { return block.memory.data(); }

void barrier() { pause(Thread::State::kAtBarrier); }

uint64_t shuffle(uint64_t value, int source_lane) {
  Shuffle call{value, source_lane};
  join_warp(call);
  return call.result;
}

void multiply_fragments(bool is_bf16, float* c, const uint32_t* a, const uint32_t* b) {
  Multiply call{is_bf16, c, a, b};
  join_warp(call);
}

void load_fragments(bool transposed, uint32_t* matrices, const void* row) {
  require_shared_chunk(row);
  LoadMatrices call{transposed, matrices, static_cast<const uint16_t*>(row)};
  join_warp(call);
}

// The target is spoiled at once, and filled at the wait.
void start_async_copy(uint4* shared, uint4 value) {
  if (machine().architecture < 80) fault("cp.async needs sm_80");
  require_shared_chunk(shared);
  *shared = {~0U, ~0U, ~0U, ~0U};
  block.running->pending_copies.emplace_back(shared, value);
}

void finish_async_copies() {
  for (const auto& [target, value] : block.running->pending_copies) *target = value;
  block.running->pending_copies.clear();
}

}  // namespace burnish::emulator
