#pragma once

#include "backends/cpu/kernels/rows.h"

HWY_BEFORE_NAMESPACE();
namespace burnish::cpu::BURNISH_LEVEL {

inline void execute(ThreadPool& pool, const op::SumOfSquares& op) {
  constexpr int64_t kShares = 64;  // fixed, so that the sum's order is
  constexpr int64_t kRun = 1024;   // short enough to add in fp32
  const int64_t share = round_up(divide_up(op.x.columns, kShares), kRun);
  const Row x(op.x, 0);
  double sums[kShares] = {};
  pool.run(kShares, [&](int64_t index, float* /*scratch*/) {
    const int64_t end = std::min((index + 1) * share, op.x.columns);
    double sum = 0;
    for (int64_t i = index * share; i < end; i += kRun)
      sum += dot(x.from(i), x.from(i), std::min(kRun, end - i));
    sums[index] = sum;
  });
  double& total = *row_of<double>(op.sum, 0) = 0;
  for (const double sum : sums) total += sum;
}

// Updates `count` parameters from `start` on, whose moments are at `firsts` and `seconds`.
inline void adam_update(const op::AdamW& op, int64_t start, int64_t count, float* firsts, float* seconds) {
  const Floats gradient_scale = splat(op.gradient_scale);
  const Floats first_rate = splat(1 - op.beta1);
  const Floats second_rate = splat(1 - op.beta2);
  const Floats beta2 = splat(op.beta2);
  const Floats epsilon = splat(op.epsilon);
  const Floats decay = splat(1 - op.learning_rate * op.weight_decay);
  const Floats step_size = splat(op.learning_rate / (1 - std::pow(op.beta1, op.step)));
  const Floats unbias = splat(1 / std::sqrt(1 - std::pow(op.beta2, op.step)));
  float* gradients = row_of(op.gradient, 0) + start;
  float* parameters = row_of(op.parameters, 0) + start;
  for (int64_t i = 0; i < count; i += kLanes) {
    const int64_t left = count - i;
    const Floats gradient = load(gradients + i, left) * gradient_scale;
    const Floats first = hn::MulAdd(gradient - load(firsts + i, left), first_rate, load(firsts + i, left));
    const Floats second = hn::MulAdd(gradient * second_rate, gradient, load(seconds + i, left) * beta2);
    const Floats direction = first / hn::MulAdd(hn::Sqrt(second), unbias, epsilon);
    store(hn::NegMulAdd(direction, step_size, load(parameters + i, left) * decay), parameters + i, left);
    store(first, firsts + i, left);
    store(second, seconds + i, left);
    store(splat(0), gradients + i, left);
  }
}

inline constexpr int64_t kAdamShare = 1 << 16;

inline void execute(ThreadPool& pool, const op::AdamW& op) {
  pool.run(divide_up(op.parameters.columns, kAdamShare), [&](int64_t index, float* /*scratch*/) {
    const int64_t start = index * kAdamShare;
    adam_update(op, start, std::min(kAdamShare, op.parameters.columns - start),
                row_of(op.first_moment, 0) + start, row_of(op.second_moment, 0) + start);
  });
}

inline void update_byte_block(const op::AdamW8& op, int64_t start, int64_t count) {
  uint8_t* first_codes = row_of<uint8_t>(op.update.first_moment, 0) + start;
  uint8_t* second_codes = row_of<uint8_t>(op.update.second_moment, 0) + start;
  float* scales = row_of(op.scales, start / op::AdamW8::kBlock);
  float firsts[op::AdamW8::kBlock] = {};
  float seconds[op::AdamW8::kBlock] = {};
  for (int64_t i = 0; i < count; ++i) {
    const float root = static_cast<float>(first_codes[i] - 127) / 127;
    const float fourth_root = static_cast<float>(second_codes[i] + 1) / 256;
    firsts[i] = scales[0] * root * std::abs(root);
    seconds[i] = scales[1] * (fourth_root * fourth_root) * (fourth_root * fourth_root);
  }
  adam_update(op.update, start, count, firsts, seconds);

  Floats largest_first = splat(FLT_MIN);
  Floats largest_second = splat(FLT_MIN);
  for (int64_t i = 0; i < count; i += kLanes) {
    largest_first = hn::Max(largest_first, hn::Abs(load(firsts + i)));
    largest_second = hn::Max(largest_second, load(seconds + i));
  }
  scales[0] = max_of(largest_first);
  scales[1] = max_of(largest_second);
  for (int64_t i = 0; i < count; i += kLanes) {
    const Floats root =
        hn::CopySign(hn::Sqrt(hn::Abs(load(firsts + i)) / splat(scales[0])), load(firsts + i));
    store(hn::MulAdd(root, splat(127), splat(127)), firsts + i);
    store(hn::MulAdd(hn::Sqrt(hn::Sqrt(load(seconds + i) / splat(scales[1]))), splat(256), splat(-1)),
          seconds + i);
  }
  for (int64_t i = 0; i < count; ++i) {
    const float dither = op::AdamW8::dither(start + i, op.update.step);
    first_codes[i] = std::clamp(static_cast<int>(firsts[i] + dither), 0, 254);
    second_codes[i] = std::clamp(static_cast<int>(seconds[i] + dither), 0, 255);
  }
}

inline void execute(ThreadPool& pool, const op::AdamW8& op) {
  const int64_t size = op.update.parameters.columns;
  pool.run(divide_up(size, kAdamShare), [&](int64_t index, float* /*scratch*/) {
    const int64_t end = std::min((index + 1) * kAdamShare, size);
    for (int64_t start = index * kAdamShare; start < end; start += op::AdamW8::kBlock)
      update_byte_block(op, start, std::min(op::AdamW8::kBlock, end - start));
  });
}

}  // namespace burnish::cpu::BURNISH_LEVEL
HWY_AFTER_NAMESPACE();
