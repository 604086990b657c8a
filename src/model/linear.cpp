#include "model/linear.h"

#include <algorithm>
#include <utility>

namespace burnish {
namespace {

Tensor columns_in(const Tensor& tensor, Extent extent) {
  return tensor.slice_columns(extent.first, extent.count);
}

}  // namespace

Linear::Linear(const LayerView& layer, std::string_view name)
    : pass_(layer.pass),
      device_(pass_.device),
      weights_(layer.weights.linears.at(name)),
      rounded_(layer.rounded),
      lora_(pass_.model.adapter != nullptr ? pass_.model.adapter->find(weights_.index) : nullptr),
      origins_(layer.origins),
      takes_targets_(layer.rows),
      low_(lora_ != nullptr ? device_.operand(origins_.rows, lora_->downs.rows) : Tensor{}),
      whole_(WholeLinear::find(pass_, weights_.index, origins_.rows)) {
  if (lora_ == nullptr || !lora_->pairs.front().magnitudes) return;
  int64_t outputs = 0;
  for (const MatrixCut& cut : weights_.cuts) outputs += cut.outputs.count;
  directions_ = device_.operand(origins_.rows, round_up(outputs, 8)).slice_columns(0, outputs);
  if (!pass_.knows_row_norms) find_row_norms();
}

bool Linear::drops_inputs() const {
  return lora_ != nullptr && pass_.dropout && pass_.model.adapter->spec().dropout > 0;
}

// Nothing unless the pairs are alike, in rank and in scale.
std::optional<float> Linear::common_scale() const {
  const LoraPair& first = lora_->pairs.front();
  const auto is_alike = [&](const LoraPair& pair) {
    return pair.scale == first.scale && pair.rank() == first.rank();
  };
  return std::ranges::all_of(lora_->pairs, is_alike) ? std::optional(first.scale) : std::nullopt;
}

// Whether LoRA and the frozen product go to the backend as one operation. That needs one input and one scale
// for all the pairs, and a single cut for each.
bool Linear::joins_lora() const {
  return lora_ != nullptr && device_.backend().is_gpu() && low_.type != DType::kF32 && !drops_inputs() &&
         common_scale() &&
         std::ranges::adjacent_find(weights_.cuts, {}, &MatrixCut::projection) == weights_.cuts.end();
}

Tensor Linear::operand(int64_t columns) const {
  const int64_t spare = joins_lora() ? op::spare_columns(low_.columns) : 0;
  return device_.operand(origins_.rows, columns + spare).slice_columns(0, columns);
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
  int64_t first = 0;
  for (const LoraPair& earlier : std::span(lora_->pairs).first(pair)) first += earlier.rank();
  return low_.slice_columns(first, lora_->pairs[pair].rank());
}

// The columns of LoRA's A that match this rank's cut.
Tensor Linear::own_inputs(const Tensor& down) const { return columns_in(down, weights_.cuts.front().inputs); }

std::vector<op::MatmulPart> Linear::parts() const {
  std::vector<op::MatmulPart> parts;
  parts.reserve(weights_.matrices.size());
  for (size_t k = 0; k < weights_.matrices.size(); ++k) {
    op::MatmulPart& part = parts.emplace_back(op::MatmulPart{weights_.matrices[k], weights_.biases[k]});
    for (size_t i = 0; lora_ != nullptr && i < lora_->pairs.size(); ++i) {
      if (weights_.cuts[k].projection != lora_->pairs[i].projection) continue;
      part.low = low_of(i);
      part.up = columns_in(rounded_.of(lora_->pairs[i].up), weights_.cuts[k].outputs);
    }
  }
  return parts;
}

// Fills `low_`.
void Linear::lower(const Tensor& x) const {
  const auto project = [&](const Tensor& input, const Tensor& down, float scale, const Tensor& output) {
    device_.run(
        op::Product{.a = input, .b = down_operand(down), .transpose_b = true, .scale = scale, .y = output});
  };
  if (!drops_inputs() && common_scale()) return project(x, lora_->downs, *common_scale(), low_);
  const auto scope = device_.scope();
  const Tensor input = drops_inputs() ? device_.tensor_like(x) : x;
  for (size_t i = 0; i < lora_->pairs.size(); ++i) {
    if (drops_inputs()) dropout(lora_->pairs[i], x, {}, input);
    project(input, lora_->pairs[i].down, lora_->pairs[i].scale, low_of(i));
  }
}

void Linear::multiply(const Tensor& x, std::span<const op::MatmulPart> parts, const Tensor& addend,
                      const Tensor& y) const {
  const bool joins = y && joins_lora();
  if (lora_ != nullptr && !joins) lower(x);
  if (!y) return;
  const op::Matmul wide{x, parts, addend, y};
  joins ? device_.run(op::LoraMatmul{wide, down_operand(lora_->downs), *common_scale(), low_})
        : device_.run(wide);
}

void Linear::forward(const Tensor& x, const Tensor& addend, const Tensor& y) const {
  if (whole_) return whole_->forward(x, whole_->biases(), addend, y);
  const Ranks& ranks = pass_.model.ranks();
  const bool is_partial = weights_.split_axis == Axis::kInputs;
  const Tensor own_addend = is_partial && ranks.part() > 0 ? Tensor{} : addend;
  directions_ ? decomposed_forward(x, own_addend, y) : multiply(x, parts(), own_addend, y);
  if (y && y.rows > 0) add_mixed(x, y);
  if (y && is_partial) ranks.sum_parts(y);
}

// The base's product has served all the rows at once, and each adapter adds its term to its own.
void Linear::add_mixed(const Tensor& x, const Tensor& y) const {
  const auto scope = device_.scope();
  std::vector<op::Product> downs;
  std::vector<op::Product> ups;
  for (const AdapterRows& own : pass_.mixed) {
    const LinearAdapter* lora = own.adapter->find(weights_.index);
    const Extent rows = takes_targets_ ? own.targets : own.rows;
    if (lora == nullptr || rows.count == 0) continue;
    const Tensor low = device_.operand(rows.count, lora->downs.rows);
    downs.push_back({.a = x.slice_rows(rows.first, rows.count),
                     .b = own_inputs(lora->downs),
                     .transpose_b = true,
                     .y = low});
    for (int64_t first = 0; const LoraPair& pair : lora->pairs) {
      for_each_cut(pair, y.slice_rows(rows.first, rows.count), [&](Extent outputs, const Tensor& part) {
        ups.push_back({.a = low.slice_columns(first, pair.rank()),
                       .b = columns_in(pair.up, outputs),
                       .scale = pair.scale,
                       .addend = part,
                       .y = part});
      });
      first += pair.rank();
    }
  }
  if (downs.empty()) return;
  device_.run(op::ProductGroup{downs});
  device_.run(op::ProductGroup{ups});
}

void Linear::for_each_cut(const LoraPair& pair, const Tensor& dy,
                          const std::function<void(Extent outputs, const Tensor& dy_part)>& visit) const {
  for (int64_t first = 0; const MatrixCut& cut : weights_.cuts) {
    if (cut.projection == pair.projection) visit(cut.outputs, dy.slice_columns(first, cut.outputs.count));
    first += cut.outputs.count;
  }
}

// Replaces `low_` with the gradient of dropout(x) down^T, which is a sum over the cuts of a fused projection.
void Linear::low_backward(const Tensor& dy) const {
  for (size_t i = 0; i < lora_->pairs.size(); ++i) {
    Tensor so_far;
    for_each_cut(lora_->pairs[i], dy, [&](Extent outputs, const Tensor& dy_part) {
      device_.run(op::Product{.a = dy_part,
                              .b = columns_in(rounded_.of(lora_->pairs[i].up), outputs),
                              .transpose_b = true,
                              .scale = lora_->pairs[i].scale,
                              .addend = std::exchange(so_far, low_of(i)),
                              .y = low_of(i)});
    });
  }
}

void Linear::input_backward(const Tensor& dy, const Tensor& dx) const {
  op::MatmulBackward wide{.dy = dy, .weights = weights_.matrices, .dx = dx};
  if (low_ && !drops_inputs()) {
    wide.d_low = low_;
    wide.down = down_operand(lora_->downs);
  }
  joins_lora() ? device_.run(op::LoraMatmulBackward{wide, parts(), *common_scale()}) : device_.run(wide);
  if (!drops_inputs()) return;
  const auto scope = device_.scope();
  const Tensor d_dropped = device_.tensor_like(dx);
  for (size_t i = 0; i < lora_->pairs.size(); ++i) {
    device_.run(op::Product{.a = low_of(i), .b = down_operand(lora_->pairs[i].down), .y = d_dropped});
    dropout(lora_->pairs[i], d_dropped, dx, dx);
  }
}

void Linear::backward(const Tensor& dy, const Tensor& dx) const {
  if (!whole_) return directions_ ? decomposed_backward(dy, dx) : multiply_backward(dy, dx);
  whole_->add_bias_gradient(dy);
  whole_->backward(dy, dx);
}

void Linear::multiply_backward(const Tensor& dy, const Tensor& dx) const {
  if (lora_ != nullptr) {
    for (size_t i = 0; i < lora_->pairs.size(); ++i) {
      for_each_cut(lora_->pairs[i], dy, [&](Extent outputs, const Tensor& dy_part) {
        pass_.add_gradient(columns_in(lora_->pairs[i].up, outputs), low_of(i), dy_part);
      });
    }
    if (!dx || !joins_lora()) low_backward(dy);
  }
  if (!dx) return;
  input_backward(dy, dx);
  if (weights_.split_axis == Axis::kOutputs) pass_.model.ranks().sum_parts(dx);
}

void Linear::forward_transposed(const Tensor& x, const Tensor& y) const {
  if (lora_ != nullptr && !joins_lora()) low_backward(x);
  input_backward(x, y);
}

void Linear::backward_transposed(const Tensor& x, const Tensor& dy, const Tensor& dx) const {
  forward(dy, {}, dx);
  backward(x, {});
  finish_backward(dy);
}

void Linear::finish_backward(const Tensor& x) const {
  if (lora_ == nullptr) return;
  if (!drops_inputs()) return pass_.add_gradient(own_inputs(lora_->downs), low_, x);
  const auto scope = device_.scope();
  const Tensor dropped = device_.tensor_like(x);
  for (size_t i = 0; i < lora_->pairs.size(); ++i) {
    dropout(lora_->pairs[i], x, {}, dropped);
    pass_.add_gradient(own_inputs(lora_->pairs[i].down), low_of(i), dropped);
  }
}

}  // namespace burnish
