#pragma once

#include <memory>

#include "backends/cuda/queue.h"
#include "device/operations.h"

namespace burnish::cuda {

// cuBLASLt, loaded only once a GPU is wanted, so that the program starts without it.
class Blas {
 public:
  // Throws GpuUnavailable if the library is missing.
  Blas();
  ~Blas();

  // Here a and b have one type, and y has that type or fp32. `workspace` is on a 256-byte boundary, and
  // always the same. Returns false, having done nothing, if cuBLAS has no kernel for it.
  bool try_run(const op::Product& product, const Tensor& workspace, cudaStream_t stream);

 private:
  struct Library;
  std::unique_ptr<Library> library_;
};

}  // namespace burnish::cuda
