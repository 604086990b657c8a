// Operations that move rows.

#include "backends/cuda/kernels/forms.cuh"
#include "backends/cuda/kernels/kernels.h"
#include "backends/cuda/kernels/nf4.cuh"
#include "backends/cuda/kernels/threads.cuh"

namespace burnish::cuda {
namespace {

__global__ void add_bias_kernel(const Tensor addend, const Tensor bias, const Tensor y) {
  const auto [row, column, is_inside] = place_in(y);
  if (is_inside)
    store8(load8_if_present(addend, row, column) + load8_if_present(bias, 0, column), y, row, column);
}

template <Form kX, Form kY>
__global__ void scale_kernel(const op::Scale op) {
  const auto [row, column, is_inside] = place_in(op.y);
  if (!is_inside) return;
  const Eight addend = load8_if_present<kY>(op.addend, row, column);
  store8<kY>(load8<kX>(op.x, row, column) * op.factor + addend, op.y, row, column);
}

// `shape` has a row for each head of each token.
__global__ void copy_heads_kernel(const op::CopyHeads op, const Tensor shape) {
  const auto [index, column, is_inside] = place_in(shape);
  if (!is_inside) return;
  const uint32_t row = static_cast<uint32_t>(index) / static_cast<uint32_t>(op.heads);
  const int64_t head = index - row * op.heads;
  const int64_t count = op.head_size - column;
  store8(load8(op.x, row, head * op.x_step + column, count), op.y, row, head * op.y_step + column, count);
}

__global__ void widen_kernel(const WeightView weight, int64_t first_row, const Tensor y) {
  const auto [row, column, is_inside] = place_in(y);
  if (is_inside) store8(load8(weight, first_row + row, column), y, row, column);
}

__device__ __forceinline__ int32_t place_at(const Tensor& rows, const Tensor& places, int64_t i) {
  const int32_t row = *row_of<int32_t>(rows, i);
  return places.address != 0 ? *row_of<int32_t>(places, row) : row;
}

__global__ void gather_kernel(const WeightView table, const Tensor rows, const Tensor places, float scale,
                              const Tensor y) {
  const auto [row, column, is_inside] = place_in(y);
  if (!is_inside) return;
  if (const int32_t place = place_at(rows, places, row); place >= 0)
    store8(load8(table, place, column) * scale, y, row, column);
}

// Rows may repeat, so each of y's belongs to one block, which adds to it in order.
__global__ void scatter_kernel(const op::ScatterRows op) {
  for (int64_t i = 0; i < op.x.rows; ++i) {
    const int32_t row = place_at(op.rows, op.places, i);
    if (row < 0 || (row & (gridDim.x - 1)) != blockIdx.x) continue;
    for_my_eights(op.y.columns, [&](int column) {
      store8(load8(op.y, row, column) + load8(op.x, i, column), op.y, row, column);
    });
  }
}

__global__ void append_kernel(const op::AppendKv op) {
  const auto [row, column, is_inside] = place_in(op.keys);
  if (!is_inside) return;
  const int32_t slot = *row_of<int32_t>(op.slots, row);
  const Eight keys = load8(op.keys, row, column);
  const Eight values = load8(op.values, row, column);
  if (slot < 0) return;
  store8(keys, op.key_cache, slot, column);
  store8(values, op.value_cache, slot, column);
}

}  // namespace

cudaError_t probe_machine_code() {
  cudaFuncAttributes attributes;
  return cudaFuncGetAttributes(&attributes, add_bias_kernel);
}

void add_bias(const Queue& queue, const Tensor& addend, const Tensor& bias, const Tensor& y) {
  launch(queue, grid_over_eights(y), add_bias_kernel, addend, bias, y);
}

void widen(const Queue& queue, const WeightView& weight, int64_t first_row, const Tensor& y) {
  launch(queue, grid_over_eights(y), widen_kernel, weight, first_row, y);
}

void execute(const Queue& queue, const op::Zero& op) { add_bias(queue, {}, {}, op.y); }

void execute(const Queue& queue, const op::Copy& op) { execute(queue, op::Scale{.x = op.x, .y = op.y}); }

void execute(const Queue& queue, const op::Scale& op) {
  const auto kernel = instance_for(common_form(queue, {op.x}), common_form(queue, {op.y, op.addend}),
                                   [&]<Form kX, Form kY>() { return scale_kernel<kX, kY>; });
  launch(queue, grid_over_eights(op.y), kernel, op);
}

void execute(const Queue& queue, const op::CopyHeads& op) {
  const Tensor shape{.rows = op.y.rows * op.heads, .columns = op.head_size};
  launch(queue, grid_over_eights(shape), copy_heads_kernel, op, shape);
}

void execute(const Queue& queue, const op::Embed& op) {
  launch(queue, grid_over_eights(op.y), gather_kernel, view_of(op.table, queue.operand_type), op.tokens,
         Tensor{}, op.scale, op.y);
}

void execute(const Queue& queue, const op::GatherRows& op) {
  launch(queue, grid_over_eights(op.y), gather_kernel, WeightView{op.x}, op.rows, op.places, 1.0F, op.y);
}

void execute(const Queue& queue, const op::ScatterRows& op) {
  constexpr uint64_t kMostBlocks = 256;  // each reads the whole list of rows
  Grid grid = grid_over_rows(op.y, 256);
  grid.blocks.x = std::bit_floor(std::min<uint64_t>(op.x.rows, kMostBlocks));
  launch(queue, grid, scatter_kernel, op);
}

void execute(const Queue& queue, const op::AppendKv& op) {
  launch(queue, grid_over_eights(op.keys), append_kernel, op);
}

}  // namespace burnish::cuda
