// The product of a few rows with weights that are read once, as stored, straight into tensor-core fragments.
//
// A block makes 16 outputs, and its warps divide the depth. The order of a sum's terms is free, so a lane
// does not fetch the scattered elements that a fragment names: it takes 32 neighbours, from the weight and
// from x.

#include "backends/cuda/kernels/kernels.h"
#include "backends/cuda/kernels/nf4.cuh"
#include "backends/cuda/kernels/threads.cuh"

namespace burnish::cuda {
namespace {

constexpr int kDecodingWarps = 8;
constexpr int kBlockOutputs = 16;
constexpr int kLaneDepth = 32;                                // 16 bytes of NF4
constexpr int kBlockDepth = kDecodingWarps * 4 * kLaneDepth;  // what a block reads in one turn
constexpr int kMostParts = 3;
// As few outputs as LoRA's down product has would keep only a few multiprocessors busy.
constexpr int kMostThinOutputs = 64;

// Past these, cuBLAS is expected to win: at once for dense weights, and for NF4 once rereading x for every
// block moves as many bytes as widening would.
constexpr int kMostDenseRows = 8;
constexpr int kMostNf4Rows = 32;

struct DecodingProduct {
  Tensor x;
  ProductPart parts[kMostParts];
  float scale;
  Tensor addend;
  Tensor y;
};

struct DecodingShared {
  float levels[16];
  float sums[kDecodingWarps][kMostNf4Rows][kBlockOutputs];
};

// kLaneDepth elements of a row, in the operand type.
struct Run {
  uint32_t pairs[kLaneDepth / 2];
};

template <DType kType, typename Eights>
__device__ __forceinline__ Run round_run(const Eights& eight) {
  Run run;
#pragma unroll
  for (int j = 0; j < 4; ++j) {
    const Eight values = eight(j);
#pragma unroll
    for (int i = 0; i < 4; ++i) run.pairs[4 * j + i] = round_pair<kType>(values[2 * i], values[2 * i + 1]);
  }
  return run;
}

// Zeros outside the tensor.
__device__ __forceinline__ Run copy_run(const Tensor& tensor, int64_t row, int column) {
  Run run{};
  if (row >= tensor.rows || column >= tensor.columns) return run;
#pragma unroll
  for (int j = 0; j < 4; ++j) {
    const uint4 bits = reinterpret_cast<const uint4*>(address_of(tensor, row, column))[j];
    run.pairs[4 * j] = bits.x;
    run.pairs[4 * j + 1] = bits.y;
    run.pairs[4 * j + 2] = bits.z;
    run.pairs[4 * j + 3] = bits.w;
  }
  return run;
}

template <DType kType>
__device__ __forceinline__ Run weight_run(const WeightView& weight, const float* levels, int64_t row,
                                          int column) {
  const Tensor& dense = weight.dense;
  if (row >= dense.rows || column >= dense.columns) return {};
  if (weight.codes != nullptr) {
    const int64_t first = row * dense.columns + column;
    const uint4 bits = reinterpret_cast<const uint4*>(weight.codes)[first / kLaneDepth];
    const uint32_t codes[] = {bits.x, bits.y, bits.z, bits.w};
    const float scale = nf4_scale(weight, first);
    return round_run<kType>([&](int j) { return decode_nf4(codes[j], levels, scale); });
  }
  if (dense.type == kType) return copy_run(dense, row, column);
  const auto* floats = reinterpret_cast<const float4*>(address_of(dense, row, column));
  return round_run<kType>([&](int j) {
    const float4 low = floats[2 * j];
    const float4 high = floats[2 * j + 1];
    return Eight{low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
  });
}

// Leaves this warp's share of x weight^T in shared memory, for the outputs from `first` on.
template <DType kType>
__device__ __forceinline__ void multiply_share(const Tensor& x, const WeightView& weight, int first,
                                               DecodingShared& shared) {
  const int warp = threadIdx.x / kWarp;
  const int group = threadIdx.x % kWarp / 4;
  const int member = threadIdx.x % 4;
  float sums[kMostNf4Rows / 8][4] = {};
  for (int depth = blockIdx.z * kBlockDepth + warp * 4 * kLaneDepth; depth < x.columns;
       depth += gridDim.z * kBlockDepth) {
    const int column = depth + member * kLaneDepth;
    const Run top = weight_run<kType>(weight, shared.levels, first + group, column);
    const Run bottom = weight_run<kType>(weight, shared.levels, first + group + 8, column);
#pragma unroll
    for (int tile = 0; tile < kMostNf4Rows / 8; ++tile) {
      if (tile * 8 >= x.rows) break;
      const Run inputs = copy_run(x, tile * 8 + group, column);
#pragma unroll
      for (int i = 0; i < kLaneDepth / 2; i += 2) {
        mma<kType>(sums[tile], {top.pairs[i], bottom.pairs[i], top.pairs[i + 1], bottom.pairs[i + 1]},
                   inputs.pairs[i], inputs.pairs[i + 1]);
      }
    }
  }
#pragma unroll
  for (int i = 0; i < kMostNf4Rows / 2; ++i) {
    shared.sums[warp][i / 4 * 8 + 2 * member + i % 2][group + i / 2 % 2 * 8] = sums[i / 4][i % 4];
  }
}

// blockIdx.y chooses the part. blockIdx.z takes a share of the depth, and writes to its own copy of y's rows.
template <DType kType>
__global__ void __launch_bounds__(kDecodingWarps* kWarp)
    decoding_product_kernel(const __grid_constant__ DecodingProduct op) {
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
#pragma unroll 8
    for (int k = 0; k < part.low.columns; ++k) sum += widen_bits(kType, lows[k]) * row_of(part.up, k)[output];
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

int64_t depth_shares(const Queue& queue, const DecodingProduct& op, size_t parts) {
  const bool is_thin = op.y.size() > 0 && op.y.columns <= kMostThinOutputs;
  if (!is_thin || parts > 1 || op.parts[0].bias || op.parts[0].low) return 1;
  const int64_t shares =
      std::min(divide_up(op.x.columns, kBlockDepth), queue.scratch_rows(DType::kF32, op.y.size()));
  return std::max<int64_t>(1, shares);
}

}  // namespace

bool try_decoding_product(const Queue& queue, const Tensor& x, std::span<const ProductPart> parts,
                          float scale, const Tensor& addend, const Tensor& y) {
  if (x.type == DType::kF32 || x.rows == 0 || x.columns % kLaneDepth != 0 || !is_aligned(x) ||
      parts.size() > kMostParts) {
    return false;
  }
  DecodingProduct product{.x = x, .scale = scale, .addend = addend, .y = y};
  int64_t widest = 0;
  for (size_t i = 0; i < parts.size(); ++i) {
    const WeightView& weight = parts[i].weight;
    const bool suits = weight.codes != nullptr
                           ? x.rows <= kMostNf4Rows && 1 << weight.block_bits >= kLaneDepth
                           : x.rows <= kMostDenseRows && is_aligned(weight.dense);
    if (!suits || (parts[i].up && parts[i].up.type != DType::kF32)) return false;
    product.parts[i] = parts[i];
    widest = std::max(widest, weight.dense.rows);
  }
  const int64_t shares = depth_shares(queue, product, parts.size());
  if (shares > 1) {
    product.addend = {};
    product.y = queue.scratch_as(DType::kF32, shares * y.rows, y.columns);
  }
  launch(
      queue,
      {dim3(divide_up(widest, kBlockOutputs), parts.size(), shares), kDecodingWarps * kWarp,
       sizeof(DecodingShared)},
      x.type == DType::kBf16 ? decoding_product_kernel<DType::kBf16> : decoding_product_kernel<DType::kF16>,
      product);
  if (shares > 1)
    launch(queue, {dim3(y.rows), kMostThinOutputs}, add_depth_shares_kernel, product.y, addend, y);
  return true;
}

}  // namespace burnish::cuda
