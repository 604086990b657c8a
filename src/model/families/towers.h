#pragma once

// What the readers of vision towers share.

#include "model/vision/spec.h"

namespace burnish {

// The layers of a tower, from its vision_config. A family changes what differs, and then calls `finish`.
struct TowerLayout {
  struct Defaults {
    int64_t width;
    int64_t mlp_width;
    int64_t layers;
    int64_t heads;
    int64_t patch_size;
    const char* layers_key = "num_hidden_layers";
    const char* heads_key = "num_attention_heads";
    const char* activation_key = "hidden_act";
  };

  // It starts as a ViT: LayerNorm before each branch, biases, an MLP without a gate, and no RoPE.
  TowerLayout(const JsonFields& fields, const Defaults& defaults);

  // Half of each head's frequencies follow one axis, and the rest the other.
  void add_axial_rope(double usual_theta, PositionAxis first, PositionAxis second);
  // The first projector follows the last layer.
  VisionSpec finish();

  JsonFields config;
  VisionSpec vision;
  AttentionSpec attention;
  MlpSpec mlp;
  int64_t layers;
};

// Gives `text` the tower that `read` finds in the whole config. Text needs none, so a fault in that is kept
// for when an image comes.
using TowerReader = VisionSpec (*)(const JsonFields& config, ModelSpec& text);
ModelSpec with_tower(ModelSpec text, const JsonFields& config, TowerReader read);

VisionSpec read_smolvlm_tower(const JsonFields& config, ModelSpec& text);
VisionSpec read_gemma3_tower(const JsonFields& config, ModelSpec& text);
VisionSpec read_gemma4_tower(const JsonFields& config, ModelSpec& text);
VisionSpec read_qwen_tower(const JsonFields& config, ModelSpec& text);

}  // namespace burnish
