#pragma once

// What the three kernels on tensor cores share: their types, scores and masks, and the choice of a kernel.

#include "backends/cuda/kernels/tiles.cuh"

namespace burnish::cuda {

// All that is decided when a kernel is compiled.
template <AttentionKernel kKernel, Generation kGeneration, int kWidth, DType kOperandType, bool kCapped>
struct TilePlan {
  static constexpr TileShape kShape = tile_shape(kGeneration, kKernel, kWidth);
  static constexpr DType kType = kOperandType;
  static constexpr bool kIsCompiled = compiles_for(kGeneration);
  static constexpr int kRows = kShape.warp_rows;
  static constexpr int kBlockRows = kShape.own_rows();
  static constexpr int kOthers = kShape.others;
  static constexpr int kWarps = kShape.warps;
  static constexpr int kTeams = kShape.teams();
  static constexpr int kThreads = kShape.threads();
  static constexpr int kColumns = kShape.columns;
  static constexpr int kBlockColumns = kShape.block_columns();

  using Own = OwnRows<kRows, kWidth, kShape.own_in_registers>;
  using Stream = TileStream<kOthers, kWidth, kThreads, kShape.copies_async>;
  using Scores = Sums<kRows, kOthers>;
  using Results = Sums<kRows, kColumns>;
  using Scoring = Scorer<kCapped>;

  // Of the block's share of the result.
  __device__ __forceinline__ static int first_column() {
    return kBlockColumns == kWidth ? 0 : blockIdx.z * kBlockColumns;
  }

  template <typename Shared>
  static Grid grid(const op::AttentionInputs& in, int64_t heads) {
    static_assert(sizeof(Shared) <= most_shared_bytes(kGeneration));
    return {dim3(tile_count<kBlockRows>(in), heads, kShape.parts()), kThreads, sizeof(Shared)};
  }
};

// Keeps a value that the whole block shares in shared memory, because the loops have no register to spare for
// it. Also a barrier.
template <typename T>
__device__ __forceinline__ const T& park(T& slot, const T& value) {
  __syncthreads();
  if (threadIdx.x == 0) slot = value;
  __syncthreads();
  return slot;
}

// Sets the scores of keys that their query does not see to minus infinity. `distance` is from the first key
// on to the first query. Most tiles lie below the diagonal and within the window, and are left alone. Within
// an image, a row's distances may fall below 0 by its slack.
template <bool kRowsAreKeys, int kRows, int kColumns>
__device__ __forceinline__ void mask(Sums<kRows, kColumns>& scores, const op::AttentionInputs& in,
                                     const RowSpan& rows, int distance) {
  constexpr int kSign = kRowsAreKeys ? -1 : 1;
  constexpr int kQueries = kRowsAreKeys ? kColumns : kRows;
  constexpr int kKeys = kRowsAreKeys ? kRows : kColumns;
  const int window = window_of(in);
  if (distance >= kKeys - 1 && distance + kQueries <= window) return;
#pragma unroll
  for (int line = 0; line < kRows / 8; ++line) {
    const int row = rows.nearest_row(scores.row(line));
    const int slack = kRowsAreKeys ? watchers_before(in, row) : seen_after(in, row);
    const int first = distance + slack + kSign * (scores.row(line) - scores.first_column());
#pragma unroll
    for (int i = 0; i < kColumns / 4; ++i) {
      const auto own_distance = static_cast<unsigned>(first - kSign * scores.column_step(i));
      if (own_distance >= static_cast<unsigned>(window + slack)) scores(line, i) = -INFINITY;
    }
  }
}

inline bool suits_tiles(const Queue& queue, const op::AttentionInputs& in,
                        std::initializer_list<Tensor> others) {
  return queue.allows(Tuned::kTiledAttention) && has_aligned_heads(in) &&
         in.head_size <= kTileWidths.back() && (in.softcap == 0 || in.head_size <= 256) &&
         std::all_of(others.begin(), others.end(), is_aligned);
}

// Calls run(plan) with the TilePlan of the narrowest tiles that hold a head. Only Gemma 2 has a soft cap, so
// only its two widths are compiled with one.
template <AttentionKernel kKernel, typename Run>
void with_tile_plan(const Queue& queue, const op::AttentionInputs& in, const Run& run) {
  const auto with = [&]<Generation kGeneration, DType kType>() {
    const int64_t size = in.head_size;
    if (in.softcap != 0 && size <= 128) return run(TilePlan<kKernel, kGeneration, 128, kType, true>());
    if (in.softcap != 0) return run(TilePlan<kKernel, kGeneration, 256, kType, true>());
    if (size <= 64) return run(TilePlan<kKernel, kGeneration, 64, kType, false>());
    if (size <= 96) return run(TilePlan<kKernel, kGeneration, 96, kType, false>());
    if (size <= 128) return run(TilePlan<kKernel, kGeneration, 128, kType, false>());
    if (size <= 256) return run(TilePlan<kKernel, kGeneration, 256, kType, false>());
    return run(TilePlan<kKernel, kGeneration, 512, kType, false>());
  };
  const auto in_either_type = [&]<Generation kGeneration>() {
    if (in.queries.type == DType::kBf16) return with.template operator()<kGeneration, DType::kBf16>();
    return with.template operator()<kGeneration, DType::kF16>();
  };
  switch (generation_of(queue.architecture)) {
    case Generation::kTuring: return with.template operator()<Generation::kTuring, DType::kF16>();
    case Generation::kAmpere: return in_either_type.template operator()<Generation::kAmpere>();
    case Generation::kHopper: return in_either_type.template operator()<Generation::kHopper>();
  }
}

}  // namespace burnish::cuda
