// The product of up to a few hundred rows with NF4 weights, which are decoded in registers and never widened
// in memory. A block makes a tile of 64 rows by 128 outputs, over a share of the depth. Its warps have
// weights of their own, and share x. A second kernel adds up the shares, with LoRA and the bias.

#include "backends/cuda/kernels/kernels.h"
#include "backends/cuda/kernels/runs.cuh"

namespace burnish::cuda {
namespace {

constexpr int kNf4Threads = 4 * kWarp;
constexpr int kWarpOutputs = 32;
constexpr int kTileOutputs = kNf4Threads / kWarp * kWarpOutputs;
constexpr int kTurnChunks = kWarpDepth / 8;  // in a row of x
constexpr int kRowStep = kNf4Threads / kTurnChunks;

struct Nf4Shared {
  // A row's chunks are ordered by their place in a run, and then by the run. With the padding, the eight
  // lanes that are served at once then fall on all 32 banks.
  uint4 x[kNf4TileRows][kTurnChunks + 4];
  float levels[16];
};

// What a thread asks of memory for one turn of kWarpDepth.
struct Turn {
  __device__ __forceinline__ Turn(const Tensor& all_x, const WeightView& weight, int first_output,
                                  int depth) {
#pragma unroll
    for (int i = 0; i < kWarpOutputs / 8; ++i)
      weights[i] = Nf4Run(weight, first_output + 8 * i + my_group(), depth + my_member() * kRunLength);
#pragma unroll
    for (int i = 0; i < kNf4TileRows / kRowStep; ++i)
      x[i] = chunk_at(all_x, blockIdx.x * kNf4TileRows + row(i), depth + threadIdx.x % kTurnChunks * 8);
  }

  __device__ __forceinline__ static int row(int i) { return threadIdx.x / kTurnChunks + i * kRowStep; }

  __device__ __forceinline__ void share_x(Nf4Shared& shared) const {
    const int chunk = threadIdx.x % kTurnChunks;
#pragma unroll
    for (int i = 0; i < kNf4TileRows / kRowStep; ++i)
      shared.x[row(i)][chunk % kRunChunks * 4 + chunk / kRunChunks] = x[i];
  }

  Nf4Run weights[kWarpOutputs / 8];
  uint4 x[kNf4TileRows / kRowStep];
};

using Nf4Sums = float[kWarpOutputs / 16][kNf4TileRows / 8][4];

template <DType kType>
__device__ __forceinline__ void multiply_turn(const Turn& turn, const Nf4Shared& shared, Nf4Sums& sums) {
#pragma unroll
  for (int chunk = 0; chunk < kRunChunks; ++chunk) {
    uint4 weights[kWarpOutputs / 8];
#pragma unroll
    for (int i = 0; i < kWarpOutputs / 8; ++i)
      weights[i] = turn.weights[i].chunk<kType>(chunk, shared.levels);
#pragma unroll
    for (int tile = 0; tile < kNf4TileRows / 8; ++tile) {
      const uint4 x = shared.x[tile * 8 + my_group()][chunk * 4 + my_member()];
#pragma unroll
      for (int i = 0; i < kWarpOutputs / 16; ++i)
        multiply_chunks<kType>(sums[i][tile], weights[2 * i], weights[2 * i + 1], x);
    }
  }
}

// blockIdx is the tile's rows, its outputs, and the share of the depth, which has its own copy of y's rows.
// Blocks with the same weights are neighbours, so past 64 rows all but one find them in the L2 cache.
template <DType kType>
__global__ void __launch_bounds__(kNf4Threads, 2)
    nf4_product_kernel(const __grid_constant__ PartsProduct op, const Tensor shares) {
  int first_output = blockIdx.y * kTileOutputs;
  int first_column = 0;
  const ProductPart* part = op.parts;
  for (; first_output >= part->weight.dense.rows; ++part) {
    first_output -= round_up(part->weight.dense.rows, kTileOutputs);
    first_column += part->weight.dense.rows;
  }
  const WeightView& weight = part->weight;
  first_output += threadIdx.x / kWarp * kWarpOutputs;
  Nf4Shared& shared = *shared_memory<Nf4Shared>();
  if (threadIdx.x < 16) shared.levels[threadIdx.x] = weight.tables->levels[threadIdx.x];

  Nf4Sums sums = {};
  Turn next(op.x, weight, first_output, blockIdx.z * kWarpDepth);
  for (int depth = blockIdx.z * kWarpDepth; depth < op.x.columns; depth += gridDim.z * kWarpDepth) {
    const Turn turn = next;
    turn.share_x(shared);
    __syncthreads();
    next = Turn(op.x, weight, first_output, depth + gridDim.z * kWarpDepth);
    multiply_turn<kType>(turn, shared, sums);
    __syncthreads();
  }
#pragma unroll
  for (int i = 0; i < kWarpOutputs * kNf4TileRows / kWarp; ++i) {
    const int block = i / (kNf4TileRows / 2);
    const int tile = i % (kNf4TileRows / 2) / 4;
    const int output = first_output + 16 * block + i / 2 % 2 * 8 + my_group();
    const int row = blockIdx.x * kNf4TileRows + tile * 8 + 2 * my_member() + i % 2;
    if (output < weight.dense.rows && row < op.x.rows)
      row_of(shares, blockIdx.z * op.x.rows + row)[first_column + output] = sums[block][tile][i % 4];
  }
}

__global__ void finish_product_kernel(const __grid_constant__ PartsProduct op, const Tensor shares) {
  const auto [row, column, is_inside] = place_in(op.y);
  if (!is_inside) return;
  int64_t output = column;
  const ProductPart* part = op.parts;
  for (; output >= part->weight.dense.rows; ++part) output -= part->weight.dense.rows;
  Eight sum = load8_if_present(op.addend, row, column) + load8_if_present(part->bias, 0, output);
#pragma unroll 4
  for (int64_t share = row; share < shares.rows; share += op.y.rows)
    sum = sum + load8<Form::kF32>(shares, share, column);
  for (int k = 0; k < part->low.columns; ++k)
    sum = sum + load8(part->up, k, output) * load(part->low, row, k);
  store8(sum, op.y, row, column);
}

}  // namespace

bool try_nf4_product(const Queue& queue, const PartsProduct& op) {
  if (!queue.allows(Tuned::kNf4Product) || op.x.rows > kMostNf4Rows || op.scale != 1) return false;
  int64_t output_tiles = 0;
  for (const ProductPart& part : op.all_parts()) {
    if (part.weight.codes == nullptr || !suits_runs(op.x, part.weight) || part.weight.dense.rows % 8 != 0)
      return false;
    output_tiles += divide_up(part.weight.dense.rows, kTileOutputs);
  }
  const int64_t row_tiles = divide_up(op.x.rows, kNf4TileRows);
  // Two blocks for each multiprocessor, each with a few turns to hide its first wait behind.
  const int64_t count =
      std::min({divide_up(2 * queue.multiprocessors, row_tiles * output_tiles),
                divide_up(op.x.columns, 4 * kWarpDepth), queue.scratch_rows(DType::kF32, op.y.size())});
  if (count == 0) return false;
  const Tensor shares = queue.scratch_as(DType::kF32, count * op.y.rows, op.y.columns);
  launch(queue, {dim3(row_tiles, output_tiles, count), kNf4Threads, sizeof(Nf4Shared)},
         op.x.type == DType::kBf16 ? nf4_product_kernel<DType::kBf16> : nf4_product_kernel<DType::kF16>, op,
         shares);
  launch(queue, grid_over_eights(op.y), finish_product_kernel, op, shares);
  return true;
}

}  // namespace burnish::cuda
