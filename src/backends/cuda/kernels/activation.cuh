#pragma once

// The activations, and their slopes.

#include "backends/cuda/kernels/elements.cuh"
#include "device/operations.h"

namespace burnish::cuda {

__device__ __forceinline__ float sigmoid_of(float x) { return 1 / (1 + expf(-x)); }

// SiLU and GELU are both x * sigmoid(z): SiLU has z = x, and GELU's tanh form a cubic.
struct Activated {
  __device__ __forceinline__ Activated(op::Activation activation, float x) : value(x) {
    constexpr float kLinear = 1.5957691216057308F;  // 2 sqrt(2 / pi)
    constexpr float kCubic = kLinear * 0.044715F;
    if (activation == op::Activation::kIdentity) return;
    if (activation == op::Activation::kGelu) {
      constexpr float kRootOfHalf = 0.7071067811865476F;
      constexpr float kPeakDensity = 0.3989422804014327F;  // of the normal distribution
      const float below = (1 + erff(x * kRootOfHalf)) / 2;
      value = x * below;
      slope = below + x * expf(-x * x / 2) * kPeakDensity;
      return;
    }
    const bool is_gelu = activation == op::Activation::kGeluTanh;
    const bool is_sigmoid = activation == op::Activation::kSigmoid;
    const float sigmoid = sigmoid_of(is_gelu ? x * (kLinear + kCubic * x * x) : x);
    value = is_sigmoid ? sigmoid : x * sigmoid;
    slope = (is_sigmoid ? 0 : sigmoid) + value * (1 - sigmoid) * (is_gelu ? kLinear + 3 * kCubic * x * x : 1);
  }

  float value;
  float slope = 1;
};

__device__ __forceinline__ Eight activated(op::Activation activation, const Eight& x) {
  return each([&](int i) { return Activated(activation, x[i]).value; });
}

__device__ __forceinline__ Eight activation_slopes(op::Activation activation, const Eight& x) {
  return each([&](int i) { return Activated(activation, x[i]).slope; });
}

}  // namespace burnish::cuda
