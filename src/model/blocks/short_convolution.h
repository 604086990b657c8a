#pragma once

#include "model/blocks/block.h"

namespace burnish {

// LFM2's mixer: out(C * convolution(B * u)), where one projection gives B, C and u.
struct ShortConvolutionSpec {
  BranchSpec branch{"operator_norm", {"conv.in_proj"}, "conv.out_proj"};
  int64_t channels = 0;
  int64_t taps = 0;
  bool has_bias = false;  // the convolution itself

  void list_parameters(ParameterLister& list) const;
  bool can_split(int parts) const { return channels >= parts; }
  void keep_part(int part, int parts);
  Backward forward(const LayerView& layer, const Tensor& x, const Tensor& y) const;
  CacheSpec cache() const { return {.state_size = (taps - 1) * channels}; }
};

}  // namespace burnish
