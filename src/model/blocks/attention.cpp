#include "model/blocks/attention.h"

#include "model/blocks/attention_heads.h"

namespace burnish {
namespace {

// Appends this pass's keys and values to the KV cache, and returns inputs that attend to the whole cache.
op::AttentionInputs through_cache(const AttentionSpec& spec, const LayerView& layer,
                                  op::AttentionInputs inputs) {
  const LayerCache& cache = layer.pass.cache[spec.keys_from.value_or(layer.index)];
  const DeviceCachePlaces& places = layer.pass.batch.places[cache.pool];
  if (!spec.keys_from)
    layer.pass.device.run(op::AppendKv{inputs.keys, inputs.values, places.slots, cache.keys, cache.values});
  inputs.keys = cache.keys;
  inputs.values = cache.values;
  inputs.pages = places.pages;
  return inputs;
}

// A sink takes its share p of the softmax from the values, so its gradient is -p * (dy . y) for each token.
void add_sink_gradient(const VectorView& sinks, Device& device, const Tensor& y, const Tensor& dy,
                       const Tensor& log_sums) {
  if (!sinks.is_trained()) return;
  const auto scope = device.scope();
  const int64_t heads = log_sums.columns;
  const int64_t size = y.columns / heads;
  const Tensor products = device.operand(y.rows, y.columns);
  const Tensor dots = device.tensor(y.rows * heads, 1);
  device.run(op::Gate{op::Activation::kIdentity, y, dy, products});
  device.run(op::Product{
      .a = products.view(0, dots.rows, size), .b = device.copy_of(std::vector<float>(size, 1)), .y = dots});
  const std::vector<float> logits = device.download(sinks.values);
  const std::vector<float> totals = device.download(log_sums);
  std::vector<float> terms(heads);
  for (size_t i = 0; const float dot : device.download(dots)) {
    terms[i % heads] -= std::exp(logits[i % heads] - totals[i]) * dot;
    ++i;
  }
  sinks.add_from_host(terms);
}

}  // namespace

void AttentionSpec::list_parameters(ParameterLister& list) const {
  const int64_t per_head = is_gated ? 2 * head_size : head_size;
  std::vector<Section> projections = {{"attn_q", "q_proj", heads * per_head, per_head},
                                      {"attn_k", "k_proj", key_width(), head_size},
                                      {"attn_v", "v_proj", key_width(), head_size}};
  projections.resize(keys_from ? 1 : values_are_keys ? 2 : 3);
  list.add_norm(branch.input_norm, "attn_norm", list.spec.hidden, branch.input_norm_bias);
  list.add_linear(branch.input_projections, projections, Axis::kOutputs, branch.input_bias);
  list.add_norm(query_norm, "attn_q_norm", norms_span_heads ? query_width() : head_size);
  if (!keys_from) list.add_norm(key_norm, "attn_k_norm", norms_span_heads ? key_width() : head_size);
  if (!sinks.empty()) list.add_vector(sinks, {heads}, {{"attn_sinks", "", heads, 1}}, Axis::kOutputs);
  list.add_linear({branch.output_projection}, {{"attn_output", "o_proj", query_width(), head_size}},
                  Axis::kInputs, branch.output_bias);
  list.add_norm(branch.output_norm, "post_attention_norm", list.spec.hidden);
}

void AttentionSpec::keep_part(int part, int parts) {
  heads = share_of(heads, 1, part, parts).count;
  key_heads = share_of(key_heads, 1, part, parts).count;
}

Backward AttentionSpec::forward(const LayerView& layer, const Tensor& x, const Tensor& y) const {
  constexpr op::Activation kSigmoid = op::Activation::kSigmoid;
  Device& device = layer.pass.device;
  const ResidualBranch residual(layer, branch, x);
  const AttentionHeads made(*this, layer);
  const Tensor attended = residual.make_inner(query_width());
  const Tensor log_sums = device.tensor(x.rows, heads);
  const op::AttentionInputs inputs{.queries = made.queries(),
                                   .keys = made.keys(),
                                   .values = made.values(),
                                   .segments = layer.pass.batch.segments,
                                   .head_size = head_size,
                                   .scale = scale,
                                   .softcap = softcap,
                                   .window = window,
                                   .origins = is_two_way ? layer.origins : Tensor{}};

  const auto unsaved = device.scope();
  made.forward(residual);
  device.run(op::Attend{layer.pass.cache.empty() ? inputs : through_cache(*this, layer, inputs), attended,
                        log_sums});
  if (!sinks.empty()) device.run(op::AddSinks{layer.vector(sinks).values, attended, log_sums});
  const Tensor inner = is_gated ? residual.make_inner(query_width()) : attended;
  if (is_gated) device.run(op::Gate{kSigmoid, made.gates(), attended, inner});
  residual.leave(inner, y);

  return [=, this, &device](const Tensor& dy, const Tensor& dx) {
    const auto scope = device.scope();
    const Tensor d_attended = device.tensor_like(attended);
    const AttentionHeads::Gradients d = made.make_gradients(residual);
    residual.leave_backward(dy, d_attended);
    // The queries' gradient comes later, so until then its room can hold the gated output.
    if (is_gated) {
      device.run(op::GateBackward{kSigmoid, made.gates(), attended, d_attended, d.own.gates, d_attended,
                                  d.own.queries});
    }
    residual.finish_leave_backward(is_gated ? d.own.queries : attended);
    add_sink_gradient(layer.vector(sinks), device, attended, d_attended, log_sums);
    const bool sums_apart = attended.type != DType::kF32 && !device.backend().is_gpu();
    device.run(op::AttendBackward{
        .in = inputs,
        .y = attended,
        .log_sums = log_sums,
        .dy = d_attended,
        .d_queries = d.own.queries,
        .d_keys = d.keys_and_values.slice_columns(0, key_width()),
        .d_values = d.keys_and_values.slice_columns(key_width(), key_width()),
        .scratch = device.tensor_like(log_sums),
        .key_sums = sums_apart ? device.tensor(attended.rows, 2 * key_width()) : Tensor{}});
    made.backward(residual, d, dx);
  };
}

}  // namespace burnish
