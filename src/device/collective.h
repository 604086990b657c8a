#pragma once

// How the ranks of a job reach each other. Every rank of a group makes the same calls in the same order. A
// call that waits throws once the job has ended elsewhere: Cancelled, or JobEnded.

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/tensor.h"

namespace burnish {

class Backend;

// Another rank has failed, or is lost.
class JobEnded : public RunError {
 public:
  using RunError::RunError;
};

// A group of ranks, for what is in the host's memory. Buffers are handed over and back, because a transfer
// that is abandoned may still write to them.
class Communicator {
 public:
  virtual ~Communicator() = default;

  virtual int rank() const = 0;
  virtual int size() const = 0;
  // The ranks that give the same `colour`, in their present order.
  virtual std::unique_ptr<Communicator> split(int colour) = 0;

  // Every rank's bytes, by rank.
  virtual std::vector<std::string> gather(const std::string& own) = 0;
  // Every rank gets the same bits.
  virtual std::vector<float> sum(std::vector<float> values) = 0;
  // One at a time. All give as many words, and get back the root's.
  virtual void start_broadcast(std::vector<uint64_t> words, int root) = 0;
  virtual std::vector<uint64_t> finish_broadcast() = 0;

  // Throws what a wait would.
  virtual void throw_if_ended() const = 0;
  // During long work: shows that this rank does not hang, and throws if it should stop.
  virtual void check_in() = 0;

  // While signals are deferred, one does not stop this rank, so that all can stop at the same place.
  virtual void defer_signals(bool defers) = 0;
  virtual bool is_signalled() const = 0;
};

// A group of ranks, for contiguous tensors. Each call follows the backend's operations before it.
class Collective {
 public:
  virtual ~Collective() = default;

  // In place, of a floating type. Every rank gets the same bits.
  virtual void sum(const Tensor& tensor) = 0;
  // One at a time, of whole 64-bit words. Operations between the two calls may run meanwhile, and must leave
  // the tensor alone.
  virtual void start_broadcast(const Tensor& tensor, int root) = 0;
  virtual void finish_broadcast() = 0;
};

// Takes tensors through the host's memory, so it serves any backend. Sums go a piece of this size at a time.
std::unique_ptr<Collective> make_staged_collective(Backend& backend, Communicator& group);
inline constexpr int64_t kStagedElements = 1 << 19;

}  // namespace burnish
