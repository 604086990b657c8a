// Operations that treat each column in its own way.

#include "backends/cuda/kernels/elements.cuh"
#include "backends/cuda/kernels/kernels.h"
#include "backends/cuda/kernels/threads.cuh"

namespace burnish::cuda {
namespace {

__global__ void swap_columns_kernel(const op::SwapColumns op) {
  const auto [row, first, is_inside] = place_in(op.some);
  for (int64_t j = first; is_inside && j < first + 8 && j < op.some.columns; ++j) {
    const int32_t column = *row_of<int32_t>(op.columns, j);
    const float of_all = load(op.all, row, column);
    store(load(op.some, row, j), op.all, row, column);
    store(of_all, op.some, row, j);
  }
}

__global__ void scale_columns_kernel(const op::ScaleColumns op) {
  const auto [row, column, is_inside] = place_in(op.y);
  if (!is_inside) return;
  const Eight factors = load8_if_present(op.factors, 0, column);
  const Eight squares = load8_if_present(op.squares, 0, column);
  const Eight gains = each([&](int i) {
    return (op.factors.address != 0 ? factors[i] : 1) / (op.squares.address != 0 ? sqrtf(squares[i]) : 1);
  });
  const Eight rest = load8_if_present(op.bias, 0, column) + load8_if_present(op.addend, row, column);
  store8(load8(op.x, row, column) * gains + rest, op.y, row, column);
}

// A block has eight of the sums, and its threads share out the rows. The order of the terms is then fixed.
__global__ void sum_rows_kernel(const op::SumRows op) {
  const int64_t width = op.sums.columns;
  const int64_t first = int64_t{blockIdx.x} * 8;
  Eight own{};
  for (int64_t row = threadIdx.x; row < op.a.rows; row += blockDim.x) {
    for (int64_t column = first; column < op.a.columns; column += width) {
      const Eight a = load8(op.a, row, column, width - first);
      own = own + (op.b.address != 0 ? a * load8(op.b, row, column, width - first) : a);
    }
  }
  const Eight sums = each([&](int i) { return across_block(own[i], Sum()); });
  if (threadIdx.x == 0) store8(load8(op.sums, 0, first) + sums * op.scale, op.sums, 0, first);
}

}  // namespace

void execute(const Queue& queue, const op::SwapColumns& op) {
  launch(queue, grid_over_eights(op.some), swap_columns_kernel, op);
}

void execute(const Queue& queue, const op::ScaleColumns& op) {
  launch(queue, grid_over_eights(op.y), scale_columns_kernel, op);
}

void execute(const Queue& queue, const op::SumRows& op) {
  constexpr int64_t kRowsOfAThread = 4;  // at least, since the sum across the block costs more than a row
  const int threads = std::clamp<int64_t>(round_up(op.a.rows / kRowsOfAThread, kWarp), kWarp, 256);
  launch(queue, {dim3(divide_up(op.sums.columns, 8)), threads, kReductionBytes}, sum_rows_kernel, op);
}

}  // namespace burnish::cuda
