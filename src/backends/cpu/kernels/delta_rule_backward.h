#pragma once

// The backward pass of the gated delta rule, in the terms of delta_rule.h. A segment is first walked forward,
// to keep the state at each chunk's start, and then backward, carrying the gradient dS of the state.

#include "backends/cpu/kernels/delta_rule.h"

HWY_BEFORE_NAMESPACE();
namespace burnish::cpu::BURNISH_LEVEL {

class DeltaHeadBackward {
 public:
  DeltaHeadBackward(const op::DeltaRuleBackward& op, int64_t head, float*& scratch)
      : op_(op),
        chunk_(op.in, head, scratch),
        state_(take_sheet(scratch)),
        turned_(take_sheet(scratch)),
        dy_(take_sheet(scratch, kChunkTokens)),
        dv_(take_sheet(scratch, kChunkTokens)),
        dq_(take_sheet(scratch, kChunkTokens)),
        dk_reading_(take_sheet(scratch, kChunkTokens)),
        dk_writing_(take_sheet(scratch, kChunkTokens)),
        root_end_(take_sheet(scratch)),
        d_root_(take_sheet(scratch)),
        d_child_(take_sheet(scratch)) {}

  void run(const Segment& root, std::span<const Segment> children) {
    chunk_.clear(state_);
    keep_states(root, !children.empty());
    chunk_.copy(state_, root_end_);
    chunk_.clear(d_root_);
    for (const Segment& child : children) {
      chunk_.copy(root_end_, state_);
      keep_states(child, false);
      chunk_.clear(d_child_);
      walk_back(child, d_child_);
      for (int64_t i = 0; i < key_size_; ++i) add_scaled(d_child_[i], 1, value_size_, d_root_[i]);
    }
    walk_back(root, d_root_);
  }

 private:
  float* kept_row(const Segment& segment, int64_t offset, int64_t row) const {
    return row_of(op_.chunk_states, (segment.begin + offset) / kChunkTokens) +
           (chunk_.head * key_size_ + row) * value_size_;
  }

  // It goes on from `state_`.
  void keep_states(const Segment& segment, bool needs_end) {
    for (int64_t offset = 0; offset < segment.length; offset += kChunkTokens) {
      for (int64_t i = 0; i < key_size_ && offset > 0; ++i)
        std::copy_n(state_[i], value_size_, kept_row(segment, offset, i));
      if (!needs_end && offset + kChunkTokens >= segment.length) return;
      chunk_.open(segment, offset, state_);
      chunk_.advance(state_);
    }
  }

  // Turns the gradient of the state at the segment's end into that at its start.
  void walk_back(const Segment& segment, Sheet d_state) {
    for (int64_t offset = round_up(segment.length, kChunkTokens); (offset -= kChunkTokens) >= 0;) {
      if (offset == 0) segment.parent < 0 ? chunk_.clear(state_) : chunk_.copy(root_end_, state_);
      for (int64_t i = 0; i < key_size_ && offset > 0; ++i)
        copy_padded(kept_row(segment, offset, i), value_size_, state_[i]);
      chunk_.open(segment, offset, state_);
      values_backward(d_state);
      keys_backward(d_state);
      state_backward(d_state);
    }
  }

  void write(float value, const Tensor& gradient, int64_t i) const {
    Row(gradient, chunk_.first + i, chunk_.head).set(0, 1, splat(value));
  }

  // dU = scores^T dY + F K dS. Back substitution gives W, the gradient of the right side of U's equation, and
  // dV = beta W.
  void values_backward(Sheet d_state) {
    const DeltaChunk& c = chunk_;
    for (int64_t i = 0; i < c.count; ++i)
      widen_row({op_.dy, c.first + i, c.head * value_size_}, value_size_, dy_[i]);
    multiply_sheets(c.k.left(), d_state, c.count, key_size_, value_size_, dv_.replacing());
    c.scale_rows(
        dv_, [&](int64_t i) { return c.to_end(i); }, value_size_, dv_);
    c.decayed_product(c.q, c.k_transposed, key_size_, c.scores);
    multiply_sheets(c.scores.transposed(), dy_, c.count, c.count, value_size_, dv_.adding());
    for (int64_t end = c.count; end > 0; end -= kTileRows) {
      const int64_t top = std::max<int64_t>(0, end - kTileRows);
      multiply_sheets(c.key_scores.transposed().at(top, end), {dv_[end]}, end - top, c.count - end,
                      value_size_, Sheet{dv_[top]}.adding(-1));
      for (int64_t i = end; i-- > top;) {
        for (int64_t j = i + 1; j < end; ++j) add_scaled(dv_[j], -c.key_scores[j][i], value_size_, dv_[i]);
      }
    }
    for (int64_t i = 0; i < c.count; ++i) {
      // U is proportional to its own beta, and the sigmoid's slope is beta (1 - beta).
      write((1 - c.gates[i].beta) * dot(dv_[i], c.updates[i], value_size_), op_.d_strengths, i);
      scale_floats(dv_[i], c.gates[i].beta, value_size_, dv_[i]);
      copy_row(Row(dv_[i]), value_size_, {op_.d_values, c.first + i, c.head * value_size_});
    }
  }

