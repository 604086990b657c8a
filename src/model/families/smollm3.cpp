// SmolLM3: Llama with no RoPE in some layers.

#include "model/families/dense.h"

namespace burnish {

ModelSpec read_smollm3(const JsonFields& config, const Log& log) {
  DenseModel model(config, {128256, 2048, 11008, 36, 16, 4, 0, 32768, 1e-6, true});
  model.read_shared_rope(log, {.theta = 2e6});
  model.read_attention_bias();
  model.mlp.branch.input_bias = model.mlp.branch.output_bias = config.flag("mlp_bias", false);

  // Despite its name, no_rope_layers has a 1 for each layer that does rotate. It may have spare entries.
  const int64_t layers = std::ssize(model.is_global);
  const int64_t interval = config.size("no_rope_layer_interval", 4);
  std::vector<int64_t> rotates(layers);
  for (int64_t layer = 0; layer < layers; ++layer) rotates[layer] = (layer + 1) % interval;
  if (config.has("no_rope_layers")) rotates = config.sizes("no_rope_layers", 0);
  if (std::ssize(rotates) < layers)
    config.refuse("no_rope_layers", fmt::format("expected {} entries", layers));
  const bool has_windows = config.flag("use_sliding_window", false);
  model.read_windows([&](int64_t layer) { return has_windows && rotates[layer] == 0; }, 0);
  model.spec.gguf = {.name = "smollm3", .interleaved_rope = true, .output_bias = true};

  ModelSpec spec = model.finish();
  for (int64_t layer = 0; layer < layers; ++layer) {
    if (rotates[layer] == 0) std::get<AttentionSpec>(spec.layers[layer].mixer).rope.reset();
    if ((rotates[layer] == 0) != ((layer + 1) % 4 == 0))
      spec.gguf.misfit = "no_rope_layers other than every fourth";
  }
  return spec;
}

}  // namespace burnish
