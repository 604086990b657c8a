#pragma once

#include "model/pass.h"

namespace burnish {

// One Site of a layer: its frozen projections and their LoRA pairs, as one product.
//
// Under tp it holds a cut of them, and takes the matching columns of the adapter. A cut's `low` and the
// adapter's gradient stay partial: all that follows them is linear, so they need no exchange of their own.
class Linear {
 public:
  // `origins` describes the rows of the inputs to come.
  Linear(const LayerView& layer, Site site, const Tensor& origins);

  // Room for `low` = scale * dropout(x) down^T, which forward fills and backward needs. Absent without LoRA.
  Tensor make_low() const;

  // y = addend + x W^T + bias + low up. Without a y, only `low` is computed.
  void forward(const Tensor& x, const Tensor& low, const Tensor& addend, const Tensor& y) const;

  // The first half of the backward pass fills dx, which is optional, and turns `low` into d_low. Only the
  // second needs x, which the operation that takes dx can compute again on its way. Each adds to the
  // adapter's gradient.
  void backward(const Tensor& low, const Tensor& dy, const Tensor& dx) const;
  void down_backward(const Tensor& x, const Tensor& d_low) const;

 private:
  bool drops_inputs() const;
  void dropout(const LoraPair& pair, const Tensor& x, const Tensor& addend, const Tensor& y) const;
  Tensor columns_of(const Tensor& low, size_t pair) const;
  Tensor own_inputs(const Tensor& down) const;
  void add_gradient(const Tensor& parameters, const Tensor& thin, const Tensor& wide) const;
  void up_backward(const LoraPair& pair, const Tensor& up, const Tensor& low, const Tensor& dy) const;
  void input_backward(const Tensor& dy, const Tensor& d_low, const Tensor& downs, const Tensor& dx) const;

  const Pass& pass_;
  Device& device_;
  const LinearWeights& weights_;
  const LinearAdapter* lora_ = nullptr;
  Site site_;
  Tensor origins_;
  uint64_t dropout_key_;
};

}  // namespace burnish
