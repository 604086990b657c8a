// Attention's backward pass on tensor cores. One kernel gives each block some queries, and another some keys;
// both recompute the weights. So every gradient has one writer, and there are no atomics to change its bits.
//
// The gradient of a score is its weight times (dy . value - dy . y). Warps work in pairs on the same rows:
// the weigher finds the first factor, and its partner the second. Each then needs only the registers of a
// forward pass, and so has room for twice the rows.

#include "backends/cuda/kernels/kernels.h"
#include "backends/cuda/kernels/tiled_attention.cuh"

namespace burnish::cuda {
namespace {

// A warp's factors on the way to its partner, lane to lane.
template <typename Plan>
class Handover {
 public:
  using Factors = Fragments<Plan::kRows, Plan::kOthers>;

  __device__ __forceinline__ void give(const Factors& factors) {
    for_each([&](uint4& slot, int row, int column) {
      const uint32_t(&block)[4] = factors.blocks[row][column];
      slot = {block[0], block[1], block[2], block[3]};
    });
  }

  __device__ __forceinline__ Factors take() {
    Factors factors;
    for_each([&](const uint4 slot, int row, int column) {
      uint32_t(&block)[4] = factors.blocks[row][column];
      block[0] = slot.x;
      block[1] = slot.y;
      block[2] = slot.z;
      block[3] = slot.w;
    });
    return factors;
  }

 private:
  template <typename Visit>
  __device__ __forceinline__ void for_each(const Visit& visit) {
#pragma unroll
    for (int row = 0; row < Plan::kRows / 16; ++row) {
#pragma unroll
      for (int column = 0; column < Plan::kOthers / 16; ++column)
        visit(slots_[row][column][my_lane()], row, column);
    }
  }

