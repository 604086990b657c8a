#pragma once

#include <memory>

#include "backends/cuda/blas.h"
#include "backends/cuda/links.h"
#include "backends/gpus.h"

namespace burnish::cuda {

// One GPU and one stream, which `run` never waits for.
class CudaBackend final : public Backend {
 public:
  CudaBackend(Gpu gpu, DType operand_type, int64_t scratch_size);

  std::string name() const override;
  std::string description() const override;
  bool is_gpu() const override { return true; }
  DType operand_type() const override { return queue_.operand_type; }

  uintptr_t reserve(size_t bytes) override;
  void release(uintptr_t address, size_t bytes) override;
  uintptr_t reserve_on_host(size_t bytes) override;
  void release_on_host(uintptr_t address, size_t bytes) override;
  uint64_t available_bytes() const override;
  uint64_t available_host_bytes() const override;
  uint64_t held_bytes() const override;
  bool shares_host_memory() const override { return gpu_.is_integrated; }
  int64_t saturating_tokens() const override;

  void upload(std::span<const std::byte> host, const Tensor& tensor) override;
  void download(const Tensor& tensor, std::span<std::byte> host) override;

  size_t packed_bytes(const Matrix& matrix) const override;
  void pack(std::span<const std::byte> rows, int64_t first_row, const Matrix& matrix) override;
  void pack(const Nf4Matrix& values, const Matrix& matrix) override;

  std::span<const std::string_view> tuned_kernels() const override { return kTunedKernelNames; }
  void set_aside(size_t kernel, bool is_set_aside) override { queue_.set_aside[kernel] = is_set_aside; }

  void run(const Operation& operation) override;
  std::unique_ptr<Recording> record(const std::function<void()>& work) override;
  void wait() override;

  std::string bus_address() const override { return gpu_.bus_address; }
  std::optional<std::string> link_library() override;
  std::unique_ptr<Collective> connect(Communicator& group) override { return nccl_->connect(group); }

 private:
  // The runtime keeps a current GPU for each thread, and a caller may come on any.
  const Queue& enter() const;

  Gpu gpu_;
  Blas blas_;
  Owned<cudaStream_t> stream_{nullptr, cudaStreamDestroy};
  Owned<void*> own_memory_{nullptr, cudaFree};  // cuBLAS's workspace, then the scratch
  Tensor workspace_;
  Queue queue_;
  std::unique_ptr<Nccl> nccl_;  // only under a launcher
  uint64_t reserved_ = 0;
  bool reserved_is_resident_ = false;  // the process's resident memory counts it
};

}  // namespace burnish::cuda
