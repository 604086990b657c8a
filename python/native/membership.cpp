// The process as one rank of several. burnish/ranks.py says what the ranks do together.

#include "native/membership.h"

#include <cstdio>
#include <cstdlib>

#include "base/strings.h"
#include "cluster/cluster.h"
#include "native/bindings.h"

namespace burnish::python {
namespace {

std::atomic<bool> is_gathering = false;

struct Membership {
  Membership(const Launch& launch, double seconds_to_join)
      : cluster(launch, seconds_to_join,
                {.is_signalled = [] { return false; },  // Python raises a signal as an exception
                 .report = show,
                 .give_up = [](int status) { std::_Exit(status); },
                 .is_at_work = [] { return !is_gathering && Call::is_in_python(); }}),
        scripts(cluster.world().split(0)) {}

  static void show(const std::string& message) { fmt::print(stderr, "error: {}\n", printable(message)); }

  Cluster cluster;
  std::unique_ptr<Communicator> scripts;  // so that Python's messages never meet those of the core
};

// Never destroyed: models may outlive the module, and a fork has no watchdog to wait for.
std::atomic<Membership*> membership = nullptr;

Watchdog& watchdog() { return membership.load()->cluster.watchdog(); }

std::pair<int, int> find_place() {
  const Launch launch = find_launch().value_or(Launch());
  return {launch.rank, launch.size};
}

std::vector<nb::bytes> gather_bytes(const nb::bytes& own) {
  const std::string sent(own.c_str(), own.size());
  std::vector<std::string> received;
  {
    const nb::gil_scoped_release released;
    is_gathering = true;  // it stays so if this throws, since the job has then ended
    received = membership.load()->scripts->gather(sent);
    is_gathering = false;
  }
  std::vector<nb::bytes> all;
  all.reserve(received.size());
  for (const std::string& theirs : received) all.emplace_back(theirs.data(), theirs.size());
  return all;
}

int leave_ranks() {
  const int status = membership.load()->cluster.leave();
  if (const std::optional<std::string> message = watchdog().take_message()) Membership::show(*message);
  return status;
}

}  // namespace

Communicator* joined_world() { return membership != nullptr ? &membership.load()->cluster.world() : nullptr; }

void note_progress() {
  if (membership != nullptr) watchdog().note_progress();
}

void bind_ranks(nb::module_& module) {
  const nb::call_guard<nb::gil_scoped_release> without_gil;
  module.def("find_place", find_place);
  module.def(
      "join_ranks",
      [](int rank, int size, double seconds) {
        membership = new Membership({rank, size}, seconds);
      },
      without_gil);
  module.def("set_rank_timeout", [](double seconds) { watchdog().set_timeout(seconds); });
  module.def("gather", gather_bytes);
  module.def("end_job", [](int status, const std::string& message) { watchdog().end({status, message}); });
  module.def("leave_ranks", leave_ranks, without_gil);
}

}  // namespace burnish::python
