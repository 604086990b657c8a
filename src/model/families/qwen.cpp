// Qwen 2 and 2.5 are Llama with biases on q, k and v. Qwen 3 drops those, and norms each query and key head.
// Its larger models have experts.

#include <algorithm>

#include "model/families/dense.h"
#include "model/families/towers.h"

namespace burnish {
namespace {

DenseModel read_qwen(const JsonFields& config, int64_t head_size, const Log& log) {
  DenseModel model(config, {151936, 4096, 22016, 32, 32, 32, head_size, 32768});
  model.read_shared_rope(log);
  if (config.flag("use_sliding_window", false)) {
    const int64_t first = config.size("max_window_layers", 28, 0);
    model.read_windows([&](int64_t layer) { return layer >= first; });
  }
  return model;
}

void lay_out_qwen3(DenseModel& model) {
  model.read_attention_bias();
  model.attention.query_norm = "self_attn.q_norm";
  model.attention.key_norm = "self_attn.k_norm";
}

ModelSpec finish_qwen3_moe(DenseModel& model, const ExpertsSpec& experts) {
  const JsonFields& config = model.config;
  lay_out_qwen3(model);
  const int64_t step = config.size("decoder_sparse_step", 1);
  const std::vector<int64_t> dense =
      config.has("mlp_only_layers") ? config.sizes("mlp_only_layers", 0) : std::vector<int64_t>();
  ModelSpec spec = with_experts(model.finish(), experts, [&](int64_t layer) {
    return (layer + 1) % step == 0 && std::ranges::count(dense, layer) == 0;
  });
  spec.gguf = {.name = "qwen3moe"};
  if (!experts.router.normalizes) spec.gguf.misfit = "norm_topk_prob=false";
  for (size_t layer = 0; layer < spec.layers.size(); ++layer) {
    if (spec.mlp(layer) != nullptr) spec.gguf.misfit = "layers without experts";
  }
  return spec;
}

ModelSpec as_qwen3_vl(ModelSpec text, const JsonFields& config) {
  return with_tower(as_text_half(std::move(text), config, false), config, read_qwen_tower);
}

}  // namespace

ModelSpec read_qwen2(const JsonFields& config, const Log& log) {
  DenseModel model = read_qwen(config, 0, log);
  model.attention.branch.input_bias = true;
  model.spec.gguf = {.name = "qwen2", .square_attention = true};
  return model.finish();
}

ModelSpec read_qwen3(const JsonFields& config, const Log& log) {
  DenseModel model = read_qwen(config, 128, log);
  lay_out_qwen3(model);
  model.spec.gguf = {.name = "qwen3"};
  return model.finish();
}

// Here a window is that of every layer.
ModelSpec read_qwen3_moe(const JsonFields& config, const Log& log) {
  DenseModel model(config, {151936, 2048, 6144, 24, 32, 4, 0, 32768});
  model.read_shared_rope(log);
  if (config.flag("use_sliding_window", false) && !config.is_explicit_null("sliding_window"))
    model.attention.window = config.size("sliding_window", 4096);
  model.spec.peft_renames_targets = true;
  ExpertsSpec experts = model.read_experts({128, 8, 768, 0.001});
  experts.router.normalizes = config.flag("norm_topk_prob", false);
  return finish_qwen3_moe(model, experts);
}

ModelSpec read_qwen3_vl(const JsonFields& config, const Log& log) {
  DenseModel model(config.section("text_config"), {151936, 4096, 22016, 32, 32, 32, 128, 128000});
  model.read_shared_rope(log, {.theta = 5e5});
  lay_out_qwen3(model);
  model.spec.gguf = {.name = "qwen3"};
  return as_qwen3_vl(model.finish(), config);
}

ModelSpec read_qwen3_vl_moe(const JsonFields& config, const Log& log) {
  DenseModel model(config.section("text_config"), {151936, 2048, 5632, 24, 16, 16, 0, 128000});
  model.read_shared_rope(log, {.theta = 5e5});
  ExpertsSpec experts = model.read_experts({60, 4, 1408, 0.001});
  experts.usual_layout = ExpertLayout::kStacked;
  return as_qwen3_vl(finish_qwen3_moe(model, experts), config);
}

}  // namespace burnish
