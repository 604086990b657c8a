#include "model/mlp.h"

namespace burnish {
namespace {

Tensor gated(const Pass& pass, const Tensor& gate_up) {
  const Tensor y = pass.device.operand(gate_up.rows, gate_up.columns / 2);
  pass.device.run(op::Gate{pass.model.spec.activation, gate_up, y});
  return y;
}

MlpSaved forward_at_once(const LayerView& layer, const Tensor& origins, const Tensor& x, const Tensor& y) {
  const Pass& pass = layer.pass;
  const ResidualBranch branch = ResidualBranch::of_mlp(layer, origins);
  const MlpSaved saved{branch.make_saved(x), origins,
                       pass.device.operand(x.rows, 2 * pass.model.spec.mlp_width)};
  const auto scope = pass.device.scope();
  branch.enter(saved.branch, saved.gate_up);
  branch.leave(saved.branch, gated(pass, saved.gate_up), y);
  return saved;
}

// Gradients and values take each other's places, which keeps a third less in memory and in the cache.
void backward_at_once(const LayerView& layer, const MlpSaved& saved, const Tensor& gradient) {
  const Pass& pass = layer.pass;
  const ResidualBranch branch = ResidualBranch::of_mlp(layer, saved.origins);
  {
    const auto scope = pass.device.scope();
    const Tensor& low = saved.branch.leave_low;
    const Tensor inner = pass.device.operand(gradient.rows, pass.model.spec.mlp_width);
    branch.leave_backward(saved.branch, gradient, inner);
    pass.device.run(op::GateBackward{.activation = pass.model.spec.activation,
                                     .x = saved.gate_up,
                                     .dy = inner,
                                     .dx = saved.gate_up,
                                     .y = low ? inner : Tensor{}});
    branch.closing.down_backward(inner, low);
  }
  branch.enter_backward(saved.branch, saved.gate_up, gradient);
}

// Calls visit(tile) in a scope of its own, where tile(tensor) gives that tensor's share of the rows.
template <typename Visit>
void for_each_tile(const Pass& pass, int64_t rows, const Visit& visit) {
  const int64_t end = pass.device.is_dry_run() ? std::min(pass.mlp_tile, rows) : rows;  // no tile is larger
  for (int64_t first = 0; first < end; first += pass.mlp_tile) {
    const auto scope = pass.device.scope();
    visit([&](const Tensor& tensor) {
      return tensor.slice_rows(first, std::min(pass.mlp_tile, rows - first));
    });
  }
}

}  // namespace

MlpSaved mlp_forward(const LayerView& layer, const Tensor& origins, const Tensor& x, const Tensor& y) {
  if (layer.pass.mlp_tile == 0) return forward_at_once(layer, origins, x, y);
  if (y)
    for_each_tile(layer.pass, x.rows,
                  [&](const auto& tile) { forward_at_once(layer, tile(origins), tile(x), tile(y)); });
  return {{x}, origins};
}

// A tile's forward runs just before its backward. If the layer is recomputed anyway, that costs nothing more.
void mlp_backward(const LayerView& layer, const MlpSaved& saved, const Tensor& gradient) {
  if (saved.gate_up) return backward_at_once(layer, saved, gradient);
  for_each_tile(layer.pass, gradient.rows, [&](const auto& tile) {
    backward_at_once(layer, forward_at_once(layer, tile(saved.origins), tile(saved.branch.x), {}),
                     tile(gradient));
  });
}

}  // namespace burnish
