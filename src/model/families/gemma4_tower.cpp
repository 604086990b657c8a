// Gemma 4's tower has the layers of its text model, and takes an image in its own shape.

#include "model/families/towers.h"

namespace burnish {

VisionSpec read_gemma4_tower(const JsonFields& config, ModelSpec& text) {
  TowerLayout tower(config.section("vision_config"), {.width = 768,
                                                      .mlp_width = 3072,
                                                      .layers = 16,
                                                      .heads = 12,
                                                      .patch_size = 16,
                                                      .activation_key = "hidden_activation"});
  VisionSpec& vision = tower.vision;
  AttentionSpec& attention = tower.attention;
  vision.layer_scope = "vision_tower.encoder.layers.";
  vision.blocks.norm_epsilon = tower.config.positive("rms_norm_eps", 1e-6);
  vision.clips = tower.config.flag("use_clipped_linears", false);
  attention.branch = {"input_layernorm",
                      {"self_attn.q_proj.linear", "self_attn.k_proj.linear", "self_attn.v_proj.linear"},
                      "self_attn.o_proj.linear",
                      "post_attention_layernorm"};
  attention.query_norm = "self_attn.q_norm";
  attention.key_norm = "self_attn.k_norm";
  attention.norms_values = true;
  attention.scale = 1;
  attention.head_size = tower.config.size("head_dim", 64, 4, op::kMaxHeadSize);
  attention.key_heads = tower.config.size("num_key_value_heads", 12);
  if (attention.heads % attention.key_heads != 0)
    tower.config.refuse("num_key_value_heads",
                        fmt::format("it must divide the {} attention heads", attention.heads));
  tower.add_axial_rope(100, PositionAxis::kColumn, PositionAxis::kRow);
  vision.blocks.ropes.front().parts = 2;
  tower.mlp.branch = {"pre_feedforward_layernorm",
                      {"mlp.gate_proj.linear", "mlp.up_proj.linear"},
                      "mlp.down_proj.linear",
                      "post_feedforward_layernorm"};
  tower.mlp.is_gated = true;

  vision.patches = {.size = vision.patches.size,
                    .projection = "vision_tower.patch_embedder.input_proj",
                    .is_convolution = false,
                    .gain = 2,
                    .shift = -1};
  vision.positions = {"vision_tower.patch_embedder.position_embedding_table", PositionSpec::Kind::kByAxis,
                      tower.config.size("position_embedding_size", 10240, 1, 1 << 20)};
  vision.merge = tower.config.size("pooling_kernel_size", 3, 1, 64);
  const bool standardizes = tower.config.flag("standardize", false);
  vision.projectors = {{.averages = true,
                        .gain = std::sqrt(static_cast<float>(vision.blocks.hidden)),
                        .mean = standardizes ? "vision_tower.std_bias" : "",
                        .scale = "vision_tower.std_scale",
                        .has_plain_norm = true,
                        .projection = "embed_vision.embedding_projection"}};

  const JsonFields of_text = config.section("text_config");
  const auto token = [&](const char* key, int64_t usual) {
    return static_cast<TokenId>(config.size(key, usual, 0));
  };
  vision.filler = of_text.size("pad_token_id", 0, 0, text.vocabulary - 1);
  vision.processor = {.sizing = TokenBudget{280}, .placeholder_id = token("image_token_id", 258880)};
  vision.spell_tokens = [start = token("boi_token_id", 255999), end = token("eoi_token_id", 258882)](
                            ImageProcessor& processor, const VisionSpec::Spelling& spell) {
    processor.before = spell(start);
    processor.after = spell(end);
  };
  const ProjectorSpec& projector = vision.projectors.front();
  vision.gguf = {"gemma4v",
                 {{projector.mean, "v.std_bias"},
                  {projector.scale, "v.std_scale"},
                  {projector.projection, "mm.input_projection"}}};
  for (LayerSpec& layer : text.layers) {
    auto& own = std::get<AttentionSpec>(layer.mixer);
    own.is_two_way =
        own.rope > 0 && of_text.raw("use_bidirectional_attention") == "vision";  // the sliding ones
  }
  return tower.finish();
}

}  // namespace burnish
