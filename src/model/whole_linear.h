#pragma once

#include "model/pass.h"

namespace burnish {

// A Linear's or an ExpertLinear's projections, where the adapter has them whole. The products read the fp32
// values themselves, so there is no second copy to keep up to date.
class WholeLinear {
 public:
  // Of a Linear by its index, if it is whole. `starts` are those of the experts' rows, and absent without
  // experts. In training, it takes room for its input from the current arena scope.
  static std::optional<WholeLinear> find(const Pass& pass, size_t linear, int64_t rows,
                                         const Tensor& starts = {});

  const Tensor& biases() const { return matrices_.biases; }

  // y = addend + x W^T + biases, of which each term but the product is optional. Without a y, it only saves
  // x.
  void forward(const Tensor& x, const Tensor& biases, const Tensor& addend, const Tensor& y) const;
  // Adds to the gradient of W, and fills dx, which is optional.
  void backward(const Tensor& dy, const Tensor& dx) const;
  // Adds the rows of dy, each times its optional weight, to the gradient of any biases.
  void add_bias_gradient(const Tensor& dy, const Tensor& weights = {}) const;

 private:
  WholeLinear(const Pass& pass, const WholeMatrices& matrices, int64_t rows, const Tensor& starts);
  void for_each_expert(int64_t rows, const auto& visit) const;

  const Pass& pass_;
  WholeMatrices matrices_;
  Tensor starts_;
  Tensor input_;
};

}  // namespace burnish
