#pragma once

#include <nanobind/nanobind.h>

#include <exception>

#include "base/stopwatch.h"
#include "loading/callbacks.h"

namespace burnish::python {

namespace nb = nanobind;

// Bytes that are not UTF-8, as a file's name may have, become U+FFFD.
nb::str to_python(std::string_view text);

// One call from Python that may take long. It runs without the GIL, and speaks to a `Listener` (listener.py).
// What Python raises meanwhile, Ctrl-C too, cancels the job, which saves what it has; then it is raised
// again.
class Call {
 public:
  explicit Call(nb::handle listener);
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;

  const JobCallbacks& callbacks() const { return callbacks_; }

  // `work` may touch Python's objects only inside `in_python`.
  void run(const std::function<void()>& work);
  // Returns false if `body` raised.
  bool in_python(const std::function<void()>& body);

  // Whether every call has returned, or is waiting for Python. Any thread may ask.
  static bool is_in_python();
  // At exit. Python would end a daemon thread in the middle of C++, so its job is stopped and waited for.
  static void stop_all();

 private:
  template <typename... Args>
  bool tell(const char* event, const Args&... args);
  bool is_cancelled();

  nb::handle listener_;
  JobCallbacks callbacks_;
  std::exception_ptr failure_;
  bool is_stopping_ = false;
  bool has_news_ = true;  // since the listener was last asked whether to stop
  Stopwatch since_asked_;
  Stopwatch since_progress_;
};

}  // namespace burnish::python
