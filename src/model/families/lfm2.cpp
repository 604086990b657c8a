// Liquid AI's LFM2 and 2.5: Llama's layout under other names, with a short convolution in place of attention
// in most layers.

#include <algorithm>

#include "model/families/dense.h"

namespace burnish {
namespace {

int64_t lfm2_mlp_width(const JsonFields& config, int64_t intermediate_size) {
  const int64_t stated = config.size("block_ff_dim", intermediate_size, 1, 1 << 18);
  if (!config.flag("block_auto_adjust_ff_dim", true)) return stated;
  const int64_t narrowed = std::max<int64_t>(1, 2 * stated / 3);
  if (config.is_explicit_null("block_ffn_dim_multiplier")) return narrowed;
  const double scaled = config.positive("block_ffn_dim_multiplier", 1) * narrowed;
  if (scaled < 1 || scaled > 1 << 18)
    config.refuse("block_ffn_dim_multiplier", "it must leave the MLP a width from 1 to 262,144");
  return round_up(static_cast<int64_t>(scaled), config.size("block_multiple_of", 256, 1, 1 << 16));
}

}  // namespace

ModelSpec read_lfm2(const JsonFields& config, const Log& log) {
  for (const char* key : {"block_use_swiglu", "use_pos_enc"}) {
    if (!config.flag(key, true)) config.refuse(key, "only true is supported");
  }
  DenseModel model(config, {.vocabulary = 65536,
                            .hidden = 2560,
                            .mlp_width = 12288,
                            .layers = 32,
                            .heads = 32,
                            .key_heads = 8,
                            .head_size = 0,
                            .context_length = 128000,
                            .norm_epsilon = 1e-5,
                            .tied_head = true,
                            .norm_epsilon_key = "norm_eps"});
  if (model.mlp.activation != op::Activation::kSilu) config.refuse("hidden_act", "this family has only silu");
  model.spec.tied_head = config.flag("tie_embedding", model.spec.tied_head);
  model.spec.final_norm = "embedding_norm";
  model.read_shared_rope(log, {.theta = 1e6});
  model.attention.branch.input_norm = "operator_norm";
  model.attention.branch.output_projection = "self_attn.out_proj";
  model.attention.query_norm = "self_attn.q_layernorm";
  model.attention.key_norm = "self_attn.k_layernorm";
  model.mlp.branch = {"ffn_norm", {"feed_forward.w1", "feed_forward.w3"}, "feed_forward.w2"};
  model.mlp.width = lfm2_mlp_width(config, model.mlp.width);
  model.read_layer_types("conv", [&](int64_t layer) {
    return config.has("full_attn_idxs") && std::ranges::count(config.sizes("full_attn_idxs", 0), layer) == 0;
  });

  ShortConvolutionSpec convolution{.channels = model.spec.hidden};
  convolution.taps = config.size("conv_L_cache", 3, 2, op::Convolution::kMostTaps);
  convolution.has_bias = config.flag("conv_bias", false);
  convolution.branch.input_bias = convolution.branch.output_bias = convolution.has_bias;
  model.spec.gguf = {
      .name = "lfm2",
      .renamed = {{"output_norm", "token_embd_norm"}},
      .square_attention = true,
      .counts_no_heads = true,
      .add_own_keys = [taps = convolution.taps](
                          GgufMetadata& metadata) { metadata.add_count("lfm2.shortconv.l_cache", taps); },
      .misfit = convolution.has_bias ? "conv_bias" : ""};
  return model.finish_with(convolution);
}

}  // namespace burnish
