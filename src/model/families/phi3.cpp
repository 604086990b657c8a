// Phi-3, 3.5 and 4: Llama with fused projections, LongRoPE, and RoPE that may cover only part of a head.

#include "model/families/dense.h"

namespace burnish {

GgufArchitecture phi3_architecture() {
  return {.name = "phi3",
          .renamed = {{"attn_q", "attn_qkv"},
                      {"attn_k", "attn_qkv"},
                      {"attn_v", "attn_qkv"},
                      {"ffn_gate", "ffn_up"}},
          .rope_divisors = true,
          .square_attention = true};
}

ModelSpec read_phi3(const JsonFields& config, const Log& log) {
  if (config.flag("lm_head_bias", false))
    config.refuse("lm_head_bias", "a head with a bias is not supported");
  DenseModel model(config, {32064, 3072, 8192, 32, 32, 0, 0, 4096, 1e-5});
  model.attention.branch.input_projections = {"self_attn.qkv_proj"};
  model.mlp.branch.input_projections = {"mlp.gate_up_proj"};
  model.attention.window = config.size("sliding_window", 0);
  model.read_shared_rope(log,
                         {.original_context = 4096, .may_be_partial = true, .yarn_means_longrope = true});
  model.spec.gguf = phi3_architecture();
  return model.finish();
}

}  // namespace burnish
