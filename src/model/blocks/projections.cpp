#include "model/blocks/projections.h"

namespace burnish {

Projections::Projections(const LayerView& layer, std::span<const std::string_view> names)
    : device_(layer.pass.device) {
  for (const std::string_view name : names) {
    const LinearWeights& weights = layer.weights.linears.at(name);
    Part& part = parts_.emplace_back(Part{Linear(layer, name), weights.bounds});
    if (!is_clipped()) break;
    part.input = part.linear.operand(weights.matrices.front().columns);
    part.output = device_.operand(part.input.rows, weights.matrices.front().rows);
  }
}

void Projections::forward(const Tensor& x, const Tensor& addend, const Tensor& y) const {
  if (!is_clipped()) return parts_.front().linear.forward(x, addend, y);
  assert(y && !addend);  // a norm follows the branch
  for (int64_t first = 0; const auto& [linear, bounds, input, output] : parts_) {
    device_.run(op::Clamp{.x = x, .lowest = bounds[0], .highest = bounds[1], .y = input});
    linear.forward(input, {}, output);
    device_.run(op::Clamp{
        .x = output, .lowest = bounds[2], .highest = bounds[3], .y = y.slice_columns(first, output.columns)});
    first += output.columns;
  }
}

void Projections::backward(const Tensor& dy, const Tensor& dx) const {
  if (!is_clipped()) return parts_.front().linear.backward(dy, dx);
  for (int64_t first = 0; const auto& [linear, bounds, input, output] : parts_) {
    const auto scope = device_.scope();
    const Tensor d_output = linear.operand(output.columns);
    const Tensor d_input = dx ? device_.tensor_like(dx) : Tensor{};
    device_.run(
        op::Clamp{output, bounds[2], bounds[3], dy.slice_columns(first, output.columns), {}, d_output});
    linear.backward(d_output, d_input);
    linear.finish_backward(input);
    if (dx) device_.run(op::Clamp{input, bounds[0], bounds[1], d_input, first > 0 ? dx : Tensor{}, dx});
    first += output.columns;
  }
}

}  // namespace burnish
