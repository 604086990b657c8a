// The tower of Qwen3-VL and Qwen3.5: a ViT on an image of any shape, with RoPE by row and column.

#include "formats/gguf.h"
#include "model/families/towers.h"

namespace burnish {
namespace {

// Only the last one's norm comes before a token's patches are joined.
ProjectorSpec qwen_merger(std::string scope, std::optional<size_t> after_layer = std::nullopt) {
  ProjectorSpec merger{.scope = std::move(scope),
                       .hidden_layer = "linear_fc1",
                       .projection = "linear_fc2",
                       .after_layer = after_layer.value_or(0)};
  (after_layer ? merger.norm : merger.patch_norm) = "norm";
  (after_layer ? merger.norm_bias : merger.patch_norm_bias) = "norm.bias";
  return merger;
}

// The decoder's frequencies go to the three axes in turn, until rows and columns have their share.
void add_position_axes(const JsonFields& text_config, bool is_hybrid, RopeSpec& rope) {
  const JsonFields scaling =
      text_config.section(text_config.raw("rope_scaling").empty() ? "rope_parameters" : "rope_scaling");
  const std::vector<int64_t> shares = scaling.has("mrope_section") ? scaling.sizes("mrope_section", 0, 3)
                                      : is_hybrid                  ? std::vector<int64_t>{11, 11, 10}
                                                                   : std::vector<int64_t>{24, 20, 20};
  for (int64_t i = 0; i < std::ssize(rope.frequencies); ++i)
    rope.axes.push_back(i < 3 * shares[i % 3] ? static_cast<PositionAxis>(i % 3) : PositionAxis::kTime);
}

// llama.cpp has architectures of their own for Qwen3-VL's positions. It would not turn the slowest pairs,
// which are past the share of rows and columns, at all. So they too take turns, which is exact for text.
GgufArchitecture with_position_axes(const ModelSpec& text, size_t deep_projectors) {
  GgufArchitecture architecture = text.gguf;
  architecture.name = text.experts() != nullptr ? "qwen3vlmoe" : "qwen3vl";
  architecture.add_own_keys = [=, name = architecture.name,
                               pairs = text.ropes.front().axes.size()](GgufMetadata& metadata) {
    std::array<int32_t, 4> sections{};
    for (size_t pair = 0; pair < pairs; ++pair) ++sections[pair % 3];
    metadata.add_integers(fmt::format("{}.rope.dimension_sections", name), sections);
    metadata.add_count(fmt::format("{}.n_deepstack_layers", name), deep_projectors);
  };
  return architecture;
}

}  // namespace

VisionSpec read_qwen_tower(const JsonFields& config, ModelSpec& text) {
  const bool is_hybrid = config.text("model_type", "").starts_with("qwen3_5");
  TowerLayout tower(config.section("vision_config"), {1152, 4304, 27, 16, 16, "depth", "num_heads"});
  VisionSpec& vision = tower.vision;
  vision.layer_scope = "visual.blocks.";
  tower.attention.branch.input_norm = "norm1";
  tower.attention.branch.input_norm_bias = "norm1.bias";
  tower.attention.branch.input_projections = {"attn.qkv"};
  tower.attention.branch.output_projection = "attn.proj";
  tower.add_axial_rope(1e4, PositionAxis::kRow, PositionAxis::kColumn);
  tower.mlp.branch.input_norm = "norm2";
  tower.mlp.branch.input_norm_bias = "norm2.bias";
  tower.mlp.branch.input_projections = {"mlp.linear_fc1"};
  tower.mlp.branch.output_projection = "mlp.linear_fc2";

  vision.patches.projection = "visual.patch_embed.proj";
  vision.patches.frames = tower.config.size("temporal_patch_size", 2, 1, 16);
  vision.positions = {"visual.pos_embed.weight", PositionSpec::Kind::kInterpolated,
                      std::llround(std::sqrt(tower.config.size("num_position_embeddings", 2304)))};
  vision.merge = tower.config.size("spatial_merge_size", 2, 1, 64);
  vision.projectors = {qwen_merger("visual.merger.")};
  std::vector<int64_t> deep_layers = {8, 16, 24};
  if (tower.config.has("deepstack_visual_indexes"))
    deep_layers = tower.config.sizes("deepstack_visual_indexes", 0);
  for (size_t i = 0;
       !is_hybrid && i < std::min(deep_layers.size(), text.layers.size()) && deep_layers[i] < tower.layers;
       ++i)
    vision.projectors.push_back(
        qwen_merger(fmt::format("visual.deepstack_merger_list.{}.", i), deep_layers[i]));

  const auto token = [&](const char* key, int64_t usual, int64_t of_hybrid) {
    return static_cast<TokenId>(config.size(key, is_hybrid ? of_hybrid : usual, 0));
  };
  vision.processor = {.sizing = AreaRange{1 << 16, 1 << 24},
                      .placeholder_id = token("image_token_id", 151655, 248056)};
  vision.spell_tokens = [start = token("vision_start_token_id", 151652, 248053),
                         end = token("vision_end_token_id", 151653, 248054)](
                            ImageProcessor& processor, const VisionSpec::Spelling& spell) {
    processor.part = spell(start) + processor.placeholder + spell(end);
  };
  vision.gguf = {"qwen3vl_merger", {{"linear_fc1", "mm.0"}, {"linear_fc2", "mm.2"}}};
  add_position_axes(config.section("text_config"), is_hybrid, text.ropes.front());
  if (!is_hybrid) {
    vision.gguf.decoder = with_position_axes(text, vision.projectors.size() - 1);
    vision.gguf.in_ollama = GgufProjector::InOllama::kFails;
  }
  return tower.finish();
}

}  // namespace burnish
