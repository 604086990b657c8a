#include "native/turns.h"

#include <algorithm>

namespace burnish::python {
namespace {

template <typename Action>
auto at_end_of_scope(Action action) {
  return std::shared_ptr<void>(nullptr, [action](void* /*nothing*/) { action(); });
}

}  // namespace

bool Turns::may_begin(Use use) const {
  if (turns_.empty()) return true;
  if (turns_.back().thread != std::this_thread::get_id() && !turns_.back().is_lent) return false;
  const auto is_a_job = [](const Turn& turn) { return turn.use != Use::kHolds; };
  if (use == Use::kChanges && std::ranges::any_of(turns_, is_a_job))
    throw InputError(
        "the model is in the middle of a job, so it cannot be trained, or have its adapter changed. "
        "A callback or another thread can generate, evaluate and save");
  return true;
}

void Turns::take(Use use, const Call& call, const std::function<void()>& work) {
  std::unique_lock lock(mutex_);
  while (!changed_.wait_for(lock, std::chrono::milliseconds(20), [&] { return may_begin(use); })) {
    lock.unlock();  // it is never held while waiting for the GIL
    call.callbacks().stop_if_cancelled();
    lock.lock();
  }
  turns_.push_back({use, &call});
  lock.unlock();
  const auto end = at_end_of_scope([this] {
    const std::lock_guard guard(mutex_);
    turns_.pop_back();
    changed_.notify_all();
  });
  work();
}

void Turns::lend(const std::function<void()>& body) {
  std::unique_lock lock(mutex_);
  const size_t depth = turns_.size();
  const bool lends =
      depth > 0 && turns_.back().thread == std::this_thread::get_id() && !turns_.back().is_lent;
  if (lends) turns_.back().is_lent = true;
  lock.unlock();
  if (!lends) return body();
  changed_.notify_all();
  const auto end = at_end_of_scope([this, depth] {
    const nb::gil_scoped_release released;
    std::unique_lock waiting(mutex_);
    turns_[depth - 1].is_lent = false;
    changed_.wait(waiting, [&] { return turns_.size() == depth; });
  });
  body();
}

const JobCallbacks& Turns::callbacks() {
  const std::lock_guard guard(mutex_);
  return turns_.back().call->callbacks();
}

}  // namespace burnish::python
