#pragma once

#include <map>
#include <string>

#include "backends/cuda/attention_shapes.h"
#include "backends/cuda/blas.h"
#include "backends/planned_gpu.h"

namespace burnish {

struct Cost {
  int64_t launches = 0;
  double bytes = 0;  // as if each tensor of a launch came from memory, or went there, once
  double flops = 0;
  double seconds = 0;       // of each launch at the nearer of its two limits
  double weight_bytes = 0;  // those of `bytes` that are frozen weights, in any form

  void add(const Cost& other);
};

// Since it was last cleared, by the kind of kernel.
std::map<std::string, Cost>& costs();

// The FLOP/s that a kernel's mix of instructions allows on an H100.
double attention_ceiling(const cuda::TileShape& shape);

// An H100 that adds to `costs` and computes nothing. The CUDA backend's own code chooses the kernels of
// products and of decoding's attention. Its addresses lead nowhere, and keep clear of the weights', which
// start near zero.
class CountingGpu final : public Backend {
 public:
  // The tokens of each sequence: a row's in training, or its past in decoding.
  explicit CountingGpu(int64_t sequence_tokens) : sequence_tokens_(sequence_tokens) {}

  std::string name() const override { return planned_->name(); }
  std::string description() const override { return planned_->description(); }
  bool is_gpu() const override { return true; }
  DType operand_type() const override { return planned_->operand_type(); }
  uint64_t available_bytes() const override { return planned_->available_bytes() - planned_->held_bytes(); }
  int64_t saturating_tokens() const override { return planned_->saturating_tokens(); }
  size_t packed_bytes(const Matrix& matrix) const override { return planned_->packed_bytes(matrix); }

  uintptr_t reserve(size_t /*bytes*/) override { return uintptr_t{1} << 40; }
  void release(uintptr_t /*address*/, size_t /*bytes*/) override {}
  void upload(std::span<const std::byte> /*host*/, const Tensor& /*tensor*/) override {}
  void download(const Tensor& /*tensor*/, std::span<std::byte> /*host*/) override {}
  void pack(std::span<const std::byte> /*rows*/, int64_t /*first_row*/, const Matrix& /*matrix*/) override {}
  void pack(const Nf4Matrix& /*values*/, const Matrix& /*matrix*/) override {}

  void run(const Operation& operation) override;

 private:
  int64_t sequence_tokens_;
  std::unique_ptr<Backend> planned_ = make_planned_gpu("h100", "auto");
  cuda::Blas blas_;
};

}  // namespace burnish
