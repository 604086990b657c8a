// Gemma 1 to 3: norms that multiply by 1 + w, and scaled embeddings. From Gemma 2 on, a layer has four norms,
// and layers alternate between a sliding window and full attention.

#include <cmath>

#include "model/families/dense.h"
#include "model/families/towers.h"

namespace burnish {
namespace {

DenseModel read_any_gemma(const JsonFields& config, FamilyDefaults defaults) {
  defaults.tied_head = true;
  defaults.activation = "gelu_pytorch_tanh";
  DenseModel model(config, defaults);
  model.read_attention_bias();
  model.spec.norm_offset = 1;
  model.spec.embedding_scale = std::sqrt(model.spec.hidden);
  return model;
}

DenseModel read_gemma_2_or_3(const JsonFields& config, int64_t vocabulary, int64_t context_length) {
  refuse_two_way_attention(config);
  DenseModel model = read_gemma_layout(config, vocabulary, 26, context_length);
  model.attention.scale = 1 / std::sqrt(config.positive("query_pre_attn_scalar", 256));
  return model;
}

// llama.cpp has no key for the scale of the scores. It knows the 27B models by their number of layers, and
// there takes hidden / heads in place of the head's size.
std::optional<double> gemma_score_divisor(const DenseModel& model, size_t layers_of_27b) {
  if (model.is_global.size() != layers_of_27b) return std::nullopt;
  const int64_t width = model.spec.hidden / model.attention.heads;
  return std::sqrt(width);
}

}  // namespace

void refuse_two_way_attention(const JsonFields& config) {
  if (const Json two_way = config.raw("use_bidirectional_attention"); two_way.is_null() || two_way == false)
    return;
  config.refuse("use_bidirectional_attention",
                "this is an embedding model, and only causal models are supported");
}

float read_softcap(const JsonFields& config, const std::string& key, double fallback) {
  return config.is_explicit_null(key) ? 0 : config.positive(key, fallback);
}

DenseModel read_gemma_layout(const JsonFields& config, int64_t vocabulary, int64_t layers,
                             int64_t context_length) {
  FamilyDefaults defaults{vocabulary, 2304, 9216, layers, 8, 4, 256, context_length};
  defaults.activation_key = "hidden_activation";
  DenseModel model = read_any_gemma(config, defaults);
  model.attention.branch.output_norm = "post_attention_layernorm";
  model.mlp.branch.input_norm = "pre_feedforward_layernorm";
  model.mlp.branch.output_norm = "post_feedforward_layernorm";
  return model;
}

// The published configs say gelu, and the models were trained with its tanh form.
ModelSpec read_gemma(const JsonFields& config, const Log& log) {
  refuse_two_way_attention(config);
  FamilyDefaults defaults{256000, 3072, 24576, 28, 16, 16, 256, 8192};
  defaults.gelu_means_tanh = true;
  DenseModel model = read_any_gemma(config, defaults);
  model.read_shared_rope(log);
  model.spec.gguf = {.name = "gemma", .activation = op::Activation::kGeluTanh, .own_head = false};
  return model.finish();
}

ModelSpec read_gemma2(const JsonFields& config, const Log& log) {
  DenseModel model = read_gemma_2_or_3(config, 256000, 8192);
  model.attention.softcap = read_softcap(config, "attn_logit_softcapping", 50);
  model.spec.logit_softcap = read_softcap(config, "final_logit_softcapping", 30);
  model.read_windows([](int64_t layer) { return layer % 2 == 0; });
  model.read_shared_rope(log);
  model.spec.gguf = {.name = "gemma2",
                     .activation = op::Activation::kGeluTanh,
                     .own_head = false,
                     .always_caps = true,
                     .window_period = 2,
                     .score_divisor = gemma_score_divisor(model, 46)};
  return model.finish();
}

// Transformers reads attn_logit_softcapping for this family and does not apply it; neither does Burnish.
ModelSpec read_gemma3_text(const JsonFields& config, const Log& log) {
  DenseModel model = read_gemma_2_or_3(config, 262208, 131072);
  model.attention.query_norm = "self_attn.q_norm";
  model.attention.key_norm = "self_attn.k_norm";
  model.spec.logit_softcap = read_softcap(config, "final_logit_softcapping", 0);
  const int64_t period = config.size("sliding_window_pattern", 6);
  model.read_windows([&](int64_t layer) { return (layer + 1) % period != 0; });
  model.read_rope_by_layer_type(log, 1e6, config.positive("rope_local_base_freq", 1e4));
  model.spec.gguf = {.name = "gemma3",
                     .activation = op::Activation::kGeluTanh,
                     .window_period = 6,
                     .score_divisor = gemma_score_divisor(model, 62)};
  return model.finish();
}

ModelSpec read_gemma3(const JsonFields& config, const Log& log) {
  ModelSpec spec = as_text_half(read_gemma3_text(config.section("text_config"), log), config);
  spec.tied_head = config.flag("tie_word_embeddings", true);
  spec.logit_softcap = 0;  // Transformers' multimodal class has a head of its own, without the cap
  return with_tower(std::move(spec), config, read_gemma3_tower);
}

}  // namespace burnish