  uint4 slots_[Plan::kRows / 16][Plan::kOthers / 16][kWarp];
};

template <typename Plan>
struct QueryShared {
  typename Plan::Stream::Shared keys_and_values;
  Handover<Plan> handovers[Plan::kWarps];
  typename Plan::Own::Shared own[Plan::kWarps];
  RowSpan queries;
  VisibleKeys visible;
};

template <typename Plan>
struct KeyShared {
  typename Plan::Stream::Shared queries_and_dy;
  Handover<Plan> handovers[Plan::kTeams];  // only the weigher gives
  typename Plan::Own::Shared own[Plan::kWarps];
  RowSpan keys;
  RowSpan queries;
};

// The log of a query's denominator, for exp2. A row that is not there weighs nothing.
__device__ __forceinline__ float log2_sum_of(const op::AttendBackward& op, int row, int head) {
  return row < 0 ? INFINITY : row_of(op.log_sums, row)[head] * kLog2E;
}

// dy . y, which is the weighted mean of the weights' gradients, by the four lanes that hold the row.
template <Form kForm>
__device__ __forceinline__ float mean_gradient(const op::AttendBackward& op, int row, int head) {
  const int size = op.in.head_size;
  float sum = 0;
  for (int column = head * size + threadIdx.x % 4 * 8; row >= 0 && column < (head + 1) * size; column += 32) {
    sum += sum_of(load8<kForm>(op.dy, row, column) * load8<kForm>(op.y, row, column));
  }
  return across_lanes<4>(sum, Sum());
}

// Each warp of a pair sums half of the columns. It also leaves each query's mean_gradient in the scratch.
template <typename Plan>
__device__ __forceinline__ void find_query_gradients(const op::AttendBackward& op) {
  const op::AttentionInputs& in = op.in;
  auto& shared = *shared_memory<QueryShared<Plan>>();
  const RowSpan& queries = park(shared.queries, find_tile<Plan::kBlockRows>(in, gridDim.x - 1 - blockIdx.x));
  if (queries.count <= 0) return;
  const VisibleKeys& visible = park(shared.visible, VisibleKeys(in, queries));
  const typename Plan::Scoring scorer(in);
  const int head = blockIdx.y;
  const int key_head = head / group_size(in);
  const int size = in.head_size;
  const int warp = my_warp();
  const bool weighs = warp < Plan::kTeams;
  const int first_column = Plan::first_column() + (weighs ? 0 : Plan::kColumns);
  const auto mine = [&] { return queries.from(warp % Plan::kTeams * Plan::kRows); };

  typename Plan::Stream stream(shared.keys_and_values);
  const auto start_tiles = [&](int first) {
    stream.start({{in.keys, key_head, size}, {in.values, key_head, size}},
                 [&](int i) { return visible.nearest_row(first + i); });
  };
  start_tiles(visible.first);
  float offsets[Plan::Scores::kLines];  // the weigher's log sums, or its partner's means
#pragma unroll
  for (int line = 0; line < Plan::Scores::kLines; ++line) {
    const int row = mine().row_at(Plan::Scores::row(line));
    offsets[line] = weighs ? log2_sum_of(op, row, head) : mean_gradient<form_of(Plan::kType)>(op, row, head);
    if (!weighs && row >= 0 && blockIdx.z == 0 && threadIdx.x % 4 == 0)
      row_of(op.scratch, row)[head] = offsets[line];
  }
  const typename Plan::Own own(shared.own[warp], {weighs ? in.queries : op.dy, head, size}, mine());

  typename Plan::Results gradient;
  for (int first = visible.first; first < visible.end; first += Plan::kOthers) {
    const auto& tiles = stream.take();
    if (first + Plan::kOthers < visible.end) start_tiles(first + Plan::kOthers);
    typename Plan::Scores factors = tiles[weighs ? 0 : 1].template dot_rows<Plan::kType, Plan::kRows>(own);
    if (weighs) {
      scorer.cap_all(factors);
      mask<false>(factors, in, mine(), mine().position - first);
      factors.for_each([&](int line, int i) {
        const float score = factors(line, i);
        factors(line, i) = quick_exp2(score * scorer.to_log2() - offsets[line]) * scorer.cap_slope(score);
      });
    } else {
      factors.for_each([&](int line, int i) { factors(line, i) -= offsets[line]; });
    }
    shared.handovers[warp].give(factors.template rounded<Plan::kType>());
    __syncthreads();
    factors.template multiply<Plan::kType>(shared.handovers[warp ^ Plan::kTeams].take());
    tiles[0].template add_weighted_rows<Plan::kType>(factors.template rounded<Plan::kType>(), first_column,
                                                     gradient);
  }
  gradient.template store<Plan::kType>(op.d_queries, mine(), head * size + first_column, size - first_column,
                                       [&](int /*line*/) { return in.scale; });
}

// A number for each query of a tile, spread over the lanes.
template <int kQueries>
struct QueryOffsets {
  static constexpr int kHeld = (kQueries + kWarp - 1) / kWarp;

  template <typename OfQuery>
  __device__ __forceinline__ explicit QueryOffsets(const OfQuery& of_query) {
#pragma unroll
    for (int i = 0; i < kHeld; ++i) held[i] = of_query(i * kWarp + my_lane() % kQueries);
  }

  // Calls visit(line, i, its column's number) for each of this lane's elements.
  template <int kRows, typename Visit>
  __device__ __forceinline__ void apply(Sums<kRows, kQueries>& factors, const Visit& visit) const {
    float offset = 0;
    factors.for_each([&](int line, int i) {
      if (line == 0)
        offset = __shfl_sync(kAllLanes, held[i * 4 / kWarp],
                             factors.first_column() + factors.column_step(i) % kWarp);
      visit(line, i, offset);
    });
  }

