// Attention for decoding, which is bound by reading the cache. A block owns one row's query heads that share
// a key head, so that it reads each key and value once for all of them. A team of neighbouring lanes takes a
// key, 16 bytes each, and keeps its own running softmax; the teams meet only at the end.

#include <bit>
#include <cfloat>

#include "backends/cuda/kernels/attention.cuh"

namespace burnish::cuda {
namespace {

constexpr int kTeamThreads = 128;
constexpr int kBlockHeads = 4;  // as many as registers hold; a larger group takes more blocks
constexpr int kTeamKeys = 4;    // loaded at once, with their values

// One lane's eight columns of a head's weighted sum of values. Scores are in units of log2(e).
struct WeightedSum {
  Eight sum{};
  float largest = -FLT_MAX;
  float total = 0;

  __device__ __forceinline__ void raise_largest(float score) {
    const float decay = quick_exp2(largest - fmaxf(largest, score));
    largest = fmaxf(largest, score);
    total *= decay;
    sum = sum * decay;
  }

  // Adds a part whose own total weight is `share` * 2^score.
  __device__ __forceinline__ void add(float score, float share, const Eight& values) {
    const float weight = quick_exp2(score - largest);
    total += weight * share;
    sum = sum + values * weight;
  }
};

// A lane's 16 bytes of some keys and of their values; zeros where there is no key.
struct KeyBatch {
  int rows[kTeamKeys];
  uint4 keys[kTeamKeys];
  uint4 values[kTeamKeys];
};

// Every page is looked up before any key is read, and every key and value is asked for before any is used.
__device__ __forceinline__ KeyBatch fetch_keys(const op::AttentionInputs& in, const VisibleKeys& visible,
                                               int first, int step, int column, bool has_columns) {
  KeyBatch batch;
#pragma unroll
  for (int k = 0; k < kTeamKeys; ++k) batch.rows[k] = visible.row_at(first + k * step);
#pragma unroll
  for (int k = 0; k < kTeamKeys; ++k) {
    const auto chunk_of = [&](const Tensor& tensor) {
      if (batch.rows[k] < 0 || !has_columns) return uint4{};
      return *reinterpret_cast<const uint4*>(tensor.address + (batch.rows[k] * tensor.stride + column) * 2);
    };
    batch.keys[k] = chunk_of(in.keys);
    batch.values[k] = chunk_of(in.values);
  }
  return batch;
}

template <DType kType, bool kCapped>
__device__ __forceinline__ void absorb_keys(const KeyBatch& batch, const Eight& query,
                                            const Scorer<kCapped>& scorer, int lanes, WeightedSum& running) {
  float scores[kTeamKeys];
#pragma unroll
  for (int k = 0; k < kTeamKeys; ++k) {
    const Eight key = widen_eight(kType, batch.keys[k]);
    scores[k] = 0;
#pragma unroll
    for (int i = 0; i < 8; ++i) scores[k] += key[i] * query[i];
  }
  for (int distance = lanes / 2; distance > 0; distance /= 2) {
#pragma unroll
    for (float& score : scores) score += __shfl_xor_sync(kAllLanes, score, distance);
  }
  float peak = -INFINITY;
#pragma unroll
  for (int k = 0; k < kTeamKeys; ++k) {
    scores[k] = batch.rows[k] < 0 ? -INFINITY : scorer.cap(scores[k]) * scorer.to_log2();
    peak = fmaxf(peak, scores[k]);
  }
  running.raise_largest(peak);
#pragma unroll
  for (int k = 0; k < kTeamKeys; ++k) running.add(scores[k], 1, widen_eight(kType, batch.values[k]));
}

__host__ __device__ __forceinline__ int blocks_per_group(const op::AttentionInputs& in) {
  return (group_size(in) + kBlockHeads - 1) / kBlockHeads;
}

// blockIdx is the row, the heads, and the share of the keys. A team has `lanes` lanes, a power of two.
template <DType kType, bool kCapped>
__global__ void __launch_bounds__(kTeamThreads, 2) attend_key_head_kernel(const op::Attend op, int lanes) {
  const op::AttentionInputs& in = op.in;
  const RowSpan query = find_tile<1>(in, blockIdx.x);
  const VisibleKeys visible(in, query);
  const Scorer<kCapped> scorer(in);
  const int key_head = blockIdx.y / blocks_per_group(in);
  const int first_head = key_head * group_size(in) + blockIdx.y % blocks_per_group(in) * kBlockHeads;
  const int heads = min(int{kBlockHeads}, (key_head + 1) * group_size(in) - first_head);
  const int size = in.head_size;
  const int teams = kTeamThreads / lanes;
  const int team = threadIdx.x / lanes;
  const int lane = threadIdx.x % lanes;
  const bool has_columns = lane * 8 < size;

  Eight queries[kBlockHeads] = {};
  WeightedSum running[kBlockHeads];
#pragma unroll
  for (int i = 0; i < kBlockHeads; ++i) {
    const uintptr_t address = address_of(in.queries, query.row, (first_head + i) * size + lane * 8);
    if (i < heads && has_columns) queries[i] = widen_eight(kType, *reinterpret_cast<const uint4*>(address));
  }
  for (int first = visible.first + blockIdx.z * teams * kTeamKeys; first < visible.end;
       first += gridDim.z * teams * kTeamKeys) {
    const KeyBatch batch =
        fetch_keys(in, visible, first + team, teams, key_head * size + lane * 8, has_columns);
#pragma unroll
    for (int i = 0; i < kBlockHeads; ++i) {
      if (i < heads) absorb_keys<kType>(batch, queries[i], scorer, lanes, running[i]);
    }
  }

  WeightedSum* shared = shared_memory<WeightedSum>();  // [kBlockHeads, teams, lanes]
#pragma unroll
  for (int i = 0; i < kBlockHeads; ++i) {
    if (i < heads) shared[i * kTeamThreads + threadIdx.x] = running[i];
  }
  __syncthreads();
  if (team >= heads || !has_columns) return;  // team i finishes head i
  const WeightedSum* parts = shared + team * kTeamThreads + lane;
  WeightedSum all;
  for (int i = 0; i < kTeamThreads; i += lanes) all.largest = fmaxf(all.largest, parts[i].largest);
  for (int i = 0; i < kTeamThreads; i += lanes) all.add(parts[i].largest, parts[i].total, parts[i].sum);
  const int64_t row = blockIdx.z * in.queries.rows + query.row;
  store8(all.sum * (all.total == 0 ? 0 : 1 / all.total), op.y, row, (first_head + team) * size + lane * 8, 8);
  if (lane == 0) row_of(op.log_sums, row)[first_head + team] = all.largest / kLog2E + logf(all.total);
}

}  // namespace

int64_t key_head_blocks(const Queue& queue, const op::AttentionInputs& in) {
  const bool suits =
      queue.allows(Tuned::kDecodingAttention) && has_aligned_heads(in) && in.head_size <= 8 * kWarp;
  return suits ? in.keys.columns / in.head_size * blocks_per_group(in) : 0;
}

void attend_by_key_head(const Queue& queue, const op::Attend& op, int64_t shares) {
  static_assert(kBlockHeads * kWarp <= kTeamThreads);
  const auto kernel = [&]<DType kType>() {
    return op.in.softcap != 0 ? attend_key_head_kernel<kType, true> : attend_key_head_kernel<kType, false>;
  };
  launch(
      queue,
      {dim3(op.in.queries.rows, key_head_blocks(queue, op.in), shares), kTeamThreads,
       kBlockHeads * kTeamThreads * sizeof(WeightedSum)},
      op.in.keys.type == DType::kBf16 ? kernel.operator()<DType::kBf16>() : kernel.operator()<DType::kF16>(),
      op, static_cast<int>(std::bit_ceil<uint64_t>(op.in.head_size / 8)));
}

}  // namespace burnish::cuda
