// The delta rule's gradients, from each sequence's last chunk to its first. In the terms of delta_chunk.cuh:
//
//   (I + A)^T W = P^T dY + diag(F) K dS1          dV = diag(beta) W
//   G1  = D o dY U^T          G2 = -D o dV U^T, below the diagonal
//   dQ  = diag(E) dY S0^T + G1 K
//   dK  = -diag(E) dV S0^T + diag(F) U dS1^T + G1^T Q + (G2 + G2^T) K
//   dS0 = E_last dS1 + Q^T diag(E) dY - K^T diag(E) dV
//
// All gradients but dV are sums over a head's slabs. The slabs are dealt out in shares, each with sums of its
// own, and two more kernels add those up.

#include "backends/cuda/kernels/delta_chunk.cuh"
#include "backends/cuda/kernels/kernels.h"

namespace burnish::cuda {
namespace {

constexpr int kFinishThreads = 128;
constexpr int kFinishLanes = op::DeltaInputs::kMaxSize / 8;  // for a query or a key

struct DeltaSums {
  int shares = 0;
  // Of the normed queries and keys: [tokens, heads * 2 * key_size] for the first share, and for each other.
  Tensor first_heads;
  Tensor other_heads;
  Tensor gates;  // [shares * tokens, heads * 2]: W . U, and the gradient of g

