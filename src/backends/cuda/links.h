#pragma once

#include <memory>
#include <string>

#include "backends/cuda/queue.h"
#include "device/collective.h"

namespace burnish::cuda {

// One GPU's links to others. Sums run on the GPU's own stream. Broadcasts run on a second, beside its kernels
// but never beside a sum: NCCL may deadlock if two communicators are at work on a GPU at once.
class Nccl {
 public:
  struct Library;

  // Null if NCCL is not installed, or is too old.
  static std::unique_ptr<Nccl> load(int gpu, cudaStream_t stream);
  Nccl(std::unique_ptr<const Library> library, int gpu, cudaStream_t stream);
  ~Nccl();
  Nccl(const Nccl&) = delete;
  Nccl& operator=(const Nccl&) = delete;

  // "NCCL 2.28.9"
  std::string version() const;
  // Every rank of `group` calls this. The result must not outlive this.
  std::unique_ptr<Collective> connect(Communicator& group);

 private:
  class Group;

  std::unique_ptr<const Library> library_;
  int gpu_;
  cudaStream_t stream_;
  Owned<cudaStream_t> side_stream_{nullptr, cudaStreamDestroy};
  Owned<cudaEvent_t> computed_{nullptr, cudaEventDestroy};  // all that precedes the latest broadcast
  Owned<cudaEvent_t> arrived_{nullptr, cudaEventDestroy};   // that broadcast
};

}  // namespace burnish::cuda
