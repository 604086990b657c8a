#include "model/attention.h"

namespace burnish {
namespace {

op::Rotation rotation_of(const LayerView& layer, const Tensor& angles) {
  const ModelSpec& spec = layer.pass.model.spec;
  return {angles,           spec.head_size, spec.heads, layer.weights.query_norm, layer.weights.key_norm,
          spec.norm_epsilon};
}

op::AttentionInputs inputs_of(const LayerView& layer, const AttentionSaved& saved) {
  const ModelSpec& spec = layer.pass.model.spec;
  return {.queries = saved.rotated.slice_columns(0, spec.query_width()),
          .keys = saved.rotated.slice_columns(spec.query_width(), spec.key_width()),
          .values = saved.projected.slice_columns(saved.rotated.columns, spec.key_width()),
          .segments = layer.pass.batch.segments,
          .head_size = spec.head_size,
          .scale = spec.attention_scale,
          .softcap = spec.attention_softcap,
          .window = spec.layers[layer.index].window};
}

}  // namespace

AttentionSaved attention_forward(const LayerView& layer, const Tensor& angles, const Tensor& x,
                                 const Tensor& y) {
  const Pass& pass = layer.pass;
  const ModelSpec& spec = pass.model.spec;
  Device& device = pass.device;
  const ResidualBranch branch = ResidualBranch::of_attention(layer);

  AttentionSaved saved{.branch = branch.make_saved(x),
                       .angles = angles,
                       .projected = device.operand(x.rows, spec.query_width() + 2 * spec.key_width()),
                       .mixed = device.operand(x.rows, spec.query_width()),
                       .log_sums = device.tensor(x.rows, spec.heads)};
  const Tensor unrotated = saved.projected.slice_columns(0, spec.query_width() + spec.key_width());
  saved.rotated = spec.head_norms ? device.tensor_like(unrotated) : unrotated;

  branch.enter(saved.branch, saved.projected);
  device.run(op::Rotate{rotation_of(layer, angles), unrotated, saved.rotated});
  op::AttentionInputs inputs = inputs_of(layer, saved);
  if (!pass.cache.empty()) {
    const LayerCache& cache = pass.cache[layer.index];
    const DeviceCachePlaces& places = pass.batch.places[cache.pool];
    device.run(op::AppendKv{inputs.keys, inputs.values, places.slots, cache.keys, cache.values});
    inputs.keys = cache.keys;
    inputs.values = cache.values;
    inputs.pages = places.pages;
  }
  device.run(op::Attend{inputs, saved.mixed, saved.log_sums});
  branch.leave(saved.branch, saved.mixed, y);
  return saved;
}

void attention_backward(const LayerView& layer, const AttentionSaved& saved, const Tensor& dy,
                        const Tensor& dx) {
  const ModelSpec& spec = layer.pass.model.spec;
  Device& device = layer.pass.device;
  const ResidualBranch branch = ResidualBranch::of_attention(layer);
  const auto scope = device.scope();
  const Tensor d_mixed = device.tensor_like(saved.mixed);
  const Tensor d_projected = device.tensor_like(saved.projected);
  const int64_t rotated_width = saved.rotated.columns;

  branch.leave_backward(saved.branch, dy, d_mixed);
  branch.closing.down_backward(saved.mixed, saved.branch.leave_low);
  device.run(op::AttendBackward{.in = inputs_of(layer, saved),
                                .y = saved.mixed,
                                .log_sums = saved.log_sums,
                                .dy = d_mixed,
                                .d_queries = d_projected.slice_columns(0, spec.query_width()),
                                .d_keys = d_projected.slice_columns(spec.query_width(), spec.key_width()),
                                .d_values = d_projected.slice_columns(rotated_width, spec.key_width()),
                                .scratch = device.tensor_like(saved.log_sums)});
  device.run(op::RotateBackward{rotation_of(layer, saved.angles),
                                saved.projected.slice_columns(0, rotated_width),
                                d_projected.slice_columns(0, rotated_width)});
  branch.enter_backward(saved.branch, d_projected, dx);
}

}  // namespace burnish
