#include "model/blocks/mlp.h"

#include "model/blocks/residual.h"

namespace burnish {
namespace {

Backward mlp_forward(const MlpSpec& mlp, const LayerView& layer, const Tensor& x, const Tensor& y) {
  Device& device = layer.pass.device;
  const ResidualBranch residual(layer, mlp.branch, x);
  const Tensor gate_up = residual.make_projected(2 * mlp.width);
  const Tensor gate = gate_up.slice_columns(0, mlp.width);
  const Tensor up = gate_up.slice_columns(mlp.width, mlp.width);
  const auto unsaved = device.scope();
  residual.enter(gate_up);
  const Tensor gated = residual.make_inner(mlp.width);
  device.run(op::Gate{mlp.activation, gate, up, gated});
  residual.leave(gated, y);

  // GateBackward overwrites `gate_up` with its gradient, and the gradient of `gated` with `gated` itself,
  // which LoRA needs again. Reusing both buffers keeps a third less in memory and in the cache.
  return [=, &mlp, &device](const Tensor& dy, const Tensor& dx) {
    {
      const auto scope = device.scope();
      const Tensor inner = device.operand(dy.rows, mlp.width);
      residual.leave_backward(dy, inner);
      device.run(op::GateBackward{.activation = mlp.activation,
                                  .gate = gate,
                                  .up = up,
                                  .dy = inner,
                                  .d_gate = gate,
                                  .d_up = up,
                                  .y = residual.needs_inner_again() ? inner : Tensor{}});
      residual.finish_leave_backward(inner);
    }
    residual.enter_backward(gate_up, dx);
  };
}

// Calls visit(view, tile) for each tile of rows, in an arena scope of its own. tile(tensor) gives that
// tensor's rows of the tile. A dry run takes only the first, since none is larger.
template <typename Visit>
void for_each_tile(const LayerView& layer, const Visit& visit) {
  const Pass& pass = layer.pass;
  const int64_t rows = layer.origins.rows;
  const int64_t end = pass.device.is_dry_run() ? std::min(pass.mlp_tile, rows) : rows;
  for (int64_t first = 0; first < end; first += pass.mlp_tile) {
    const auto scope = pass.device.scope();
    const auto tile = [&](const Tensor& tensor) {
      return tensor ? tensor.slice_rows(first, std::min(pass.mlp_tile, rows - first)) : tensor;
    };
    visit(layer.with_rows(tile(layer.origins)), tile);
  }
}

}  // namespace

void MlpSpec::list_parameters(ParameterLister& list) const {
  list.add_norm(branch.input_norm, "ffn_norm", list.spec.hidden);
  list.add_linear(branch.input_projections, {{"ffn_gate", "gate_proj", width}, {"ffn_up", "up_proj", width}},
                  Axis::kOutputs, branch.input_bias);
  list.add_linear({branch.output_projection}, {{"ffn_down", "down_proj", width}}, Axis::kInputs,
                  branch.output_bias);
  list.add_norm(branch.output_norm, "post_ffw_norm", list.spec.hidden);
}

void MlpSpec::keep_part(int part, int parts) { width = share_of(width, 0, part, parts).count; }

Backward MlpSpec::forward(const LayerView& layer, const Tensor& x, const Tensor& y) const {
  if (layer.pass.mlp_tile == 0) return mlp_forward(*this, layer, x, y);
  if (y) {
    for_each_tile(
        layer, [&](const LayerView& view, const auto& tile) { mlp_forward(*this, view, tile(x), tile(y)); });
  }
  // Only x is saved, and each tile's forward runs again just before its backward. Under gradient
  // checkpointing that costs nothing more, because the layer's second forward has no y and so does no work.
  return [=, this](const Tensor& dy, const Tensor& dx) {
    for_each_tile(layer, [&](const LayerView& view, const auto& tile) {
      mlp_forward(*this, view, tile(x), {})(tile(dy), tile(dx));
    });
  };
}

}  // namespace burnish