  // A key both reads the state and writes to it. The two shares of its gradient are kept apart, because a
  // token's decay weakens what it reads and spares what it writes.
  void keys_backward(Sheet d_state) {
    const DeltaChunk& c = chunk_;
    const auto turn = [&](Sheet sheet, int64_t rows) HWY_ATTR {
      transpose(sheet.first, Sheet::kStride, rows, value_size_, turned_.first, Sheet::kStride);
    };
    const auto through_state = [&](Sheet left, const auto& factor, Sheet result) HWY_ATTR {
      multiply_sheets(left.left(), turned_, c.count, value_size_, key_size_, result.replacing());
      c.scale_rows(result, factor, key_size_, result);
    };
    const auto add_product = [&](Left left, Sheet right, Result result) HWY_ATTR {
      multiply_sheets(left, right, c.count, c.count, key_size_, result);
    };
    turn(state_, key_size_);
    through_state(
        dy_, [&](int64_t i) { return c.from_start[i]; }, dq_);
    through_state(
        dv_, [&](int64_t i) { return -c.from_start[i]; }, dk_reading_);
    turn(d_state, key_size_);
    through_state(
        c.updates, [&](int64_t i) { return c.to_end(i); }, dk_writing_);

    // The gradient of the logarithm of the whole chunk's decay is dS . (the state at the end).
    double d_log_decay = 0;
    for (int64_t i = 0; i < key_size_; ++i)
      d_log_decay += c.from_start[c.count - 1] * dot(d_state[i], state_[i], value_size_);
    for (int64_t i = 0; i < c.count; ++i) d_log_decay += dot(c.k[i], dk_writing_[i], key_size_);

    turn(c.updates, c.count);
    const Sheet d_scores = c.spare;
    c.decayed_product(dy_, turned_, value_size_, d_scores);
    // What a token reads of its own update does not decay. It joins last, or its two shares of the decay's
    // gradient would have to cancel, and a fast decay would magnify what they left.
    float d_own_scores[kChunkTokens];
    for (int64_t i = 0; i < c.count; ++i) d_own_scores[i] = std::exchange(d_scores[i][i], 0);
    add_product(d_scores.left(), c.k, dq_.adding());
    add_product(d_scores.transposed(), c.q, dk_writing_.adding());
    c.decayed_product(dv_, turned_, value_size_, d_scores);
    for (int64_t i = 0; i < c.count; ++i) d_scores[i][i] = 0;
    add_product(d_scores.left(), c.k, dk_reading_.adding(-1));
    add_product(d_scores.transposed(), c.k, dk_writing_.adding(-1));

    for (int64_t i = c.count; i-- > 0;) {
      d_log_decay += double{dot(c.q[i], dq_[i], key_size_)} + dot(c.k[i], dk_reading_[i], key_size_) -
                     dot(c.k[i], dk_writing_[i], key_size_);
      write(static_cast<float>(d_log_decay) * c.gates[i].log_decay_slope, op_.d_decays, i);
      float* sums = row_of(op_.head_sums, c.first + i) + c.head * 2 * key_size_;
      add_scaled(c.k[i], d_own_scores[i], key_size_, dq_[i]);
      add_scaled(c.q[i], d_own_scores[i], key_size_, dk_writing_[i]);
      add_scaled(dk_writing_[i], 1, key_size_, dk_reading_[i]);
      std::copy_n(dq_[i], key_size_, sums);
      std::copy_n(dk_reading_[i], key_size_, sums + key_size_);
    }
  }

  // dS = E[last] dS + Q^T E dY - K^T E dV
  void state_backward(Sheet d_state) {
    const DeltaChunk& c = chunk_;
    c.decay_over_chunk(d_state);
    for (const Sheet gradient : {dy_, dv_})
      c.scale_rows(
          gradient, [&](int64_t i) { return c.from_start[i]; }, value_size_, gradient);
    multiply_sheets(c.q.transposed(), dy_, key_size_, c.count, value_size_, d_state.adding());
    multiply_sheets(c.k_transposed.left(), dv_, key_size_, c.count, value_size_, d_state.adding(-1));
  }

  const op::DeltaRuleBackward& op_;
  DeltaChunk chunk_;
  int64_t key_size_ = chunk_.key_size;
  int64_t value_size_ = chunk_.value_size;
  Sheet state_;   // at the chunk's start
  Sheet turned_;  // a product's right operand, transposed
  Sheet dy_;
  Sheet dv_;
  Sheet dq_;
  Sheet dk_reading_;
  Sheet dk_writing_;
  Sheet root_end_;  // the state that children start from
  Sheet d_root_;
  Sheet d_child_;
};

// Adds up the heads' shares of the gradient of a query or a key, and takes that back through its division by
// its length.
inline void unit_vector_backward(const op::DeltaInputs& in, float* shares, const Row x, float scale,
                                 const Row dx) {
  const int64_t size = in.key_size;
  for (int64_t head = 1; head < in.heads_per_key(); ++head) add_into(shares + head * 2 * size, size, shares);
  const Row dy(shares);
  const float inverse = inverse_length(x, size);
  const Floats along = splat(dot(x, dy, size) * inverse * inverse);
  for (int64_t i = 0; i < size; i += kLanes)
    dx.set(i, size, hn::NegMulAdd(x.at(i, size), along, dy.at(i, size)) * splat(inverse * scale));
}

inline void execute(ThreadPool& pool, const op::DeltaRuleBackward& op) {
  const op::DeltaInputs& in = op.in;
  for_each_family(pool, in, [&](const Segment& root, const auto& children, int64_t head, float* scratch) {
    DeltaHeadBackward(op, head, scratch).run(root, children);
  });
  const float query_scale = 1 / std::sqrt(static_cast<float>(in.key_size));
  for_each_row(pool, op.head_sums, [&](int64_t row) {
    for (int64_t column = 0; column < in.keys.columns; column += in.key_size) {
      float* shares = row_of(op.head_sums, row) + column * in.heads_per_key() * 2;
      unit_vector_backward(in, shares, {in.queries, row, column}, query_scale, {op.d_queries, row, column});
      unit_vector_backward(in, shares + in.key_size, {in.keys, row, column}, 1, {op.d_keys, row, column});
    }
  });
}

}  // namespace burnish::cpu::BURNISH_LEVEL
HWY_AFTER_NAMESPACE();
