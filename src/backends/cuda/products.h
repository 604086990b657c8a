#pragma once

#include <span>

#include "backends/cuda/blas.h"
#include "backends/cuda/weights.h"

namespace burnish::cuda {

// The seam's products. cuBLAS wants both operands in one type, so a weight or a parameter in any other
// is first widened, or rounded, into the queue's scratch, in slabs of as many rows as fit.
struct Products {
  void run(const op::Matmul& op) const;
  void run(const op::MatmulBackward& op) const;
  void run(const op::Product& op) const;
  void run(const op::ProductGroup& op) const {
    for (const op::Product& product : op.products) run(product);
  }
  void run(const op::LoraMatmul& op) const;
  void run(const op::LoraMatmulBackward& op) const;

  // `product`, with the rows of `stack` for its b.
  void multiply(op::Product product, std::span<const WeightView> stack) const;
  // With operands of one type.
  void call_blas(op::Product product) const;

  const Queue& queue;
  Blas& blas;
  Tensor workspace;
};

inline Tensor columns_if_present(const Tensor& tensor, int64_t first, int64_t count) {
  return tensor ? tensor.slice_columns(first, count) : tensor;
}

}  // namespace burnish::cuda
