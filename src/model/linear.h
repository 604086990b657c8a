#pragma once

#include "model/whole_linear.h"

namespace burnish {

// Projections that share an input, run as one product: frozen ones with their LoRA pairs, or whole ones.
//
// Under tensor parallelism it holds a cut of the projections, and takes the matching columns of the adapter.
// A cut's `low_` and the adapter's gradient stay partial sums: all that follows them is linear, so they need
// no exchange of their own.
class Linear {
 public:
  // `name` is that of its first projection. It takes room for `low_` from the current arena scope.
  Linear(const LayerView& layer, std::string_view name);

  // Room for forward's x or backward's dy, which must come from here: the backend may want spare columns
  // after each row.
  Tensor operand(int64_t columns) const;

  // y = addend + x W^T + bias + low_ up. Without a y, only `low_` is computed.
  void forward(const Tensor& x, const Tensor& addend, const Tensor& y) const;

  // The backward pass has two halves. The first fills dx, which is optional, and adds to the gradient of
  // LoRA's B. The second adds to the gradient of A. Only the second needs x, so the operation that consumes
  // dx can compute x again on its way.
  void backward(const Tensor& dy, const Tensor& dx) const;
  bool needs_input_again() const { return lora_ != nullptr; }
  void finish_backward(const Tensor& x) const;

  // y = x W, for a matrix that is stored as [inputs, outputs]. Here x and dy change places with forward's y
  // and x, and the gradients of LoRA are the same.
  void forward_transposed(const Tensor& x, const Tensor& y) const;
  void backward_transposed(const Tensor& x, const Tensor& dy, const Tensor& dx) const;

 private:
  bool drops_inputs() const;
  bool joins_lora() const;
  std::optional<float> common_scale() const;
  void dropout(const LoraPair& pair, const Tensor& x, const Tensor& addend, const Tensor& y) const;
  Tensor low_of(size_t pair) const;
  Tensor own_inputs(const Tensor& down) const;
  Tensor down_operand(const Tensor& down) const { return own_inputs(rounded_.of(down)); }
  std::vector<op::MatmulPart> parts() const;
  void lower(const Tensor& x) const;
  void for_each_cut(const LoraPair& pair, const Tensor& dy,
                    const std::function<void(Extent outputs, const Tensor& dy_part)>& visit) const;
  void low_backward(const Tensor& dy) const;
  void input_backward(const Tensor& dy, const Tensor& dx) const;
  void multiply(const Tensor& x, std::span<const op::MatmulPart> parts, const Tensor& addend,
                const Tensor& y) const;
  void multiply_backward(const Tensor& dy, const Tensor& dx) const;
  void add_mixed(const Tensor& x, const Tensor& y) const;

  // DoRA's part, in linear_dora.cpp.
  void for_each_part(const auto& visit) const;
  void find_row_norms() const;
  void decomposed_forward(const Tensor& x, const Tensor& addend, const Tensor& y) const;
  void decomposed_backward(const Tensor& dy, const Tensor& dx) const;

  const Pass& pass_;
  Device& device_;
  const LinearWeights& weights_;
  RoundedParameters rounded_;
  const LinearAdapter* lora_;  // null if no projection is adapted
  Tensor origins_;
  bool takes_targets_;  // and not all of the batch's rows
  // [rows, the pairs' ranks], or absent without LoRA. The forward pass saves scale * dropout(x) down^T here,
  // and the first half of the backward pass replaces it with the gradient of dropout(x) down^T.
  Tensor low_;
  Tensor directions_;  // in DoRA: the product, before it is scaled to the magnitudes
  std::optional<WholeLinear> whole_;
};

}  // namespace burnish
