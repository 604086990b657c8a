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

  // Adds to the adapter's gradient. dx is optional, and may be x.
  void backward(const Tensor& x, const Tensor& low, const Tensor& dy, const Tensor& dx) const;

 private:
  bool drops_inputs() const;
  void dropout(const LoraPair& pair, const Tensor& x, const Tensor& addend, const Tensor& y) const;
  Tensor columns_of(const Tensor& low, size_t pair) const;
  Tensor own_inputs(const Tensor& down) const;
  Tensor adapter_backward(const Tensor& x, const Tensor& low, const Tensor& dy) const;
  void input_backward(const Tensor& dy, const Tensor& d_low, const Tensor& dx) const;

  const Pass& pass_;
  Device& device_;
  const LinearWeights& weights_;
  const LinearAdapter* lora_ = nullptr;
  Site site_;
  Tensor origins_;
  uint64_t dropout_key_;
};

}  // namespace burnish
