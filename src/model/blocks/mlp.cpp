#include "model/blocks/mlp.h"

#include "model/blocks/residual.h"
#include "model/blocks/tiles.h"

namespace burnish {

void MlpSpec::list_parameters(ParameterLister& list) const {
  list.add_norm(branch.input_norm, "ffn_norm", list.spec.hidden, branch.input_norm_bias);
  list_projections(list, "ffn_gate", "ffn_up", "ffn_down");
  list.add_norm(branch.output_norm, "post_ffw_norm", list.spec.hidden);
}

void MlpSpec::list_projections(ParameterLister& list, std::string_view gate, std::string_view up,
                               std::string_view down) const {
  std::vector<Section> sections = {{up, "up_proj", width}};
  if (is_gated) sections.insert(sections.begin(), {gate, "gate_proj", width});
  list.add_linear(branch.input_projections, sections, Axis::kOutputs, branch.input_bias);
  list.add_linear({branch.output_projection}, {{down, "down_proj", width}}, Axis::kInputs,
                  branch.output_bias);
}

void MlpSpec::keep_part(int part, int parts) { width = share_of(width, 0, part, parts).count; }

Backward MlpSpec::forward(const LayerView& layer, const Tensor& x, const Tensor& y) const {
  return forward_in_tiles(layer, x, y,
                          [this](const LayerView& tile, const Tensor& input, const Tensor& output) {
                            return add_branch(tile, input, input, output);
                          });
}

Backward MlpSpec::add_branch(const LayerView& layer, const Tensor& x, const Tensor& addend, const Tensor& y,
                             const OutputGate& output_gate) const {
  Device& device = layer.pass.device;
  const ResidualBranch residual(layer, branch, x);
  const Tensor gate_up = residual.make_projected(is_gated ? 2 * width : width);
  const Tensor gate = gate_up.slice_columns(0, width);
  const Tensor up = is_gated ? gate_up.slice_columns(width, width) : Tensor{};
  // The output is linear in what the last projection takes, so the output's gate is applied to that.
  const op::Gating weighted{.activation = activation, .weighting = op::Activation::kSigmoid};
  const auto unsaved = device.scope();
  residual.enter(gate_up);
  const Tensor gated = residual.make_inner(width);
  output_gate.logits ? device.run(op::WeightedGate{weighted, gate_up, output_gate.logits, gated})
                     : device.run(op::Gate{activation, gate, up, gated});
  residual.leave(gated, addend, y);

  // The gate's backward overwrites `gate_up` with its gradient, and the gradient of `gated` with `gated`
  // itself, which LoRA needs again. Reusing both buffers keeps a third less in memory and in the cache.
  return [=, this, &device](const Tensor& dy, const Tensor& dx) {
    {
      const auto scope = device.scope();
      const Tensor inner = device.operand(dy.rows, width);
      residual.leave_backward(dy, inner);
      if (output_gate.logits) {
        device.run(
            op::WeightedGateBackward{weighted, gate_up, output_gate.logits, inner, output_gate.d_logits});
      } else {
        device.run(op::GateBackward{.activation = activation,
                                    .gate = gate,
                                    .up = up,
                                    .dy = inner,
                                    .d_gate = gate,
                                    .d_up = up,
                                    .y = residual.needs_inner_again() ? inner : Tensor{}});
      }
      residual.finish_leave_backward(inner);
    }
    residual.enter_backward(gate_up, dx);
  };
}

}  // namespace burnish
