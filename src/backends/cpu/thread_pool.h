#pragma once

#include <atomic>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

namespace burnish::cpu {

// Threads that live as long as the backend. The caller works too, and waits only for tasks that were begun,
// so a thread that has lost its core delays no more than the task in its hands.
class ThreadPool {
 public:
  // Each thread's own memory, which every kernel's tiles fit into.
  static constexpr int64_t kScratchFloats = 1 << 19;

  explicit ThreadPool(int threads);
  ~ThreadPool();

  int size() const { return size_; }
  // A thread's share of the second-level cache.
  int64_t cache_bytes() const { return cache_bytes_; }

  // Calls task(index, scratch) for each index below `count`, low indices first. Tasks must not throw.
  template <typename Task>
  void run(int64_t count, const Task& task) {
    run(count, &task, [](const void* erased, int64_t index, float* scratch) {
      (*static_cast<const Task*>(erased))(index, scratch);
    });
  }

 private:
  using Call = void (*)(const void* task, int64_t index, float* scratch);
  static constexpr size_t kCacheLine = 64;

  void run(int64_t count, const void* task, Call call);
  void work(int thread);
  void take_tasks(int thread);
  void stop();
  float* scratch_of(int thread) const { return scratch_.get() + thread * kScratchFloats; }

  int size_;
  int64_t cache_bytes_;
  std::unique_ptr<float, void (*)(void*)> scratch_;
  std::vector<std::thread> workers_;

  // Read only by a thread that has claimed a task, and so cannot change under it.
  const void* task_ = nullptr;
  Call call_ = nullptr;
  int64_t count_ = 0;

  alignas(kCacheLine) std::atomic<int64_t> unclaimed_ = 0;
  alignas(kCacheLine) std::atomic<int64_t> unfinished_ = 0;
  std::atomic<int> sleepers_ = 0;
  std::atomic<bool> stopping_ = false;
  std::mutex mutex_;
  std::condition_variable wake_;
};

}  // namespace burnish::cpu
