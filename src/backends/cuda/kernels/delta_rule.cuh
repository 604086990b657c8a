#pragma once

// What the delta rule's kernels share. The columns of a head's state do not depend on each other, so a block
// takes a slab of them.

#include "backends/cuda/kernels/activation.cuh"
#include "backends/cuda/kernels/threads.cuh"
#include "device/batch.h"

namespace burnish::cuda {

inline constexpr int kSlabColumns = 32;
inline constexpr int kTokenLanes = 4;  // that share the sum over a token's query or key

inline int64_t slab_count(const op::DeltaInputs& in) { return divide_up(in.value_size(), kSlabColumns); }

// blockIdx is the segment, the head, and the slab.
inline dim3 blocks_over_slabs(const op::DeltaInputs& in) {
  return dim3(in.segments.rows, in.heads(), slab_count(in));
}

// Fills op::DeltaRuleBackward's chunk_states.
void keep_chunk_states(const Queue& queue, const op::DeltaInputs& in, const Tensor& chunk_states);

struct Slab {
  __device__ __forceinline__ Slab(const op::DeltaInputs& in, int own_head, int index)
      : head(own_head),
        key_size(in.key_size),
        value_size(static_cast<int>(in.values.columns) / static_cast<int>(in.heads())),
        key_column(head * (static_cast<int>(in.keys.columns) / key_size) / static_cast<int>(in.heads()) *
                   key_size),
        first(index * kSlabColumns),
        width(min(value_size - first, int{kSlabColumns})) {}

  __device__ __forceinline__ int value_column() const { return head * value_size + first; }

  // [key_size, width], within a row of states
  __device__ __forceinline__ Tensor state_in(const Tensor& states, int64_t row) const {
    return {address_of(states, row, head * key_size * value_size + first), DType::kF32, key_size, width,
            value_size};
  }

  int head;
  int key_size;
  int value_size;
  int key_column;
  int first;  // among the head's columns
  int width;
};

// exp(g): the share of the state that outlasts a token.
__device__ __forceinline__ float retention(const op::DeltaInputs& in, int64_t row, int head) {
  const float x = load(in.decays, row, head) + row_of(in.decay_biases, 0)[head];
  return expf(-expf(row_of(in.log_rates, 0)[head]) * (fmaxf(x, 0) + log1pf(expf(-fabsf(x)))));
}

// What gives a token's query or key a length of one. kTokenLanes neighbours ask for it together, and every
// lane of the warp takes part, even if it has no token.
__device__ __forceinline__ float inverse_length(const Tensor& x, int64_t row, bool has_token,
                                                const Slab& slab) {
  float squares = 0;
  for (int i = threadIdx.x % kTokenLanes * 8; has_token && i < slab.key_size; i += kTokenLanes * 8) {
    const Eight part = load8(x, row, slab.key_column + i, slab.key_size - i);
    squares += sum_of(part * part);
  }
  return 1 / sqrtf(across_lanes<kTokenLanes>(squares, Sum()) + op::DeltaInputs::kEpsilon);
}

}  // namespace burnish::cuda
