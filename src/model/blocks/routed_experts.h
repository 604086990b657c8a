#pragma once

#include "model/expert_linear.h"
#include "model/linear.h"

namespace burnish {

// The way of each token through the router and the experts that it chooses. Every size here follows from the
// number of tokens, so the plan holds for any routing, and the host never needs to know it.
//
// A choice's weight is applied before the expert's last projection, which is linear. Its gradient then comes
// from the narrow activations there, and the experts' wide outputs are neither saved nor computed again.
class RoutedExperts {
 public:
  // Takes room for what it saves from the current arena scope.
  RoutedExperts(const ExpertsSpec& spec, const LayerView& layer, const Tensor& x);

  // y = addend + the experts' weighted sum. Without a y, it computes only what the backward pass needs.
  void forward(const Tensor& addend, const Tensor& y) const;
  // It is one more of the router's outputs, so `backward` must come after its gradient is there.
  OutputGate shared_gate() const;
  // Adds to dx, which may be dy.
  void backward(const Tensor& dy, const Tensor& dx) const;

 private:
  op::Routing routing() const;
  Tensor sorted_rows(int64_t columns) const { return device_.operand(choices_.weights.rows, columns); }
  Tensor token_counts() const;
  void route(const Tensor& normed, const Tensor& shares, bool tallies) const;
  void route_backward(const Tensor& dy, const Tensor& d_weights) const;
  void add_scale_gradient(const Tensor& d_weights) const;
  void norm_backward(std::string_view norm, const Tensor& gradient, const Tensor& dx) const;

  const ExpertsSpec& spec_;
  LayerView layer_;
  Device& device_;
  float epsilon_;
  Tensor x_;
  op::Choices choices_;
  Linear router_;
  ExpertLinear first_;
  ExpertLinear last_;
  Tensor logits_;  // the experts', and then the shared gate's if there is one
  Tensor d_logits_;
  Tensor gate_up_;
};

}  // namespace burnish
