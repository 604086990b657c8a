#pragma once

// The gated delta rule, a chunk of tokens at a time. All of it is in fp32, whatever the operands' type.
//
// Let D[i][j] be the decay from token j to token i, E[i] that from the chunk's start to i, and F[j] that from
// j to its end. With S the state at the start, the updates U = beta (v - S^T k) of all the tokens solve
//   U = beta (V - E K S - (D * K K^T, below the diagonal) U),
// and then Y = E Q S + (D * Q K^T) U, and the next state is E[last] S + (F K)^T U.

#include "backends/cpu/kernels/micro_kernel.h"

HWY_BEFORE_NAMESPACE();
namespace burnish::cpu::BURNISH_LEVEL {

inline constexpr int64_t kChunkTokens = op::DeltaInputs::kChunk;

// A matrix in a thread's scratch, of at most kMaxSize columns. Its stride spreads the rows over the cache.
struct Sheet {
  static constexpr int64_t kStride = op::DeltaInputs::kMaxSize + kLineFloats;

  float* first;

  HWY_INLINE float* operator[](int64_t row) const { return first + row * kStride; }
  HWY_INLINE Left left() const { return {first, kStride}; }
  HWY_INLINE Left transposed() const { return {first, 1, kStride}; }
  HWY_INLINE Result replacing(float scale = 1) const {
    return {.y = first, .stride = kStride, .scale = scale};
  }
  HWY_INLINE Result adding(float scale = 1) const { return replacing(scale).accumulating(); }
};

// Takes a Sheet from the front of a scratch.
inline Sheet take_sheet(float*& scratch, int64_t rows = op::DeltaInputs::kMaxSize) {
  return {std::exchange(scratch, scratch + rows * Sheet::kStride)};
}

inline void multiply_sheets(Left left, Sheet right, int64_t rows, int64_t depth, int64_t columns,
                            Result result) {
  multiply_small<Fp32Dot>(left, {right.first, Sheet::kStride}, rows, depth, columns, result);
}

// to = factor * from. The next two also touch the rest of the last vector.
HWY_INLINE void scale_floats(const float* from, float factor, int64_t count, float* to) {
  for (int64_t i = 0; i < count; i += kLanes) store(load(from + i) * splat(factor), to + i);
}

HWY_INLINE void add_scaled(const float* from, float factor, int64_t count, float* to) {
  for (int64_t i = 0; i < count; i += kLanes)
    store(hn::MulAdd(load(from + i), splat(factor), load(to + i)), to + i);
}

HWY_INLINE float dot(float* a, float* b, int64_t count) { return dot(Row(a), Row(b), count); }

// Fills whole vectors.
HWY_INLINE void widen_row(const Row from, int64_t count, float* to) {
  for (int64_t i = 0; i < count; i += kLanes) store(from.at(i, count), to + i);
}

HWY_INLINE float inverse_length(const Row x, int64_t count) {
  return 1 / std::sqrt(dot(x, x, count) + op::DeltaInputs::kEpsilon);
}

// A decay below this counts as 0, which keeps its products from turning subnormal and slow.
inline constexpr float kLeastDecay = 1e-18F;

// One head's scalars for one token.
struct DeltaGates {
  DeltaGates() = default;
  DeltaGates(const op::DeltaInputs& in, int64_t row, int64_t head) {
    const float rate = std::exp(row_of(in.log_rates, 0)[head]);
    const float step = Row(in.decays, row)[head] + row_of(in.decay_biases, 0)[head];
    beta = 1 / (1 + std::exp(-Row(in.strengths, row)[head]));
    decay = std::exp(-rate * (std::max(step, 0.0F) + std::log1p(std::exp(-std::abs(step)))));
    if (decay < kLeastDecay) decay = 0;
    log_decay_slope = -rate / (1 + std::exp(-step));
  }

