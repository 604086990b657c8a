#pragma once

#include <condition_variable>
#include <mutex>
#include <thread>
#include <vector>

#include "native/call.h"

namespace burnish::python {

// Whose turn it is at a model. Turns nest: one begins inside another on the same thread, as in a callback, or
// on any thread while the outer one has lent the model. Only the innermost runs.
class Turns {
 public:
  enum class Use : uint8_t {
    kHolds,  // only keeps other threads out, between several calls
    kReads,
    kChanges,
  };

  // Without the GIL. `work` runs once it is this thread's turn.
  void take(Use use, const Call& call, const std::function<void()>& work);
  // With the GIL. While `body` runs, other threads may read the model, so it can wait for them.
  void lend(const std::function<void()>& body);

  const JobCallbacks& callbacks();  // of the innermost turn

 private:
  struct Turn {
    Use use;
    const Call* call;
    std::thread::id thread = std::this_thread::get_id();
    bool is_lent = false;
  };

  bool may_begin(Use use) const;

  std::vector<Turn> turns_;
  std::mutex mutex_;
  std::condition_variable changed_;
};

}  // namespace burnish::python
