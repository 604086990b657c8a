// DoRA: y = bias + magnitudes / norms * (x W^T + LoRA), where the norms are those of the rows of W with LoRA
// merged in. As in PEFT, no gradient goes through them.

#include "model/linear.h"

namespace burnish {

// Calls visit(cut's index, its pair or null, own, of_pair). own(tensor) is the cut's columns of a result, and
// of_pair(tensor) those of one of the pair's tensors.
void Linear::for_each_part(const auto& visit) const {
  for (int64_t first = 0, index = 0; const MatrixCut& cut : weights_.cuts) {
    const auto found = std::ranges::find(lora_->pairs, cut.projection, &LoraPair::projection);
    visit(
        index++, found != lora_->pairs.end() ? &*found : nullptr,
        [&](const Tensor& all) { return all ? all.slice_columns(first, cut.outputs.count) : all; },
        [&](const Tensor& whole) { return whole.slice_columns(cut.outputs.first, cut.outputs.count); });
    first += cut.outputs.count;
  }
}

// The merged matrix is never made. With A = down and B = up^T, a row's squared norm is
//   |W|^2 + 2 scale B . (A W^T + scale / 2 A A^T B^T),
// and what stands in the brackets is LoRA's own product, for the rows of A as inputs.
void Linear::find_row_norms() const {
  for_each_part([&](size_t cut, const LoraPair* pair, const auto& /*own*/, const auto& of_pair) {
    if (pair == nullptr) return;
    const auto scope = device_.scope();
    const Tensor down = down_operand(pair->down);
    const op::MatmulPart part{.weight = weights_.matrices[cut],
                              .low = device_.operand(down.rows, down.rows),
                              .up = of_pair(rounded_.of(pair->up))};
    const Tensor products = device_.tensor(down.rows, part.weight.rows);
    device_.run(
        op::Product{.a = down, .b = down, .transpose_b = true, .scale = pair->scale / 2, .y = part.low});
    device_.run(op::Matmul{.x = down, .parts = {&part, 1}, .y = products});
    if (weights_.split_axis == Axis::kInputs) pass_.model.ranks().sum_parts(products);
    device_.run(op::Copy{of_pair(pair->base_squares), of_pair(pair->squares)});
    device_.run(op::SumRows{products, of_pair(pair->up), 2 * pair->scale, of_pair(pair->squares)});
  });
}

void Linear::decomposed_forward(const Tensor& x, const Tensor& addend, const Tensor& y) const {
  std::vector<op::MatmulPart> unbiased = parts();
  for (op::MatmulPart& part : unbiased) part.bias = {};
  multiply(x, unbiased, {}, directions_);
  if (!y) return;
  for_each_part([&](size_t cut, const LoraPair* pair, const auto& own, const auto& of_pair) {
    device_.run(op::ScaleColumns{own(directions_), pair != nullptr ? of_pair(pair->magnitudes) : Tensor{},
                                 pair != nullptr ? of_pair(pair->squares) : Tensor{}, weights_.biases[cut],
                                 own(addend), own(y)});
  });
}

void Linear::decomposed_backward(const Tensor& dy, const Tensor& dx) const {
  const auto scope = device_.scope();
  const Tensor d_directions = operand(round_up(dy.columns, 8)).slice_columns(0, dy.columns);
  const Tensor sums = device_.tensor(1, dy.columns);
  device_.run(op::Zero{sums});
  device_.run(op::SumRows{dy, directions_, 1, sums});
  for_each_part([&](size_t /*cut*/, const LoraPair* pair, const auto& own, const auto& of_pair) {
    if (pair == nullptr) return device_.run(op::Copy{own(dy), own(d_directions)});
    const Tensor squares = of_pair(pair->squares);
    const Tensor gradient = pass_.gradient.of(of_pair(pair->magnitudes));
    device_.run(op::ScaleColumns{.x = own(sums), .squares = squares, .addend = gradient, .y = gradient});
    device_.run(op::ScaleColumns{
        .x = own(dy), .factors = of_pair(pair->magnitudes), .squares = squares, .y = own(d_directions)});
  });
  multiply_backward(d_directions, dx);
}

}  // namespace burnish