  float held[kHeld];
};

// Here the factors are transposed: a row for each key, and a column for each query. The weigher sums the
// values' gradient, and its partner the keys'.
template <typename Plan>
__device__ __forceinline__ void find_key_gradients(const op::AttendBackward& op) {
  const op::AttentionInputs& in = op.in;
  auto& shared = *shared_memory<KeyShared<Plan>>();
  const RowSpan& keys = park(shared.keys, find_tile<Plan::kBlockRows>(in, blockIdx.x));
  if (keys.count <= 0) return;
  const typename Plan::Scoring scorer(in);
  const int key_head = blockIdx.y;
  const int size = in.head_size;
  const int warp = my_warp();
  const bool weighs = warp < Plan::kTeams;
  const int first_column = Plan::first_column();
  const auto mine = [&] { return keys.from(warp % Plan::kTeams * Plan::kRows); };

  Handover<Plan>& handover = shared.handovers[warp % Plan::kTeams];
  typename Plan::Stream stream(shared.queries_and_dy);
  const typename Plan::Own own(shared.own[warp], {weighs ? in.keys : in.values, key_head, size}, mine());
  typename Plan::Results gradient;
  for_each_watcher(in, keys, key_head, [&](const RowSpan& watchers, int head) {
    const RowSpan& queries = park(shared.queries, watchers);
    const auto start_tiles = [&](int first) {
      stream.start({{in.queries, head, size}, {op.dy, head, size}},
                   [&](int i) { return queries.nearest_row(first + i); });
    };
    start_tiles(0);
    for (int first = 0; first < queries.count; first += Plan::kOthers) {
      const auto& tiles = stream.take();
      if (first + Plan::kOthers < queries.count) start_tiles(first + Plan::kOthers);
      const QueryOffsets<Plan::kOthers> offsets([&](int i) {
        const int row = queries.row_at(first + i);
        return weighs ? log2_sum_of(op, row, head) : row < 0 ? 0 : row_of(op.scratch, row)[head];
      });
      typename Plan::Scores factors = tiles[weighs ? 0 : 1].template dot_rows<Plan::kType, Plan::kRows>(own);
      if (weighs) {
        scorer.cap_all(factors);
        mask<true>(factors, in, mine(), queries.position + first - mine().position);
        typename Plan::Scores sloped;
        offsets.apply(factors, [&](int line, int i, float log_sum) {
          const float score = factors(line, i);
          factors(line, i) = quick_exp2(score * scorer.to_log2() - log_sum);
          sloped(line, i) = factors(line, i) * scorer.cap_slope(score);
        });
        handover.give(sloped.template rounded<Plan::kType>());
      } else {
        offsets.apply(factors, [&](int line, int i, float mean) { factors(line, i) -= mean; });
      }
      __syncthreads();
      if (!weighs) factors.template multiply<Plan::kType>(handover.take());
      tiles[weighs ? 1 : 0].template add_weighted_rows<Plan::kType>(factors.template rounded<Plan::kType>(),
                                                                    first_column, gradient);
    }
  });
  gradient.template store<Plan::kType>(weighs ? op.d_values : op.d_keys, mine(),
                                       key_head * size + first_column, size - first_column,
                                       [&](int /*line*/) { return weighs ? 1 : in.scale; });
}

template <typename Plan>
__global__ void __launch_bounds__(Plan::kThreads, 1)
    query_tile_backward_kernel(const __grid_constant__ op::AttendBackward op) {
  if constexpr (Plan::kIsCompiled) find_query_gradients<Plan>(op);
}

template <typename Plan>
__global__ void __launch_bounds__(Plan::kThreads, 1)
    key_tile_backward_kernel(const __grid_constant__ op::AttendBackward op) {
  if constexpr (Plan::kIsCompiled) find_key_gradients<Plan>(op);
}

}  // namespace

void execute(const Queue& queue, const op::AttendBackward& op) {
  if (op.y.rows == 0) return;
  if (!suits_tiles(queue, op.in, {op.y, op.dy, op.d_queries, op.d_keys, op.d_values})) {
    return attend_backward_by_row(queue, op);
  }
  const int64_t heads = op.log_sums.columns;
  with_tile_plan<AttentionKernel::kQueries>(queue, op.in, [&]<typename Plan>(Plan /*plan*/) {
    launch(queue, Plan::template grid<QueryShared<Plan>>(op.in, heads), query_tile_backward_kernel<Plan>, op);
  });
  with_tile_plan<AttentionKernel::kKeys>(queue, op.in, [&]<typename Plan>(Plan /*plan*/) {
    launch(queue, Plan::template grid<KeyShared<Plan>>(op.in, heads / group_size(op.in)),
           key_tile_backward_kernel<Plan>, op);
  });
}

}  // namespace burnish::cuda
