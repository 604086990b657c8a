#pragma once

#include "device/operations.h"
#include "model/blocks/block.h"

namespace burnish {

// The gated MLP, down(activation(gate(x)) * up(x)). The default names are Llama's.
struct MlpSpec {
  BranchSpec branch{"post_attention_layernorm", {"mlp.gate_proj", "mlp.up_proj"}, "mlp.down_proj"};
  int64_t width = 0;
  op::Activation activation = op::Activation::kSilu;

  void list_parameters(ParameterLister& list) const;
  bool can_split(int parts) const { return width >= parts; }
  void keep_part(int part, int parts);
  // Without a y, it computes only what the backward pass needs.
  Backward forward(const LayerView& layer, const Tensor& x, const Tensor& y) const;
};

}  // namespace burnish
