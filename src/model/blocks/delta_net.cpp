#include "model/blocks/delta_net.h"

#include "model/blocks/convolution.h"
#include "model/blocks/residual.h"

namespace burnish {
namespace {

constexpr std::string_view kDeltaTaps = "linear_attn.conv1d.weight";
constexpr std::string_view kLogRates = "linear_attn.A_log";
constexpr std::string_view kDecayBiases = "linear_attn.dt_bias";
constexpr std::string_view kDeltaNorm = "linear_attn.norm.weight";

// The four input projections, side by side; or their gradients.
struct DeltaProjections {
  DeltaProjections(const DeltaNetSpec& spec, const Tensor& whole)
      : all(whole),
        qkv(whole.slice_columns(0, spec.channels())),
        z(whole.slice_columns(qkv.columns, spec.value_width())),
        strengths(whole.slice_columns(qkv.columns + z.columns, spec.heads)),
        decays(whole.slice_columns(whole.columns - spec.heads, spec.heads)) {}

  Tensor all;
  Tensor qkv;
  Tensor z;
  Tensor strengths;
  Tensor decays;
};

op::Convolution delta_convolution(const DeltaNetSpec& spec, const LayerView& layer, const Tensor& qkv) {
  return {.x = qkv,
          .weight = layer.vector(kDeltaTaps).values,
          .activation = spec.activation,
          .segments = layer.pass.batch.segments};
}

op::DeltaInputs delta_inputs(const DeltaNetSpec& spec, const LayerView& layer, const Tensor& convolved,
                             const DeltaProjections& projected) {
  return {.queries = convolved.slice_columns(0, spec.key_width()),
          .keys = convolved.slice_columns(spec.key_width(), spec.key_width()),
          .values = convolved.slice_columns(2 * spec.key_width(), spec.value_width()),
          .strengths = projected.strengths,
          .decays = projected.decays,
          .log_rates = layer.vector(kLogRates).values,
          .decay_biases = layer.vector(kDecayBiases).values,
          .segments = layer.pass.batch.segments,
          .key_size = spec.key_size};
}

void recur(const DeltaNetSpec& spec, const LayerView& layer, const DeltaProjections& projected,
           const Tensor& recalled) {
  Device& device = layer.pass.device;
  const auto scope = device.scope();
  const Tensor convolved = device.tensor_like(projected.qkv);
  const op::Convolution convolution = delta_convolution(spec, layer, projected.qkv);
  const op::DeltaInputs inputs = delta_inputs(spec, layer, convolved, projected);
  const Tensor states = layer.states();
  if (!states) {
    device.run(op::Convolve{convolution, convolved});
    return device.run(op::DeltaRule{inputs, recalled});
  }
  const Tensor& slots = layer.pass.batch.state_slots;
  const int64_t matrices = spec.key_size * spec.value_width();
  device.run(
      op::Convolve{convolution, convolved, slots, states.slice_columns(matrices, states.columns - matrices)});
  device.run(op::DeltaRuleDecode{inputs, slots, states.slice_columns(0, matrices), recalled});
}

// With g = -exp(log_rate) * softplus(z), the gradient of log_rate is that of z times softplus(z) /
// sigmoid(z).
void add_rate_gradient(const LayerView& layer, const Tensor& decays, const Tensor& d_decays) {
  const VectorView log_rates = layer.vector(kLogRates);
  if (!log_rates.is_trained()) return;
  Device& device = layer.pass.device;
  const auto scope = device.scope();
  const Tensor ratios = device.tensor(decays.rows, decays.columns);
  device.run(op::ScaleColumns{.x = decays, .bias = layer.vector(kDecayBiases).values, .y = ratios});
  std::vector<float> values = device.download(ratios);
  for (float& value : values) {
    const double z = std::max(value, -40.0F);  // the ratio is 1 by then
    value = static_cast<float>((std::max(z, 0.0) + std::log1p(std::exp(-std::abs(z)))) * (1 + std::exp(-z)));
  }
  device.upload(values, ratios);
  log_rates.add_sum(ratios, d_decays);
}

void recur_backward(const DeltaNetSpec& spec, const LayerView& layer, const DeltaProjections& projected,
                    const Tensor& d_recalled, const DeltaProjections& d_projected) {
  Device& device = layer.pass.device;
  const int64_t rows = d_recalled.rows;
  const Tensor convolved = device.tensor_like(projected.qkv);
  const Tensor d_convolved = device.tensor_like(convolved);
  const op::Convolution convolution = delta_convolution(spec, layer, projected.qkv);
  const op::DeltaInputs d = delta_inputs(spec, layer, d_convolved, d_projected);
  device.run(op::Convolve{convolution, convolved});
  device.run(op::DeltaRuleBackward{
      .in = delta_inputs(spec, layer, convolved, projected),
      .dy = d_recalled,
      .d_queries = d.queries,
      .d_keys = d.keys,
      .d_values = d.values,
      .d_strengths = d.strengths,
      .d_decays = d.decays,
      .chunk_states = device.tensor(rows / op::DeltaInputs::kChunk + 1, spec.key_size * spec.value_width()),
      .head_sums = device.tensor(rows, spec.heads * 2 * spec.key_size)});
  layer.vector(kDecayBiases).add_sum(d.decays);
  add_rate_gradient(layer, projected.decays, d.decays);
  convolve_backward(device, {convolution, d_convolved, d_projected.qkv}, layer.vector(kDeltaTaps));
}

}  // namespace

void DeltaNetSpec::list_parameters(ParameterLister& list) const {
  const auto queries_keys_values = [&](std::string_view gguf_name) {
    const Section keys{.gguf_name = gguf_name, .size = key_width(), .grain = key_size};
    return std::vector{keys,
                       keys,
                       {.gguf_name = gguf_name,
                        .size = value_width(),
                        .grain = value_size,
                        .heads_per_key = heads / key_heads}};
  };
  const auto for_each_head = [&](std::string_view gguf_name, int64_t size) {
    return std::vector<Section>{
        {.gguf_name = gguf_name, .size = heads * size, .grain = size, .heads_per_key = heads / key_heads}};
  };
  list.add_norm(branch.input_norm, "attn_norm", list.spec.hidden);
  list.add_projections(branch.input_projections,
                       {queries_keys_values("attn_qkv"), for_each_head("attn_gate", value_size),
                        for_each_head("ssm_beta", 1), for_each_head("ssm_alpha", 1)},
                       Axis::kOutputs, false);
  list.add_vector(kDeltaTaps, {channels(), 1, taps}, queries_keys_values("ssm_conv1d"), Axis::kOutputs);
  list.add_vector(kLogRates, {heads}, for_each_head("ssm_a", 1), Axis::kOutputs);
  list.add_vector(kDecayBiases, {heads}, for_each_head("ssm_dt", 1), Axis::kOutputs);
  list.add_vector(kDeltaNorm, {value_size}, {{"ssm_norm"}},
                  Axis::kNone);  // by w, whatever the other norms do
  list.add_linear({branch.output_projection}, for_each_head("ssm_out", value_size), Axis::kInputs, false);
}

void DeltaNetSpec::keep_part(int /*part*/, int parts) {
  key_heads /= parts;
  heads /= parts;
}

Backward DeltaNetSpec::forward(const LayerView& layer, const Tensor& x, const Tensor& y) const {
  constexpr op::Activation kSilu = op::Activation::kSilu;
  Device& device = layer.pass.device;
  const ResidualBranch residual(layer, branch, x);
  const DeltaProjections projected(*this, device.operand(x.rows, channels() + value_width() + 2 * heads));
  const Tensor recalled = device.operand(x.rows, value_width());
  const VectorView norm = layer.vector(kDeltaNorm);
  const float epsilon = layer.pass.model.spec.norm_epsilon;

  const auto unsaved = device.scope();
  residual.enter(projected.all);
  recur(*this, layer, projected, recalled);
  const Tensor inner = residual.make_inner(value_width());
  device.run(op::Norm{recalled, norm.values, epsilon, {}, inner});
  device.run(op::Gate{kSilu, projected.z, inner, inner});
  residual.leave(inner, y);

  return [=, this, &device](const Tensor& dy, const Tensor& dx) {
    const auto scope = device.scope();
    const DeltaProjections d_projected(*this, residual.make_projected(projected.all.columns));
    {
      const auto inside = device.scope();
      // Each of these two is also, for a while, its own gradient.
      const Tensor normed = device.tensor_like(recalled);
      const Tensor gated = device.tensor_like(recalled);
      residual.leave_backward(dy, gated);
      device.run(op::Norm{recalled, norm.values, epsilon, {}, normed});
      device.run(op::GateBackward{kSilu, projected.z, normed, gated, d_projected.z, normed, gated});
      residual.finish_leave_backward(gated);
      norm.norm_backward(recalled, epsilon, normed, {}, normed);
      recur_backward(*this, layer, projected, normed, d_projected);
    }
    residual.enter_backward(d_projected.all, dx);
  };
}

}  // namespace burnish
