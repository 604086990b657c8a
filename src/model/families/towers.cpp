#include "model/families/towers.h"

#include "base/error.h"

namespace burnish {

TowerLayout::TowerLayout(const JsonFields& fields, const Defaults& defaults)
    : config(fields), layers(config.size(defaults.layers_key, defaults.layers, 1, 1024)) {
  vision.blocks.hidden = config.size("hidden_size", defaults.width, 1, 1 << 16);
  vision.blocks.norm_epsilon = config.positive("layer_norm_eps", 1e-6);
  vision.patches.size = config.size("patch_size", defaults.patch_size, 1, 256);
  attention.heads = attention.key_heads = config.size(defaults.heads_key, defaults.heads, 1, 1024);
  attention.head_size = config.size("head_dim", vision.blocks.hidden / attention.heads);
  if (attention.head_size < 2 || attention.head_size > op::kMaxHeadSize)
    config.refuse(defaults.heads_key, fmt::format("heads of 2 to {} are supported", op::kMaxHeadSize));
  attention.scale = 1 / std::sqrt(attention.head_size);
  attention.is_two_way = true;
  attention.rope.reset();
  mlp.width = config.size("intermediate_size", defaults.mlp_width, 1, 1 << 18);
  mlp.is_gated = false;
  const std::map<std::string, op::Activation> activations = {{"gelu_pytorch_tanh", op::Activation::kGeluTanh},
                                                             {"gelu", op::Activation::kGelu},
                                                             {"silu", op::Activation::kSilu}};
  const auto activation = activations.find(config.text(defaults.activation_key, "gelu_pytorch_tanh"));
  if (activation == activations.end())
    config.refuse(defaults.activation_key,
                  "this activation is not supported. Supported: gelu_pytorch_tanh, gelu, silu");
  mlp.activation = activation->second;
  for (BranchSpec* branch : {&attention.branch, &mlp.branch}) branch->input_bias = branch->output_bias = true;
}

void TowerLayout::add_axial_rope(double usual_theta, PositionAxis first, PositionAxis second) {
  if (attention.head_size % 4 != 0)
    config.refuse("hidden_size", "RoPE on two axes needs heads that 4 divides");
  RopeSpec& rope = vision.blocks.ropes.emplace_back();
  rope.theta = config.section("rope_parameters").positive("rope_theta", usual_theta);
  const int64_t pairs = attention.head_size / 4;
  for (const PositionAxis axis : {first, second}) {
    for (int64_t i = 0; i < pairs; ++i) {
      rope.frequencies.push_back(std::pow(rope.theta, -static_cast<double>(i) / static_cast<double>(pairs)));
      rope.axes.push_back(axis);
    }
  }
  rope.long_frequencies = rope.frequencies;
  attention.rope = 0;
}

VisionSpec TowerLayout::finish() {
  vision.blocks.layers.assign(layers, {attention, mlp});
  vision.projectors.front().after_layer = layers - 1;
  return std::move(vision);
}

ModelSpec with_tower(ModelSpec text, const JsonFields& config, TowerReader read) {
  try {
    if (!config.has("vision_config"))
      config.refuse("vision_config", "images need it. Use the model's original config.json");
    text.vision = std::make_shared<const VisionSpec>(read(config, text));
  } catch (const InputError& error) {
    text.why_blind = error.what();
  }
  return text;
}

}  // namespace burnish