  __device__ __forceinline__ Tensor heads_of(int share) const {
    if (share == 0) return first_heads;
    return window_in(other_heads, (share - 1) * first_heads.rows, first_heads.rows, 0, first_heads.columns);
  }
  __device__ __forceinline__ float* gates_of(int share, int64_t row, int head) const {
    return row_of(gates, share * first_heads.rows + row) + 2 * head;
  }
};

// Thread t gets the gradient of token t's g. That is the sum of all terms of the loss that exp(g) is a factor
// of: those that lead from before t to t or later. So nothing has to cancel, however fast the decay.
//
// `within`_ij leads from token j to token i. Thread i brings what leads from S0 to token i, what leads from
// token i to S1, and a share of what leads from S0 to S1.
__device__ __forceinline__ float decay_gradient(const SquareMatrix& within, float from_start, float to_end,
                                                float throughout, Staging& staging) {
  const int t = threadIdx.x;
  __syncthreads();
  staging.left.put<true>(within);
  __syncthreads();
  if (t < kChunkTokens) {
    staging.right.at[0][t] = to_end;
    staging.right.at[1][t] = throughout;
    float arriving = from_start;  // at token t, from before the token at hand
#pragma unroll 4
    for (auto& from_token : staging.left.at) {
      const float term = from_token[t];
      from_token[t] = arriving;
      arriving += term;
    }
  }
  __syncthreads();
  float sum = 0;
  if (t < kChunkTokens) {
#pragma unroll 4
    for (int i = 0; i < kChunkTokens; ++i)
      sum += (i >= t ? staging.left.at[t][i] : staging.right.at[0][i]) + staging.right.at[1][i];
  }
  return sum;
}

// Takes d_state from dS1 to dS0.
__device__ __forceinline__ void undo_chunk(const op::DeltaRuleBackward& op, const DeltaSums& sums,
                                           const Slab& slab, const DeltaChunk& chunk, const SlabState& state,
                                           SlabState& d_state) {
  using enum Transposed;
  Staging& staging = chunk.staging();
  const bool adds = slab.first >= sums.shares * kSlabColumns;  // to what the share's earlier slabs left

  const SlabMatrix recalled = chunk.recall<Side::kKeys>(state).rows_times(chunk.from_start());
  const SquareMatrix a = chunk.overlaps<Side::kKeys>();
  const SlabMatrix u = chunk.updates(a, recalled);
  SlabMatrix w = chunk.recall<Side::kKeys>(d_state).rows_times(chunk.to_end());
  const float to_end = row_sum(w * u, staging);
  const SquareMatrix p = chunk.overlaps<Side::kQueries>();
  const SlabMatrix dy = SlabMatrix::read(chunk.window(op.dy));
  add_product<kFirst>(w, p, dy, chunk.count, staging);
  w = solved<true>(a, w, chunk.count, staging);
  const SlabMatrix dv = w.rows_times(chunk.betas());
  dv.write(chunk.window(op.d_values));

  const SlabMatrix faded_dy = dy.rows_times(chunk.from_start());
  const float from_start = row_sum(faded_dy * chunk.recall<Side::kQueries>(state) - dv * recalled, staging);
  SlabMatrix kept{};
  for_each_key_part(slab, [&](int part, int /*first*/, int /*columns*/) {
    kept = kept + state.parts[part] * d_state.parts[part];
  });
  const float throughout = row_sum(kept, staging) * chunk.whole_retention();
  const float d_strength = row_sum(w * u, staging);
  SquareMatrix dp{};
  SquareMatrix da{};
  add_product<kSecond>(dp, dy, u, slab.width, staging);
  add_product<kSecond>(da, w * -1, u, slab.width, staging);
  const float dg = decay_gradient(dp * p + da * a, from_start, to_end, throughout, staging);
  if (static_cast<int>(threadIdx.x) < chunk.count) {
    float* gates = sums.gates_of(blockIdx.z, chunk.row + threadIdx.x, slab.head);
    gates[0] = d_strength + (adds ? gates[0] : 0);
    gates[1] = dg + (adds ? gates[1] : 0);
  }

  const SquareMatrix g1 = chunk.decayed<true>(dp);
  const SquareMatrix g2 = chunk.decayed<false>(da).rows_times(chunk.betas());
  const SlabMatrix faded_dv = dv.rows_times(chunk.from_start()) * -1;
  for_each_key_part(slab, [&](int part, int first, int columns) {
    const auto add_to_sums = [&](int side, const SquareMatrix& gradient) {
      const Tensor window = window_in(sums.heads_of(blockIdx.z), chunk.row, chunk.count,
                                      (2 * slab.head + side) * slab.key_size + first, columns);
      (adds ? gradient + SquareMatrix::read(window) : gradient).write(window);
    };
    const SquareMatrix keys = chunk.columns_of<Side::kKeys>(first, columns);
    SquareMatrix dq{};
    add_product<kSecond>(dq, faded_dy, state.parts[part], slab.width, staging);
    add_product(dq, g1, keys, chunk.count, staging);
    add_to_sums(0, dq);
    SquareMatrix dk{};
    add_product(dk, g2, keys, chunk.count, staging);
    add_product<kFirst>(dk, g2, keys, chunk.count, staging);
    add_product<kFirst>(dk, g1, chunk.columns_of<Side::kQueries>(first, columns), chunk.count, staging);
    add_product<kSecond>(dk, faded_dv, state.parts[part], slab.width, staging);
    add_product<kSecond>(dk, u.rows_times(chunk.to_end()), d_state.parts[part], slab.width, staging);
    add_to_sums(1, dk);
  });

  chunk.fade(d_state);
  chunk.imprint<Side::kQueries>(d_state, faded_dy);
  chunk.imprint<Side::kKeys>(d_state, faded_dv);
}

// Negative for an empty segment.
__device__ __forceinline__ int last_chunk_offset(const Segment& segment) {
  return (segment.length + kChunkTokens - 1) / kChunkTokens * kChunkTokens - kChunkTokens;
}

// What a segment's children start from. It has no row in chunk_states, nor room in the registers, so each
// child makes it again.
__device__ __forceinline__ SlabState final_state(const op::DeltaRuleBackward& op, const Slab& slab,
                                                 const Segment& parent) {
  SlabState state{};
  const int offset = last_chunk_offset(parent);
  if (offset < 0) return state;
  if (offset > 0) state.read(op.chunk_states, parent.begin + offset, slab);
  const DeltaChunk chunk(op.in, slab, parent, offset);
  chunk.advance(state, chunk.updates(state));
  return state;
}

// blockIdx is a segment without a parent, the head, and the share. The segment's children go first.
__global__ void __launch_bounds__(kMatrixThreads, 1)
    delta_backward_kernel(const __grid_constant__ op::DeltaRuleBackward op,
                          const __grid_constant__ DeltaSums sums, int slabs) {
  const auto segment_at = [&](int index) { return *row_of<Segment>(op.in.segments, index); };
  const int root = blockIdx.x;
  if (segment_at(root).parent >= 0) return;
  int last = op.in.segments.rows - 1;
  while (last > root && segment_at(last).parent != root) --last;

  for (int slab_index = blockIdx.z; slab_index < slabs; slab_index += sums.shares) {
    const Slab slab(op.in, blockIdx.y, slab_index);
    SlabState d_inherited{};
    for (int index = last; index >= root; --index) {
      const Segment segment = segment_at(index);
      if (index != root && segment.parent != root) continue;
      SlabState d_state = index == root ? d_inherited : SlabState{};
      for (int offset = last_chunk_offset(segment); offset >= 0; offset -= kChunkTokens) {
        SlabState state{};
        if (offset > 0) {
          state.read(op.chunk_states, segment.begin + offset, slab);
        } else if (index != root) {
          state = final_state(op, slab, segment_at(root));
        }
        undo_chunk(op, sums, slab, DeltaChunk(op.in, slab, segment, offset), state, d_state);
      }
#pragma unroll
      for (int part = 0; part < kKeyParts; ++part)
        d_inherited.parts[part] = d_inherited.parts[part] + d_state.parts[part];
    }
  }
}

// Adds up the heads that share a query (blockIdx.y = 0) or a key, and goes back through its norm.
__global__ void finish_heads_kernel(const __grid_constant__ op::DeltaRuleBackward op,
                                    const __grid_constant__ DeltaSums sums, int group) {
  const int side = blockIdx.y;
  const Tensor& x = side == 0 ? op.in.queries : op.in.keys;
  const int size = op.in.key_size;
  const uint32_t key_heads = static_cast<uint32_t>(x.columns) / size;
  const uint32_t index = blockIdx.x * (kFinishThreads / kFinishLanes) + threadIdx.x / kFinishLanes;
  const int64_t row = index / key_heads;
  const int key_head = index % key_heads;
  const int first = threadIdx.x % kFinishLanes * 8;
  const bool is_inside = row < x.rows && first < size;  // idle lanes still join the sums

  Eight input{};
  Eight gradient{};
  if (is_inside) {
    input = load8(x, row, key_head * size + first, size - first);
    for (int share = 0; share < sums.shares; ++share) {
      for (int head = key_head * group; head < (key_head + 1) * group; ++head)
        gradient =
            gradient + load8(sums.heads_of(share), row, (2 * head + side) * size + first, size - first);
    }
  }
  const float squares = across_lanes<kFinishLanes>(sum_of(input * input), Sum()) + op::DeltaInputs::kEpsilon;
  const float shift = -across_lanes<kFinishLanes>(sum_of(input * gradient), Sum()) / squares;
  if (!is_inside) return;
  store8((gradient + input * shift) * (1 / sqrtf(side == 0 ? squares * size : squares)),
         side == 0 ? op.d_queries : op.d_keys, row, key_head * size + first, size - first);
}

// A thread for each head of each token.
__global__ void finish_gates_kernel(const op::DeltaRuleBackward op, const DeltaSums sums) {
  const op::DeltaInputs& in = op.in;
  const uint32_t index = blockIdx.x * blockDim.x + threadIdx.x;
  const int64_t row = index / static_cast<uint32_t>(in.heads());
  const int head = index % static_cast<uint32_t>(in.heads());
  if (row >= in.strengths.rows) return;
  float d_strength = 0;
  float dg = 0;
  for (int share = 0; share < sums.shares; ++share) {
    d_strength += sums.gates_of(share, row, head)[0];
    dg += sums.gates_of(share, row, head)[1];
  }
  const float decay = load(in.decays, row, head) + row_of(in.decay_biases, 0)[head];
  store(d_strength * sigmoid_of(-load(in.strengths, row, head)), op.d_strengths, row, head);
  store(-dg * expf(row_of(in.log_rates, 0)[head]) * sigmoid_of(decay), op.d_decays, row, head);
}

// As many shares as the scratch has room for, if that leaves each fewer slabs.
DeltaSums lay_out_sums(const Queue& queue, const op::DeltaRuleBackward& op) {
  const int64_t tokens = op.dy.rows;
  const int64_t gate_columns = 2 * op.in.heads();
  const int64_t head_columns = op.head_sums.columns;
  const int64_t room = queue.scratch_rows(DType::kF32, tokens);
  const int64_t fitting = (room + head_columns) / (gate_columns + head_columns);
  if (fitting == 0) refuse_for_scratch(tokens);
  const int64_t slabs = slab_count(op.in);
  const int64_t shares = divide_up(slabs, divide_up(slabs, fitting));
  const Tensor all = queue.scratch_as(DType::kF32, room, tokens);
  const Tensor other_heads = all.view(0, (shares - 1) * tokens, head_columns);
  return {static_cast<int>(shares), op.head_sums, other_heads,
          all.view(other_heads.size(), shares * tokens, gate_columns)};
}

}  // namespace

void execute(const Queue& queue, const op::DeltaRuleBackward& op) {
  const op::DeltaInputs& in = op.in;
  if (op.dy.rows == 0) return;
  const DeltaSums sums = lay_out_sums(queue, op);
  keep_chunk_states(queue, in, op.chunk_states);
  launch(queue, {dim3(in.segments.rows, in.heads(), sums.shares), kMatrixThreads, sizeof(ChunkShared)},
         delta_backward_kernel, op, sums, static_cast<int>(slab_count(in)));
  launch(queue,
         {dim3(divide_up(in.keys.size() / in.key_size * kFinishLanes, kFinishThreads), 2), kFinishThreads},
         finish_heads_kernel, op, sums, static_cast<int>(in.heads_per_key()));
  launch(queue, {dim3(divide_up(in.strengths.size(), kFinishThreads)), kFinishThreads}, finish_gates_kernel,
         op, sums);
}

}  // namespace burnish::cuda
