#include "model/pass.h"

#include "model/vision/spec.h"
#include "model/whole_table.h"

namespace burnish {

WeightShards& Model::shards() const {
  return adapter != nullptr && trained().shards() != nullptr ? *trained().shards() : weights.shards();
}

const LayerWeights& Model::acquire(size_t layer) const {
  shards().advance();
  return weights.layer(layer);
}

DeviceBatch Model::upload(Device& device, const Batch& batch) const {
  return upload_batch(device, batch, spec.vision ? spec.vision->filler : 0);
}

// A layer's pairs lie side by side.
RoundedParameters round_layer(const Pass& pass, const LayerWeights& layer) {
  Tensor all{.rows = 1};
  const auto add = [&](size_t linear) {
    const LinearAdapter* lora = pass.model.adapter != nullptr ? pass.model.adapter->find(linear) : nullptr;
    if (lora == nullptr) return;
    all.address = all ? std::min(all.address, lora->downs.address) : lora->downs.address;
    for (const LoraPair& pair : lora->pairs) all.stride = all.columns += pair.down.size() + pair.up.size();
  };
  for (const auto& entry : layer.linears) add(entry.second.index);
  for (const auto& entry : layer.experts) add(entry.second.index);
  const RoundedParameters rounded(pass.device, all);
  rounded.refresh(pass.device);
  return rounded;
}

std::vector<Json> Model::pool(const Json& own) const {
  finish_walks();
  std::vector<Json> all = ranks().gather(ranks().part() == 0 ? own : Json());
  std::vector<Json> pooled;
  for (size_t rank = 0; rank < all.size(); rank += ranks().mesh().tp) pooled.push_back(std::move(all[rank]));
  return pooled;
}

Tensor Model::look_up_inputs(Device& device, const Tensor& tokens) const {
  const WholeParameter* table = adapter != nullptr ? adapter->find_whole(0, InputTableSpec::kName) : nullptr;
  if (table == nullptr) return weights.look_up(device, tokens);
  const Tensor rows = device.tensor(tokens.rows, table->values.columns);
  gather_table_rows(device, trained(), table->values, Walk::kInputs, tokens, rows);
  return rows;
}

VectorView::VectorView(const Pass& pass, size_t layer, std::string_view name, const Tensor& base)
    : values(base), pass_(&pass) {
  const WholeParameter* whole =
      pass.model.adapter != nullptr ? pass.model.adapter->find_whole(layer, name) : nullptr;
  if (whole == nullptr) return;
  values = whole->values;
  gradient = pass.gradient.of(values);
  factor_ = whole->parameter.factor;
  const float offset = whole->parameter.offset;
  if (factor_ == 1 && offset == 0) return;
  assert(offset == 0 || (offset == 1 && factor_ == 1));
  values = pass.device.tensor_like(values);
  pass.device.run(op::Scale{whole->values, factor_,
                            offset == 0 ? Tensor{} : pass.model.weights.ones.slice_columns(0, values.columns),
                            values});
}

void VectorView::add_sum(const Tensor& a, const Tensor& b) const {
  if (gradient) pass_->device.run(op::SumRows{a, b, factor_, gradient});
}

void VectorView::add_from_host(const std::vector<float>& terms) const {
  if (!gradient) return;
  const auto scope = pass_->device.scope();
  add_sum(pass_->device.copy_of(terms).view(0, 1, gradient.columns));
}

void VectorView::add_norm_gradient(const Tensor& x, float epsilon, const Tensor& dy) const {
  if (!gradient) return;
  Device& device = pass_->device;
  const auto scope = device.scope();
  const Tensor unweighted = device.operand(x.rows, x.columns);
  device.run(
      op::Norm{x, pass_->model.weights.ones.slice_columns(0, values.columns), epsilon, {}, unweighted});
  add_sum(unweighted, dy);
}

void VectorView::norm_backward(const Tensor& x, float epsilon, const Tensor& dy, const Tensor& addend,
                               const Tensor& dx, const Tensor& y) const {
  add_norm_gradient(x, epsilon, dy);
  pass_->device.run(op::NormBackward{x, values, epsilon, dy, addend, dx, y, bias});
}

}  // namespace burnish
