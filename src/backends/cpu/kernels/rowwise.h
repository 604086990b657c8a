#pragma once

// Norms, rotations, activations, scaling and dropout: one pass over each row.

#include "backends/cpu/kernels/simd.h"

HWY_BEFORE_NAMESPACE();
namespace burnish::cpu::BURNISH_LEVEL {

HWY_INLINE float* optional_row(const Tensor& tensor, int64_t row) {
  return tensor ? row_of(tensor, row) : nullptr;
}

HWY_INLINE Floats load_optional(const float* row, int64_t i, int64_t count) {
  return row == nullptr ? splat(0) : load(row + i, count);
}

HWY_INLINE float inverse_rms(const float* x, int64_t n, float epsilon) {
  return 1 / std::sqrt(dot(x, x, n) / static_cast<float>(n) + epsilon);
}

inline void norm_row(const float* x, const Tensor& weights, float epsilon, const float* addend, float* y) {
  const float* weight = row_of(weights, 0);
  const int64_t n = weights.columns;
  const Floats scale = splat(inverse_rms(x, n, epsilon));
  for (int64_t i = 0; i < n; i += kLanes) {
    store(hn::MulAdd(load(x + i, n - i) * scale, load(weight + i, n - i), load_optional(addend, i, n - i)),
          y + i, n - i);
  }
}

// With u = x * scale and g = dy * weight: dx = scale * (g - u * mean(g * u)).
inline void norm_row_backward(const float* x, const Tensor& weights, float epsilon, const float* dy,
                              const float* addend, float* dx, float* y = nullptr) {
  const float* weight = row_of(weights, 0);
  const int64_t n = weights.columns;
  const Floats scale = splat(inverse_rms(x, n, epsilon));
  Floats sum = splat(0);
  for (int64_t i = 0; i < n; i += kLanes) {
    sum = hn::MulAdd(load(dy + i, n - i) * load(weight + i, n - i), load(x + i, n - i), sum);
  }
  const Floats along = splat(sum_of(sum) / static_cast<float>(n)) * scale * scale;
  for (int64_t i = 0; i < n; i += kLanes) {
    const Floats input = load(x + i, n - i);
    const Floats across = hn::NegMulAdd(input, along, load(dy + i, n - i) * load(weight + i, n - i));
    if (y != nullptr) store(input * scale * load(weight + i, n - i), y + i, n - i);
    store(hn::MulAdd(across, scale, load_optional(addend, i, n - i)), dx + i, n - i);
  }
}

inline void execute(ThreadPool& pool, const op::Norm& op) {
  for_each_row(pool, op.y, [&](int64_t row) {
    norm_row(row_of(op.x, row), op.weight, op.epsilon, optional_row(op.addend, row), row_of(op.y, row));
  });
}

inline void execute(ThreadPool& pool, const op::NormBackward& op) {
  for_each_row(pool, op.dx, [&](int64_t row) {
    norm_row_backward(row_of(op.x, row), op.weight, op.epsilon, row_of(op.dy, row),
                      optional_row(op.addend, row), row_of(op.dx, row), optional_row(op.y, row));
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
    for (int64_t i = 0; i < pairs; ++i) {
      angles[i] = static_cast<float>(op.scale * std::cos(origin.position * frequencies[i]));
      angles[pairs + i] = static_cast<float>(op.scale * std::sin(origin.position * frequencies[i]));
    }
  });
}

// A direction of -1 turns back, which is also the rotation's backward.
HWY_INLINE void rotate_head(float* head, const float* angles, int64_t pairs, float direction) {
  for (int64_t i = 0; i < pairs; i += kLanes) {
    const int64_t left = pairs - i;
    const Floats cos = load(angles + i, left);
    const Floats sin = load(angles + pairs + i, left) * splat(direction);
    const Floats a = load(head + i, left);
    const Floats b = load(head + pairs + i, left);
    store(hn::NegMulAdd(b, sin, a * cos), head + i, left);
    store(hn::MulAdd(a, sin, b * cos), head + pairs + i, left);
  }
}

HWY_INLINE const Tensor& norm_of_head(const op::Rotation& rotation, int64_t column) {
  return column < rotation.query_heads * rotation.head_size ? rotation.query_norm : rotation.key_norm;
}

inline void execute(ThreadPool& pool, const op::Rotate& op) {
  const op::Rotation& rotation = op.rotation;
  for_each_row(pool, op.y, [&](int64_t row) {
    for (int64_t column = 0; column < op.y.columns; column += rotation.head_size) {
      const float* x = row_of(op.x, row) + column;
      float* y = row_of(op.y, row) + column;
      if (const Tensor& norm = norm_of_head(rotation, column)) {
        norm_row(x, norm, rotation.epsilon, nullptr, y);
      } else if (x != y) {
        std::copy_n(x, rotation.head_size, y);
      }
      rotate_head(y, row_of(rotation.angles, row), rotation.angles.columns / 2, 1);
    }
  });
}

inline void execute(ThreadPool& pool, const op::RotateBackward& op) {
  const op::Rotation& rotation = op.rotation;
  for_each_row(pool, op.gradient, [&](int64_t row) {
    for (int64_t column = 0; column < op.gradient.columns; column += rotation.head_size) {
      float* gradient = row_of(op.gradient, row) + column;
      rotate_head(gradient, row_of(rotation.angles, row), rotation.angles.columns / 2, -1);
      if (const Tensor& norm = norm_of_head(rotation, column)) {
        norm_row_backward(row_of(op.x, row) + column, norm, rotation.epsilon, gradient, nullptr, gradient);
      }
    }
  });
}

// Both activations are x * sigmoid(u(x)): SiLU has u = x, and GELU's tanh form has u = a x + b x^3.
struct Activated {
  Floats value;
  Floats slope;
};

HWY_INLINE Activated activate(Floats x, op::Activation activation) {
  constexpr float kLinear = 1.5957691216F;  // 2 sqrt(2 / pi)
  constexpr float kCubic = 0.044715F * kLinear;
  const bool gelu = activation == op::Activation::kGeluTanh;
  const Floats u = gelu ? x * hn::MulAdd(x * x, splat(kCubic), splat(kLinear)) : x;
  const Floats du = gelu ? hn::MulAdd(x * x, splat(3 * kCubic), splat(kLinear)) : splat(1);
  const Floats sigmoid = splat(1) / (splat(1) + exp(hn::Min(hn::Neg(u), splat(87))));
  return {x * sigmoid, hn::MulAdd(x * sigmoid * (splat(1) - sigmoid), du, sigmoid)};
}

inline void execute(ThreadPool& pool, const op::Gate& op) {
  for_each_row(pool, op.y, [&](int64_t row) {
    const float* x = row_of(op.x, row);
    float* y = row_of(op.y, row);
    const op::Activation activation = op.activation;
    for (int64_t i = 0, n = op.y.columns; i < n; i += kLanes) {
      store(activate(load(x + i, n - i), activation).value * load(x + n + i, n - i), y + i, n - i);
    }
  });
}

inline void execute(ThreadPool& pool, const op::GateBackward& op) {
  for_each_row(pool, op.dy, [&](int64_t row) {
    const float* x = row_of(op.x, row);
    const float* dy = row_of(op.dy, row);
    float* dx = row_of(op.dx, row);
    float* y = optional_row(op.y, row);
    const op::Activation activation = op.activation;
    for (int64_t i = 0, n = op.dy.columns; i < n; i += kLanes) {
      const Activated gate = activate(load(x + i, n - i), activation);
      const Floats gradient = load(dy + i, n - i);
      const Floats up = load(x + n + i, n - i);
      if (y != nullptr) store(gate.value * up, y + i, n - i);
      store(gradient * up * gate.slope, dx + i, n - i);
      store(gradient * gate.value, dx + n + i, n - i);
    }
  });
}

inline void execute(ThreadPool& pool, const op::Scale& op) {
  for_each_row(pool, op.y, [&](int64_t row) {
    const float* x = row_of(op.x, row);
    const float* addend = optional_row(op.addend, row);
    for (int64_t i = 0, n = op.y.columns; i < n; i += kLanes)
      store(hn::MulAdd(load(x + i, n - i), splat(op.factor), load_optional(addend, i, n - i)),
            row_of(op.y, row) + i, n - i);
  });
}

inline void execute(ThreadPool& pool, const op::Dropout& op) {
  for_each_row(pool, op.y, [&](int64_t row) {
    const RowOrigin& origin = *row_of<RowOrigin>(op.origins, row);
    const Words key =
        hn::Set(kWords, static_cast<uint32_t>(op.random.fork(origin.example).bits(origin.position)));
    const Ints threshold = hn::Set(kInts, static_cast<int32_t>(op.probability * 0x1p24F));
    const Floats boost = splat(1 / (1 - op.probability));
    const float* x = row_of(op.x, row);
    const float* addend = optional_row(op.addend, row);
    float* y = row_of(op.y, row);
    Words columns = hn::Iota(kWords, op.first_column);
    for (int64_t i = 0, n = op.y.columns; i < n; i += kLanes, columns += hn::Set(kWords, kLanes)) {
      Words bits = key + columns * hn::Set(kWords, 0x9e3779b9);
      bits = (bits ^ hn::ShiftRight<16>(bits)) * hn::Set(kWords, 0x85ebca6b);
      bits = (bits ^ hn::ShiftRight<13>(bits)) * hn::Set(kWords, 0xc2b2ae35);
      bits = hn::ShiftRight<8>(bits ^ hn::ShiftRight<16>(bits));
      const auto dropped = hn::RebindMask(kFloats, hn::BitCast(kInts, bits) < threshold);
      store(
          hn::MulAdd(hn::IfThenZeroElse(dropped, load(x + i, n - i)), boost, load_optional(addend, i, n - i)),
          y + i, n - i);
    }
  });
}

}  // namespace burnish::cpu::BURNISH_LEVEL
HWY_AFTER_NAMESPACE();
