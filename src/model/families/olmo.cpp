// OLMo 2 and 3: a norm after each branch and none before it, and norms over all the queries and all the keys.
// In OLMo 3, three layers in four slide.

#include "model/families/dense.h"

namespace burnish {
namespace {

DenseModel read_olmo(const JsonFields& config) {
  DenseModel model(config, {50304, 4096, 11008, 32, 32, 0, 0, 2048, 1e-5});
  model.read_attention_bias();
  model.attention.branch.input_norm = model.mlp.branch.input_norm = "";
  model.attention.branch.output_norm = "post_attention_layernorm";
  model.mlp.branch.output_norm = "post_feedforward_layernorm";
  model.attention.query_norm = "self_attn.q_norm";
  model.attention.key_norm = "self_attn.k_norm";
  model.attention.norms_span_heads = true;
  model.spec.gguf = {
      .name = "olmo2", .tied_head = false, .square_attention = true, .plain_sliding_rope = true};
  return model;
}

}  // namespace

ModelSpec read_olmo2(const JsonFields& config, const Log& log) {
  DenseModel model = read_olmo(config);
  model.read_shared_rope(log);
  return model.finish();
}

// As in Transformers, the older key rope_theta reaches only the full layers.
ModelSpec read_olmo3(const JsonFields& config, const Log& log) {
  DenseModel model = read_olmo(config);
  model.read_windows([](int64_t layer) { return (layer + 1) % 4 != 0; });
  model.read_rope_by_layer_type(log, 5e5, 5e5);
  model.spec.gguf.window_period = 4;
  return model.finish();
}

}  // namespace burnish
