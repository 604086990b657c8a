#pragma once

// One chunk of the delta rule, for one slab. With S0 the state before it, and tokens as rows of Q, K and V:
//
//   D_ij = the product of exp(g) over the tokens j + 1 to i, and 0 for j > i
//   E_i  = that over the tokens up to i          F_j = that over the tokens after j
//   A    = diag(beta) (D o K K^T), below the diagonal          P = D o Q K^T
//
//   (I + A) U = diag(beta) (V - diag(E) K S0)
//   Y  = diag(E) Q S0 + P U
//   S1 = E_last S0 + K^T diag(F) U
//
// D is made of products, since differences of g's running sums would lose digits under a fast decay.

#include "backends/cuda/kernels/block_matrices.cuh"
#include "backends/cuda/kernels/delta_rule.cuh"

namespace burnish::cuda {

inline constexpr int kChunkTokens = op::DeltaInputs::kChunk;
inline constexpr int kKeyParts = op::DeltaInputs::kMaxSize / kMatrixRows;
static_assert(kChunkTokens == kMatrixRows && kChunkTokens * kTokenLanes == kMatrixThreads);

using SlabMatrix = BlockMatrix<kSlabColumns>;

// Calls visit(part, its first key, its count of keys) for each 64 of a head's keys.
template <typename Visit>
__device__ __forceinline__ void for_each_key_part(const Slab& slab, const Visit& visit) {
#pragma unroll
  for (int part = 0; part < kKeyParts; ++part) {
    const int first = part * kMatrixRows;
    if (first < slab.key_size) visit(part, first, min(slab.key_size - first, int{kMatrixRows}));
  }
}

// [key_size, the slab's columns], and zeros beyond
struct SlabState {
  SlabMatrix parts[kKeyParts];

  // From the row of `chunk_states` that belongs to the chunk that starts at `token`.
  __device__ __forceinline__ void read(const Tensor& chunk_states, int token, const Slab& slab) {
    const Tensor all = slab.state_in(chunk_states, token / kChunkTokens);
    for_each_key_part(slab, [&](int part, int first, int count) {
      parts[part] = SlabMatrix::read(window_in(all, first, count, 0, slab.width));
    });
  }

  __device__ __forceinline__ void write(const Tensor& chunk_states, int token, const Slab& slab) const {
    const Tensor all = slab.state_in(chunk_states, token / kChunkTokens);
    for_each_key_part(slab, [&](int part, int first, int count) {
      parts[part].write(window_in(all, first, count, 0, slab.width));
    });
  }
};

// A short chunk is filled out with tokens that change nothing.
struct ChunkShared {
  Staging staging;
  SharedMatrix between;            // D
  float from_start[kChunkTokens];  // E
  float retentions[kChunkTokens];  // exp(g)
  float betas[kChunkTokens];
  float query_scales[kChunkTokens];
  float key_scales[kChunkTokens];
};
static_assert(sizeof(ChunkShared) <= most_shared_bytes(Generation::kTuring));

enum class Side { kQueries, kKeys };

// All of a block's threads make it and use it together, and only the newest may be used.
class DeltaChunk {
 public:
  __device__ __forceinline__ DeltaChunk(const op::DeltaInputs& in, const Slab& slab, const Segment& segment,
                                        int offset)
      : row(segment.begin + offset),
        count(min(segment.length - offset, int{kChunkTokens})),
        in_(in),
        slab_(slab) {
    const int token = threadIdx.x / kTokenLanes;
    const bool has_token = token < count;
    const float query_scale = inverse_length(in.queries, row + token, has_token, slab);
    const float key_scale = inverse_length(in.keys, row + token, has_token, slab);
    __syncthreads();
    if (threadIdx.x % kTokenLanes == 0) {
      shared().query_scales[token] = query_scale / sqrtf(slab.key_size);
      shared().key_scales[token] = key_scale;
      shared().retentions[token] = has_token ? retention(in, row + token, slab.head) : 1;
      shared().betas[token] = has_token ? sigmoid_of(load(in.strengths, row + token, slab.head)) : 0;
    }
    __syncthreads();
    if (threadIdx.x < kChunkTokens) multiply_retentions(threadIdx.x);
    __syncthreads();
  }

