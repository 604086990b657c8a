// Qwen3.5 and 3.6 without experts: a gated delta net in three layers of four, and gated attention in the
// rest. Norms multiply by 1 + w.

#include <algorithm>

#include "model/families/dense.h"

namespace burnish {
namespace {

DeltaNetSpec read_delta_net(const JsonFields& config, op::Activation activation) {
  DeltaNetSpec net{.activation = activation};
  net.key_heads = config.size("linear_num_key_heads", 16, 1, 256);
  net.heads = config.size("linear_num_value_heads", 32, 1, 256);
  net.key_size = config.size("linear_key_head_dim", 128, 1, op::DeltaInputs::kMaxSize);
  net.value_size = config.size("linear_value_head_dim", 128, 1, op::DeltaInputs::kMaxSize);
  net.taps = config.size("linear_conv_kernel_dim", 4, 2, op::Convolution::kMostTaps);
  if (net.heads % net.key_heads != 0)
    config.refuse("linear_num_key_heads", fmt::format("it must divide the {} value heads", net.heads));
  if (const std::string gate = config.text("output_gate_type", "swish"); gate != "swish" && gate != "silu")
    config.refuse("output_gate_type", "this gate is not supported. Supported: swish");
  return net;
}

GgufArchitecture qwen3_5_architecture(const DenseModel& model, const DeltaNetSpec& net) {
  const int64_t period = std::ranges::find(model.is_global, true) - model.is_global.begin() + 1;
  const auto pairs = static_cast<int32_t>(model.spec.ropes.front().frequencies.size());
  GgufArchitecture graph{.name = "qwen35", .renamed = {{"ffn_norm", "post_attention_norm"}}};
  graph.add_own_keys = [=](GgufMetadata& metadata) {
    metadata.add_count("qwen35.ssm.conv_kernel", net.taps);
    metadata.add_count("qwen35.ssm.state_size", net.key_size);
    metadata.add_count("qwen35.ssm.group_count", net.key_heads);
    metadata.add_count("qwen35.ssm.time_step_rank", net.heads);
    metadata.add_count("qwen35.ssm.inner_size", net.value_width());
    metadata.add_count("qwen35.full_attention_interval", period);
    // The pairs go to the three axes in turn. llama.cpp would not rotate one that no axis has.
    metadata.add_integers("qwen35.rope.dimension_sections",
                          std::array{(pairs + 2) / 3, (pairs + 1) / 3, pairs / 3, 0});
  };
  for (int64_t layer = 0; layer < std::ssize(model.is_global); ++layer) {
    if (model.is_global[layer] != ((layer + 1) % period == 0))
      graph.misfit = "layer_types that follow no period";
  }
  if (net.key_size != net.value_size) graph.misfit = "a linear_value_head_dim other than linear_key_head_dim";
  return graph;
}

}  // namespace

// With text alone, the three axes of a position are equal, so mrope_section changes nothing.
ModelSpec read_qwen3_5_text(const JsonFields& config, const Log& log) {
  if (!config.flag("attn_output_gate", true)) config.refuse("attn_output_gate", "only true is supported");
  DenseModel model(config, {248320, 4096, 12288, 32, 16, 4, 256, 32768});
  model.read_shared_rope(log, {.rotary_fraction = 0.25, .may_be_partial = true});
  model.read_attention_bias();
  model.spec.norm_offset = 1;
  model.attention.query_norm = "self_attn.q_norm";
  model.attention.key_norm = "self_attn.k_norm";
  model.attention.is_gated = true;
  const int64_t period = config.size("full_attention_interval", 4);
  model.read_layer_types("linear_attention", [&](int64_t layer) { return (layer + 1) % period != 0; });
  const DeltaNetSpec net = read_delta_net(config, model.mlp.activation);
  model.spec.gguf = qwen3_5_architecture(model, net);
  return model.finish_with(net);
}

ModelSpec read_qwen3_5(const JsonFields& config, const Log& log) {
  return as_text_half(read_qwen3_5_text(config.section("text_config"), log), config, false);
}

}  // namespace burnish
