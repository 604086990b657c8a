#include "model/vision/tower.h"

namespace burnish {
namespace {

Pass pass_of_patches(const Pass& decoder, const ImageRun& run, const Batch& patches) {
  Device& device = decoder.device;
  return {.device = device,
          .model = {decoder.model.spec.vision->blocks, decoder.model.weights, decoder.model.adapter},
          .batch = {.origins = device.copy_of(patches.origins), .segments = device.copy_of(patches.segments)},
          .dropout = decoder.dropout ? std::optional(decoder.dropout->fork(run.first)) : std::nullopt,
          .gradient = decoder.gradient,
          .mlp_tile = decoder.mlp_tile,
          .table_rows = {}};
}

}  // namespace

Tower::Tower(const Pass& decoder, const ImageRun& run, int32_t example, const Pixels* pixels, Keep keep,
             const Tensor& features)
    : vision_(*decoder.model.weights.vision),
      spec_(*vision_.spec),
      grid_(vision_, run),
      pass_(pass_of_patches(decoder, run, grid_.batch(example))),
      first_index_(decoder.model.spec.layers.size()),
      links_{.lent = std::vector<LentKeys>(first_index_ + spec_.patch_stage())},
      patch_projection_(stage(spec_.patch_stage()), spec_.patches.projection),
      patches_(patch_projection_.operand(spec_.patches.values())) {
  Device& device = pass_.device;
  for (const RopeTable& rope : vision_.ropes)
    links_.angles.push_back(rope.angles(device, pass_.batch.origins));
  Tensor x = device.tensor(grid_.size(), spec_.blocks.hidden);
  grid_.upload(device, pixels, patches_, x);
  patch_projection_.forward(patches_, x, x);

  // What is not kept for the backward pass is made in a scope of its own.
  const auto run_step = [&](bool is_kept, const auto& step) {
    if (is_kept) return step();
    const auto scope = device.scope();
    step();
  };
  for (size_t layer = 0; layer < spec_.blocks.layers.size(); ++layer) {
    const Tensor y = keep == Keep::kNothing ? x : device.tensor_like(x);
    run_step(keep == Keep::kEverything, [&] { saved_.push_back(layer_forward(layer, x, y)); });
    inputs_.push_back(std::exchange(x, y));
    for (size_t i = 0; i < spec_.projectors.size(); ++i) {
      if (spec_.projectors[i].after_layer != layer) continue;
      run_step(keep != Keep::kNothing, [&] {
        const LayerView of_tokens = stage(spec_.projector_stage(i)).tile(0, run.tokens());
        projectors_.try_emplace(i, vision_, spec_.projectors[i], of_tokens, x, share_of(i, features));
      });
    }
  }
  if (keep != Keep::kEverything) saved_.clear();
}

LayerView Tower::stage(size_t index) const {
  const LayerWeights& weights = vision_.stages[index];
  return {pass_, first_index_ + index, weights, round_layer(pass_, weights), links_, pass_.batch.origins};
}

Tensor Tower::share_of(size_t projector, const Tensor& features) const {
  const int64_t width = features.columns / std::ssize(spec_.projectors);
  return features.slice_columns(static_cast<int64_t>(projector) * width, width);
}

Tower::LayerBackward Tower::layer_forward(size_t layer, const Tensor& x, const Tensor& y) const {
  pass_.model.ranks().check_in();
  const LayerView view = stage(layer);
  const Tensor mixed = pass_.device.tensor_like(x);
  return {spec_.blocks.attention(layer).forward(view, x, mixed),
          spec_.blocks.mlp(layer)->forward(view, mixed, y)};
}

void Tower::backward(const Tensor& d_features) const {
  Device& device = pass_.device;
  const Tensor gradient = device.tensor_like(inputs_.front());
  device.run(op::Zero{gradient});
  for (size_t layer = inputs_.size(); layer-- > 0;) {
    for (const auto& [index, projector] : projectors_) {
      if (spec_.projectors[index].after_layer == layer)
        projector.backward(share_of(index, d_features), gradient);
    }
    const auto scope = device.scope();
    const LayerBackward saved = saved_.empty() ? layer_forward(layer, inputs_[layer], {}) : saved_[layer];
    saved.mlp(gradient, gradient);
    saved.attention(gradient, gradient);
  }
  if (!patch_projection_.needs_input_again()) return;
  const Tensor d_patches = patch_projection_.operand(gradient.columns);
  device.run(op::Copy{gradient, d_patches});
  patch_projection_.backward(d_patches, {});
  patch_projection_.finish_backward(patches_);
}

}  // namespace burnish
