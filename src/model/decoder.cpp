#include "model/decoder.h"

#include "model/embedding.h"

namespace burnish {

Decoder::Decoder(const Pass& pass, Keep keep) : pass_(pass), images_(pass, keep) {
  Device& device = pass.device;
  // A pass that saves memory has none for a copy of the whole adapter.
  if (pass.rounded != nullptr) {
    rounded_ = *pass.rounded;
  } else if (keep == Keep::kEverything) {
    rounded_.emplace(device, pass.model.pair_parameters()).refresh(device);
  }
  const ModelSpec& spec = pass.model.spec;
  const int64_t tokens = pass.batch.tokens.rows;
  link_layers(keep);

  output_ = device.tensor(pass.batch.target_rows.rows, spec.hidden);
  Tensor x = device.tensor(tokens, spec.hidden);
  embed(pass, x);
  if (pass.noise_alpha > 0)
    device.run(op::AddNoise{pass.batch.origins, pass.dropout->fork(~0), pass.noise_alpha, x});
  images_.embed(x);
  pass.model.shards().begin(Walk::kForward);
  for (size_t layer = 0; layer < spec.layers.size(); ++layer) {
    // A layer reads all of x before it writes y, so y may be x wherever x need not be kept.
    const Tensor y = narrows_at(layer)                      ? output_
                     : keep == Keep::kNothing || pass.spill ? x
                                                            : device.tensor_like(x);
    if (pass.spill) device.run(op::Copy{x, spilled(layer)});
    const auto run = [&] {
      const LayerView view = acquire(layer);
      if (layer == 0 && spec.input_table) spec.input_table->forward(view, x, links_.inputs);
      return layer_forward(view, x, y);
    };
    if (keep == Keep::kEverything) {
      saved_.push_back(run());
    } else {
      const auto scope = device.scope();
      run();
    }
    images_.add_after(layer, y);
    if (pass.probe) pass.probe(layer, y);
    inputs_.push_back(x);
    x = y;
  }
  if (!narrows_at(spec.layers.size() - 1)) device.run(op::GatherRows{x, pass.batch.target_rows, output_});
}

void Decoder::link_layers(Keep keep) {
  Device& device = pass_.device;
  const ModelSpec& spec = pass_.model.spec;
  const int64_t tokens = pass_.batch.tokens.rows;
  for (const RopeTable& rope : pass_.model.weights.ropes)
    links_.angles.push_back(rope.angles(device, pass_.batch.origins));

  links_.lent.resize(spec.layers.size());
  for (const LayerSpec& layer : spec.layers) {
    const AttentionSpec* attention = std::get_if<AttentionSpec>(&layer.mixer);
    if (attention == nullptr || !attention->keys_from || !pass_.cache.empty()) continue;
    LentKeys& lent = links_.lent[*attention->keys_from];
    if (lent.keys) continue;
    lent = {device.operand(tokens, attention->key_width()), device.operand(tokens, attention->key_width())};
    if (keep == Keep::kNothing) continue;
    lent.gradient = device.tensor(tokens, 2 * attention->key_width());
    device.run(op::Zero{lent.gradient});
  }
  if (!spec.input_table) return;
  links_.inputs = device.tensor_like(pass_.table_rows);
  if (keep == Keep::kNothing || !InputTableSpec::is_trained(pass_.model.adapter)) return;
  links_.d_inputs = device.tensor_like(links_.inputs);
  device.run(op::Zero{links_.d_inputs});
}

LayerView Decoder::acquire(size_t layer) const {
  pass_.model.ranks().check_in();
  const LayerWeights& weights = pass_.model.acquire(layer);
  return {
      pass_, layer, weights, rounded_ ? *rounded_ : round_layer(pass_, weights), links_, pass_.batch.origins};
}

Tensor Decoder::spilled(size_t layer) const {
  const int64_t tokens = pass_.batch.tokens.rows;
  return pass_.spill.slice_rows(layer * tokens, tokens);
}

Decoder::LayerBackward Decoder::layer_forward(const LayerView& layer, const Tensor& x,
                                              const Tensor& y) const {
  const auto run = [](const auto& block, const LayerView& view, const Tensor& input, const Tensor& output) {
    return std::visit([&](const auto& chosen) { return chosen.forward(view, input, output); }, block);
  };
  Device& device = pass_.device;
  const LayerSpec& spec = pass_.model.spec.layers[layer.index];
  Tensor mixed = device.tensor_like(x);
  LayerBackward backward{run(spec.mixer, layer, x, mixed)};

  const DeviceBatch& batch = pass_.batch;
  const LayerView rest =
      narrows_at(layer.index) ? layer.with_rows(batch.target_origins, batch.target_rows) : layer;
  if (rest.rows) {
    const Tensor all = std::exchange(mixed, device.tensor_like(output_));
    device.run(op::GatherRows{all, rest.rows, mixed});
  }
  const Tensor fed = spec.input ? device.tensor_like(mixed) : y;
  backward.feed_forward = run(spec.feed_forward, rest, mixed, fed);
  if (spec.input) backward.input = spec.input->forward(rest, fed, y);
  if (y && layer.weights.scalar != 1) device.run(op::Scale{y, layer.weights.scalar, {}, y});
  return backward;
}

void Decoder::backward(const Tensor& d_output) const {
  Device& device = pass_.device;
  const Tensor gradient = device.tensor_like(inputs_.front());
  const auto spread_over_all_rows = [&] {
    device.run(op::Zero{gradient});
    device.run(op::ScatterRows{d_output, pass_.batch.target_rows, gradient});
  };
  if (!narrows_at(inputs_.size() - 1)) spread_over_all_rows();
  // With LoRA alone, the first layer's input needs no gradient.
  const bool trains_embeddings = pass_.model.table(kEmbeddingTable) || images_.are_trained();
  const bool goes_to_the_start = trains_embeddings || !pass_.model.adapter->whole().empty();
  pass_.model.shards().begin(Walk::kBackward);
  for (size_t index = inputs_.size(); index-- > 0;) {
    const auto scope = device.scope();
    const LayerView layer = acquire(index);
    if (pass_.spill) device.run(op::Copy{spilled(index), inputs_[index]});
    const LayerBackward saved = saved_.empty() ? layer_forward(layer, inputs_[index], {}) : saved_[index];
    const Tensor& dy = narrows_at(index) ? d_output : gradient;
    images_.note_gradient(index, dy);
    if (layer.weights.scalar != 1) device.run(op::Scale{dy, layer.weights.scalar, {}, dy});
    if (saved.input) saved.input(dy, dy);
    saved.feed_forward(dy, dy);
    if (narrows_at(index)) spread_over_all_rows();
    saved.mixer(gradient, index > 0 || goes_to_the_start ? gradient : Tensor{});
    if (index == 0 && links_.d_inputs)
      InputTableSpec::backward(layer, inputs_[0], links_.d_inputs, trains_embeddings ? gradient : Tensor{});
  }
  images_.backward(gradient);
  embed_backward(pass_, gradient);
}

}  // namespace burnish
