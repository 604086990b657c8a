#include "model/vision/projector.h"

namespace burnish {

Projector::Projector(const Vision& vision, const ProjectorSpec& spec, const LayerView& stage, const Tensor& x,
                     const Tensor& y)
    : spec_(spec),
      stage_(stage),
      device_(stage.pass.device),
      epsilon_(stage.pass.model.spec.norm_epsilon),
      tokens_(y.rows),
      x_(x),
      patch_norm_(stage.norm(spec.patch_norm, spec.patch_norm_bias)),
      norm_(spec.has_plain_norm ? VectorView(stage.pass, stage.index, "", vision.ones)
                                : stage.norm(spec.norm, spec.norm_bias)),
      projection_(stage, spec.projection) {
  const Tensor normed = patch_norm_ ? device_.tensor_like(x) : x;
  if (patch_norm_) device_.run(op::Norm{x, patch_norm_.values, epsilon_, {}, normed, patch_norm_.bias});
  joined_ = join(normed);
  input_ = inner_ = projection_.operand(joined_.columns);
  if (!spec.hidden_layer.empty()) {
    input_ = hidden_layer_.emplace(stage, spec.hidden_layer).operand(joined_.columns);
    hidden_ = hidden_layer_->operand(joined_.columns);
  }
  norm_ ? device_.run(op::Norm{joined_, norm_.values, epsilon_, {}, input_, norm_.bias})
        : device_.run(op::Copy{joined_, input_});
  project(y);
}

Tensor Projector::join(const Tensor& patches) const {
  const Tensor side_by_side = patches.view(0, tokens_, patches.size() / tokens_);
  if (!spec_.averages) return side_by_side;
  const Tensor mean = device_.tensor(tokens_, patches.columns);
  const float share = spec_.gain * static_cast<float>(tokens_) / static_cast<float>(patches.rows);
  for (int64_t first = 0; first < side_by_side.columns; first += mean.columns)
    device_.run(
        op::Scale{side_by_side.slice_columns(first, mean.columns), share, first > 0 ? mean : Tensor{}, mean});
  if (spec_.mean.empty()) return mean;
  device_.run(op::ScaleColumns{.x = mean, .bias = stage_.vector(spec_.mean).values, .y = mean});
  device_.run(op::ScaleColumns{.x = mean, .factors = stage_.vector(spec_.scale).values, .y = mean});
  return mean;
}

// Spoils d_joined.
void Projector::join_backward(const Tensor& d_joined, const Tensor& d_patches) const {
  const Tensor side_by_side = d_patches.view(0, tokens_, d_patches.size() / tokens_);
  if (!spec_.mean.empty())
    device_.run(op::ScaleColumns{.x = d_joined, .factors = stage_.vector(spec_.scale).values, .y = d_joined});
  const float share =
      spec_.gain * static_cast<float>(d_joined.columns) / static_cast<float>(side_by_side.columns);
  for (int64_t first = 0; first < side_by_side.columns; first += d_joined.columns)
    device_.run(op::Scale{d_joined, share, {}, side_by_side.slice_columns(first, d_joined.columns)});
}

void Projector::project(const Tensor& y) const {
  if (hidden_layer_) {
    hidden_layer_->forward(input_, {}, hidden_);
    device_.run(op::Gate{op::Activation::kGelu, hidden_, {}, inner_});
  }
  if (!spec_.is_transposed) return projection_.forward(inner_, {}, y);
  const auto scope = device_.scope();
  const Tensor output = device_.operand(tokens_, y.columns);
  projection_.forward_transposed(inner_, output);
  device_.run(op::Copy{output, y});
}

void Projector::project_backward(const Tensor& dy, const Tensor& d_input) const {
  const Tensor d_output = projection_.operand(dy.columns);
  device_.run(op::Copy{dy, d_output});
  if (spec_.is_transposed) return projection_.backward_transposed(inner_, d_output, d_input);
  projection_.backward(d_output, d_input);
  projection_.finish_backward(inner_);
  if (!hidden_layer_) return;
  device_.run(op::GateBackward{
      .activation = op::Activation::kGelu, .gate = hidden_, .dy = d_input, .d_gate = hidden_});
  hidden_layer_->backward(hidden_, d_input);
  hidden_layer_->finish_backward(input_);
}

void Projector::backward(const Tensor& dy, const Tensor& dx) const {
  const auto scope = device_.scope();
  const Tensor d_input = device_.operand(tokens_, joined_.columns);
  const Tensor d_joined = device_.tensor_like(joined_);
  const Tensor d_normed = device_.tensor_like(dx);
  project_backward(dy, d_input);
  norm_ ? norm_.norm_backward(joined_, epsilon_, d_input, {}, d_joined)
        : device_.run(op::Copy{d_input, d_joined});
  join_backward(d_joined, d_normed);
  if (!patch_norm_) return device_.run(op::Scale{d_normed, 1, dx, dx});
  const Tensor d_operands = device_.operand(dx.rows, dx.columns);
  device_.run(op::Copy{d_normed, d_operands});
  patch_norm_.norm_backward(x_, epsilon_, d_operands, dx, dx);
}

}  // namespace burnish
