#include "model/residual.h"

namespace burnish {

ResidualBranch ResidualBranch::of_attention(const LayerView& layer) {
  const Tensor& origins = layer.pass.batch.origins;
  return {layer.pass, layer.weights.attention_norm, Linear(layer, Site::kQkv, origins),
          Linear(layer, Site::kOutput, origins), layer.weights.attention_branch_norm};
}

ResidualBranch ResidualBranch::of_mlp(const LayerView& layer, const Tensor& origins) {
  return {layer.pass, layer.weights.mlp_norm, Linear(layer, Site::kGateUp, origins),
          Linear(layer, Site::kDown, origins), layer.weights.mlp_branch_norm};
}

ResidualBranch::Saved ResidualBranch::make_saved(const Tensor& x) const {
  return {x, opening.make_low(), closing.make_low(), closing_norm ? pass.device.tensor_like(x) : Tensor{}};
}

Tensor ResidualBranch::normed(const Tensor& x) const {
  const Tensor y = pass.device.operand(x.rows, x.columns);
  pass.device.run(op::Norm{.x = x, .weight = opening_norm, .epsilon = pass.model.spec.norm_epsilon, .y = y});
  return y;
}

void ResidualBranch::enter(const Saved& saved, const Tensor& entered) const {
  const auto scope = pass.device.scope();
  opening.forward(normed(saved.x), saved.enter_low, {}, entered);
}

void ResidualBranch::leave(const Saved& saved, const Tensor& inner, const Tensor& y) const {
  if (!closing_norm) return closing.forward(inner, saved.leave_low, saved.x, y);
  closing.forward(inner, saved.leave_low, {}, saved.unnormed);
  if (!y) return;
  pass.device.run(op::Norm{.x = saved.unnormed,
                           .weight = closing_norm,
                           .epsilon = pass.model.spec.norm_epsilon,
                           .addend = saved.x,
                           .y = y});
}

void ResidualBranch::leave_backward(const Saved& saved, const Tensor& dy, const Tensor& d_inner) const {
  if (!closing_norm && dy.type == d_inner.type) return closing.backward(saved.leave_low, dy, d_inner);
  const auto scope = pass.device.scope();
  const Tensor d_unnormed = pass.device.operand(dy.rows, dy.columns);
  if (closing_norm) {
    pass.device.run(op::NormBackward{.x = saved.unnormed,
                                     .weight = closing_norm,
                                     .epsilon = pass.model.spec.norm_epsilon,
                                     .dy = dy,
                                     .dx = d_unnormed});
  } else {
    pass.device.run(op::Copy{dy, d_unnormed});
  }
  closing.backward(saved.leave_low, d_unnormed, d_inner);
}

void ResidualBranch::enter_backward(const Saved& saved, const Tensor& d_entered, const Tensor& dx) const {
  const auto scope = pass.device.scope();
  const Tensor input = dx ? pass.device.operand(dx.rows, dx.columns) : normed(saved.x);
  opening.backward(saved.enter_low, d_entered, dx ? input : Tensor{});
  if (dx) {  // `input` holds its own gradient until here
    pass.device.run(op::NormBackward{.x = saved.x,
                                     .weight = opening_norm,
                                     .epsilon = pass.model.spec.norm_epsilon,
                                     .dy = input,
                                     .addend = dx,
                                     .dx = dx,
                                     .y = saved.enter_low ? input : Tensor{}});
  }
  opening.down_backward(input, saved.enter_low);
}

}  // namespace burnish