  float beta = 0;
  float decay = 0;
  float log_decay_slope = 0;  // by the token's element of `decays`
};

// One head's normalized query and key for one token.
inline void read_query_and_key(const op::DeltaInputs& in, int64_t row, int64_t head, float* query,
                               float* key) {
  const int64_t size = in.key_size;
  widen_row({in.queries, row, head / in.heads_per_key() * size}, size, query);
  widen_row({in.keys, row, head / in.heads_per_key() * size}, size, key);
  scale_floats(query, inverse_length(Row(query), size) / std::sqrt(static_cast<float>(size)), size, query);
  scale_floats(key, inverse_length(Row(key), size), size, key);
}

// One head's work on one chunk at a time.
struct DeltaChunk {
  DeltaChunk(const op::DeltaInputs& inputs, int64_t own_head, float*& scratch)
      : in(inputs),
        head(own_head),
        q(take_sheet(scratch, kChunkTokens)),
        k(take_sheet(scratch, kChunkTokens)),
        k_transposed(take_sheet(scratch)),
        decays(take_sheet(scratch, kChunkTokens)),
        key_scores(take_sheet(scratch, kChunkTokens)),
        scores(take_sheet(scratch, kChunkTokens)),
        updates(take_sheet(scratch, kChunkTokens)),
        spare(take_sheet(scratch, kChunkTokens)) {}

  // Takes up the chunk of `segment` that starts `offset` tokens in, and finds its updates.
  void open(const Segment& segment, int64_t offset, Sheet state) {
    first = segment.begin + offset;
    count = std::min(kChunkTokens, segment.length - offset);
    for (int64_t i = 0; i < count; ++i) {
      read_query_and_key(in, first + i, head, q[i], k[i]);
      gates[i] = DeltaGates(in, first + i, head);
    }
    find_decays();
    transpose(k.first, Sheet::kStride, count, key_size, k_transposed.first, Sheet::kStride);
    decayed_product(k, k_transposed, key_size, key_scores);
    multiply_sheets(k.left(), state, count, key_size, value_size, updates.replacing());
    for (int64_t i = 0; i < count; ++i) {
      scale_floats(key_scores[i], gates[i].beta, count, key_scores[i]);
      scale_floats(updates[i], -gates[i].beta * from_start[i], value_size, updates[i]);
      widen_row({in.values, first + i, head * value_size}, value_size, spare[0]);
      add_scaled(spare[0], gates[i].beta, value_size, updates[i]);
    }
    // Forward substitution, a tile of rows at a time.
    for (int64_t top = 0; top < count; top += kTileRows) {
      const int64_t end = std::min(top + kTileRows, count);
      multiply_sheets(key_scores.left().at(top, 0), updates, end - top, top, value_size,
                      Sheet{updates[top]}.adding(-1));
      for (int64_t i = top; i < end; ++i) {
        for (int64_t j = top; j < i; ++j) add_scaled(updates[j], -key_scores[i][j], value_size, updates[i]);
      }
    }
  }

  // Each row of D is the one above it times a decay. Differences of summed logarithms would lose digits.
  void find_decays() {
    for (int64_t i = 0; i < count; ++i) {
      for (int64_t j = 0; j < count; j += kLanes) {
        const Floats decay = i == 0 ? splat(0) : load(decays[i - 1] + j) * splat(gates[i].decay);
        store(hn::IfThenZeroElse(decay < splat(kLeastDecay), decay), decays[i] + j);
      }
      decays[i][i] = 1;
      from_start[i] = decays[i][0] * gates[0].decay;
    }
  }
  float to_end(int64_t i) const { return decays[count - 1][i]; }

  // result = D * (left right), which is zero above the diagonal
  void decayed_product(Sheet left, Sheet right, int64_t depth, Sheet result) const {
    constexpr int64_t kBand = 4 * kTileRows;
    for (int64_t top = 0; top < count; top += kBand) {
      const int64_t end = std::min(top + kBand, count);
      const int64_t columns = round_up(end, kLanes);
      multiply_sheets(left.left().at(top, 0), right, end - top, depth, columns,
                      Sheet{result[top]}.replacing());
      for (int64_t i = top; i < end; ++i) {
        for (int64_t j = 0; j < count; j += kLanes)
          store(j < columns ? load(result[i] + j) * load(decays[i] + j) : splat(0), result[i] + j);
      }
    }
  }

