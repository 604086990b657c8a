// Norms, gated activations and dropout.

#include "backends/cuda/kernels/forms.cuh"
#include "backends/cuda/kernels/kernels.h"
#include "backends/cuda/kernels/threads.cuh"
#include "device/batch.h"

namespace burnish::cuda {
namespace {

// A row is read twice, the second time from the L1 cache.
constexpr int kNormThreads = 256;

template <Form kForm>
__global__ void norm_kernel(const op::Norm op) {
  constexpr Form kWide = kParameters<kForm>;
  const int64_t row = blockIdx.x;
  float squares = 0;
  for_my_eights(op.x.columns, [&](int column) {
    const Eight x = load8<kWide>(op.x, row, column);
    squares += sum_of(x * x);
  });
  const float inverse = 1 / sqrtf(across_block(squares, Sum()) / op.x.columns + op.epsilon);
  for_my_eights(op.x.columns, [&](int column) {
    const Eight addend = load8_if_present<kForm>(op.addend, row, column);
    const Eight normed = load8<kWide>(op.x, row, column) * inverse * load8<kWide>(op.weight, 0, column);
    store8<kForm>(normed + addend, op.y, row, column);
  });
}

template <Form kDy, Form kDx>
__global__ void norm_backward_kernel(const op::NormBackward op) {
  constexpr Form kWide = kParameters<kDy>;
  const int64_t row = blockIdx.x;
  float squares = 0;
  float along_x = 0;
  for_my_eights(op.x.columns, [&](int column) {
    const Eight x = load8<kWide>(op.x, row, column);
    const Eight weighted = load8<kDy>(op.dy, row, column) * load8<kWide>(op.weight, 0, column);
    squares += sum_of(x * x);
    along_x += sum_of(x * weighted);
  });
  const float inverse = 1 / sqrtf(across_block(squares, Sum()) / op.x.columns + op.epsilon);
  const float shift = -across_block(along_x, Sum()) / op.x.columns * inverse * inverse;
  for_my_eights(op.x.columns, [&](int column) {
    const Eight addend = load8_if_present<kDx>(op.addend, row, column);
    const Eight x = load8<kWide>(op.x, row, column);
    const Eight weight = load8<kWide>(op.weight, 0, column);
    const Eight dy = load8<kDy>(op.dy, row, column);
    store8<kDx>((dy * weight + x * shift) * inverse + addend, op.dx, row, column);
    if (op.y.address != 0) store8<kDy>(x * inverse * weight, op.y, row, column);
  });
}

// Both activations are x * sigmoid(z): SiLU has z = x, and GELU's tanh form a cubic.
struct Activated {
  __device__ __forceinline__ Activated(op::Activation activation, float x) {
    constexpr float kLinear = 1.5957691216057308F;  // 2 sqrt(2 / pi)
    constexpr float kCubic = kLinear * 0.044715F;
    const bool is_silu = activation == op::Activation::kSilu;
    const float z = is_silu ? x : x * (kLinear + kCubic * x * x);
    const float sigmoid = 1 / (1 + expf(-z));
    value = x * sigmoid;
    slope = sigmoid + value * (1 - sigmoid) * (is_silu ? 1 : kLinear + 3 * kCubic * x * x);
  }

  float value;
  float slope;
};

template <Form kForm>
__global__ void gate_kernel(const op::Gate op) {
  const Place at = place_in(op.y);
  if (!at.is_inside) return;
  const int width = op.y.columns;
  const Eight gate = load8<kForm>(op.x, at.row, at.column, width - at.column);
  const Eight up = load8<kForm>(op.x, at.row, width + at.column);
  const Eight value = each([&](int i) { return Activated(op.activation, gate[i]).value; });
  store8<kForm>(value * up, op.y, at.row, at.column);
}

template <Form kForm>
__global__ void gate_backward_kernel(const op::GateBackward op) {
  const Place at = place_in(op.dy);
  if (!at.is_inside) return;
  const int width = op.dy.columns;
  const Eight gate = load8<kForm>(op.x, at.row, at.column, width - at.column);
  const Eight up = load8<kForm>(op.x, at.row, width + at.column);
  const Eight dy = load8<kForm>(op.dy, at.row, at.column);
  const Eight slope = each([&](int i) { return Activated(op.activation, gate[i]).slope; });
  const Eight value = each([&](int i) { return Activated(op.activation, gate[i]).value; });
  store8<kForm>(dy * up * slope, op.dx, at.row, at.column, width - at.column);
  store8<kForm>(dy * value, op.dx, at.row, width + at.column);
  if (op.y.address != 0) store8<kForm>(value * up, op.y, at.row, at.column);
}

template <Form kForm>
__global__ void dropout_kernel(const op::Dropout op) {
  const Place at = place_in(op.y);
  if (!at.is_inside) return;
  const Eight addend = load8_if_present<kForm>(op.addend, at.row, at.column);
  const Eight x = load8<kForm>(op.x, at.row, at.column) * (1 / (1 - op.probability));
  const RowOrigin origin = *row_of<RowOrigin>(op.origins, at.row);
  const auto key = static_cast<uint32_t>(op.random.fork(origin.example).bits(origin.position));
  const auto threshold = static_cast<uint32_t>(op.probability * 0x1p24F);
  const Eight kept = each([&](int i) {
    uint32_t bits = key + static_cast<uint32_t>(op.first_column + at.column + i) * 0x9e3779b9U;
    bits = (bits ^ bits >> 16) * 0x85ebca6bU;
    bits = (bits ^ bits >> 13) * 0xc2b2ae35U;
    return (bits ^ bits >> 16) >> 8 < threshold ? 0 : x[i];
  });
  store8<kForm>(kept + addend, op.y, at.row, at.column);
}

}  // namespace

void execute(const Queue& queue, const op::Norm& op) {
  const auto kernel = instance_for(common_form(queue, {op.y, op.addend}, {op.x, op.weight}),
                                   [&]<Form kForm>() { return norm_kernel<kForm>; });
  launch(queue, grid_over_rows(op.x, kNormThreads), kernel, op);
}

void execute(const Queue& queue, const op::NormBackward& op) {
  const auto kernel = instance_for(common_form(queue, {op.dy, op.y}, {op.x, op.weight}),
                                   common_form(queue, {op.dx, op.addend}),
                                   [&]<Form kDy, Form kDx>() { return norm_backward_kernel<kDy, kDx>; });
  launch(queue, grid_over_rows(op.x, kNormThreads), kernel, op);
}

void execute(const Queue& queue, const op::Gate& op) {
  const auto kernel =
      instance_for(common_form(queue, {op.x, op.y}), [&]<Form kForm>() { return gate_kernel<kForm>; });
  launch(queue, grid_over_eights(op.y), kernel, op);
}

void execute(const Queue& queue, const op::GateBackward& op) {
  const auto kernel = instance_for(common_form(queue, {op.x, op.dy, op.dx, op.y}),
                                   [&]<Form kForm>() { return gate_backward_kernel<kForm>; });
  launch(queue, grid_over_eights(op.dy), kernel, op);
}

void execute(const Queue& queue, const op::Dropout& op) {
  const auto kernel = instance_for(common_form(queue, {op.x, op.addend, op.y}),
                                   [&]<Form kForm>() { return dropout_kernel<kForm>; });
  launch(queue, grid_over_eights(op.y), kernel, op);
}

}  // namespace burnish::cuda
