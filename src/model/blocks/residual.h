#pragma once

#include "model/blocks/projections.h"

namespace burnish {

// Runs the two ends of a block, as a BranchSpec describes them: y = x + leave(f(enter(x))). Norms and
// activations are cheap to compute again, so only the results of products are saved for the backward pass.
class ResidualBranch {
 public:
  // Takes room for what it saves from the current arena scope.
  ResidualBranch(const LayerView& layer, const BranchSpec& spec, const Tensor& x);

  // Room for the `inner` of `leave`, and for the `d_projected` of `enter_backward`, which must come from
  // here.
  Tensor make_inner(int64_t columns) const { return output_.operand(columns); }
  Tensor make_projected(int64_t columns) const { return input_.operand(columns); }

  // Fills `projected` with the input projections of norm(x), side by side.
  void enter(const Tensor& projected) const;
  // y = x + the output projection of `inner`. Without a y, it computes only what the backward pass needs.
  void leave(const Tensor& inner, const Tensor& y) const { leave(inner, x_, y); }
  // The same, with an optional addend in the place of x.
  void leave(const Tensor& inner, const Tensor& addend, const Tensor& y) const;

  // The backward pass of `leave` has two halves. Only the second needs `inner`, and only if the projection is
  // trained, so a block may compute `inner` again between them.
  void leave_backward(const Tensor& dy, const Tensor& d_inner) const;
  bool needs_inner_again() const { return output_.needs_input_again(); }
  void finish_leave_backward(const Tensor& inner) const { output_.finish_backward(inner); }
  // Adds the branch's share of the gradient of x to dx, which is optional.
  void enter_backward(const Tensor& d_projected, const Tensor& dx) const;

 private:
  Tensor normed_input() const;

  Device& device_;
  float epsilon_;
  Tensor x_;
  VectorView input_norm_;
  Projections input_;
  Projections output_;
  VectorView output_norm_;
  Tensor unnormed_;  // with an output norm: its input
  float output_scale_;
};

}  // namespace burnish
