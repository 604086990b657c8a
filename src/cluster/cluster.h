#pragma once

#include <list>
#include <memory>
#include <optional>

#include "cluster/watchdog.h"
#include "device/collective.h"

namespace burnish {

// This process's membership of a job that a launcher started. A process can have only one, ever.
class Cluster {
 public:
  // Loads MPI, and waits for the other ranks.
  Cluster(const Launch& launch, double timeout_seconds, WatchdogCallbacks callbacks);

  Communicator& world() { return *world_; }
  Watchdog& watchdog() { return *watchdog_; }

  // Once this rank's work is over, however it went. Waits for the others, and returns the status that they
  // all exit with.
  int leave();

 private:
  class Group;

  // What MPI may read or write until a request is done. One that is abandoned is kept.
  struct Transfer {
    Mpi::Request request = nullptr;
    std::vector<int> sizes;
    std::vector<int> offsets;
    std::string bytes;
    std::vector<float> values;
    std::vector<uint64_t> words;
  };

  Mpi mpi_;
  std::list<Transfer> transfers_;
  std::optional<Watchdog> watchdog_;  // after them, so that it stops calling MPI before they go
  std::unique_ptr<Communicator> world_;
};

}  // namespace burnish
