#include "model/linear.h"

#include <utility>

namespace burnish {
namespace {

Tensor columns_in(const Tensor& tensor, Extent extent) {
  return tensor.slice_columns(extent.first, extent.count);
}

// A Linear's LoRA parameters in the operand type, within the caller's scope. They are contiguous, so one
// kernel launch rounds them all. Decoding's kernel reads the fp32 parameters, and needs no copy.
class LoraOperands {
 public:
  LoraOperands(const Pass& pass, const LinearAdapter& lora) : first_(lora.downs.address) {
    if (pass.device.backend().operand_type() == DType::kF32 || !pass.cache.empty()) return;
    int64_t count = lora.downs.size();
    for (const LoraPair& pair : lora.pairs) count += pair.up.size();
    rounded_ = pass.device.operand(1, count);
    pass.device.run(op::Copy{{first_, DType::kF32, 1, count, count}, rounded_});
  }

  Tensor operator()(const Tensor& whole) const {
    return rounded_ ? rounded_.view((whole.address - first_) / sizeof(float), whole.rows, whole.columns)
                    : whole;
  }

 private:
  uintptr_t first_;
  Tensor rounded_;
};

}  // namespace

Linear::Linear(const LayerView& layer, std::string_view name)
    : pass_(layer.pass),
      device_(pass_.device),
      weights_(layer.weights.linears.at(name)),
      lora_(pass_.model.adapter != nullptr ? pass_.model.adapter->find(weights_.index) : nullptr),
      origins_(layer.origins),
      low_(lora_ != nullptr ? device_.operand(origins_.rows, lora_->downs.rows) : Tensor{}) {}

bool Linear::drops_inputs() const {
  return lora_ != nullptr && pass_.dropout && pass_.model.adapter->spec().dropout > 0;
}

// As in PEFT, each projection has a mask of its own.
void Linear::dropout(const LoraPair& pair, const Tensor& x, const Tensor& addend, const Tensor& y) const {
  device_.run(op::Dropout{.x = x,
                          .origins = origins_,
                          .random = pass_.dropout->fork(weights_.index).fork(pair.projection),
                          .probability = static_cast<float>(pass_.model.adapter->spec().dropout),
                          .addend = addend,
                          .y = y,
                          .first_column = static_cast<uint32_t>(weights_.cuts.front().inputs.first)});
}

Tensor Linear::low_of(size_t pair) const {
  const int64_t rank = pass_.model.adapter->spec().rank;
  return low_.slice_columns(pair * rank, rank);
}

// The columns of LoRA's A that match this rank's cut.
Tensor Linear::own_inputs(const Tensor& down) const { return columns_in(down, weights_.cuts.front().inputs); }

void Linear::forward(const Tensor& x, const Tensor& addend, const Tensor& y) const {
  std::vector<op::MatmulPart> parts;
  parts.reserve(weights_.matrices.size());
  for (size_t i = 0; i < weights_.matrices.size(); ++i)
    parts.push_back({weights_.matrices[i], weights_.biases[i]});
  const auto outer_scope = device_.scope();
  if (lora_ != nullptr) {
    const LoraOperands operand(pass_, *lora_);
    const auto scope = device_.scope();
    const float scale = pass_.model.adapter->spec().scale();
    const auto lower = [&](const Tensor& input, const Tensor& down, const Tensor& output) {
      device_.run(op::Product{
          .a = input, .b = own_inputs(operand(down)), .transpose_b = true, .scale = scale, .y = output});
    };
    const Tensor dropped = drops_inputs() ? device_.tensor_like(x) : Tensor{};
    if (!dropped) lower(x, lora_->downs, low_);
    for (size_t i = 0; i < lora_->pairs.size(); ++i) {
      const LoraPair& pair = lora_->pairs[i];
      for (size_t k = 0; k < parts.size(); ++k) {
        if (weights_.cuts[k].projection != pair.projection) continue;
        parts[k].low = low_of(i);
        parts[k].up = columns_in(operand(pair.up), weights_.cuts[k].outputs);
      }
      if (!dropped) continue;
      dropout(pair, x, {}, dropped);
      lower(dropped, pair.down, low_of(i));
    }
  }
  if (!y) return;
  const Ranks& ranks = pass_.model.ranks();
  const bool is_partial = weights_.split_axis == Axis::kInputs;
  device_.run(op::Matmul{.x = x,
                         .parts = parts,
                         .addend = is_partial && ranks.part() > 0 ? Tensor{} : addend,
                         .y = y,
                         .is_decoding = !pass_.cache.empty()});
  if (is_partial) ranks.sum_parts(y);
}

// Adds thin^T wide to the gradient of `parameters`, if they are trained.
void Linear::add_gradient(const Tensor& parameters, const Tensor& thin, const Tensor& wide) const {
  if (const Tensor gradient = pass_.gradient.of(parameters))
    device_.run(op::Product{.a = thin, .transpose_a = true, .b = wide, .addend = gradient, .y = gradient});
}

// Adds to the gradient of the pair's B. Then it replaces `low` with the gradient of dropout(x) down^T, which
// is a sum over the cuts of a fused projection.
void Linear::up_backward(const LoraPair& pair, const Tensor& up, const Tensor& low, const Tensor& dy) const {
  const auto for_each_cut = [&](const auto& visit) {
    for (int64_t first = 0; const MatrixCut& cut : weights_.cuts) {
      if (cut.projection == pair.projection) visit(cut.outputs, dy.slice_columns(first, cut.outputs.count));
      first += cut.outputs.count;
    }
  };
  for_each_cut([&](Extent outputs, const Tensor& dy_part) {
    add_gradient(columns_in(pair.up, outputs), low, dy_part);
  });
  Tensor so_far;
  for_each_cut([&](Extent outputs, const Tensor& dy_part) {
    device_.run(op::Product{.a = dy_part,
                            .b = columns_in(up, outputs),
                            .transpose_b = true,
                            .scale = pass_.model.adapter->spec().scale(),
                            .addend = std::exchange(so_far, low),
                            .y = low});
  });
}

void Linear::input_backward(const Tensor& dy, const Tensor& downs, const Tensor& dx) const {
  if (low_ && !drops_inputs()) {
    return device_.run(op::MatmulBackward{
        .dy = dy, .weights = weights_.matrices, .d_low = low_, .down = own_inputs(downs), .dx = dx});
  }
  device_.run(op::MatmulBackward{.dy = dy, .weights = weights_.matrices, .dx = dx});
  if (!low_) return;
  const int64_t rank = pass_.model.adapter->spec().rank;
  const Tensor d_dropped = device_.tensor_like(dx);
  for (size_t i = 0; i < lora_->pairs.size(); ++i) {
    device_.run(
        op::Product{.a = low_of(i), .b = own_inputs(downs.slice_rows(i * rank, rank)), .y = d_dropped});
    dropout(lora_->pairs[i], d_dropped, dx, dx);
  }
}

void Linear::backward(const Tensor& dy, const Tensor& dx) const {
  const auto scope = device_.scope();
  Tensor downs;
  if (lora_ != nullptr) {
    const LoraOperands operand(pass_, *lora_);
    downs = operand(lora_->downs);
    for (size_t i = 0; i < lora_->pairs.size(); ++i)
      up_backward(lora_->pairs[i], operand(lora_->pairs[i].up), low_of(i), dy);
  }
  if (!dx) return;
  input_backward(dy, downs, dx);
  if (weights_.split_axis == Axis::kOutputs) pass_.model.ranks().sum_parts(dx);
}

void Linear::finish_backward(const Tensor& x) const {
  if (lora_ == nullptr) return;
  if (!drops_inputs()) return add_gradient(own_inputs(lora_->downs), low_, x);
  const auto scope = device_.scope();
  const Tensor dropped = device_.tensor_like(x);
  for (size_t i = 0; i < lora_->pairs.size(); ++i) {
    dropout(lora_->pairs[i], x, {}, dropped);
    add_gradient(own_inputs(lora_->pairs[i].down), low_of(i), dropped);
  }
}

}  // namespace burnish
