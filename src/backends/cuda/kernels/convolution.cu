// The short causal convolution. A thread takes eight channels of one token.

#include "backends/cuda/kernels/activation.cuh"
#include "backends/cuda/kernels/forms.cuh"
#include "backends/cuda/kernels/kernels.h"
#include "backends/cuda/kernels/threads.cuh"
#include "device/batch.h"

namespace burnish::cuda {
namespace {

__device__ __forceinline__ int segment_of_row(const Tensor& segments, int64_t row) {
  int index = 0;
  for (int last = segments.rows - 1; index < last;) {
    const int middle = (index + last + 1) / 2;
    if (row_of<Segment>(segments, middle)->begin <= row) {
      index = middle;
    } else {
      last = middle - 1;
    }
  }
  return index;
}

// x at `offset` rows from a segment's start. Before that lie its parent's rows or its state, and then zeros.
template <Form kForm>
__device__ __forceinline__ Eight input_at(const op::Convolve& op, int index, int offset, int64_t column) {
  const op::Convolution& in = op.in;
  const Segment segment = *row_of<Segment>(in.segments, index);
  if (offset >= 0) return load8<kForm>(in.x, segment.begin + offset, column);
  if (op.slots.address != 0) {
    const int from = row_of<StateSlots>(op.slots, index)->from;
    if (from < 0) return {};
    return load8(op.states, from, (in.weight.rows - 1 + offset) * in.x.columns + column,
                 in.x.columns - column);
  }
  if (segment.parent < 0) return {};
  const Segment parent = *row_of<Segment>(in.segments, segment.parent);
  if (parent.length + offset < 0) return {};
  return load8<kForm>(in.x, parent.begin + parent.length + offset, column);
}

// Before the activation.
template <Form kForm>
__device__ __forceinline__ Eight convolved(const op::Convolve& op, const Place& at) {
  const op::Convolution& in = op.in;
  const int index = segment_of_row(in.segments, at.row);
  const int taps = in.weight.rows;
  const int oldest = at.row - row_of<Segment>(in.segments, index)->begin - (taps - 1);
  Eight sum = load8_if_present<kParameters<kForm>>(in.bias, 0, at.column);
  for (int tap = 0; tap < taps; ++tap) {
    sum = sum + load8<kParameters<kForm>>(in.weight, tap, at.column) *
                    input_at<kForm>(op, index, oldest + tap, at.column);
  }
  return sum;
}

template <Form kForm>
__global__ void convolve_kernel(const op::Convolve op) {
  const Place at = place_in(op.y);
  if (!at.is_inside) return;
  store8<kForm>(activated(op.in.activation, convolved<kForm>(op, at)), op.y, at.row, at.column);
}

// `shape` is [segments, channels]. A state's rows only move towards its start, so it can change in place.
__global__ void keep_inputs_kernel(const op::Convolve op, const Tensor shape) {
  const auto [index, column, is_inside] = place_in(shape);
  if (!is_inside) return;
  const int to = row_of<StateSlots>(op.slots, index)->to;
  if (to < 0) return;
  const int kept = op.in.weight.rows - 1;
  const int oldest = row_of<Segment>(op.in.segments, index)->length - kept;
  for (int i = 0; i < kept; ++i) {
    store8(input_at<Form::kAny>(op, index, oldest + i, column), op.states, to, i * shape.columns + column,
           shape.columns - column);
  }
}

// Multiplies op.y, which is a gradient, by the activation's slope.
template <Form kForm>
__global__ void apply_slopes_kernel(const op::Convolve op) {
  const Place at = place_in(op.y);
  if (!at.is_inside) return;
  const Eight slopes = activation_slopes(op.in.activation, convolved<kForm>(op, at));
  store8<kForm>(load8<kForm>(op.y, at.row, at.column) * slopes, op.y, at.row, at.column);
}

template <Form kForm>
__global__ void convolve_backward_kernel(const op::ConvolveBackward op) {
  const Place at = place_in(op.dx);
  if (!at.is_inside) return;
  const op::Convolution& in = op.in;
  const int taps = in.weight.rows;
  Eight sum{};
  // From the rows of `reader` that saw this one, which lies `offset` rows from that segment's start.
  const auto gather = [&](const Segment& reader, int offset) {
    for (int row = max(offset, 0); row < min(offset + taps, reader.length); ++row) {
      sum = sum + load8<kParameters<kForm>>(in.weight, taps - 1 - (row - offset), at.column) *
                      load8<kForm>(op.dy, reader.begin + row, at.column);
    }
  };
  const int index = segment_of_row(in.segments, at.row);
  const Segment own = *row_of<Segment>(in.segments, index);
  const int offset = at.row - own.begin;
  gather(own, offset);
  if (own.parent < 0 && offset + taps > own.length) {
    for (int later = index + 1; later < in.segments.rows; ++later) {
      const Segment other = *row_of<Segment>(in.segments, later);
      if (other.parent == index) gather(other, offset - own.length);
    }
  }
  store8<kForm>(sum, op.dx, at.row, at.column);
}

}  // namespace

void execute(const Queue& queue, const op::Convolve& op) {
  const auto kernel = instance_for(common_form(queue, {op.in.x, op.y}, {op.in.weight, op.in.bias}),
                                   [&]<Form kForm>() { return convolve_kernel<kForm>; });
  launch(queue, grid_over_eights(op.y), kernel, op);
  if (!op.slots) return;
  const Tensor shape{.rows = op.in.segments.rows, .columns = op.y.columns};
  launch(queue, grid_over_eights(shape), keep_inputs_kernel, op, shape);
}

void execute(const Queue& queue, const op::ConvolveBackward& op) {
  const Form form = common_form(queue, {op.in.x, op.dy, op.dx}, {op.in.weight, op.in.bias});
  if (op.in.activation != op::Activation::kIdentity) {
    launch(queue, grid_over_eights(op.dy),
           instance_for(form, [&]<Form kForm>() { return apply_slopes_kernel<kForm>; }),
           op::Convolve{.in = op.in, .y = op.dy});
  }
  launch(queue, grid_over_eights(op.dx),
         instance_for(form, [&]<Form kForm>() { return convolve_backward_kernel<kForm>; }), op);
}

}  // namespace burnish::cuda
