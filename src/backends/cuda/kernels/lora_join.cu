// Lays out both operands of a wide product that has LoRA's rank as extra depth: the thin product goes beside
// the input, and the weights go into the scratch with the other factor. One launch does both.

#include "backends/cuda/kernels/kernels.h"
#include "backends/cuda/kernels/runs.cuh"

namespace burnish::cuda {
namespace {

constexpr int kJoinWarps = 4;
constexpr int kJoinRows = 32;  // of a block, whose warps divide the depth
constexpr int kJoinRanks = LoraJoin::kMostRanks;

struct JoinShared {
  float sums[kJoinWarps][kJoinRows][kJoinRanks + 8];
};

// Leaves this warp's share of input factor^T in shared memory.
template <DType kType>
__device__ __forceinline__ void multiply_thin(const LoraJoin::Thin& thin, JoinShared& shared) {
  const int warp = threadIdx.x / kWarp;
  float sums[kJoinRows / 16][kJoinRanks / 8][4] = {};
  // A group takes 128 bytes of a row at a time, and asks for all of them before it uses any.
  for (int depth = warp * 64; depth < thin.input.columns; depth += kJoinWarps * 64) {
    const auto column = [&](int half) { return depth + half * 32 + my_member() * 8; };
    uint4 inputs[kJoinRows / 8][2];
    uint4 factors[kJoinRanks / 8][2];
#pragma unroll
    for (int i = 0; i < 2 * kJoinRows / 8; ++i)
      inputs[i / 2][i % 2] =
          chunk_at(thin.input, blockIdx.x * kJoinRows + i / 2 * 8 + my_group(), column(i % 2));
#pragma unroll
    for (int i = 0; i < 2 * kJoinRanks / 8; ++i)
      factors[i / 2][i % 2] = chunk_at(thin.factor, i / 2 * 8 + my_group(), column(i % 2));
#pragma unroll
    for (int tile = 0; tile < kJoinRanks / 8; ++tile) {
      if (tile * 8 >= thin.factor.rows) break;
#pragma unroll
      for (int i = 0; i < 2 * kJoinRows / 16; ++i) {
        multiply_chunks<kType>(sums[i / 2][tile], inputs[i / 2 * 2][i % 2], inputs[i / 2 * 2 + 1][i % 2],
                               factors[tile][i % 2]);
      }
    }
  }
#pragma unroll
  for (int line = 0; line < kJoinRows / 8; ++line) {
#pragma unroll
    for (int i = 0; i < kJoinRanks / 4; ++i) {
      shared.sums[warp][line * 8 + my_group()][i / 2 * 8 + 2 * my_member() + i % 2] =
          sums[line / 2][i / 2][line % 2 * 2 + i % 2];
    }
  }
}

template <DType kType>
__device__ __forceinline__ void store_thin(const LoraJoin& op, const LoraJoin::Thin& thin,
                                           const JoinShared& shared) {
  const int eights = thin.factor.rows / 8;
  for (int index = threadIdx.x; index < kJoinRows * eights; index += blockDim.x) {
    const int64_t row = blockIdx.x * kJoinRows + index / eights;
    const int rank = index % eights * 8;
    if (row >= op.low.rows) break;
    Eight sum{};
#pragma unroll
    for (const auto& of_warp : shared.sums)
      sum = sum + each([&](int i) { return of_warp[index / eights][rank + i]; });
    store8<form_of(kType)>(sum * op.scale, op.low, row, thin.first_rank + rank);
    store8<form_of(kType)>(sum * op.scale, op.spare, row, thin.first_rank + rank);
  }
}

// The grid's warps take the rows in turn.
__device__ __forceinline__ void lay_out(const LoraJoin::Rows& rows) {
  constexpr int kInFlight = 4;
  const int first_row = (blockIdx.y * gridDim.x + blockIdx.x) * kJoinWarps + threadIdx.x / kWarp;
  for (int row = first_row; row < rows.target.rows; row += gridDim.x * gridDim.y * kJoinWarps) {
    auto* target = reinterpret_cast<uint4*>(rows.target.address + row * rows.target.stride * 2);
    for (int first = my_lane(); first * 8 < rows.source.columns; first += kInFlight * kWarp) {
      uint4 chunks[kInFlight];
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) chunks[i] = chunk_at(rows.source, row, (first + i * kWarp) * 8);
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        if ((first + i * kWarp) * 8 < rows.source.columns) target[first + i * kWarp] = chunks[i];
      }
    }
    auto* beside = reinterpret_cast<uint16_t*>(target) + rows.target.columns;
    for (int rank = my_lane(); rank < rows.all_ranks; rank += kWarp) {
      const int own = rank - rows.first_rank;
      const auto* up = reinterpret_cast<const uint16_t*>(rows.up.address);
      beside[rank] = own >= 0 && own < rows.up.rows ? up[own * rows.up.stride + row] : 0;
    }
  }
}

// blockIdx is the input's rows, and the thin product.
template <DType kType>
__global__ void __launch_bounds__(kJoinWarps* kWarp, 2)
    join_lora_kernel(const __grid_constant__ LoraJoin op) {
  const LoraJoin::Thin& thin = op.thin[blockIdx.y];
  JoinShared& shared = *shared_memory<JoinShared>();
  if (blockIdx.x * kJoinRows < op.low.rows) {
    multiply_thin<kType>(thin, shared);
    __syncthreads();
    store_thin<kType>(op, thin, shared);
  }
  for (const LoraJoin::Rows& rows : op.rows) lay_out(rows);
}

}  // namespace

void join_lora(const Queue& queue, const LoraJoin& op) {
  // However few the rows, the whole GPU lays out the weights.
  const int64_t blocks =
      std::max(divide_up(op.low.rows, kJoinRows), divide_up(2 * queue.multiprocessors, op.thin_count));
  launch(queue, {dim3(blocks, op.thin_count), kJoinWarps * kWarp, sizeof(JoinShared)},
         op.low.type == DType::kBf16 ? join_lora_kernel<DType::kBf16> : join_lora_kernel<DType::kF16>, op);
}

}  // namespace burnish::cuda
