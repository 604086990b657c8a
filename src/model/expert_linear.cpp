#include "model/expert_linear.h"

namespace burnish {
namespace {

const LoraPair* find_pair(const Adapter* adapter, size_t index) {
  const LinearAdapter* found = adapter != nullptr ? adapter->find(index) : nullptr;
  return found != nullptr ? &found->pairs.front() : nullptr;
}

}  // namespace

ExpertLinear::ExpertLinear(const LayerView& layer, std::string_view name, const op::Choices& choices)
    : pass_(layer.pass),
      device_(pass_.device),
      weights_(layer.weights.experts.at(name)),
      rounded_(layer.rounded),
      lora_(find_pair(pass_.model.adapter, weights_.index)),
      starts_(choices.starts),
      low_(lora_ != nullptr ? device_.operand(choices.weights.rows, lora_->rank()) : Tensor{}),
      whole_(WholeLinear::find(pass_, weights_.index, choices.weights.rows, starts_)) {}

Tensor ExpertLinear::own_inputs(const Tensor& down) const {
  const Extent inputs = weights_.cuts.front().inputs;
  return down.slice_columns(inputs.first, inputs.count);
}

// The columns of LoRA's B that match this rank's cuts, side by side. If they lie apart, that is a copy in the
// current arena scope.
Tensor ExpertLinear::own_outputs(const Tensor& up) const {
  const Extent first = weights_.cuts.front().outputs;
  const Extent last = weights_.cuts.back().outputs;
  const int64_t width = first.count * std::ssize(weights_.cuts);
  if (last.first + last.count - first.first == width) return up.slice_columns(first.first, width);
  const Tensor joined = device_.operand(up.rows, width);
  device_.run(op::CopyHeads{up.slice_columns(first.first, up.columns - first.first), last.first - first.first,
                            std::ssize(weights_.cuts), first.count, first.count, joined});
  return joined;
}

void ExpertLinear::forward(const Tensor& x, const Tensor& biases, const Tensor& y) const {
  if (whole_) return whole_->forward(x, biases, {}, y);
  if (lora_ != nullptr)
    device_.run(op::ExpertLower{x, starts_, own_inputs(rounded_.of(lora_->down)), lora_->scale, low_});
  if (!y) return;
  const auto scope = device_.scope();
  const Tensor up = lora_ != nullptr ? own_outputs(rounded_.of(lora_->up)) : Tensor{};
  device_.run(op::ExpertMatmul{x, starts_, weights_.stacks, biases, low_, up, y});
}

// Adds low_^T wide to the gradient of `parameters`, if they are trained.
void ExpertLinear::add_gradient(const Tensor& parameters, const Tensor& wide) const {
  if (const Tensor gradient = pass_.gradient.of(parameters))
    device_.run(op::ExpertGradient{low_, wide, starts_, gradient});
}

void ExpertLinear::backward(const Tensor& dy, const Tensor& dx) const {
  if (whole_) return whole_->backward(dy, dx);
  if (lora_ == nullptr)
    return device_.run(op::ExpertMatmulBackward{dy, starts_, weights_.stacks, {}, {}, dx});
  const auto scope = device_.scope();
  for (int64_t first = 0; const MatrixCut& cut : weights_.cuts) {
    add_gradient(lora_->up.slice_columns(cut.outputs.first, cut.outputs.count),
                 dy.slice_columns(first, cut.outputs.count));
    first += cut.outputs.count;
  }
  device_.run(op::ExpertLower{dy, starts_, own_outputs(rounded_.of(lora_->up)), lora_->scale, low_});
  device_.run(
      op::ExpertMatmulBackward{dy, starts_, weights_.stacks, low_, own_inputs(rounded_.of(lora_->down)), dx});
}

void ExpertLinear::finish_backward(const Tensor& x) const {
  if (lora_ != nullptr) add_gradient(own_inputs(lora_->down), x);
}

}  // namespace burnish
