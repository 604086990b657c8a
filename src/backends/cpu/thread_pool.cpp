#include "backends/cpu/thread_pool.h"

#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <cctype>
#include <cstdlib>
#include <fstream>
#include <system_error>

#include "base/error.h"
#include "base/stopwatch.h"
#include "base/tensor.h"

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace burnish::cpu {
namespace {

// Operations follow each other within microseconds, and waking a thread takes tens of them.
constexpr double kSpinSeconds = 1e-3;

#if defined(__x86_64__)
void relax() { _mm_pause(); }

// Tiny probabilities make subnormal products, which x86 computes a hundred times more slowly.
class FlushSubnormals {
 public:
  FlushSubnormals() { _mm_setcsr(saved_ | kFlushResults | kFlushInputs); }
  ~FlushSubnormals() { _mm_setcsr(saved_); }

 private:
  static constexpr unsigned kFlushResults = 0x8000;
  static constexpr unsigned kFlushInputs = 0x40;
  unsigned saved_ = _mm_getcsr();
};
#else
void relax() { asm volatile("yield"); }
struct FlushSubnormals {};
#endif

// Yields now and then, in case the thread that it waits for wants this very core.
template <typename Condition>
bool spin_until(const Condition& condition) {
  for (const Stopwatch watch; watch.seconds() < kSpinSeconds; std::this_thread::yield()) {
    for (int i = 0; i < 256; ++i, relax()) {
      if (condition()) return true;
    }
  }
  return false;
}

// Linux gives a cache's size as "512K", and the processors that share it as a mask in hexadecimal.
int64_t second_cache_share() {
  const std::string folder = "/sys/devices/system/cpu/cpu0/cache/index2/";
  int64_t kibibytes = 0;
  std::string mask;
  std::ifstream(folder + "size") >> kibibytes;
  std::ifstream(folder + "shared_cpu_map") >> mask;
  int sharers = 0;
  for (const char digit : mask)
    sharers += std::isxdigit(digit) != 0 ? std::popcount(std::stoul(std::string(1, digit), nullptr, 16)) : 0;
  constexpr int64_t kUsualKibibytes = 512;
  return 1024 * (kibibytes > 0 ? kibibytes / std::max(sharers, 1) : kUsualKibibytes);
}

// Small pages fall unevenly on a cache's sets, so a block of half its size would already evict itself.
float* allocate_in_huge_pages(int64_t floats) {
  constexpr int64_t kHugePage = 2 << 20;
  const size_t bytes = round_up(floats * sizeof(float), kHugePage);
  auto* memory = static_cast<float*>(std::aligned_alloc(kHugePage, bytes));
  if (memory == nullptr) throw std::bad_alloc();
  madvise(memory, bytes, MADV_HUGEPAGE);
  std::fill_n(memory, floats, 0);
  return memory;
}

}  // namespace

ThreadPool::ThreadPool(int threads)
    : size_(threads),
      cache_bytes_(second_cache_share()),
      scratch_(allocate_in_huge_pages(threads * kScratchFloats), std::free) {
  try {
    for (int thread = 1; thread < threads; ++thread) workers_.emplace_back(&ThreadPool::work, this, thread);
  } catch (const std::system_error& error) {
    stop();
    throw ResourceError("cannot start {} threads: {}. Lower `threads`", threads, error.what());
  }
}

ThreadPool::~ThreadPool() { stop(); }

void ThreadPool::stop() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  wake_.notify_all();
  for (std::thread& worker : workers_) worker.join();
}

void ThreadPool::run(int64_t count, const void* task, Call call) {
  if (count == 1) {
    [[maybe_unused]] const FlushSubnormals flush;
    call(task, 0, scratch_of(0));
    return;
  }
  task_ = task;
  call_ = call;
  count_ = count;
  unfinished_ = count;
  unclaimed_ = count;
  if (sleepers_ > 0) {
    const std::lock_guard lock(mutex_);
    wake_.notify_all();
  }
  take_tasks(0);
  while (!spin_until([&] { return unfinished_ == 0; })) {
  }
}

void ThreadPool::take_tasks(int thread) {
  [[maybe_unused]] const FlushSubnormals flush;
  for (int64_t left = unclaimed_; left > 0;) {
    if (!unclaimed_.compare_exchange_weak(left, left - 1)) continue;
    call_(task_, count_ - left, scratch_of(thread));
    --unfinished_;
    left = unclaimed_;
  }
}

void ThreadPool::work(int thread) {
  const auto wanted = [&] { return unclaimed_ > 0 || stopping_; };
  while (!stopping_) {
    if (!spin_until(wanted)) {
      std::unique_lock lock(mutex_);
      ++sleepers_;
      wake_.wait(lock, wanted);
      --sleepers_;
    }
    take_tasks(thread);
  }
}

}  // namespace burnish::cpu
