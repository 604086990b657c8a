// Qwen3.5 and 3.6: a gated delta net in three layers of four, and gated attention in the rest. Norms multiply
// by 1 + w. The models with experts also have a shared one.

#include <algorithm>

#include "model/families/dense.h"
#include "model/families/towers.h"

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

GgufArchitecture qwen3_5_architecture(std::string_view name, const DenseModel& model,
                                      const DeltaNetSpec& net) {
  const int64_t period = std::ranges::find(model.is_global, true) - model.is_global.begin() + 1;
  const auto pairs = static_cast<int32_t>(model.spec.ropes.front().frequencies.size());
  GgufArchitecture graph{.name = name, .renamed = {{"ffn_norm", "post_attention_norm"}}};
  graph.add_own_keys = [=](GgufMetadata& metadata) {
    const std::string prefix = std::string(name) + ".";
    metadata.add_count(prefix + "ssm.conv_kernel", net.taps);
    metadata.add_count(prefix + "ssm.state_size", net.key_size);
    metadata.add_count(prefix + "ssm.group_count", net.key_heads);
    metadata.add_count(prefix + "ssm.time_step_rank", net.heads);
    metadata.add_count(prefix + "ssm.inner_size", net.value_width());
    metadata.add_count(prefix + "full_attention_interval", period);
    // The pairs go to the three axes in turn. llama.cpp would not rotate one that no axis has.
    metadata.add_integers(prefix + "rope.dimension_sections",
                          std::array{(pairs + 2) / 3, (pairs + 1) / 3, pairs / 3, 0});
  };
  for (int64_t layer = 0; layer < std::ssize(model.is_global); ++layer) {
    if (model.is_global[layer] != ((layer + 1) % period == 0))
      graph.misfit = "layer_types that follow no period";
  }
  if (net.key_size != net.value_size) graph.misfit = "a linear_value_head_dim other than linear_key_head_dim";
  return graph;
}

ModelSpec finish_qwen3_5(DenseModel& model, std::string_view gguf_name, const Log& log) {
  const JsonFields& config = model.config;
  if (!config.flag("attn_output_gate", true)) config.refuse("attn_output_gate", "only true is supported");
  model.read_shared_rope(log, {.rotary_fraction = 0.25, .may_be_partial = true});
  model.read_attention_bias();
  model.spec.norm_offset = 1;
  model.attention.query_norm = "self_attn.q_norm";
  model.attention.key_norm = "self_attn.k_norm";
  model.attention.is_gated = true;
  const int64_t period = config.size("full_attention_interval", 4);
  model.read_layer_types("linear_attention", [&](int64_t layer) { return (layer + 1) % period != 0; });
  const DeltaNetSpec net = read_delta_net(config, model.mlp.activation);
  model.spec.gguf = qwen3_5_architecture(gguf_name, model, net);
  return model.finish_with(net);
}

}  // namespace

ModelSpec read_qwen3_5_text(const JsonFields& config, const Log& log) {
  DenseModel model(config, {248320, 4096, 12288, 32, 16, 4, 256, 32768});
  return finish_qwen3_5(model, "qwen35", log);
}

ModelSpec read_qwen3_5_moe_text(const JsonFields& config, const Log& log) {
  DenseModel model(config, {248320, 2048, 512, 40, 16, 2, 256, 32768});
  ExpertsSpec experts = model.read_experts({256, 8, 512, 0.001});
  experts.usual_layout = ExpertLayout::kStacked;
  MlpSpec& shared = experts.shared.emplace(model.mlp);
  shared.branch.input_projections = {"mlp.shared_expert.gate_proj", "mlp.shared_expert.up_proj"};
  shared.branch.output_projection = "mlp.shared_expert.down_proj";
  shared.width = config.size("shared_expert_intermediate_size", 512, 1, 1 << 18);
  experts.shared_gate = "mlp.shared_expert_gate";
  return with_experts(finish_qwen3_5(model, "qwen35moe", log), experts);
}

ModelSpec read_qwen3_5_moe(const JsonFields& config, const Log& log) {
  return with_tower(as_text_half(read_qwen3_5_moe_text(config.section("text_config"), log), config, false),
                    config, read_qwen_tower);
}

ModelSpec read_qwen3_5(const JsonFields& config, const Log& log) {
  return with_tower(as_text_half(read_qwen3_5_text(config.section("text_config"), log), config, false),
                    config, read_qwen_tower);
}

}  // namespace burnish
