#pragma once

// Norms, rotations, activations, scaling and dropout: one pass over each row.

#include "backends/cpu/kernels/rows.h"

HWY_BEFORE_NAMESPACE();
namespace burnish::cpu::BURNISH_LEVEL {

HWY_INLINE float inverse_rms(const Row x, int64_t n, float epsilon) {
  return 1 / std::sqrt(dot(x, x, n) / static_cast<float>(n) + epsilon);
}

inline void norm_row(const Row x, const Tensor& weights, float epsilon, const Row addend, const Row y) {
  const float* weight = row_of(weights, 0);
  const int64_t n = weights.columns;
  const Floats scale = splat(inverse_rms(x, n, epsilon));
  for (int64_t i = 0; i < n; i += kLanes)
    y.set(i, n, hn::MulAdd(x.at(i, n) * scale, load(weight + i, n - i), addend.or_zero(i, n)));
}

// With u = x * scale and g = dy * weight: dx = scale * (g - u * mean(g * u)).
inline void norm_row_backward(const Row x, const Tensor& weights, float epsilon, const Row dy,
                              const Row addend, const Row dx, const Row y = {}) {
  const float* weight = row_of(weights, 0);
  const int64_t n = weights.columns;
  const Floats scale = splat(inverse_rms(x, n, epsilon));
  Floats sum = splat(0);
  for (int64_t i = 0; i < n; i += kLanes)
    sum = hn::MulAdd(dy.at(i, n) * load(weight + i, n - i), x.at(i, n), sum);
  const Floats along = splat(sum_of(sum) / static_cast<float>(n)) * scale * scale;
  for (int64_t i = 0; i < n; i += kLanes) {
    const Floats input = x.at(i, n);
    const Floats across = hn::NegMulAdd(input, along, dy.at(i, n) * load(weight + i, n - i));
    if (y) y.set(i, n, input * scale * load(weight + i, n - i));
    dx.set(i, n, hn::MulAdd(across, scale, addend.or_zero(i, n)));
  }
}

// y = addend + x - mean(x)
inline void center_row(const Row x, int64_t n, const Row addend, const Row y) {
  Floats sum = splat(0);
  for (int64_t i = 0; i < n; i += kLanes) sum += x.at(i, n);
  const Floats mean = splat(sum_of(sum) / static_cast<float>(n));
  for (int64_t i = 0; i < n; i += kLanes) y.set(i, n, x.at(i, n) - mean + addend.or_zero(i, n));
}

// LayerNorm is the other norm of a centered row, and centering is its own backward.
inline void layer_norm_row(const op::Norm& op, const Row x, const Row addend, const Row y) {
  const int64_t n = op.weight.columns;
  std::vector<float> values(n);
  const Row row(values.data());
  center_row(x, n, {}, row);
  norm_row(row, op.weight, op.epsilon, {op.bias, 0}, row);
  for (int64_t i = 0; i < n; i += kLanes) y.set(i, n, row.at(i, n) + addend.or_zero(i, n));
}

inline void layer_norm_row_backward(const op::NormBackward& op, const Row x, const Row dy, const Row addend,
                                    const Row dx, const Row y) {
  const int64_t n = op.weight.columns;
  std::vector<float> values(2 * n);
  const Row centered(values.data());
  const Row gradient = centered.from(n);
  center_row(x, n, {}, centered);
  norm_row_backward(centered, op.weight, op.epsilon, dy, {}, gradient);
  center_row(gradient, n, addend, dx);
  if (y) norm_row(centered, op.weight, op.epsilon, {op.bias, 0}, y);
}

inline void execute(ThreadPool& pool, const op::Norm& op) {
  for_each_row(pool, op.y, [&](int64_t row) {
    for (int64_t column = 0; column < op.y.columns; column += op.weight.columns) {
      const auto head = [&](const Tensor& tensor) HWY_ATTR { return Row(tensor, row, column); };
      op.bias ? layer_norm_row(op, head(op.x), head(op.addend), head(op.y))
              : norm_row(head(op.x), op.weight, op.epsilon, head(op.addend), head(op.y));
    }
  });
}

inline void execute(ThreadPool& pool, const op::NormBackward& op) {
  for_each_row(pool, op.dx, [&](int64_t row) {
    for (int64_t column = 0; column < op.dx.columns; column += op.weight.columns) {
      const auto head = [&](const Tensor& tensor) HWY_ATTR { return Row(tensor, row, column); };
      op.bias ? layer_norm_row_backward(op, head(op.x), head(op.dy), head(op.addend), head(op.dx), head(op.y))
              : norm_row_backward(head(op.x), op.weight, op.epsilon, head(op.dy), head(op.addend),
                                  head(op.dx), head(op.y));
    }
  });
}

// In double precision: at position 131,071 an fp32 angle is off by up to 0.004.
inline void execute(ThreadPool& pool, const op::RotaryAngles& op) {
  const int64_t pairs = op.frequencies.columns;
  for_each_row(pool, op.angles, [&](int64_t row) {
    const RowOrigin& origin = *row_of<RowOrigin>(op.origins, row);
    const double* frequencies =
        row_of<double>(op.frequencies, origin.sequence_length > op.long_after ? 1 : 0);
    float* angles = row_of(op.angles, row);
    const double scale = op.scale * (1 + op.growth * std::log1p(origin.position / op.growth_period));
    for (int64_t i = 0; i < pairs; ++i) {
      const int32_t position = op.axes ? origin.along(*row_of<PositionAxis>(op.axes, i)) : origin.position;
      angles[i] = static_cast<float>(scale * std::cos(position * frequencies[i]));
      angles[pairs + i] = static_cast<float>(scale * std::sin(position * frequencies[i]));
    }
  });
}

// A direction of -1 turns back, which is also the rotation's backward.
HWY_INLINE void rotate_head(const Row x, const op::Rotation& rotation, int64_t row, int64_t column,
                            float direction, const Row y) {
  const int64_t width = rotation.angles.columns;
  const float* angles = row_of(rotation.angles, row) + (width > rotation.head_size ? column % width : 0);
  const int64_t pairs = std::min(width, rotation.head_size) / 2;
  for (int64_t i = 0; i < pairs; i += kLanes) {
    const Floats cos = load(angles + i, pairs - i);
    const Floats sin = load(angles + pairs + i, pairs - i) * splat(direction);
    const Floats a = x.at(i, pairs);
    const Floats b = x.at(pairs + i, 2 * pairs);
    y.set(i, pairs, hn::NegMulAdd(b, sin, a * cos));
    y.set(pairs + i, 2 * pairs, hn::MulAdd(a, sin, b * cos));
  }
  copy_row(x.from(2 * pairs), rotation.head_size - 2 * pairs, y.from(2 * pairs));
}

HWY_INLINE const Tensor& norm_of_head(const op::Rotation& rotation, int64_t column) {
  return column < rotation.query_heads * rotation.head_size ? rotation.query_norm : rotation.key_norm;
}

inline void execute(ThreadPool& pool, const op::Rotate& op) {
  const op::Rotation& rotation = op.rotation;
  for_each_row(pool, op.y, [&](int64_t row) {
    for (int64_t column = 0; column < op.y.columns; column += rotation.head_size) {
      Row x = Row(op.x, row).from(column);
      float normed[op::kMaxHeadSize];  // so that a head is rounded once
      if (const Tensor& norm = norm_of_head(rotation, column))
        norm_row(std::exchange(x, Row(normed)), norm, rotation.epsilon, {}, Row(normed));
      rotate_head(x, rotation, row, column, 1, Row(op.y, row).from(column));
    }
  });
}

inline void execute(ThreadPool& pool, const op::RotateBackward& op) {
  const op::Rotation& rotation = op.rotation;
  for_each_row(pool, op.gradient, [&](int64_t row) {
    for (int64_t column = 0; column < op.gradient.columns; column += rotation.head_size) {
      const Row gradient = Row(op.gradient, row).from(column);
      const Tensor& norm = norm_of_head(rotation, column);
      float unrotated[op::kMaxHeadSize];
      rotate_head(gradient, rotation, row, column, -1, norm ? Row(unrotated) : gradient);
      if (norm)
        norm_row_backward(Row(op.x, row).from(column), norm, rotation.epsilon, Row(unrotated), {}, gradient);
    }
  });
}

struct Activated {
  Floats value;
  Floats slope;
};

// Only Qwen's small projectors have GELU's exact form, so it goes a lane at a time.
HWY_NOINLINE inline void exact_gelu(float* values, float* slopes) {
  constexpr float kRootOfHalf = 1 / std::numbers::sqrt2_v<float>;
  for (int64_t i = 0; i < kLanes; ++i) {
    const float x = values[i];
    const float below = std::erfc(-x * kRootOfHalf) / 2;
    values[i] = x * below;
    slopes[i] = below + x * std::exp(-x * x / 2) * kRootOfHalf * std::numbers::inv_sqrtpi_v<float>;
  }
}

// SiLU and GELU's tanh form are x * sigmoid(u(x)): the first has u = x, and the second u = a x + b x^3.
HWY_INLINE Activated activate(Floats x, op::Activation activation) {
  constexpr float kLinear = 1.5957691216F;  // 2 sqrt(2 / pi)
  constexpr float kCubic = 0.044715F * kLinear;
  if (activation == op::Activation::kIdentity) return {x, splat(1)};
  if (HWY_UNLIKELY(activation == op::Activation::kGelu)) {
    float values[kLanes];
    float slopes[kLanes];
    store(x, values);
    exact_gelu(values, slopes);
    return {load(values), load(slopes)};
  }
  const bool gelu = activation == op::Activation::kGeluTanh;
  const Floats u = gelu ? x * hn::MulAdd(x * x, splat(kCubic), splat(kLinear)) : x;
  const Floats du = gelu ? hn::MulAdd(x * x, splat(3 * kCubic), splat(kLinear)) : splat(1);
  const Floats sigmoid = splat(1) / (splat(1) + exp(hn::Min(hn::Neg(u), splat(87))));
  if (activation == op::Activation::kSigmoid) return {sigmoid, sigmoid * (splat(1) - sigmoid)};
  return {x * sigmoid, hn::MulAdd(x * sigmoid * (splat(1) - sigmoid), du, sigmoid)};
}

inline void execute(ThreadPool& pool, const op::Gate& op) {
  for_each_row(pool, op.y, [&](int64_t row) {
    const Row gate(op.gate, row);
    const Row up(op.up, row);
    const Row y(op.y, row);
    const op::Activation activation = op.activation;
    for (int64_t i = 0, n = op.y.columns; i < n; i += kLanes)
      y.set(i, n, activate(gate.at(i, n), activation).value * (up ? up.at(i, n) : splat(1)));
  });
}

inline void execute(ThreadPool& pool, const op::GateBackward& op) {
  for_each_row(pool, op.dy, [&](int64_t row) {
    const Row gates(op.gate, row);
    const Row ups(op.up, row);
    const Row dy(op.dy, row);
    const Row d_gate(op.d_gate, row);
    const Row d_up(op.d_up, row);
    const Row y(op.y, row);
    const op::Activation activation = op.activation;
    for (int64_t i = 0, n = op.dy.columns; i < n; i += kLanes) {
      const Activated gate = activate(gates.at(i, n), activation);
      const Floats gradient = dy.at(i, n);
      const Floats up = ups ? ups.at(i, n) : splat(1);
      if (y) y.set(i, n, gate.value * up);
      d_gate.set(i, n, gradient * up * gate.slope);
      if (d_up) d_up.set(i, n, gradient * gate.value);
    }
  });
}

inline void execute(ThreadPool& pool, const op::Scale& op) {
  for_each_row(pool, op.y, [&](int64_t row) {
    const Row x(op.x, row);
    const Row addend(op.addend, row);
    const Row y(op.y, row);
    const Floats factor = splat(op.factor);
    for (int64_t i = 0, n = op.y.columns; i < n; i += kLanes)
      y.set(i, n, hn::MulAdd(x.at(i, n), factor, addend.or_zero(i, n)));
  });
}

inline void execute(ThreadPool& pool, const op::AddSinks& op) {
  const int64_t n = op.y.columns / op.sinks.columns;
  for_each_row(pool, op.y, [&](int64_t row) {
    for (int64_t head = 0; head < op.sinks.columns; ++head) {
      float& log_sum = row_of(op.log_sums, row)[head];
      const float excess = row_of(op.sinks, 0)[head] - log_sum;
      const float growth = std::max(excess, 0.0F) + std::log1p(std::exp(-std::abs(excess)));
      log_sum += growth;
      const Floats factor = splat(std::exp(-growth));
      const Row y(op.y, row, head * n);
      for (int64_t i = 0; i < n; i += kLanes) y.set(i, n, y.at(i, n) * factor);
    }
  });
}

inline void execute(ThreadPool& pool, const op::Clamp& op) {
  for_each_row(pool, op.y, [&](int64_t row) {
    const Row xs(op.x, row);
    const Row dy(op.dy, row);
    const Row addend(op.addend, row);
    const Row y(op.y, row);
    const Floats lowest = splat(op.lowest);
    const Floats highest = splat(op.highest);
    for (int64_t i = 0, n = op.y.columns; i < n; i += kLanes) {
      const Floats x = xs.at(i, n);
      y.set(i, n,
            dy ? hn::IfThenElseZero(hn::And(lowest < x, x < highest), dy.at(i, n)) + addend.or_zero(i, n)
               : hn::IfThenElse(x < lowest, lowest, hn::IfThenElse(highest < x, highest, x)));
    }
  });
}

// Calls visit(i, bits) along a row, with the 24 random bits of each element from i on. See op::Dropout.
template <typename Visit>
HWY_INLINE void for_random_bits(Random random, const RowOrigin& origin, uint32_t first_column, int64_t n,
                                const Visit& visit) {
  const Words key = hn::Set(kWords, static_cast<uint32_t>(random.fork(origin.example).bits(origin.position)));
  Words columns = hn::Iota(kWords, first_column);
  for (int64_t i = 0; i < n; i += kLanes, columns += hn::Set(kWords, kLanes)) {
    Words bits = key + columns * hn::Set(kWords, 0x9e3779b9);
    bits = (bits ^ hn::ShiftRight<16>(bits)) * hn::Set(kWords, 0x85ebca6b);
    bits = (bits ^ hn::ShiftRight<13>(bits)) * hn::Set(kWords, 0xc2b2ae35);
    visit(i, hn::BitCast(kInts, hn::ShiftRight<8>(bits ^ hn::ShiftRight<16>(bits))));
  }
}

inline void execute(ThreadPool& pool, const op::Dropout& op) {
  for_each_row(pool, op.y, [&](int64_t row) {
    const Ints threshold = hn::Set(kInts, static_cast<int32_t>(op.probability * 0x1p24F));
    const Floats boost = splat(1 / (1 - op.probability));
    const Row x(op.x, row);
    const Row addend(op.addend, row);
    const Row y(op.y, row);
    const int64_t n = op.y.columns;
    for_random_bits(op.random, *row_of<RowOrigin>(op.origins, row), op.first_column, n,
                    [&](int64_t i, Ints bits) HWY_ATTR {
                      const auto dropped = hn::RebindMask(kFloats, bits < threshold);
                      y.set(i, n,
                            hn::MulAdd(hn::IfThenZeroElse(dropped, x.at(i, n)), boost, addend.or_zero(i, n)));
                    });
  });
}

inline void execute(ThreadPool& pool, const op::AddNoise& op) {
  for_each_row(pool, op.y, [&](int64_t row) {
    const RowOrigin& origin = *row_of<RowOrigin>(op.origins, row);
    const int64_t n = op.y.columns;
    const Floats size = splat(op.alpha / std::sqrt(static_cast<float>(origin.sequence_length * n)));
    const Row y(op.y, row);
    for_random_bits(op.random, origin, 0, n, [&](int64_t i, Ints bits) HWY_ATTR {
      y.set(i, n, hn::MulAdd(hn::ConvertTo(kFloats, bits) * splat(0x1p-23F) - splat(1), size, y.at(i, n)));
    });
  });
}

}  // namespace burnish::cpu::BURNISH_LEVEL
HWY_AFTER_NAMESPACE();