  // to[i] = factor(i) * from[i], for each token
  void scale_rows(Sheet from, const auto& factor, int64_t columns, Sheet to) const {
    for (int64_t i = 0; i < count; ++i) scale_floats(from[i], factor(i), columns, to[i]);
  }

  void write_output(Sheet state, const Tensor& y) const {
    multiply_sheets(q.left(), state, count, key_size, value_size, spare.replacing());
    scale_rows(
        spare, [&](int64_t i) { return from_start[i]; }, value_size, spare);
    decayed_product(q, k_transposed, key_size, scores);
    multiply_sheets(scores.left(), updates, count, count, value_size, spare.adding());
    for (int64_t i = 0; i < count; ++i)
      copy_row(Row(spare[i]), value_size, {y, first + i, head * value_size});
  }

  void decay_over_chunk(Sheet state) const {
    for (int64_t i = 0; i < key_size; ++i)
      scale_floats(state[i], from_start[count - 1], value_size, state[i]);
  }

  // Turns the state at the chunk's start into that at its end.
  void advance(Sheet state) const {
    decay_over_chunk(state);
    scale_rows(
        updates, [&](int64_t i) { return to_end(i); }, value_size, spare);
    multiply_sheets(k_transposed.left(), spare, key_size, count, value_size, state.adding());
  }

  void clear(Sheet state) const { std::fill_n(state.first, key_size * Sheet::kStride, 0); }
  void copy(Sheet state, Sheet to) const { std::copy_n(state.first, key_size * Sheet::kStride, to.first); }

  const op::DeltaInputs& in;
  int64_t head;
  int64_t key_size = in.key_size;
  int64_t value_size = in.value_size();
  int64_t first = 0;  // the chunk's rows of the batch
  int64_t count = 0;
  DeltaGates gates[kChunkTokens];
  float from_start[kChunkTokens] = {};  // E
  Sheet q;
  Sheet k;
  Sheet k_transposed;
  Sheet decays;      // D
  Sheet key_scores;  // beta D * K K^T; only what is below the diagonal is used
  Sheet scores;      // D * Q K^T
  Sheet updates;     // U
  Sheet spare;
};

// Calls task(segment, its children, head, scratch) for each head of each segment that has no parent.
template <typename Task>
void for_each_family(ThreadPool& pool, const op::DeltaInputs& in, const Task& task) {
  const std::span<const Segment> segments = segments_in(in.segments);
  std::vector<std::vector<Segment>> children(segments.size());
  for (const Segment& segment : segments) {
    if (segment.parent >= 0) children[segment.parent].push_back(segment);
  }
  pool.run(std::ssize(segments) * in.heads(), [&](int64_t index, float* scratch) {
    const int64_t root = index / in.heads();
    if (segments[root].parent < 0) task(segments[root], children[root], index % in.heads(), scratch);
  });
}

inline void execute(ThreadPool& pool, const op::DeltaRule& op) {
  for_each_family(pool, op.in, [&](const Segment& root, const auto& children, int64_t head, float* scratch) {
    DeltaChunk chunk(op.in, head, scratch);
    const auto run = [&](const Segment& segment, Sheet state, bool needs_end) HWY_ATTR {
      for (int64_t offset = 0; offset < segment.length; offset += kChunkTokens) {
        chunk.open(segment, offset, state);
        chunk.write_output(state, op.y);
        if (needs_end || offset + kChunkTokens < segment.length) chunk.advance(state);
      }
    };
    const Sheet root_state = take_sheet(scratch);
    const Sheet child_state = take_sheet(scratch);
    chunk.clear(root_state);
    run(root, root_state, !children.empty());
    for (const Segment& child : children) {
      chunk.copy(root_state, child_state);
      run(child, child_state, false);
    }
  });
}

}  // namespace burnish::cpu::BURNISH_LEVEL
HWY_AFTER_NAMESPACE();
