#include <cfloat>
#include <cmath>

#include "backends/cuda/kernels/elements.cuh"
#include "backends/cuda/kernels/kernels.h"
#include "backends/cuda/kernels/threads.cuh"

namespace burnish::cuda {
namespace {

constexpr int kSumThreads = 256;

__global__ void partial_squares_kernel(const Tensor x, double* partials) {
  double sum = 0;
  for (int64_t i = (blockIdx.x * kSumThreads + threadIdx.x) * 8; i < x.columns;
       i += gridDim.x * kSumThreads * 8) {
    const Eight values = load8(x, 0, i);
    sum += sum_of(values * values);
  }
  sum = across_block(sum, Sum());
  if (threadIdx.x == 0) partials[blockIdx.x] = sum;
}

__global__ void total_kernel(const double* partials, unsigned count, double* total) {
  const double sum = across_block(threadIdx.x < count ? partials[threadIdx.x] : 0, Sum());
  if (threadIdx.x == 0) *total = sum;
}

// What all elements share, worked out once and in double precision.
struct AdamFactors {
  float gradient_scale;
  float first_rate;
  float second_rate;
  float beta2;
  float epsilon;
  float decay;
  float step_size;
  float unbias;
};

AdamFactors factors_of(const op::AdamW& op) {
  const auto narrow = [](double value) { return static_cast<float>(value); };
  return {.gradient_scale = narrow(op.gradient_scale),
          .first_rate = narrow(1 - op.beta1),
          .second_rate = narrow(1 - op.beta2),
          .beta2 = narrow(op.beta2),
          .epsilon = narrow(op.epsilon),
          .decay = narrow(1 - op.learning_rate * op.weight_decay),
          .step_size = narrow(op.learning_rate / (1 - std::pow(op.beta1, op.step))),
          .unbias = narrow(1 / std::sqrt(1 - std::pow(op.beta2, op.step)))};
}

__device__ __forceinline__ void adam_update(const op::AdamW& op, const AdamFactors& factors, int64_t column,
                                            Eight& first, Eight& second) {
  const Eight gradient = load8(op.gradient, 0, column) * factors.gradient_scale;
  first = first + (gradient + first * -1) * factors.first_rate;
  second = second * factors.beta2 + gradient * factors.second_rate * gradient;
  const Eight direction =
      each([&](int i) { return first[i] / (sqrtf(second[i]) * factors.unbias + factors.epsilon); });
  store8(load8(op.parameters, 0, column) * factors.decay + direction * -factors.step_size, op.parameters, 0,
         column);
  store8({}, op.gradient, 0, column);
}

__global__ void adamw_kernel(const op::AdamW op, const AdamFactors factors) {
  const Place at = place_in(op.parameters);
  if (!at.is_inside) return;
  Eight first = load8(op.first_moment, 0, at.column);
  Eight second = load8(op.second_moment, 0, at.column);
  adam_update(op, factors, at.column, first, second);
  store8(first, op.first_moment, 0, at.column);
  store8(second, op.second_moment, 0, at.column);
}

// A warp for each block of moments. Lanes past the end hold zeros, and stay for the reductions.
__global__ void adamw8_kernel(const op::AdamW8 op, const AdamFactors factors) {
  static_assert(op::AdamW8::kBlock == 8 * kWarp);
  const int64_t column = (int64_t{blockIdx.x} * blockDim.x + threadIdx.x) * 8;
  const int64_t count = op.update.parameters.columns - column;
  auto* first_codes = reinterpret_cast<uint8_t*>(op.update.first_moment.address + column);
  auto* second_codes = reinterpret_cast<uint8_t*>(op.update.second_moment.address + column);
  float* scales = row_of(op.scales, column / op::AdamW8::kBlock);
  Eight first = each([&](int i) {
    if (i >= count) return 0.0F;
    const float root = static_cast<float>(first_codes[i] - 127) / 127;
    return scales[0] * root * fabsf(root);
  });
  Eight second = each([&](int i) {
    if (i >= count) return 0.0F;
    const float root = static_cast<float>(second_codes[i] + 1) / 256;
    return scales[1] * (root * root) * (root * root);
  });
  if (count > 0) adam_update(op.update, factors, column, first, second);

  const Eight magnitudes = each([&](int i) { return fabsf(first[i]); });
  const float first_scale = across_lanes<kWarp>(fmaxf(FLT_MIN, largest_of(magnitudes)), Largest());
  const float second_scale = across_lanes<kWarp>(fmaxf(FLT_MIN, largest_of(second)), Largest());
  if (count > 0 && threadIdx.x % kWarp == 0) {
    scales[0] = first_scale;
    scales[1] = second_scale;
  }
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    if (i >= count) continue;
    const float dither = op::AdamW8::dither(column + i, op.update.step);
    const float root = copysignf(sqrtf(magnitudes[i] / first_scale), first[i]);
    first_codes[i] = fminf(254, 127 * root + 127 + dither);
    second_codes[i] = fminf(255, fmaxf(0, 256 * sqrtf(sqrtf(second[i] / second_scale)) - 1 + dither));
  }
}

}  // namespace

// Two launches and no atomics, so that the sum's order is fixed.
void execute(const Queue& queue, const op::SumOfSquares& op) {
  const unsigned blocks = std::min<int64_t>(kSumThreads, divide_up(op.x.columns, kSumThreads * 8));
  auto* partials = reinterpret_cast<double*>(queue.scratch_as(DType::kF64, 1, blocks).address);
  launch(queue, {blocks, kSumThreads, kReductionBytes}, partial_squares_kernel, op.x, partials);
  launch(queue, {1, kSumThreads, kReductionBytes}, total_kernel, partials, blocks,
         reinterpret_cast<double*>(op.sum.address));
}

void execute(const Queue& queue, const op::AdamW& op) {
  launch(queue, grid_over_eights(op.parameters), adamw_kernel, op, factors_of(op));
}

void execute(const Queue& queue, const op::AdamW8& op) {
  launch(queue, grid_over_eights(op.update.parameters), adamw8_kernel, op, factors_of(op.update));
}

}  // namespace burnish::cuda
