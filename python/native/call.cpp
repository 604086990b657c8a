#include "native/call.h"

#include <nanobind/stl/optional.h>
#include <unistd.h>

#include <atomic>
#include <thread>

#include "loop/training_result.h"
#include "native/membership.h"

namespace burnish::python {
namespace {

// Taking the GIL from a busy thread costs 5 ms, so what happens often is told no more often than this.
constexpr double kQuietSeconds = 0.05;

std::atomic<int> running_calls = 0;
std::atomic<int> calls_in_python = 0;    // of those
std::atomic<pid_t> calling_process = 0;  // a fork has none of its parent's calls
std::atomic<std::thread::id> exiting_thread;

// The thread that ends the interpreter may still use a model, as in a handler of `atexit`.
bool must_exit() {
  const std::thread::id thread = exiting_thread;
  return thread != std::thread::id() && thread != std::this_thread::get_id();
}

// Without running any Python, in which the thread could be ended while it still has C++ to return through.
void exit_thread_if_due() {
  if (!must_exit()) return;
  PyErr_SetNone(PyExc_SystemExit);
  throw nb::python_error();
}

}  // namespace

nb::str to_python(std::string_view text) {
  PyObject* decoded = PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "replace");
  if (decoded == nullptr) throw nb::python_error();
  return nb::steal<nb::str>(decoded);
}

// Returns whether the listener answered True.
template <typename... Args>
bool Call::tell(const char* event, const Args&... args) {
  const auto converted = [](const auto& value) {
    if constexpr (std::is_arithmetic_v<std::decay_t<decltype(value)>>) {
      return value;
    } else {
      return to_python(value);
    }
  };
  bool answer = false;
  in_python([&] { answer = listener_.attr(event)(converted(args)...).ptr() == Py_True; });
  return answer;
}

Call::Call(nb::handle listener) : listener_(listener) {
  const auto is_due = [this](bool is_last) {
    if (!is_last && since_progress_.seconds() < kQuietSeconds) return false;
    since_progress_ = {};
    return true;
  };
  callbacks_.log = Log([this](LogLevel level, std::string_view message) {
    if (level != LogLevel::kDebug) tell(level == LogLevel::kInfo ? "on_note" : "on_warning", message);
  });
  callbacks_.on_download = [this, is_due](const DownloadProgress& progress) {
    const auto& [file, done, total] = progress;
    if (is_due(done == total)) tell("on_download", file, done, total);
  };
  callbacks_.on_phase = [this, is_due](std::string_view phase, double share) {
    if (is_due(false)) tell("on_phase", phase, share);
  };
  callbacks_.on_start = [this](const RunOutline& run) {
    tell("on_start", run.steps, run.steps_per_epoch, run.resumed_steps);
  };
  callbacks_.on_step = [this](const StepReport& report) { tell("on_step", dump_json(metrics_line(report))); };
  callbacks_.wants_step = [this] {
    const bool wants = !failure_ && tell("wants_step");
    if (failure_) throw Cancelled();  // the other ranks may not know of it, so it is no answer
    return wants;
  };
  if (nb::getattr(listener, "judges_steps", nb::none()).is(nb::bool_(true))) {
    callbacks_.merit_of = [this](int64_t step) {
      std::optional<double> merit;
      in_python([&] { merit = nb::cast<std::optional<double>>(listener_.attr("merit_of")(step)); });
      return merit;
    };
  }
  callbacks_.wants_score = [this](int64_t step) { return tell("wants_score", step); };
  callbacks_.wants_checkpoint = [this](int64_t step) { return tell("wants_checkpoint", step); };
  callbacks_.on_checkpoint = [this](int64_t step) { tell("on_checkpoint", step); };
  callbacks_.cancelled = [this] { return is_cancelled(); };
}

bool Call::is_cancelled() {
  note_progress();
  if (failure_ || is_stopping_ || must_exit()) return true;
  if (!has_news_ && since_asked_.seconds() < kQuietSeconds) return false;
  is_stopping_ = tell("wants_stop");  // running any Python lets it handle signals
  has_news_ = false;
  since_asked_ = {};
  return failure_ || is_stopping_;
}

bool Call::in_python(const std::function<void()>& body) {
  const nb::gil_scoped_acquire gil;
  has_news_ = true;
  std::exception_ptr raised;
  ++calls_in_python;
  try {
    body();
  } catch (const std::exception&) {
    raised = std::current_exception();
  }
  --calls_in_python;
  if (!failure_) failure_ = raised;
  return !raised;
}

bool Call::is_in_python() { return calls_in_python >= running_calls; }

void Call::run(const std::function<void()>& work) {
  exit_thread_if_due();
  if (calling_process.exchange(getpid()) != getpid()) running_calls = 0;
  ++running_calls;
  std::exception_ptr error;
  {
    const nb::gil_scoped_release released;
    try {
      work();
    } catch (const std::exception&) {
      error = std::current_exception();
    }
  }
  --running_calls;
  exit_thread_if_due();
  if (failure_ || error) std::rethrow_exception(failure_ ? failure_ : error);
}

void Call::stop_all() {
  constexpr double kPatienceSeconds = 60;  // a callback may be waiting for a thread that has ended
  exiting_thread = std::this_thread::get_id();
  if (calling_process != getpid()) return;
  const nb::gil_scoped_release released;
  for (const Stopwatch watch; running_calls > 0 && watch.seconds() < kPatienceSeconds;)
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
}

}  // namespace burnish::python
