// Attention on tensor cores, with an online softmax. A block owns some queries of one head.

#include <cfloat>

#include "backends/cuda/kernels/kernels.h"
#include "backends/cuda/kernels/tiled_attention.cuh"

namespace burnish::cuda {
namespace {

template <typename Plan>
struct ForwardShared {
  typename Plan::Stream::Shared keys_and_values;
  typename Plan::Own::Shared own[Plan::kWarps];
  RowSpan queries;
  VisibleKeys visible;
};

// The softmax of a lane's rows, over the scores so far.
template <typename Plan>
struct RunningSoftmax {
  static constexpr int kLines = Plan::Scores::kLines;

  float largest[kLines];     // in units of log2(e)
  float total[kLines] = {};  // of this lane's columns

  __device__ __forceinline__ RunningSoftmax() {
#pragma unroll
    for (float& value : largest) value = -FLT_MAX;
  }

  // Replaces the scores with their weights, and brings the earlier sums to the same scale.
  __device__ __forceinline__ void absorb(typename Plan::Scores& scores, float to_log2,
                                         typename Plan::Results& sums) {
    float decay[kLines];
    bool rose = false;
#pragma unroll
    for (int line = 0; line < kLines; ++line) {
      float peak = scores(line, 0);
#pragma unroll
      for (int i = 1; i < Plan::kOthers / 4; ++i) peak = fmaxf(peak, scores(line, i));
      const float before = largest[line];
      largest[line] = fmaxf(before, across_lanes<4>(peak, Largest()) * to_log2);
      decay[line] = quick_exp2(before - largest[line]);
      total[line] *= decay[line];
      rose |= largest[line] > before;
    }
    scores.for_each([&](int line, int i) {
      total[line] += scores(line, i) = quick_exp2(scores(line, i) * to_log2 - largest[line]);
    });
    // After the first few tiles the largest score seldom changes.
    if (rose) sums.for_each([&](int line, int i) { sums(line, i) *= decay[line]; });
  }
};

template <typename Plan>
__device__ __forceinline__ void attend_tile(const op::Attend& op) {
  const op::AttentionInputs& in = op.in;
  auto& shared = *shared_memory<ForwardShared<Plan>>();
  // Late queries see the most keys, so they go first.
  const RowSpan& queries = park(shared.queries, find_tile<Plan::kBlockRows>(in, gridDim.x - 1 - blockIdx.x));
  if (queries.count <= 0) return;
  const VisibleKeys& visible = park(shared.visible, VisibleKeys(in, queries));
  const typename Plan::Scoring scorer(in);
  const int head = blockIdx.y;
  const int key_head = head / group_size(in);
  const int size = in.head_size;
  const int first_column = Plan::first_column();
  const int warp = my_warp();
  const auto mine = [&] { return queries.from(warp * Plan::kRows); };

  typename Plan::Stream stream(shared.keys_and_values);
  const auto start_tiles = [&](int first) {
    stream.start({{in.keys, key_head, size}, {in.values, key_head, size}},
                 [&](int i) { return visible.nearest_row(first + i); });
  };
  start_tiles(visible.first);
  const typename Plan::Own own(shared.own[warp], {in.queries, head, size}, mine());
  RunningSoftmax<Plan> softmax;
  typename Plan::Results y;
  for (int first = visible.first; first < visible.end; first += Plan::kOthers) {
    const auto& [keys, values] = stream.take();
    if (first + Plan::kOthers < visible.end) start_tiles(first + Plan::kOthers);
    typename Plan::Scores scores = keys.template dot_rows<Plan::kType, Plan::kRows>(own);
    scorer.cap_all(scores);
    mask<false>(scores, in, mine(), mine().position - first);
    softmax.absorb(scores, scorer.to_log2(), y);
    values.template add_weighted_rows<Plan::kType>(scores.template rounded<Plan::kType>(), first_column, y);
  }

  float inverse[Plan::Scores::kLines];
#pragma unroll
  for (int line = 0; line < Plan::Scores::kLines; ++line) {
    const float total = across_lanes<4>(softmax.total[line], Sum());
    inverse[line] = 1 / total;
    const int row = mine().row_at(y.row(line));
    if (row >= 0 && threadIdx.x % 4 == 0 && first_column == 0)
      row_of(op.log_sums, row)[head] = softmax.largest[line] / kLog2E + logf(total);
  }
  y.template store<Plan::kType>(op.y, mine(), head * size + first_column, size - first_column,
                                [&](int line) { return inverse[line]; });
}

template <typename Plan>
__global__ void __launch_bounds__(Plan::kThreads, 1)
    attend_tile_kernel(const __grid_constant__ op::Attend op) {
  if constexpr (Plan::kIsCompiled) attend_tile<Plan>(op);
}

}  // namespace

void execute(const Queue& queue, const op::Attend& op) {
  const bool decodes = op.in.pages && op.in.queries.rows == op.in.segments.rows;
  if (op.y.rows == 0) return;
  if (decodes || !suits_tiles(queue, op.in, {op.y})) return attend_by_row(queue, op);
  with_tile_plan<AttentionKernel::kForward>(queue, op.in, [&]<typename Plan>(Plan /*plan*/) {
    launch(queue, Plan::template grid<ForwardShared<Plan>>(op.in, op.log_sums.columns),
           attend_tile_kernel<Plan>, op);
  });
}

}  // namespace burnish::cuda
