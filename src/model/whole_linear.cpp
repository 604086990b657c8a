#include "model/whole_linear.h"

namespace burnish {

std::optional<WholeLinear> WholeLinear::find(const Pass& pass, size_t linear, int64_t rows,
                                             const Tensor& starts) {
  const WholeMatrices* matrices =
      pass.model.adapter != nullptr ? pass.model.adapter->find_whole(linear) : nullptr;
  return matrices != nullptr ? std::optional(WholeLinear(pass, *matrices, rows, starts)) : std::nullopt;
}

WholeLinear::WholeLinear(const Pass& pass, const WholeMatrices& matrices, int64_t rows, const Tensor& starts)
    : pass_(pass),
      matrices_(matrices),
      starts_(starts),
      input_(pass.gradient.of(matrices.weight) ? pass.device.operand(rows, matrices.weight.columns)
                                               : Tensor{}) {}

// Calls visit(expert, weight, own), where own(tensor) is that tensor's rows of the expert. A dense Linear is
// one expert. The host must know the routing, which is why a pass with whole experts cannot be replayed.
void WholeLinear::for_each_expert(int64_t rows, const auto& visit) const {
  const std::vector<int32_t> starts =
      starts_ ? pass_.device.download<int32_t>(starts_) : std::vector<int32_t>{0, static_cast<int32_t>(rows)};
  const int64_t outputs = matrices_.weight.rows / (std::ssize(starts) - 1);
  for (int64_t expert = 0; expert + 1 < std::ssize(starts); ++expert) {
    const int64_t count = starts[expert + 1] - starts[expert];
    if (count == 0) continue;
    visit(expert, matrices_.weight.slice_rows(expert * outputs, outputs),
          [&](const Tensor& all) { return all ? all.slice_rows(starts[expert], count) : all; });
  }
}

void WholeLinear::forward(const Tensor& x, const Tensor& biases, const Tensor& addend,
                          const Tensor& y) const {
  Device& device = pass_.device;
  if (input_) device.run(op::Copy{x, input_});
  if (!y) return;
  for_each_expert(x.rows, [&](int64_t expert, const Tensor& weight, const auto& own) {
    device.run(
        op::Product{.a = own(x), .b = weight, .transpose_b = true, .addend = own(addend), .y = own(y)});
    if (biases) device.run(op::ScaleColumns{.x = own(y), .bias = biases.slice_rows(expert, 1), .y = own(y)});
  });
}

void WholeLinear::backward(const Tensor& dy, const Tensor& dx) const {
  for_each_expert(dy.rows, [&](int64_t /*expert*/, const Tensor& weight, const auto& own) {
    pass_.add_gradient(weight, own(dy), own(input_));
    if (dx) pass_.device.run(op::Product{.a = own(dy), .b = weight, .y = own(dx)});
  });
}

void WholeLinear::add_bias_gradient(const Tensor& dy, const Tensor& weights) const {
  if (!matrices_.biases) return;
  Device& device = pass_.device;
  const auto scope = device.scope();
  const Tensor rounded = weights ? device.operand(dy.rows, 1) : Tensor{};
  if (weights) device.run(op::Copy{weights, rounded});
  for_each_expert(dy.rows, [&](int64_t expert, const Tensor& /*weight*/, const auto& own) {
    const Tensor bias = matrices_.biases.slice_rows(expert, 1);
    weights ? pass_.add_gradient(bias, own(rounded), own(dy))
            : device.run(op::SumRows{.a = own(dy), .sums = pass_.gradient.of(bias)});
  });
}

}  // namespace burnish
