#pragma once

#include "model/blocks/residual.h"

namespace burnish {

// The way from attention's input projections to the queries, keys and values that attend: layout, norms,
// RoPE, and the keys and values that layers share.
class AttentionHeads {
 public:
  // The columns of [queries, keys, values, gates]. A layer has only those that it projects itself.
  struct Columns {
    Columns(const AttentionSpec& spec, const Tensor& whole);

    Tensor all;
    Tensor queries;
    Tensor keys;
    Tensor values;
    Tensor gates;
    Tensor queries_and_keys;
    Tensor keys_and_values;
  };

  // Takes room for what it saves from the current arena scope.
  AttentionHeads(const AttentionSpec& spec, const LayerView& layer);

  // Fills the four tensors below.
  void forward(const ResidualBranch& residual) const;
  Tensor queries() const { return rotated_.slice_columns(0, spec_.query_width()); }
  Tensor keys() const;
  Tensor values() const;
  Tensor gates() const { return raw_.gates; }

  // Room for their gradients. That of borrowed keys and values lies apart.
  struct Gradients {
    Columns own;
    Tensor keys_and_values;
  };
  Gradients make_gradients(const ResidualBranch& residual) const;
  // Takes the gradients on through the projections, as ResidualBranch::enter_backward does, and spoils them.
  void backward(const ResidualBranch& residual, const Gradients& gradients, const Tensor& dx) const;

 private:
  int64_t projected_width() const;
  int64_t rotated_parts() const { return spec_.rope ? layer_.pass.model.spec.ropes[*spec_.rope].parts : 1; }
  // Whether the norms span more than op::Rotate takes at once, so that it cannot apply them.
  bool has_wide_norms() const { return spec_.norms_span_heads || rotated_parts() > 1; }
  void project(const ResidualBranch& residual) const;
  void for_each_rotation(bool with_norms, const auto& visit) const;
  Tensor from_all_parts(const Tensor& own) const;
  Tensor own_part(const Tensor& whole) const;
  void apply_wide_norm(std::string_view norm, const Tensor& x, const Tensor& y) const;
  void head_norm_backward(std::string_view norm, const Tensor& x, const Tensor& gradient) const;
  Tensor value_weights() const { return layer_.pass.model.weights.ones.slice_columns(0, spec_.head_size); }

  const AttentionSpec& spec_;
  LayerView layer_;
  Device& device_;
  float epsilon_;
  Columns raw_;
  // Each is the raw tensor itself, unless a norm's backward pass needs that.
  Tensor rotated_;  // queries and keys
  Tensor normed_values_;
};

}  // namespace burnish