  __device__ __forceinline__ static ChunkShared& shared() { return *shared_memory<ChunkShared>(); }
  __device__ __forceinline__ static Staging& staging() { return shared().staging; }
  __device__ __forceinline__ static const float* betas() { return shared().betas; }
  __device__ __forceinline__ static const float* from_start() { return shared().from_start; }
  __device__ __forceinline__ static const float* to_end() { return shared().between.at[kChunkTokens - 1]; }
  __device__ __forceinline__ static float whole_retention() { return from_start()[kChunkTokens - 1]; }

  // D o x, with or without the diagonal
  template <bool kHasDiagonal>
  __device__ __forceinline__ static SquareMatrix decayed(const SquareMatrix& x) {
    return SquareMatrix::of([&](int i, int j) {
      const bool is_kept = kHasDiagonal ? x.column(j) <= x.row(i) : x.column(j) < x.row(i);
      return is_kept ? x.own[i][j] * shared().between.at[x.row(i)][x.column(j)] : 0.0F;
    });
  }

  // This chunk's part of a tensor that is laid out as the values.
  __device__ __forceinline__ Tensor window(const Tensor& tensor) const {
    return window_in(tensor, row, count, slab_.value_column(), slab_.width);
  }

  // Some columns of Q or of K.
  template <Side kSide>
  __device__ __forceinline__ SquareMatrix columns_of(int first, int columns) const {
    const Tensor& x = kSide == Side::kQueries ? in_.queries : in_.keys;
    return SquareMatrix::read(window_in(x, row, count, slab_.key_column + first, columns))
        .rows_times(kSide == Side::kQueries ? shared().query_scales : shared().key_scales);
  }

  // Q state, or K state
  template <Side kSide>
  __device__ __forceinline__ SlabMatrix recall(const SlabState& state) const {
    SlabMatrix result{};
    for_each_key_part(slab_, [&](int part, int first, int columns) {
      add_product(result, columns_of<kSide>(first, columns), state.parts[part], columns, staging());
    });
    return result;
  }

  // state += Q^T x, or K^T x
  template <Side kSide>
  __device__ __forceinline__ void imprint(SlabState& state, const SlabMatrix& x) const {
    for_each_key_part(slab_, [&](int part, int first, int columns) {
      add_product<Transposed::kFirst>(state.parts[part], columns_of<kSide>(first, columns), x, count,
                                      staging());
    });
  }

  // P, or A
  template <Side kSide>
  __device__ __forceinline__ SquareMatrix overlaps() const {
    SquareMatrix products{};
    for_each_key_part(slab_, [&](int /*part*/, int first, int columns) {
      const SquareMatrix keys = columns_of<Side::kKeys>(first, columns);
      add_product<Transposed::kSecond>(products,
                                       kSide == Side::kKeys ? keys : columns_of<kSide>(first, columns), keys,
                                       columns, staging());
    });
    return kSide == Side::kQueries ? decayed<true>(products) : decayed<false>(products).rows_times(betas());
  }

  // U, from A and diag(E) K S0
  __device__ __forceinline__ SlabMatrix updates(const SquareMatrix& a, const SlabMatrix& recalled) const {
    const SlabMatrix errors = SlabMatrix::read(window(in_.values)) - recalled;
    return solved<false>(a, errors.rows_times(betas()), count, staging());
  }

  __device__ __forceinline__ SlabMatrix updates(const SlabState& state) const {
    const SlabMatrix recalled = recall<Side::kKeys>(state).rows_times(from_start());
    return updates(overlaps<Side::kKeys>(), recalled);
  }

  __device__ __forceinline__ static void fade(SlabState& state) {
#pragma unroll
    for (SlabMatrix& part : state.parts) part = part * whole_retention();
  }

  // From S0 to S1.
  __device__ __forceinline__ void advance(SlabState& state, const SlabMatrix& u) const {
    fade(state);
    imprint<Side::kKeys>(state, u.rows_times(to_end()));
  }

  int row;  // of its first token
  int count;

 private:
  // Column j of D, and E_j.
  __device__ __forceinline__ static void multiply_retentions(int j) {
    float before = 1;
    float after = 1;
#pragma unroll 4
    for (int i = 0; i < kChunkTokens; ++i) {
      const float factor = shared().retentions[i];
      before *= i <= j ? factor : 1;
      after *= i > j ? factor : 1;
      shared().between.at[i][j] = i >= j ? after : 0;
    }
    shared().from_start[j] = before;
  }

  const op::DeltaInputs& in_;
  const Slab& slab_;
};

}  // namespace burnish::cuda
