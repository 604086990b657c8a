// SigLIP, the tower of SmolVLM and of Gemma 3: a ViT on tiles of one size, with a learned position for each
// patch.

#include "model/families/towers.h"

namespace burnish {
namespace {

TowerLayout read_siglip(const JsonFields& config, const TowerLayout::Defaults& defaults) {
  TowerLayout tower(config.section("vision_config"), defaults);
  tower.attention.branch.input_norm = "layer_norm1";
  tower.attention.branch.input_norm_bias = "layer_norm1.bias";
  tower.attention.branch.output_projection = "self_attn.out_proj";
  tower.mlp.branch.input_norm = "layer_norm2";
  tower.mlp.branch.input_norm_bias = "layer_norm2.bias";
  tower.mlp.branch.input_projections = {"mlp.fc1"};
  tower.mlp.branch.output_projection = "mlp.fc2";
  const auto edge =
      static_cast<int32_t>(tower.config.size("image_size", 224, tower.vision.patches.size, 4096));
  tower.vision.positions.side = edge / tower.vision.patches.size;
  tower.vision.processor.sizing = FixedSize{{edge, edge}};
  return tower;
}

}  // namespace

VisionSpec read_smolvlm_tower(const JsonFields& config, ModelSpec& /*text*/) {
  constexpr int32_t kTilesAlongEdge = 4;
  TowerLayout tower = read_siglip(config, {1152, 3072, 12, 16, 32});
  VisionSpec& vision = tower.vision;
  vision.layer_scope = "vision_model.encoder.layers.";
  vision.patches.projection = "vision_model.embeddings.patch_embedding";
  vision.positions.table = "vision_model.embeddings.position_embedding.weight";
  vision.merge = config.size("scale_factor", 2, 1, 64);
  if (vision.positions.side % vision.merge != 0)
    config.refuse("scale_factor",
                  fmt::format("it must divide the {} patches along a tile", vision.positions.side));
  vision.projectors = {{.patch_norm = "vision_model.post_layernorm",
                        .patch_norm_bias = "vision_model.post_layernorm.bias",
                        .projection = "connector.modality_projection.proj"}};

  const int32_t edge = std::get<FixedSize>(vision.processor.sizing).size.width;
  vision.processor = {.sizing = TileGrid{kTilesAlongEdge * edge, edge},
                      .filter = Resampling::kLanczos,
                      .placeholder_id = static_cast<TokenId>(config.size("image_token_id", 128257, 0))};
  vision.spell_tokens = [](ImageProcessor& processor, const VisionSpec::Spelling& /*spell*/) {
    processor.after = "<fake_token_around_image>";
    processor.before = processor.after + "<global-img>";
  };
  vision.gguf = {
      "idefics3", {{vision.projectors[0].projection, "mm.model.fc"}}, GgufProjector::InOllama::kSees};
  return tower.finish();
}

VisionSpec read_gemma3_tower(const JsonFields& config, ModelSpec& text) {
  TowerLayout tower = read_siglip(config, {768, 3072, 12, 12, 16});
  VisionSpec& vision = tower.vision;
  vision.layer_scope = "vision_tower.encoder.layers.";
  vision.patches.projection = "vision_tower.embeddings.patch_embedding";
  vision.positions.table = "vision_tower.embeddings.position_embedding.weight";
  const int64_t tokens = config.size("mm_tokens_per_image", 256);
  vision.merge = vision.positions.side / std::llround(std::sqrt(tokens));
  if (tokens * vision.merge * vision.merge != vision.positions.side * vision.positions.side)
    config.refuse("mm_tokens_per_image", "each token must stand for a square of the tower's patches");
  vision.projectors = {{.patch_norm = "vision_tower.post_layernorm",
                        .patch_norm_bias = "vision_tower.post_layernorm.bias",
                        .averages = true,
                        .norm = "multi_modal_projector.mm_soft_emb_norm",
                        .norm_offset = 1,
                        .projection = "multi_modal_projector.mm_input_projection_weight",
                        .is_transposed = true}};

  const auto token = [&](const std::string& name, int64_t usual) {
    return static_cast<TokenId>(
        config.size(name + "_token_index", config.size(name + "_token_id", usual, 0), 0));
  };
  vision.processor.filter = Resampling::kBilinear;
  vision.processor.placeholder_id = token("image", 262144);
  vision.spell_tokens = [start = token("boi", 255999), end = token("eoi", 256000)](
                            ImageProcessor& processor, const VisionSpec::Spelling& spell) {
    processor.marker = processor.part = spell(start);
    processor.before = "\n\n" + spell(start);
    processor.after = spell(end) + "\n\n";
  };
  vision.gguf = {"gemma3",
                 {{vision.projectors[0].norm, "mm.soft_emb_norm"},
                  {vision.projectors[0].projection, "mm.input_projection"}}};
  for (LayerSpec& layer : text.layers) std::get<AttentionSpec>(layer.mixer).is_two_way = true;
  return tower.finish();
}

}  // namespace burnish
