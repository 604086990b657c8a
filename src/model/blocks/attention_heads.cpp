#include "model/blocks/attention_heads.h"

namespace burnish {
namespace {

int64_t width_of_heads(const AttentionSpec& spec) {
  return (spec.is_gated ? 2 : 1) * spec.query_width() + 2 * spec.own_key_width();
}

}  // namespace

AttentionHeads::Columns::Columns(const AttentionSpec& spec, const Tensor& whole)
    : all(whole),
      queries(whole.slice_columns(0, spec.query_width())),
      keys(whole.slice_columns(queries.columns, spec.own_key_width())),
      values(whole.slice_columns(queries.columns + keys.columns, keys.columns)),
      gates(spec.is_gated ? whole.slice_columns(whole.columns - queries.columns, queries.columns) : Tensor{}),
      queries_and_keys(whole.slice_columns(0, queries.columns + keys.columns)),
      keys_and_values(whole.slice_columns(queries.columns, 2 * keys.columns)) {}

AttentionHeads::AttentionHeads(const AttentionSpec& spec, const LayerView& layer)
    : spec_(spec),
      layer_(layer),
      device_(layer.pass.device),
      epsilon_(layer.pass.model.spec.norm_epsilon),
      raw_(spec, device_.operand(layer.origins.rows, width_of_heads(spec))),
      rotated_(spec.query_norm.empty() ? raw_.queries_and_keys : device_.tensor_like(raw_.queries_and_keys)),
      normed_values_(spec.norms_values && !spec.keys_from ? device_.tensor_like(raw_.values) : raw_.values) {
  assert(spec.rope || spec.query_norm.empty() || spec.norms_span_heads);  // op::Rotate norms each head
}

// While decoding, borrowed keys and values are read from the lender's cache, and these two are absent.
Tensor AttentionHeads::keys() const {
  if (!spec_.keys_from) return rotated_.slice_columns(spec_.query_width(), spec_.key_width());
  return layer_.links.lent[*spec_.keys_from].keys;
}

Tensor AttentionHeads::values() const {
  return spec_.keys_from ? layer_.links.lent[*spec_.keys_from].values : normed_values_;
}

int64_t AttentionHeads::projected_width() const {
  return raw_.all.columns - (spec_.values_are_keys ? raw_.values.columns : 0);
}

void AttentionHeads::project(const ResidualBranch& residual) const {
  if (!spec_.is_gated) {
    residual.enter(raw_.all.slice_columns(0, projected_width()));
    if (spec_.values_are_keys) device_.run(op::Copy{raw_.keys, raw_.values});
    return;
  }
  const auto scope = device_.scope();
  const Tensor projected = device_.tensor_like(raw_.all);
  const int64_t size = spec_.head_size;
  const int64_t paired = 2 * spec_.query_width();
  residual.enter(projected);
  device_.run(op::CopyHeads{projected, 2 * size, spec_.heads, size, size, raw_.queries});
  device_.run(op::CopyHeads{projected.slice_columns(size, paired - size), 2 * size, spec_.heads, size, size,
                            raw_.gates});
  device_.run(op::Copy{projected.slice_columns(paired, projected.columns - paired), raw_.keys_and_values});
}

// Calls visit(rotation, columns), where columns(tensor) is the part of [queries, keys] that it turns.
void AttentionHeads::for_each_rotation(bool with_norms, const auto& visit) const {
  if (!spec_.rope) return;
  const RopeAngles& angles = layer_.links.angles[*spec_.rope];
  op::Rotation rotation{.head_size = spec_.head_size / rotated_parts(), .epsilon = epsilon_};
  if (with_norms) {
    rotation.query_norm = layer_.vector(spec_.query_norm).values;
    rotation.key_norm = spec_.keys_from ? rotation.query_norm : layer_.vector(spec_.key_norm).values;
  }
  const auto turn = [&](const Tensor& by, int64_t query_heads, int64_t first, int64_t count) {
    rotation.angles = by;
    rotation.query_heads = query_heads;
    visit(rotation, [&](const Tensor& tensor) { return tensor.slice_columns(first, count); });
  };
  if (angles.queries.address == angles.keys.address)
    return turn(angles.keys, spec_.heads, 0, rotated_.columns);
  turn(angles.queries, spec_.heads, 0, spec_.query_width());
  turn(angles.keys, 0, spec_.query_width(), spec_.own_key_width());
}

// Under tensor parallelism, a norm across heads needs the other parts' heads too.
Tensor AttentionHeads::from_all_parts(const Tensor& own) const {
  const Ranks& ranks = layer_.pass.model.ranks();
  if (ranks.mesh().tp == 1 || !spec_.norms_span_heads) return own;
  const Tensor whole = device_.operand(own.rows, own.columns * ranks.mesh().tp);
  device_.run(op::Zero{whole});
  device_.run(op::Copy{own, own_part(whole)});
  ranks.sum_parts(whole);
  return whole;
}

Tensor AttentionHeads::own_part(const Tensor& whole) const {
  const Ranks& ranks = layer_.pass.model.ranks();
  const int64_t width = whole.columns / ranks.mesh().tp;
  return whole.slice_columns(ranks.part() * width, width);
}

void AttentionHeads::apply_wide_norm(std::string_view norm, const Tensor& x, const Tensor& y) const {
  const auto scope = device_.scope();
  const Tensor whole = from_all_parts(x);
  const bool is_split = whole.columns > x.columns;
  device_.run(op::Norm{whole, layer_.vector(norm).values, epsilon_, {}, is_split ? whole : y});
  if (is_split) device_.run(op::Copy{own_part(whole), y});
}

void AttentionHeads::head_norm_backward(std::string_view norm, const Tensor& x,
                                        const Tensor& gradient) const {
  const auto scope = device_.scope();
  const Tensor whole = from_all_parts(gradient);
  layer_.vector(norm).norm_backward(from_all_parts(x), epsilon_, whole, {}, whole);
  if (whole.columns > x.columns) device_.run(op::Copy{own_part(whole), gradient});
}

void AttentionHeads::forward(const ResidualBranch& residual) const {
  project(residual);
  if (has_wide_norms()) {
    apply_wide_norm(spec_.query_norm, raw_.queries, queries());
    apply_wide_norm(spec_.key_norm, raw_.keys, keys());
  }
  const Tensor& unrotated = has_wide_norms() ? rotated_ : raw_.queries_and_keys;
  for_each_rotation(!has_wide_norms(), [&](const op::Rotation& rotation, const auto& columns) {
    device_.run(op::Rotate{rotation, columns(unrotated), columns(rotated_)});
  });
  if (spec_.keys_from) return;
  if (spec_.norms_values) device_.run(op::Norm{raw_.values, value_weights(), epsilon_, {}, normed_values_});
  if (const LentKeys& lent = layer_.links.lent[layer_.index]; lent.keys) {
    device_.run(op::Copy{keys(), lent.keys});
    device_.run(op::Copy{values(), lent.values});
  }
}

AttentionHeads::Gradients AttentionHeads::make_gradients(const ResidualBranch& residual) const {
  const Columns own(spec_, residual.make_projected(raw_.all.columns));
  return {own, spec_.keys_from ? device_.operand(own.all.rows, 2 * spec_.key_width()) : own.keys_and_values};
}

void AttentionHeads::backward(const ResidualBranch& residual, const Gradients& gradients,
                              const Tensor& dx) const {
  const Columns& d = gradients.own;
  if (spec_.keys_from) {
    const Tensor& sum = layer_.links.lent[*spec_.keys_from].gradient;
    device_.run(op::Scale{gradients.keys_and_values, 1, sum, sum});
  } else {
    if (const Tensor& of_borrowers = layer_.links.lent[layer_.index].gradient)
      device_.run(op::Scale{of_borrowers, 1, d.keys_and_values, d.keys_and_values});
    if (spec_.norms_values)
      device_.run(op::NormBackward{raw_.values, value_weights(), epsilon_, d.values, {}, d.values});
  }
  // The gradient of a norm's weight needs that of its result, which the fused operation does not give.
  const bool norms_apart = has_wide_norms() || layer_.vector(spec_.query_norm).is_trained() ||
                           (!spec_.keys_from && layer_.vector(spec_.key_norm).is_trained());
  for_each_rotation(!norms_apart, [&](const op::Rotation& rotation, const auto& columns) {
    device_.run(op::RotateBackward{rotation, columns(raw_.queries_and_keys), columns(d.queries_and_keys)});
  });
  if (norms_apart) head_norm_backward(spec_.query_norm, raw_.queries, d.queries);
  if (norms_apart && !spec_.keys_from) head_norm_backward(spec_.key_norm, raw_.keys, d.keys);
  if (spec_.values_are_keys) device_.run(op::Scale{d.values, 1, d.keys, d.keys});
  if (!spec_.is_gated) return residual.enter_backward(d.all.slice_columns(0, projected_width()), dx);

  const Tensor d_projected = residual.make_projected(d.all.columns);
  const int64_t size = spec_.head_size;
  const int64_t paired = 2 * spec_.query_width();
  device_.run(op::CopyHeads{d.queries, size, spec_.heads, size, 2 * size, d_projected});
  device_.run(op::CopyHeads{d.gates, size, spec_.heads, size, 2 * size,
                            d_projected.slice_columns(size, paired - size)});
  device_.run(op::Copy{d.keys_and_values, d_projected.slice_columns(paired, d.keys_and_values.columns)});
  residual.enter_backward(d_projected, dx);
}

}  // namespace burnish
