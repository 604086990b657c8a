#pragma once

// The causal convolution of each channel, over a few tokens.

#include "backends/cpu/kernels/rowwise.h"

HWY_BEFORE_NAMESPACE();
namespace burnish::cpu::BURNISH_LEVEL {

// The input of one segment, and what came before it.
class ConvolvedSegment {
 public:
  ConvolvedSegment(const op::Convolution& in, int64_t index, const Tensor& slots, const Tensor& states)
      : in_(in), segment_(segments_in(in.segments)[index]) {
    if (slots && row_of<StateSlots>(slots, index)->from >= 0)
      history_ = row_of(states, row_of<StateSlots>(slots, index)->from);
  }

  // `offset` counts from the segment's start, and may be negative. Absent before the sequence's start.
  Row input(int64_t offset) const {
    if (offset >= 0) return {in_.x, segment_.begin + offset};
    if (history_ != nullptr) return Row(history_ + (in_.weight.rows - 1 + offset) * in_.x.columns);
    if (segment_.parent < 0) return {};
    const Segment& parent = segments_in(in_.segments)[segment_.parent];
    return parent.length + offset >= 0 ? Row(in_.x, parent.begin + parent.length + offset) : Row();
  }

  // Calls use(column, activated) for each vector of one of the batch's rows.
  template <typename Use>
  HWY_INLINE void convolve(int64_t row, const Use& use) const {
    const int64_t taps = in_.weight.rows;
    Row inputs[op::Convolution::kMostTaps];
    for (int64_t tap = 0; tap < taps; ++tap) inputs[tap] = input(row - segment_.begin - taps + 1 + tap);
    const Row bias(in_.bias, 0);
    for (int64_t i = 0, n = in_.x.columns; i < n; i += kLanes) {
      Floats sum = bias.or_zero(i, n);
      for (int64_t tap = 0; tap < taps; ++tap)
        sum = hn::MulAdd(load(row_of(in_.weight, tap) + i, n - i), inputs[tap].or_zero(i, n), sum);
      use(i, activate(sum, in_.activation));
    }
  }

 private:
  const op::Convolution& in_;
  Segment segment_;
  float* history_ = nullptr;
};

inline int64_t segment_of(const Tensor& segments, int64_t row) {
  const std::span<const Segment> all = segments_in(segments);
  return std::ranges::upper_bound(all, row, {}, &Segment::begin) - all.begin() - 1;
}

inline void execute(ThreadPool& pool, const op::Convolve& op) {
  const int64_t channels = op.y.columns;
  for_each_row(pool, op.y, [&](int64_t row) {
    const Row y(op.y, row);
    ConvolvedSegment(op.in, segment_of(op.in.segments, row), op.slots, op.states)
        .convolve(row, [&](int64_t i, const Activated& sum) HWY_ATTR { y.set(i, channels, sum.value); });
  });
  // The oldest row goes first, since a history that is kept in place moves that way.
  pool.run(op.slots.rows, [&](int64_t index, float* /*scratch*/) {
    const int32_t to = row_of<StateSlots>(op.slots, index)->to;
    const ConvolvedSegment segment(op.in, index, op.slots, op.states);
    const int64_t kept = op.in.weight.rows - 1;
    for (int64_t place = 0; place < kept && to >= 0; ++place) {
      const Row input = segment.input(segments_in(op.in.segments)[index].length - kept + place);
      const Row history(op.states, to, place * channels);
      for (int64_t i = 0; i < channels; i += kLanes) history.set(i, channels, input.or_zero(i, channels));
    }
  });
}

inline void execute(ThreadPool& pool, const op::ConvolveBackward& op) {
  const int64_t channels = op.dx.columns;
  if (op.in.activation != op::Activation::kIdentity) {
    for_each_row(pool, op.dy, [&](int64_t row) {
      const Row dy(op.dy, row);
      ConvolvedSegment(op.in, segment_of(op.in.segments, row), {}, {})
          .convolve(row, [&](int64_t i, const Activated& sum)
                             HWY_ATTR { dy.set(i, channels, dy.at(i, channels) * sum.slope); });
    });
  }
  const std::span<const Segment> segments = segments_in(op.in.segments);
  const int64_t last_tap = op.in.weight.rows - 1;
  pool.run(op.dx.rows, [&](int64_t row, float* scratch) {
    const Row sums(scratch);
    // Adds the shares of a segment's rows, where this row lies `offset` after that segment's start.
    const auto add_readers = [&](const Segment& readers, int64_t offset) HWY_ATTR {
      for (int64_t at = std::max<int64_t>(offset, 0); at <= offset + last_tap && at < readers.length; ++at) {
        const Row weight(op.in.weight, last_tap - (at - offset));
        const Row dy(op.dy, readers.begin + at);
        for (int64_t i = 0; i < channels; i += kLanes)
          sums.set(i, channels, hn::MulAdd(weight.at(i, channels), dy.at(i, channels), sums.at(i, channels)));
      }
    };
    std::fill_n(scratch, channels, 0);
    const int64_t index = segment_of(op.in.segments, row);
    const int64_t offset = row - segments[index].begin;
    add_readers(segments[index], offset);
    if (offset + last_tap >= segments[index].length) {
      for (const Segment& later : segments.subspan(index + 1)) {
        if (later.parent == index) add_readers(later, offset - segments[index].length);
      }
    }
    copy_row(sums, channels, {op.dx, row});
  });
}

}  // namespace burnish::cpu::BURNISH_LEVEL
HWY_AFTER_NAMESPACE();
