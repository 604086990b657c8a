#pragma once

#include "model/linear.h"

namespace burnish {

// What attention and the MLP share: y = x + leave(f(enter(x))), where `enter` is a norm and a Linear, and
// `leave` is a Linear and, in some families, another norm.
class ResidualBranch {
 public:
  // Norms and activations are cheap, so only the products' results are kept.
  struct Saved {
    Tensor x;
    Tensor enter_low;
    Tensor leave_low;
    Tensor unnormed;  // the branch before its closing norm, if it has one
  };

  static ResidualBranch of_attention(const LayerView& layer);
  static ResidualBranch of_mlp(const LayerView& layer, const Tensor& origins);

  Saved make_saved(const Tensor& x) const;
  void enter(const Saved& saved, const Tensor& entered) const;
  // Without a y, this computes only what the backward pass needs.
  void leave(const Saved& saved, const Tensor& inner, const Tensor& y) const;

  // The caller follows it with closing.down_backward, once it has `inner` again.
  void leave_backward(const Saved& saved, const Tensor& dy, const Tensor& d_inner) const;
  // Adds the branch's share to dx, which is optional.
  void enter_backward(const Saved& saved, const Tensor& d_entered, const Tensor& dx) const;

  const Pass& pass;
  Tensor opening_norm;
  Linear opening;
  Linear closing;
  Tensor closing_norm;

 private:
  Tensor normed(const Tensor& x) const;
};

}  // namespace burnish
