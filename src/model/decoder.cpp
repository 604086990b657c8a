#include "model/decoder.h"

namespace burnish {
namespace {

// The embedding may be sharded by vocabulary: each shard then looks up only its own tokens. In a dry run
// every token is 0, so the first shard takes them all, which is the worst case.
void embed(const Pass& pass, const Tensor& x) {
  Device& device = pass.device;
  const Weights& weights = pass.model.weights;
  const float scale = pass.model.spec.embedding_scale;
  std::vector<TokenId> tokens;
  weights.for_each_slice(Walk::kEmbedding, [&](const VocabularySlice& slice) {
    if (slice.matrix.rows == weights.spec.vocabulary)
      return device.run(op::Embed{slice.matrix, pass.batch.tokens, scale, x});
    if (slice.first == 0) {
      tokens = device.download<TokenId>(pass.batch.tokens);
      device.run(op::Zero{x});
    }
    std::vector<int32_t> rows;
    std::vector<TokenId> within;
    for (int32_t row = 0; row < std::ssize(tokens); ++row) {
      if (tokens[row] < slice.first || tokens[row] >= slice.first + slice.matrix.rows) continue;
      rows.push_back(row);
      within.push_back(static_cast<TokenId>(tokens[row] - slice.first));
    }
    if (rows.empty()) return;
    const auto scope = device.scope();
    const Tensor found = device.tensor(std::ssize(rows), x.columns);
    device.run(op::Embed{slice.matrix, device.copy_of(within), scale, found});
    device.run(op::ScatterRows{found, device.copy_of(rows), x});
  });
}

RoundedParameters round_parameters(Device& device, const Tensor& exact) {
  const RoundedParameters rounded(device, exact);
  rounded.refresh(device);
  return rounded;
}

// They lie side by side. Absent if it has none.
Tensor parameters_of(const LayerWeights& layer, const Adapter* adapter) {
  Tensor all{.rows = 1};
  for (const auto& entry : layer.linears) {
    const LinearAdapter* lora = adapter != nullptr ? adapter->find(entry.second.index) : nullptr;
    if (lora == nullptr) continue;
    all.address = all ? std::min(all.address, lora->downs.address) : lora->downs.address;
    for (const LoraPair& pair : lora->pairs) all.stride = all.columns += pair.down.size() + pair.up.size();
  }
  return all;
}

}  // namespace

Decoder::Decoder(const Pass& pass, Keep keep) : pass_(pass) {
  Device& device = pass.device;
  // A pass that saves memory has none for a copy of the whole adapter.
  if (pass.rounded != nullptr) {
    rounded_ = *pass.rounded;
  } else if (keep == Keep::kEverything) {
    rounded_ = round_parameters(device, pass.model.trained_values());
  }
  const ModelSpec& spec = pass.model.spec;
  const Weights& weights = pass.model.weights;
  const int64_t tokens = pass.batch.tokens.rows;
  for (size_t i = 0; i < spec.ropes.size(); ++i) {
    const Tensor& frequencies = weights.rope_frequencies[i];
    angles_.push_back(device.tensor(tokens, 2 * frequencies.columns));
    device.run(op::RotaryAngles{pass.batch.origins, frequencies, spec.ropes[i].long_after,
                                spec.ropes[i].scale, angles_[i]});
  }

  output_ = device.tensor(pass.batch.target_rows.rows, spec.hidden);
  Tensor x = device.tensor(tokens, spec.hidden);
  embed(pass, x);
  weights.begin(Walk::kForward);
  for (size_t layer = 0; layer < spec.layers.size(); ++layer) {
    // A layer reads all of x before it writes y, so y may be x wherever x need not be kept.
    const Tensor y = is_last(layer)                         ? output_
                     : keep == Keep::kNothing || pass.spill ? x
                                                            : device.tensor_like(x);
    if (pass.spill) device.run(op::Copy{x, spilled(layer)});
    if (keep == Keep::kEverything) {
      saved_.push_back(layer_forward(acquire(layer), x, y));
    } else {
      const auto scope = device.scope();
      layer_forward(acquire(layer), x, y);
    }
    if (pass.probe) pass.probe(layer, y);
    inputs_.push_back(x);
    x = y;
  }
}

LayerView Decoder::acquire(size_t layer) const {
  pass_.model.ranks().check_in();
  const LayerWeights& weights = pass_.model.weights.acquire(layer);
  return {pass_,
          layer,
          weights,
          rounded_ ? *rounded_ : round_parameters(pass_.device, parameters_of(weights, pass_.model.adapter)),
          angles_,
          pass_.batch.origins};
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
  const LayerSpec& spec = pass_.model.spec.layers[layer.index];
  const Tensor mixed = pass_.device.tensor_like(x);
  Backward mixer = run(spec.mixer, layer, x, mixed);
  if (!is_last(layer.index)) return {std::move(mixer), run(spec.feed_forward, layer, mixed, y)};

  // Tokens do not interact after the last mixer, so only the rows of the targets go on.
  const Tensor wanted = pass_.device.tensor_like(output_);
  pass_.device.run(op::GatherRows{mixed, pass_.batch.target_rows, wanted});
  return {std::move(mixer), run(spec.feed_forward, layer.with_rows(pass_.batch.target_origins), wanted, y)};
}

void Decoder::backward(const Tensor& d_output) const {
  Device& device = pass_.device;
  const Tensor gradient = device.tensor_like(inputs_.front());
  pass_.model.weights.begin(Walk::kBackward);
  for (size_t index = inputs_.size(); index-- > 0;) {
    const auto scope = device.scope();
    const LayerView layer = acquire(index);
    if (pass_.spill) device.run(op::Copy{spilled(index), inputs_[index]});
    const LayerBackward saved = saved_.empty() ? layer_forward(layer, inputs_[index], {}) : saved_[index];
    const Tensor& dy = is_last(index) ? d_output : gradient;
    saved.feed_forward(dy, dy);
    if (is_last(index)) {
      device.run(op::Zero{gradient});
      device.run(op::ScatterRows{d_output, pass_.batch.target_rows, gradient});
    }
    // The embedding is frozen, so the first layer's input needs no gradient.
    saved.mixer(gradient, index > 0 ? gradient : Tensor{});
  }
}

}  // namespace burnish
