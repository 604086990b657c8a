#include "export/gguf_projector.h"

#include <cmath>

#include "model/vision/spec.h"

namespace burnish {
namespace {

// Where the names in a tower's layer differ from those in a decoder's.
std::string_view part_in_layer(const Parameter& weight) {
  static const std::map<std::string_view, std::string_view> kRenamed = {
      {"attn_norm", "ln1"},
      {"ffn_norm", "ln2"},
      {"attn_output", "attn_out"},
      {"post_attention_norm", "attn_post_norm"},
      {"post_ffw_norm", "ffn_post_norm"}};
  const std::string_view part = weight.sections.size() > 1 ? "attn_qkv" : weight.sections.front().gguf_name;
  return kRenamed.contains(part) ? kRenamed.at(part) : part;
}

std::string part_in_projector(const VisionSpec& vision, size_t index, std::string_view name) {
  const ProjectorSpec& projector = vision.projectors[index];
  if (index > 0) {
    return fmt::format("v.deepstack.{}.{}", projector.after_layer,
                       name == projector.hidden_layer ? "fc1"
                       : name == projector.projection ? "fc2"
                                                      : "norm");
  }
  return name == projector.patch_norm || name == projector.patch_norm_bias ? "v.post_ln"
                                                                           : vision.gguf.names.at(name);
}

std::string name_in_tower(const VisionSpec& vision, const Parameter& weight) {
  const size_t stage = weight.layer;
  std::string part = stage < vision.patch_stage() ? fmt::format("v.blk.{}.{}", stage, part_in_layer(weight))
                     : stage > vision.patch_stage()
                         ? part_in_projector(vision, stage - vision.projector_stage(0), weight.local_name)
                     : weight.local_name == vision.positions.table ? "v.position_embd"
                                                                   : "v.patch_embd";
  if (part.starts_with("v.std_")) return part;
  const bool keeps_suffix = weight.shape.empty() || weight.name.ends_with(".bias");
  return part + (keeps_suffix ? weight.name.substr(weight.name.rfind('.')) : ".weight");
}

// A convolution of [width, channel, row, column] for one of the frames.
GgufTensor patch_convolution(const MergedModel& model, const Parameter& weight, int32_t frame) {
  const PatchSpec& patches = model.spec.vision->patches;
  const auto write = [&model, &weight, &patches, frame](const ByteSink& sink) {
    const MergedWeight source(model, weight);
    const int64_t area = int64_t{patches.size} * patches.size;
    std::vector<float> stored(weight.inputs());
    std::vector<float> values(Pixels::kChannels * area);
    for (int64_t row = 0; row < weight.outputs(); ++row) {
      source.read(row * weight.inputs(), stored);
      for (int64_t i = 0; i < std::ssize(values); ++i) {
        const int64_t channel = i / area;
        values[i] =
            stored[patches.is_convolution ? (channel * std::max(1, patches.frames) + frame) * area + i % area
                                          : i % area * Pixels::kChannels + channel];
      }
      sink(std::as_bytes(std::span(values)));
    }
  };
  return {frame == 0 ? "v.patch_embd.weight" : fmt::format("v.patch_embd.weight.{}", frame),
          GgmlType::kF32,
          {weight.outputs(), Pixels::kChannels, patches.size, patches.size},
          write};
}

void add_tower_weight(const Encoder& encoder, const Parameter& weight, GgmlType matrix_type, GgufFile& file) {
  const VisionSpec& vision = *encoder.model.spec.vision;
  const std::string name = name_in_tower(vision, weight);
  if (name == "v.patch_embd.weight") {
    for (int32_t frame = 0; frame < std::max(1, vision.patches.frames); ++frame)
      file.tensors.push_back(patch_convolution(encoder.model, weight, frame));
  } else if (weight.shape.empty()) {  // a bound on activations, which may be infinite
    file.tensors.push_back({name, GgmlType::kF32, {1}, [&encoder, &weight](const ByteSink& sink) {
                              const std::vector<float> bound =
                                  encoder.model.checkpoint->tensor(weight).read_floats();
                              sink(std::as_bytes(std::span(bound)));
                            }});
  } else {
    const GgmlType type = weight.may_adapt ? matrix_type : GgmlType::kF32;
    file.tensors.push_back({name, type, weight.shape, [&encoder, &weight, type](const ByteSink& sink) {
                              encoder.write(weight, type, sink, {.offset = weight.offset});
                            }});
  }
}

void describe_tower(const ModelSpec& model, GgufMetadata& keys) {
  const VisionSpec& vision = *model.vision;
  const auto& attention = std::get<AttentionSpec>(vision.blocks.layers.front().mixer);
  const auto& mlp = std::get<MlpSpec>(vision.blocks.layers.front().feed_forward);
  keys.add_text("general.architecture", "clip");
  keys.add_text("general.type", "mmproj");
  keys.add_flag("clip.has_vision_encoder", true);
  keys.add_text("clip.projector_type", vision.gguf.type);
  keys.add_flag(mlp.activation == op::Activation::kSilu ? "clip.use_silu" : "clip.use_gelu", true);
  keys.add_count("clip.vision.patch_size", vision.patches.size);
  keys.add_count("clip.vision.embedding_length", vision.blocks.hidden);
  keys.add_count("clip.vision.feed_forward_length", mlp.width);
  keys.add_count("clip.vision.projection_dim", model.hidden);
  keys.add_count("clip.vision.block_count", vision.blocks.layers.size());
  keys.add_count("clip.vision.attention.head_count", attention.heads);
  keys.add_count("clip.vision.attention.head_count_kv", attention.key_heads);
  keys.add_number("clip.vision.attention.layer_norm_epsilon", vision.blocks.norm_epsilon);
  keys.add_count("clip.vision.projector.scale_factor", vision.merge);
  keys.add_count("clip.vision.spatial_merge_size", vision.merge);
  std::vector<bool> is_deep(vision.blocks.layers.size());
  for (const ProjectorSpec& projector : std::span(vision.projectors).subspan(1))
    is_deep[projector.after_layer] = true;
  keys.add_flags("clip.vision.is_deepstack_layers", is_deep);
}

void describe_processor(const VisionSpec& vision, const ImageProcessor& processor, GgufMetadata& keys) {
  constexpr int32_t kUnusedEdge = 224;  // the key must be there, though nothing reads it
  const Tiling largest = processor.largest_tiling();
  keys.add_count("clip.vision.image_size", vision.positions.kind == PositionSpec::Kind::kByAxis ? kUnusedEdge
                                           : vision.positions.kind == PositionSpec::Kind::kNearest
                                               ? largest.tile().width
                                               : vision.positions.side * vision.patches.size);
  if (const auto* grid = std::get_if<TileGrid>(&processor.sizing))
    keys.add_count("clip.vision.preproc_image_size", grid->splits ? grid->longest_edge : grid->tile_edge);
  if (const auto* range = std::get_if<AreaRange>(&processor.sizing)) {
    keys.add_count("clip.vision.image_min_pixels", range->least);
    keys.add_count("clip.vision.image_max_pixels", range->most);
  }
  // llama.cpp computes (byte / 255 - mean) / deviation.
  std::array<float, Pixels::kChannels> means{};
  std::array<float, Pixels::kChannels> deviations{};
  for (size_t channel = 0; channel < Pixels::kChannels; ++channel) {
    deviations[channel] = 1 / (255 * processor.scales[channel]);
    means[channel] = -processor.offsets[channel] * deviations[channel];
  }
  keys.add_numbers("clip.vision.image_mean", means);
  keys.add_numbers("clip.vision.image_std", deviations);
}

}  // namespace

GgufFile gguf_of_tower(const Encoder& encoder, const ImageProcessor& processor, GgmlType type) {
  const MergedModel& model = encoder.model;
  GgufFile file;
  describe_tower(model.spec, file.metadata);
  describe_processor(*model.spec.vision, processor, file.metadata);
  for (const Parameter& weight : model.weights) {
    if (weight.is_of_tower) add_tower_weight(encoder, weight, type, file);
  }
  return file;
}

}  // namespace burnish
