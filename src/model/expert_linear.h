#pragma once

#include "model/whole_linear.h"

namespace burnish {

// A projection that each expert has, with LoRA's pair for each, over rows that are sorted by expert. It is
// used as a Linear is. Under tensor parallelism its results are partial, and the caller sums them.
class ExpertLinear {
 public:
  // It takes room for `low_` from the current arena scope.
  ExpertLinear(const LayerView& layer, std::string_view name, const op::Choices& choices);

  // [experts, outputs], if this part has any to add.
  const Tensor& biases() const { return whole_ ? whole_->biases() : weights_.biases; }

  // y = x W^T + biases + low_ up, where the biases are optional. Without a y, only `low_` is computed.
  void forward(const Tensor& x, const Tensor& biases, const Tensor& y) const;

  void backward(const Tensor& dy, const Tensor& dx) const;
  // For a caller that has added the biases: with each row's weight, if it took them so.
  void add_bias_gradient(const Tensor& dy, const Tensor& weights = {}) const {
    if (whole_) whole_->add_bias_gradient(dy, weights);
  }
  bool needs_input_again() const { return lora_ != nullptr; }
  void finish_backward(const Tensor& x) const;

 private:
  void add_gradient(const Tensor& parameters, const Tensor& wide) const;
  Tensor own_inputs(const Tensor& down) const;
  Tensor own_outputs(const Tensor& up) const;

  const Pass& pass_;
  Device& device_;
  const ExpertWeights& weights_;
  RoundedParameters rounded_;
  const LoraPair* lora_;  // null if it is not adapted
  Tensor starts_;
  Tensor low_;  // as a Linear's
  std::optional<WholeLinear> whole_;
};

}  // namespace burnish
