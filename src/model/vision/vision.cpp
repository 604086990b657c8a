#include "model/vision/vision.h"

#include "model/weight_reader.h"

namespace burnish {
namespace {

// An operand that was clamped must equal its bound, since the backward pass tells by that.
float rounded_bound(float bound, DType type) {
  return type == DType::kBf16  ? from_bf16(to_bf16(bound))
         : type == DType::kF16 ? from_f16(to_f16(bound))
                               : bound;
}

}  // namespace

Vision::Vision(Device& device, const ModelSpec& model, const Checkpoint* checkpoint, int threads)
    : spec(model.vision),
      stages(spec->projector_stage(spec->projectors.size())),
      tiles(pictures_ahead(threads)) {
  using enum Parameter::Role;
  const ParameterTable table = checkpoint != nullptr ? checkpoint->tower() : list_tower_parameters(model);
  const bool reads = !device.is_dry_run();
  WeightReader reader(device, model, checkpoint, false, 1);
  // Matrices come first, so that those of a Linear lie side by side.
  std::map<size_t, LinearWeights*> linears;
  for (const Parameter& parameter : table) {
    if (parameter.role != kProjection) continue;
    if (parameter.projection == 0)
      linears[parameter.linear] = &stages[parameter.layer].linears[parameter.local_name];
    LinearWeights& linear = *linears[parameter.linear];
    const MatrixCut& cut = linear.cuts.emplace_back(cuts_of(parameter, 0, 1).front());
    linear.index = parameter.linear;
    linear.matrices.push_back(device.matrix(reader.describe(parameter, cut)));
    linear.biases.emplace_back();
    if (reads) reader.fill(parameter, cut, linear.matrices.back());
  }
  for (const Parameter& parameter : table) {
    LayerWeights& stage = stages[parameter.layer];
    const auto read_vector = [&] { return reader.read_vector(parameter, cuts_of(parameter, 0, 1)); };
    if (parameter.role == kBias) {
      linears[parameter.linear]->biases[parameter.projection] = read_vector();
    } else if (parameter.role == kNorm || parameter.role == kVector) {
      stage.vectors[parameter.local_name] = read_vector();
    } else if (parameter.role == kScalar) {
      const float bound = reads ? checkpoint->tensor(parameter).read_floats().front() : 0;
      stage.linears[parameter.local_name].bounds.push_back(rounded_bound(bound, device.operand_type()));
    } else if (parameter.role == kInputTable && reads) {
      positions_ = checkpoint->tensor(parameter);
    }
  }
  for (const RopeSpec& rope : spec->blocks.ropes) ropes.emplace_back(device, rope);
  ones = device.copy_of(std::vector<float>(spec->blocks.hidden, 1), MemoryUse::kWeights)
             .view(0, 1, spec->blocks.hidden);
}

FeatureCache* Vision::cache_for(const Model& model) {
  return cache && (model.adapter == nullptr || !model.adapter->tunes_tower()) ? &*cache : nullptr;
}

void Vision::expect(std::span<const PlacedImage> images, const Model& model) {
  const FeatureCache* kept = cache_for(model);
  for (const PlacedImage& image : images) {
    if (kept == nullptr || !kept->has(image.run)) tiles.expect(image.run.picture);
  }
}

std::span<const float> Vision::position_row(int64_t row) {
  const auto [entry, is_new] = position_rows_.try_emplace(row, spec->blocks.hidden);
  if (is_new) positions_->read_floats(row * spec->blocks.hidden, entry->second);
  return entry->second;
}

}  // namespace burnish
