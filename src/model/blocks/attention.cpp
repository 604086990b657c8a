#include "model/blocks/attention.h"

#include "model/blocks/residual.h"

namespace burnish {
namespace {

// Appends this pass's keys and values to the KV cache, and returns inputs that attend to the whole cache.
op::AttentionInputs through_cache(const LayerView& layer, op::AttentionInputs inputs) {
  const LayerCache& cache = layer.pass.cache[layer.index];
  const DeviceCachePlaces& places = layer.pass.batch.places[cache.pool];
  layer.pass.device.run(op::AppendKv{inputs.keys, inputs.values, places.slots, cache.keys, cache.values});
  inputs.keys = cache.keys;
  inputs.values = cache.values;
  inputs.pages = places.pages;
  return inputs;
}

}  // namespace

void AttentionSpec::list_parameters(ParameterLister& list) const {
  list.add_norm(branch.input_norm, "attn_norm", list.spec.hidden);
  list.add_linear(branch.input_projections,
                  {{"attn_q", "q_proj", query_width(), head_size},
                   {"attn_k", "k_proj", key_width(), head_size},
                   {"attn_v", "v_proj", key_width(), head_size}},
                  Axis::kOutputs, branch.input_bias);
  list.add_norm(query_norm, "attn_q_norm", head_size);
  list.add_norm(key_norm, "attn_k_norm", head_size);
  list.add_linear({branch.output_projection}, {{"attn_output", "o_proj", query_width(), head_size}},
                  Axis::kInputs, branch.output_bias);
  list.add_norm(branch.output_norm, "post_attention_norm", list.spec.hidden);
}

void AttentionSpec::keep_part(int part, int parts) {
  heads = share_of(heads, 1, part, parts).count;
  key_heads = share_of(key_heads, 1, part, parts).count;
}

Backward AttentionSpec::forward(const LayerView& layer, const Tensor& x, const Tensor& y) const {
  Device& device = layer.pass.device;
  const ResidualBranch residual(layer, branch, x);
  const int64_t rotated_width = query_width() + key_width();
  const Tensor qkv = device.operand(x.rows, rotated_width + key_width());
  const Tensor attended = residual.make_inner(query_width());
  const Tensor log_sums = device.tensor(x.rows, heads);
  // RoPE works in place, unless there are head norms: their backward pass needs their input.
  const Tensor unrotated = qkv.slice_columns(0, rotated_width);
  const Tensor rotated = query_norm.empty() ? unrotated : device.tensor_like(unrotated);
  const op::Rotation rotation{rope ? layer.angles[*rope] : Tensor{},
                              head_size,
                              heads,
                              layer.weights.norm(query_norm),
                              layer.weights.norm(key_norm),
                              layer.pass.model.spec.norm_epsilon};
  const op::AttentionInputs inputs{.queries = rotated.slice_columns(0, query_width()),
                                   .keys = rotated.slice_columns(query_width(), key_width()),
                                   .values = qkv.slice_columns(rotated_width, key_width()),
                                   .segments = layer.pass.batch.segments,
                                   .head_size = head_size,
                                   .scale = scale,
                                   .softcap = softcap,
                                   .window = window};

  residual.enter(qkv);
  assert(rope || query_norm.empty());  // op::Rotate applies the head norms
  if (rope) device.run(op::Rotate{rotation, unrotated, rotated});
  device.run(
      op::Attend{layer.pass.cache.empty() ? inputs : through_cache(layer, inputs), attended, log_sums});
  residual.leave(attended, y);

  return [=, this, &device](const Tensor& dy, const Tensor& dx) {
    const auto scope = device.scope();
    const Tensor d_attended = device.tensor_like(attended);
    const Tensor d_qkv = residual.make_projected(qkv.columns);
    residual.leave_backward(dy, d_attended);
    residual.finish_leave_backward(attended);
    const bool sums_apart = qkv.type != DType::kF32 && !device.backend().is_gpu();
    device.run(
        op::AttendBackward{.in = inputs,
                           .y = attended,
                           .log_sums = log_sums,
                           .dy = d_attended,
                           .d_queries = d_qkv.slice_columns(0, query_width()),
                           .d_keys = d_qkv.slice_columns(query_width(), key_width()),
                           .d_values = d_qkv.slice_columns(rotated_width, key_width()),
                           .scratch = device.tensor_like(log_sums),
                           .key_sums = sums_apart ? device.tensor(qkv.rows, 2 * key_width()) : Tensor{}});
    if (rope) device.run(op::RotateBackward{rotation, unrotated, d_qkv.slice_columns(0, rotated_width)});
    residual.enter_backward(d_qkv, dx);
  };
}

}  // namespace burnish
