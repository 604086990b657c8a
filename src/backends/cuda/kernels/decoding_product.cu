// The product of a few rows with weights that are read once, as stored, straight into tensor-core fragments.
// A block makes 16 outputs, and its warps divide the depth.

#include "backends/cuda/kernels/kernels.h"
#include "backends/cuda/kernels/runs.cuh"

namespace burnish::cuda {
namespace {

constexpr int kDecodingWarps = 8;
constexpr int kBlockOutputs = 16;
constexpr int kBlockDepth = kDecodingWarps * kWarpDepth;  // what a block reads in one turn
// As few outputs as LoRA's down product has would keep only a few multiprocessors busy.
constexpr int kMostThinOutputs = 64;
// Every block reads all of x. At this many rows, that is twice the bytes of its dense weights.
constexpr int kMostDecodingRows = 32;

struct DecodingShared {
  float levels[16];
  float sums[kDecodingWarps][kMostDecodingRows][kBlockOutputs];
};

struct Run {
  uint4 chunks[kRunChunks];
};

__device__ __forceinline__ Run copy_run(const Tensor& tensor, int64_t row, int column) {
  Run run{};
  if (row >= tensor.rows || column >= tensor.columns) return run;
#pragma unroll
  for (int i = 0; i < kRunChunks; ++i)
    run.chunks[i] = reinterpret_cast<const uint4*>(tensor.address + (row * tensor.stride + column) * 2)[i];
  return run;
}

template <DType kType>
__device__ __forceinline__ Run weight_run(const WeightView& weight, const float* levels, int64_t row,
                                          int column) {
  if (weight.codes == nullptr) return copy_run(weight.dense, row, column);
  const Nf4Run codes(weight, row, column);
  Run run;
#pragma unroll
  for (int i = 0; i < kRunChunks; ++i) run.chunks[i] = codes.chunk<kType>(i, levels);
  return run;
}

// Leaves this warp's share of x weight^T in shared memory, for the outputs from `first` on.
template <DType kType>
__device__ __forceinline__ void multiply_share(const Tensor& x, const WeightView& weight, int first,
                                               DecodingShared& shared) {
  const int warp = threadIdx.x / kWarp;
  float sums[kMostDecodingRows / 8][4] = {};
  for (int depth = blockIdx.z * kBlockDepth + warp * kWarpDepth; depth < x.columns;
       depth += gridDim.z * kBlockDepth) {
    const int column = depth + my_member() * kRunLength;
    const Run top = weight_run<kType>(weight, shared.levels, first + my_group(), column);
    const Run bottom = weight_run<kType>(weight, shared.levels, first + my_group() + 8, column);
#pragma unroll
    for (int tile = 0; tile < kMostDecodingRows / 8; ++tile) {
      if (tile * 8 >= x.rows) break;
      const Run inputs = copy_run(x, tile * 8 + my_group(), column);
#pragma unroll
      for (int i = 0; i < kRunChunks; ++i)
        multiply_chunks<kType>(sums[tile], top.chunks[i], bottom.chunks[i], inputs.chunks[i]);
    }
  }
#pragma unroll
  for (int i = 0; i < kMostDecodingRows / 2; ++i) {
    shared.sums[warp][i / 4 * 8 + 2 * my_member() + i % 2][my_group() + i / 2 % 2 * 8] = sums[i / 4][i % 4];
  }
}

// blockIdx.y chooses the part. blockIdx.z takes a share of the depth, and writes to its own copy of y's rows.
template <DType kType>
__global__ void __launch_bounds__(kDecodingWarps* kWarp, 2)
    decoding_product_kernel(const __grid_constant__ PartsProduct op) {
  const ProductPart& part = op.parts[blockIdx.y];
  const int first = blockIdx.x * kBlockOutputs;
  if (first >= part.weight.dense.rows) return;
  DecodingShared& shared = *shared_memory<DecodingShared>();
  if (part.weight.codes != nullptr) {
    if (threadIdx.x < 16) shared.levels[threadIdx.x] = part.weight.tables->levels[threadIdx.x];
    __syncthreads();
  }
  multiply_share<kType>(op.x, part.weight, first, shared);
  __syncthreads();

  const int output = first + threadIdx.x % kBlockOutputs;
  if (output >= part.weight.dense.rows) return;
  int column = output;
  for (unsigned earlier = 0; earlier < blockIdx.y; ++earlier) column += op.parts[earlier].weight.dense.rows;
  for (int row = threadIdx.x / kBlockOutputs; row < op.x.rows; row += blockDim.x / kBlockOutputs) {
    float sum = 0;
    for (const auto& of_warp : shared.sums) sum += of_warp[row][output - first];
    sum *= op.scale;
    const auto* lows = reinterpret_cast<const uint16_t*>(address_of(part.low, row, 0));
    const auto* ups = reinterpret_cast<const uint16_t*>(part.up.address);
#pragma unroll 8
    for (int k = 0; k < part.low.columns; ++k)
      sum += widen_bits(kType, lows[k]) * widen_bits(kType, ups[k * part.up.stride + output]);
    if (part.bias.address != 0) sum += row_of(part.bias, 0)[output];
    if (op.addend.address != 0) sum += load(op.addend, row, column);
    store(sum, op.y, blockIdx.z * op.x.rows + row, column);
  }
}

// y = addend + the copies of its rows in `shares`, in their order. A block for each row.
__global__ void add_depth_shares_kernel(const Tensor shares, const Tensor addend, const Tensor y) {
  const int column = threadIdx.x;
  if (column >= y.columns) return;
  float sum = addend.address != 0 ? load(addend, blockIdx.x, column) : 0;
  for (int row = blockIdx.x; row < shares.rows; row += gridDim.x) sum += row_of(shares, row)[column];
  store(sum, y, blockIdx.x, column);
}

int64_t depth_shares(const Queue& queue, const PartsProduct& op) {
  const bool is_thin = op.y.size() > 0 && op.y.columns <= kMostThinOutputs;
  if (!is_thin || op.part_count > 1 || op.parts[0].bias || op.parts[0].low) return 1;
  const int64_t shares =
      std::min(divide_up(op.x.columns, kBlockDepth), queue.scratch_rows(DType::kF32, op.y.size()));
  return std::max<int64_t>(1, shares);
}

}  // namespace

bool try_decoding_product(const Queue& queue, const PartsProduct& op) {
  if (!queue.allows(Tuned::kDecodingProduct) || op.x.rows > kMostDecodingRows) return false;
  int64_t widest = 0;
  for (const ProductPart& part : op.all_parts()) {
    if (!suits_runs(op.x, part.weight) || (part.up && part.up.type != op.x.type)) return false;
    widest = std::max(widest, part.weight.dense.rows);
  }
  const int64_t shares = depth_shares(queue, op);
  PartsProduct product = op;
  if (shares > 1) {
    product.addend = {};
    product.y = queue.scratch_as(DType::kF32, shares * op.y.rows, op.y.columns);
  }
  launch(queue,
         {dim3(divide_up(widest, kBlockOutputs), op.part_count, shares), kDecodingWarps * kWarp,
          sizeof(DecodingShared)},
         op.x.type == DType::kBf16 ? decoding_product_kernel<DType::kBf16>
                                   : decoding_product_kernel<DType::kF16>,
         product);
  if (shares > 1)
    launch(queue, {dim3(op.y.rows), kMostThinOutputs}, add_depth_shares_kernel, product.y, op.addend, op.y);
  return true;
}

}  // namespace burnish::cuda
