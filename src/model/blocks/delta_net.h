#pragma once

#include "device/operations.h"
#include "model/blocks/block.h"

namespace burnish {

// Qwen3.5's gated delta net. Queries, keys and values are convolved, and then go through op::DeltaRule. Each
// head of its result is normed, and gated by silu(z).
struct DeltaNetSpec {
  BranchSpec branch{
      "input_layernorm",
      {"linear_attn.in_proj_qkv", "linear_attn.in_proj_z", "linear_attn.in_proj_b", "linear_attn.in_proj_a"},
      "linear_attn.out_proj"};
  int64_t key_heads = 0;
  int64_t heads = 0;  // of values; a multiple of key_heads
  int64_t key_size = 0;
  int64_t value_size = 0;
  int64_t taps = 0;
  op::Activation activation = op::Activation::kSilu;  // after the convolution

  int64_t key_width() const { return key_heads * key_size; }
  int64_t value_width() const { return heads * value_size; }
  int64_t channels() const { return 2 * key_width() + value_width(); }

  void list_parameters(ParameterLister& list) const;
  bool can_split(int parts) const { return key_heads % parts == 0; }
  void keep_part(int part, int parts);
  Backward forward(const LayerView& layer, const Tensor& x, const Tensor& y) const;
  // The heads' matrices, and then the convolution's history.
  CacheSpec cache() const { return {.state_size = key_size * value_width() + (taps - 1) * channels()}; }
};

}  // namespace burnish
