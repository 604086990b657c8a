#pragma once

#include "model/linear.h"

namespace burnish {

// The projections at one end of a branch. They are one Linear, except in Gemma 4's smaller towers: there each
// clamps its input and its output to bounds of its own, and so runs alone. The members are Linear's.
class Projections {
 public:
  Projections(const LayerView& layer, std::span<const std::string_view> names);

  Tensor operand(int64_t columns) const { return parts_.front().linear.operand(columns); }
  void forward(const Tensor& x, const Tensor& addend, const Tensor& y) const;
  void backward(const Tensor& dy, const Tensor& dx) const;
  bool needs_input_again() const { return !is_clipped() && parts_.front().linear.needs_input_again(); }
  void finish_backward(const Tensor& x) const {
    if (!is_clipped()) parts_.front().linear.finish_backward(x);
  }

 private:
  struct Part {
    Linear linear;
    std::span<const float> bounds;  // see LinearWeights
    Tensor input;                   // after its clamp
    Tensor output;                  // before its clamp
  };

  bool is_clipped() const { return !parts_.front().bounds.empty(); }

  Device& device_;
  std::vector<Part> parts_;
};

}  // namespace burnish
