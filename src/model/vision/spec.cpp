#include "model/vision/spec.h"

#include "base/strings.h"

namespace burnish {
namespace {

void list_patches(const VisionSpec& vision, ParameterLister& list) {
  const PatchSpec& patches = vision.patches;
  const PositionSpec& positions = vision.positions;
  const int64_t width = vision.blocks.hidden;
  Shape shape = {width, Pixels::kChannels, patches.frames, patches.size, patches.size};
  std::erase(shape, 0);
  list.add_matrix(patches.projection, "", patches.is_convolution ? shape : Shape{width, patches.values()},
                  patches.is_convolution)
      .may_adapt = !patches.is_convolution;
  const bool is_by_axis = positions.kind == PositionSpec::Kind::kByAxis;
  list.add_vector(
          positions.table,
          is_by_axis ? Shape{2, positions.side, width} : Shape{positions.side * positions.side, width}, {{}},
          Axis::kNone)
      .role = Parameter::Role::kInputTable;
}

void list_projector(const VisionSpec& vision, const ProjectorSpec& projector, int64_t outputs,
                    ParameterLister& list) {
  const int64_t width = vision.blocks.hidden * (projector.averages ? 1 : vision.merge * vision.merge);
  const bool has_biases = !projector.hidden_layer.empty();
  list.add_norm(projector.patch_norm, "", vision.blocks.hidden, projector.patch_norm_bias);
  if (!projector.mean.empty()) {
    list.add_vector(projector.mean, {width}, {{}}, Axis::kNone).factor = -1;
    list.add_vector(projector.scale, {width}, {{}}, Axis::kNone);
  }
  list.add_norm(projector.norm, "", width, projector.norm_bias);
  if (projector.norm_offset != 0) list.table.back().offset = projector.norm_offset;
  if (has_biases) list.add_matrix(projector.hidden_layer, "", {width, width}, true);
  Parameter& last = list.add_matrix(projector.projection, "", {outputs, width}, has_biases);
  if (!projector.is_transposed) return;
  last.shape = {width, outputs};
  last.name = last.stored_name = list.spec.module_prefix + last.module;
  last.is_bare = true;
}

// What each of Transformers' image processors calls its sizes.
struct SizingReader {
  static constexpr int64_t kLongestEdge = 4096;

  void operator()(const FixedSize& rule) const {
    if (size.size("height", rule.size.height) != rule.size.height ||
        size.size("width", rule.size.width) != rule.size.width)
      config.refuse("size",
                    fmt::format("the model's tower takes {} x {}", rule.size.height, rule.size.width));
    if (config.flag("do_pan_and_scan", false))
      config.refuse("do_pan_and_scan", "it is not supported. Set it to false");
  }

  void operator()(TileGrid& rule) const {
    rule.longest_edge =
        static_cast<int32_t>(std::min(kLongestEdge, size.size("longest_edge", rule.longest_edge)));
    rule.splits = config.flag("do_image_splitting", true);
    if (config.section("max_image_size").size("longest_edge", rule.tile_edge) != rule.tile_edge)
      config.refuse("max_image_size", fmt::format("the model's tower takes tiles of {}", rule.tile_edge));
  }

  void operator()(AreaRange& rule) const {
    const int64_t token = int64_t{side} * side;
    rule.most = config.size("max_pixels", size.size("longest_edge", rule.most, token), token);
    rule.least = std::min(rule.most, config.size("min_pixels", size.size("shortest_edge", rule.least)));
  }

  void operator()(TokenBudget& rule) const {
    rule.tokens = config.size("max_soft_tokens", rule.tokens, 1, 1 << 14);
  }

  const JsonFields& config;
  JsonFields size;
  int32_t side;
};

// One number stands for all three channels.
double of_channel(const JsonFields& config, const std::string& key, size_t channel) {
  const Json values = config.has(key) ? config.raw(key) : Json(0.5);
  const Json& value = values.is_array() && values.size() == Pixels::kChannels ? values[channel] : values;
  if (!value.is_number()) config.refuse(key, "expected three numbers");
  return value;
}

}  // namespace

ParameterTable list_tower_parameters(const ModelSpec& model) {
  if (!model.vision) return {};
  const VisionSpec& vision = *model.vision;
  ParameterLister list{.spec = vision.blocks, .clips = vision.clips};
  list.linears = std::ranges::max(list_parameters(model), {}, &Parameter::linear).linear + 1;
  for (list.layer = 0; list.layer < std::ssize(vision.blocks.layers); ++list.layer) {
    list.scope = fmt::format("{}{}.", vision.layer_scope, list.layer);
    vision.blocks.layers[list.layer].for_each_block([&](const auto& block) { block.list_parameters(list); });
  }
  list.clips = false;
  list.scope.clear();
  list_patches(vision, list);
  for (const ProjectorSpec& projector : vision.projectors) {
    ++list.layer;
    list.scope = projector.scope;
    list_projector(vision, projector, model.hidden, list);
  }
  // A tower is small, and whole on every rank. It loses more by NF4 than a decoder does.
  for (Parameter& parameter : list.table) {
    parameter.is_of_tower = true;
    parameter.may_quantize = false;
    parameter.split_axis = Axis::kNone;
    parameter.stored_type = model.storage.type;
  }
  return std::move(list.table);
}

std::string tower_name(std::string_view stored_name) {
  for (const std::string_view prefix : {"base_model.model.", "model."}) {
    if (stored_name.starts_with(prefix)) stored_name.remove_prefix(prefix.size());
  }
  return replace_all(stored_name, "vision_tower.vision_model.", "vision_tower.");
}

ImageProcessor read_image_processor(const VisionSpec& vision, const JsonFields& config) {
  ImageProcessor processor = vision.processor;
  processor.token_side = vision.patches.size * vision.merge;
  if (!config.flag("do_resize", true))
    config.refuse("do_resize", "images are always resized. Set it to true");
  for (const auto& [key, own] : {std::pair{"patch_size", vision.patches.size},
                                 {"merge_size", vision.merge},
                                 {"pooling_kernel_size", vision.merge}}) {
    if (config.size(key, own) != own) config.refuse(key, fmt::format("the model's config.json has {}", own));
  }
  std::visit(SizingReader{config, config.section("size"), processor.token_side}, processor.sizing);
  processor.filter =
      static_cast<Resampling>(config.size("resample", static_cast<int>(processor.filter), 1, 3));
  const double rescaling = config.flag("do_rescale", true) ? config.positive("rescale_factor", 1.0 / 255) : 1;
  const bool normalizes = config.flag("do_normalize", vision.patches.gain == 1);
  for (size_t channel = 0; channel < Pixels::kChannels; ++channel) {
    const double deviation = normalizes ? of_channel(config, "image_std", channel) : 1;
    if (deviation == 0) config.refuse("image_std", "expected numbers other than 0");
    processor.scales[channel] = static_cast<float>(rescaling / deviation);
    processor.offsets[channel] =
        static_cast<float>(normalizes ? -of_channel(config, "image_mean", channel) / deviation : 0);
  }
  return processor;
}

}  // namespace burnish
