#include "model/blocks/residual.h"

namespace burnish {

ResidualBranch::ResidualBranch(const LayerView& layer, const BranchSpec& spec, const Tensor& x)
    : device_(layer.pass.device),
      epsilon_(layer.pass.model.spec.norm_epsilon),
      x_(x),
      input_norm_(layer.norm(spec.input_norm, spec.input_norm_bias)),
      input_(layer, spec.input_projections),
      output_(layer, {&spec.output_projection, 1}),
      output_norm_(layer.vector(spec.output_norm)),
      unnormed_(output_norm_ ? device_.tensor_like(x) : Tensor{}),
      output_scale_(spec.output_scale) {
  assert(!output_norm_ || output_scale_ == 1);
}

Tensor ResidualBranch::normed_input() const {
  const Tensor y = input_.operand(x_.columns);
  input_norm_
      ? device_.run(op::Norm{
            .x = x_, .weight = input_norm_.values, .epsilon = epsilon_, .y = y, .bias = input_norm_.bias})
      : device_.run(op::Copy{x_, y});
  return y;
}

void ResidualBranch::enter(const Tensor& projected) const {
  const auto scope = device_.scope();
  input_.forward(normed_input(), {}, projected);
}

void ResidualBranch::leave(const Tensor& inner, const Tensor& addend, const Tensor& y) const {
  if (output_norm_) {
    output_.forward(inner, {}, unnormed_);
    if (y) device_.run(op::Norm{unnormed_, output_norm_.values, epsilon_, addend, y});
  } else if (output_scale_ != 1 && y) {
    const auto scope = device_.scope();
    const Tensor unscaled = device_.tensor_like(y);
    output_.forward(inner, {}, unscaled);
    device_.run(op::Scale{unscaled, output_scale_, addend, y});
  } else {
    output_.forward(inner, addend, y);
  }
}

void ResidualBranch::leave_backward(const Tensor& dy, const Tensor& d_inner) const {
  if (!output_norm_ && output_scale_ == 1 && dy.type == d_inner.type) return output_.backward(dy, d_inner);
  const auto scope = device_.scope();
  const Tensor d_output = output_.operand(dy.columns);
  if (output_norm_) {
    output_norm_.norm_backward(unnormed_, epsilon_, dy, {}, d_output);
  } else {
    device_.run(op::Scale{dy, output_scale_, {}, d_output});
  }
  output_.backward(d_output, d_inner);
}

// One buffer holds first the gradient of norm(x), and then norm(x) itself, which NormBackward computes again.
void ResidualBranch::enter_backward(const Tensor& d_projected, const Tensor& dx) const {
  const auto scope = device_.scope();
  const Tensor normed = dx ? device_.operand(dx.rows, dx.columns) : normed_input();
  input_.backward(d_projected, dx ? normed : Tensor{});
  if (dx && !input_norm_) {
    device_.run(op::Scale{normed, 1, dx, dx});
    if (input_.needs_input_again()) device_.run(op::Copy{x_, normed});
  } else if (dx) {
    input_norm_.norm_backward(x_, epsilon_, normed, dx, dx, input_.needs_input_again() ? normed : Tensor{});
  }
  input_.finish_backward(normed);
}

}  // namespace burnish
