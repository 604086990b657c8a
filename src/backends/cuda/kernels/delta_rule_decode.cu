// The delta rule, a token at a time. Four lanes keep a column of the state in their registers, each with
// every fourth key.

#include "backends/cuda/kernels/delta_rule.cuh"
#include "backends/cuda/kernels/kernels.h"

namespace burnish::cuda {
namespace {

constexpr int kStepThreads = kSlabColumns * kTokenLanes;
constexpr int kLaneKeys = op::DeltaInputs::kMaxSize / kTokenLanes;
constexpr int kFetchedTokens = kStepThreads / kTokenLanes;  // at once, so that no step waits for memory

// With zeros past the sizes. Its length puts the same element of a warp's eight tokens in different banks.
struct FetchedToken {
  float query[op::DeltaInputs::kMaxSize];
  float key[op::DeltaInputs::kMaxSize];
  float value[kSlabColumns];
  float retention;
  float beta;
  float padding[2];
};

__device__ __forceinline__ void fetch_tokens(const op::DeltaInputs& in, const Slab& slab, int first_row,
                                             int count) {
  const int index = threadIdx.x / kTokenLanes;
  const int lane = threadIdx.x % kTokenLanes;
  const int row = first_row + index;
  const float query_scale = inverse_length(in.queries, row, index < count, slab) / sqrtf(slab.key_size);
  const float key_scale = inverse_length(in.keys, row, index < count, slab);
  if (index >= count) return;
  FetchedToken& token = shared_memory<FetchedToken>()[index];
#pragma unroll 4
  for (int i = lane; i < op::DeltaInputs::kMaxSize; i += kTokenLanes) {
    token.query[i] = i < slab.key_size ? load(in.queries, row, slab.key_column + i) * query_scale : 0;
    token.key[i] = i < slab.key_size ? load(in.keys, row, slab.key_column + i) * key_scale : 0;
  }
  for (int i = lane; i < kSlabColumns; i += kTokenLanes)
    token.value[i] = i < slab.width ? load(in.values, row, slab.value_column() + i) : 0;
  if (lane > 0) return;
  token.retention = retention(in, row, slab.head);
  token.beta = sigmoid_of(load(in.strengths, row, slab.head));
}

__global__ void __launch_bounds__(kStepThreads, 2)
    delta_decode_kernel(const __grid_constant__ op::DeltaRuleDecode op) {
  const Segment segment = *row_of<Segment>(op.in.segments, blockIdx.x);
  const StateSlots slots = *row_of<StateSlots>(op.slots, blockIdx.x);
  const Slab slab(op.in, blockIdx.y, blockIdx.z);
  const int column = threadIdx.x / kTokenLanes;
  const int lane = threadIdx.x % kTokenLanes;
  const auto key_at = [&](int i) { return i * kTokenLanes + lane; };
  const auto is_stored = [&](int slot, int i) {
    return slot >= 0 && column < slab.width && key_at(i) < slab.key_size;
  };
  const auto stored = [&](int slot, int i) -> float& {
    return row_of(slab.state_in(op.states, slot), key_at(i))[column];
  };

  float state[kLaneKeys];
#pragma unroll
  for (int i = 0; i < kLaneKeys; ++i) state[i] = is_stored(slots.from, i) ? stored(slots.from, i) : 0;
  for (int offset = 0; offset < segment.length; offset += kFetchedTokens) {
    const int count = min(segment.length - offset, int{kFetchedTokens});
    __syncthreads();
    fetch_tokens(op.in, slab, segment.begin + offset, count);
    __syncthreads();
#pragma unroll 1
    for (int t = 0; t < count; ++t) {
      const FetchedToken& token = shared_memory<FetchedToken>()[t];
      float recalled = 0;
#pragma unroll
      for (int i = 0; i < kLaneKeys; ++i) {
        state[i] *= token.retention;
        recalled += state[i] * token.key[key_at(i)];
      }
      const float update = token.beta * (token.value[column] - across_lanes<kTokenLanes>(recalled, Sum()));
      float output = 0;
#pragma unroll
      for (int i = 0; i < kLaneKeys; ++i) {
        state[i] += token.key[key_at(i)] * update;
        output += state[i] * token.query[key_at(i)];
      }
      output = across_lanes<kTokenLanes>(output, Sum());
      if (lane == 0 && column < slab.width)
        store(output, op.y, segment.begin + offset + t, slab.value_column() + column);
    }
  }
#pragma unroll
  for (int i = 0; i < kLaneKeys; ++i) {
    if (is_stored(slots.to, i)) stored(slots.to, i) = state[i];
  }
}

}  // namespace

void execute(const Queue& queue, const op::DeltaRuleDecode& op) {
  // A pass of a few rows leaves room for more blocks.
  const int64_t tokens = std::min<int64_t>(op.y.rows, kFetchedTokens);
  launch(queue, {blocks_over_slabs(op.in), kStepThreads, tokens * sizeof(FetchedToken)}, delta_decode_kernel,
         op);
}

}  // namespace burnish::cuda
