#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <span>

#include "cluster/launcher.h"

namespace burnish {

// The part of Open MPI that Burnish uses, loaded when this is made. The build needs no header of it: from
// version 3 to 5 its interface is that of libmpi.so.40, whose handles are the addresses of exported objects.
// Failures are RunErrors. A buffer must stay until its request is done, or MPI is no longer called.
class Mpi {
 public:
  using Group = struct MpiCommunicator*;
  using Request = struct MpiRequest*;  // null once it is done

  // Throws a ResourceError if the library is missing.
  Mpi();
  ~Mpi();

  // One thread at a time: hold this around each call below.
  std::timed_mutex& mutex() { return mutex_; }

  // These three wait for the other ranks, and cannot be interrupted.
  void start(const Launch& launch);
  Group split(Group group, int colour);
  void finish();

  Group world() const;
  Launch place_in(Group group) const;

  // In place. Rank i's bytes are sizes[i] from offsets[i] on.
  Request start_gather(Group group, std::byte* all, const int* sizes, const int* offsets);
  Request start_sum(Group group, std::span<float> values);
  Request start_broadcast(Group group, std::span<uint64_t> words, int root);
  // Between two ranks of the world.
  Request start_send(std::span<const std::byte> bytes, int to);
  Request start_receive(std::span<std::byte> bytes, int from);

  // Also lets every transfer go on, which MPI does only while it is called.
  bool is_done(Request& request);
  void cancel(Request& request);

 private:
  struct Library;

  std::unique_ptr<const Library> library_;
  std::timed_mutex mutex_;
};

}  // namespace burnish
