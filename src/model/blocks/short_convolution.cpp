#include "model/blocks/short_convolution.h"

#include "model/blocks/convolution.h"
#include "model/blocks/residual.h"

namespace burnish {
namespace {

constexpr std::string_view kShortTaps = "conv.conv.weight";
constexpr std::string_view kShortBias = "conv.conv.bias";

}  // namespace

void ShortConvolutionSpec::list_parameters(ParameterLister& list) const {
  const Section convolved{.gguf_name = "shortconv.conv", .size = channels};
  list.add_norm(branch.input_norm, "attn_norm", list.spec.hidden);
  list.add_linear(branch.input_projections,
                  std::vector<Section>(3, {.gguf_name = "shortconv.in_proj", .size = channels}),
                  Axis::kOutputs, branch.input_bias);
  list.add_vector(kShortTaps, {channels, 1, taps}, {convolved}, Axis::kOutputs);
  if (has_bias) list.add_vector(kShortBias, {channels}, {convolved}, Axis::kOutputs);
  list.add_linear({branch.output_projection}, {{.gguf_name = "shortconv.out_proj", .size = channels}},
                  Axis::kInputs, branch.output_bias);
}

void ShortConvolutionSpec::keep_part(int part, int parts) {
  channels = share_of(channels, 0, part, parts).count;
}

// Only the projection's result is saved.
Backward ShortConvolutionSpec::forward(const LayerView& layer, const Tensor& x, const Tensor& y) const {
  constexpr op::Activation kIdentity = op::Activation::kIdentity;
  Device& device = layer.pass.device;
  const ResidualBranch residual(layer, branch, x);
  const Tensor projected = residual.make_projected(3 * channels);
  const Tensor b = projected.slice_columns(0, channels);
  const Tensor c = projected.slice_columns(channels, channels);
  const Tensor u = projected.slice_columns(2 * channels, channels);
  const std::string_view bias = has_bias ? kShortBias : "";
  // Fills `convolved`, and returns how.
  const auto convolve = [=, &device](const Tensor& convolved) {
    const op::Convolution convolution{.x = device.tensor_like(b),
                                      .weight = layer.vector(kShortTaps).values,
                                      .bias = layer.vector(bias).values,
                                      .segments = layer.pass.batch.segments};
    device.run(op::Gate{kIdentity, b, u, convolution.x});
    device.run(op::Convolve{convolution, convolved, layer.states() ? layer.pass.batch.state_slots : Tensor{},
                            layer.states()});
    return convolution;
  };

  const auto unsaved = device.scope();
  residual.enter(projected);
  const Tensor inner = residual.make_inner(channels);
  convolve(inner);
  device.run(op::Gate{kIdentity, c, inner, inner});
  residual.leave(inner, y);

  // Each gradient takes the place of the tensor that it is of.
  return [=, &device](const Tensor& dy, const Tensor& dx) {
    {
      const auto scope = device.scope();
      const Tensor gated = device.tensor_like(b);
      const Tensor convolved = device.tensor_like(b);
      residual.leave_backward(dy, gated);
      const op::Convolution convolution = convolve(convolved);
      device.run(op::GateBackward{kIdentity, c, convolved, gated, c, convolved, gated});
      residual.finish_leave_backward(gated);
      const Tensor& d_input = gated;
      convolve_backward(device, {convolution, convolved, d_input}, layer.vector(kShortTaps),
                        layer.vector(bias));
      device.run(op::GateBackward{kIdentity, b, u, d_input, b, u});
    }
    residual.enter_backward(projected, dx);
  };
}

}  // namespace burnish
