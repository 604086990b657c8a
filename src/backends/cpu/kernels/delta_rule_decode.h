#pragma once

// The gated delta rule, a token at a time.

#include "backends/cpu/kernels/delta_rule.h"

HWY_BEFORE_NAMESPACE();
namespace burnish::cpu::BURNISH_LEVEL {

// One token's inputs for one head.
struct DeltaToken {
  float query[op::DeltaInputs::kMaxSize];
  float key[op::DeltaInputs::kMaxSize];
  DeltaGates gates;
  Row value;
  Row y;
};

// A state's columns do not affect each other, so a few vectors of them take the whole step while they are in
// the first cache. `width` of the columns from `first` on exist.
template <int kVectors>
HWY_INLINE void step_columns(const DeltaToken& token, int64_t key_size, int64_t value_size, int64_t first,
                             int64_t width, float* state) {
  Floats updates[kVectors];
  Floats outputs[kVectors];
  BURNISH_UNROLL
  for (int v = 0; v < kVectors; ++v) updates[v] = outputs[v] = splat(0);
  for (int64_t i = 0; i < key_size; ++i) {
    BURNISH_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      const Floats old = load(state + i * value_size + first + v * kLanes, width - v * kLanes);
      updates[v] = hn::MulAdd(old, splat(token.key[i]), updates[v]);
    }
  }
  const Floats decay = splat(token.gates.decay);
  BURNISH_UNROLL
  for (int v = 0; v < kVectors; ++v) {
    const Floats value = token.value.at(first + v * kLanes, value_size);
    updates[v] = hn::NegMulAdd(updates[v], decay, value) * splat(token.gates.beta);
  }
  for (int64_t i = 0; i < key_size; ++i) {
    BURNISH_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      float* place = state + i * value_size + first + v * kLanes;
      const Floats next =
          hn::MulAdd(updates[v], splat(token.key[i]), load(place, width - v * kLanes) * decay);
      store(next, place, width - v * kLanes);
      outputs[v] = hn::MulAdd(next, splat(token.query[i]), outputs[v]);
    }
  }
  BURNISH_UNROLL
  for (int v = 0; v < kVectors; ++v) token.y.set(first + v * kLanes, value_size, outputs[v]);
}

inline void execute(ThreadPool& pool, const op::DeltaRuleDecode& op) {
  constexpr int kVectors = 4;
  constexpr int64_t kWidth = kVectors * kLanes;
  const op::DeltaInputs& in = op.in;
  const int64_t value_size = in.value_size();
  const int64_t size = in.key_size * value_size;
  pool.run(in.segments.rows * in.heads(), [&](int64_t index, float* scratch) {
    const int64_t head = index % in.heads();
    const Segment& segment = segments_in(in.segments)[index / in.heads()];
    const auto [from, to] = *row_of<StateSlots>(op.slots, index / in.heads());
    float* state = to < 0 ? scratch : row_of(op.states, to) + head * size;
    if (from < 0) {
      std::fill_n(state, size, 0);
    } else if (from != to) {
      std::copy_n(row_of(op.states, from) + head * size, size, state);
    }
    for (int64_t row = segment.begin; row < segment.begin + segment.length; ++row) {
      DeltaToken token{.gates = {in, row, head},
                       .value = {in.values, row, head * value_size},
                       .y = {op.y, row, head * value_size}};
      read_query_and_key(in, row, head, token.query, token.key);
      int64_t first = 0;
      for (; first + kWidth <= value_size; first += kWidth)
        step_columns<kVectors>(token, in.key_size, value_size, first, kWidth, state);
      for (; first < value_size; first += kLanes)
        step_columns<1>(token, in.key_size, value_size, first, value_size - first, state);
    }
  });
}

}  // namespace burnish::cpu::BURNISH_LEVEL
HWY_AFTER_NAMESPACE();
