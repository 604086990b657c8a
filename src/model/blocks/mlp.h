#pragma once

#include "device/operations.h"
#include "model/blocks/block.h"

namespace burnish {

// A logit for each row, whose sigmoid multiplies the output of an MLP that has no bias or norm there.
struct OutputGate {
  Tensor logits;    // fp32 [rows, 1]
  Tensor d_logits;  // which the backward pass fills
};

// The gated MLP, down(activation(gate(x)) * up(x)). The default names are Llama's.
struct MlpSpec {
  BranchSpec branch{"post_attention_layernorm", {"mlp.gate_proj", "mlp.up_proj"}, "mlp.down_proj"};
  int64_t width = 0;
  op::Activation activation = op::Activation::kSilu;
  bool is_gated = true;  // else it is down(activation(up(x)))

  void list_parameters(ParameterLister& list) const;
  bool can_split(int parts) const { return width >= parts; }
  void keep_part(int part, int parts);
  // Without a y, it computes only what the backward pass needs.
  Backward forward(const LayerView& layer, const Tensor& x, const Tensor& y) const;

  // For a block that has an MLP within it. The names are llama.cpp's.
  void list_projections(ParameterLister& list, std::string_view gate, std::string_view up,
                        std::string_view down) const;
  // y = addend + mlp(x), where the addend is optional. Its Backward adds to dx, which need not be dy.
  Backward add_branch(const LayerView& layer, const Tensor& x, const Tensor& addend, const Tensor& y,
                      const OutputGate& output_gate = {}) const;
};

}  // namespace burnish
