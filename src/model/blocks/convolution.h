#pragma once

#include "model/pass.h"

namespace burnish {

// As op::ConvolveBackward, and it adds to the gradients of the taps and of the optional bias.
inline void convolve_backward(Device& device, const op::ConvolveBackward& backward, const VectorView& taps,
                              const VectorView& bias = {}) {
  device.run(backward);
  bias.add_sum(backward.dy);
  if (!taps.is_trained()) return;
  // What one tap multiplies is the input convolved with that tap alone, which keeps to the segments.
  const auto scope = device.scope();
  const op::Convolution alone{
      .x = backward.in.x, .weight = device.tensor_like(taps.values), .segments = backward.in.segments};
  const Tensor ones = device.copy_of(std::vector<float>(alone.x.columns, 1)).view(0, 1, alone.x.columns);
  const Tensor shifted = device.tensor_like(alone.x);
  for (int64_t tap = 0; tap < alone.weight.rows; ++tap) {
    device.run(op::Zero{alone.weight});
    device.run(op::Copy{ones, alone.weight.slice_rows(tap, 1)});
    device.run(op::Convolve{alone, shifted});
    device.run(op::SumRows{shifted, backward.dy, 1, taps.gradient.slice_rows(tap, 1)});
  }
}

}  // namespace burnish
