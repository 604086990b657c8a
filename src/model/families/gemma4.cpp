// Gemma 4: Gemma 3's layout with plain norms and unscaled scores. Full layers have larger heads, late layers
// may borrow their keys and values, each layer may take an input of its own, and experts may run beside the
// MLP.

#include <algorithm>

#include "base/strings.h"
#include "model/families/dense.h"
#include "model/families/towers.h"

namespace burnish {
namespace {

// Newer configs list the layers that differ, and older ones say how all the full layers do.
void read_heads_of_layer(const JsonFields& config, size_t layer, bool is_full, AttentionSpec& attention) {
  const auto read = [&](const JsonFields& fields, const char* size_key, int64_t size, const char* count_key) {
    attention.head_size = fields.size(size_key, size, 2, op::kMaxHeadSize);
    attention.key_heads = fields.size(count_key, attention.key_heads);
    if (attention.heads % attention.key_heads != 0)
      fields.refuse(count_key, fmt::format("it must divide the {} attention heads", attention.heads));
  };
  if (!config.has("per_layer_config")) {
    if (is_full)
      read(config, "global_head_dim", 512,
           attention.values_are_keys ? "num_global_key_value_heads" : "num_key_value_heads");
    return;
  }
  const JsonFields by_layer = config.section("per_layer_config");
  const Json entries = config.raw("per_layer_config");
  for (const auto& [index, entry] : entries.items()) {
    if (index.empty() || index.size() > 4 || index.find_first_not_of("0123456789") != std::string::npos)
      by_layer.refuse(index, "expected the number of a layer as its key");
    if (std::stoul(index) != layer) continue;
    const JsonFields own = by_layer.section(index);
    for (const auto& item : entry.items()) {
      if (item.key() != "head_dim" && item.key() != "num_key_value_heads")
        own.refuse(item.key(), "only head_dim and num_key_value_heads may differ between layers");
    }
    read(own, "head_dim", attention.head_size, "num_key_value_heads");
  }
}

// The first table is that of the full layers, and the second that of the sliding ones, if there are any.
void read_gemma4_ropes(const DenseModel& model, const Log& log, ModelSpec& spec) {
  const JsonFields usual(
      {{"full_attention", {{"rope_type", "proportional"}, {"partial_rotary_factor", 0.25}}}}, "");
  const JsonFields by_type =
      model.config.has("rope_parameters") ? model.config.section("rope_parameters") : usual;
  for (const char* key : {"rope_scaling", "partial_rotary_factor"}) {
    if (!model.config.raw(key).empty())
      model.config.refuse(key, "in this family it belongs in an entry of rope_parameters");
  }
  for (const bool is_full : {true, false}) {
    std::optional<int64_t> head_size;
    for (size_t layer = 0; layer < spec.layers.size(); ++layer) {
      if (model.is_global[layer] != is_full) continue;
      if (head_size && head_size != spec.attention(layer).head_size)
        model.config.refuse("per_layer_config", "layers of one type must have the same head_dim");
      head_size = spec.attention(layer).head_size;
    }
    if (!head_size) continue;
    const char* type = is_full ? "full_attention" : "sliding_attention";
    if (model.config.has("rope_parameters") && !by_type.has(type))
      model.config.refuse("rope_parameters", fmt::format("expected an entry for {}", type));
    const JsonFields scaling = by_type.section(type);
    spec.ropes.push_back(read_rope(scaling, {.theta = is_full ? 1e6 : 1e4, .may_be_proportional = true},
                                   *head_size, spec.context_length, log));
    if (2 * std::ssize(spec.ropes.back().frequencies) != head_size)
      scaling.refuse("partial_rotary_factor",
                     "this family rotates part of a head only with the proportional type");
  }
}

// Each of the last layers borrows from the last earlier one of its type that has keys of its own.
void share_keys(const DenseModel& model, ModelSpec& spec) {
  const int64_t layers = std::ssize(spec.layers);
  const int64_t first = layers - model.config.size("num_kv_shared_layers", 0, 0, layers - 1);
  for (int64_t layer = first; layer < layers; ++layer) {
    int64_t source = first - 1;
    while (source >= 0 && model.is_global[source] != model.is_global[layer]) --source;
    if (source < 0 || spec.attention(source).key_heads != spec.attention(layer).key_heads)
      model.config.refuse("num_kv_shared_layers",
                          fmt::format("layer {} has no earlier layer like it to share with", layer));
    AttentionSpec& attention = std::get<AttentionSpec>(spec.layers[layer].mixer);
    attention.keys_from = source;
    attention.values_are_keys = false;
    attention.branch.input_projections.resize(1);
    if (model.config.flag("use_double_wide_mlp", false))
      std::get<MlpSpec>(spec.layers[layer].feed_forward).width *= 2;
    for (const char* module : {"k_proj", "v_proj", "k_norm"})
      spec.idle_modules.push_back(fmt::format("layers.{}.self_attn.{}", layer, module));
  }
}

void add_experts(const DenseModel& model, ModelSpec& spec) {
  ExpertsSpec experts = model.read_experts({.choices_key = "top_k_experts"});
  experts.input_norm = "pre_feedforward_layernorm_2";
  experts.gate_up = "experts.gate_up_proj";
  experts.down = "experts.down_proj";
  experts.usual_layout = ExpertLayout::kStacked;
  experts.router.projection = "router.proj";
  experts.router.is_bare = false;
  experts.router.norm = "router.scale";
  experts.router.expert_scales = "router.per_expert_scale";
  experts.output_norm = "post_feedforward_layernorm_2";
  experts.sum_norm = "post_feedforward_layernorm";
  for (LayerSpec& layer : spec.layers) {
    experts.shared.emplace(std::get<MlpSpec>(layer.feed_forward)).branch.output_norm =
        "post_feedforward_layernorm_1";
    layer.feed_forward = experts;
  }
}

// llama.cpp takes it that the two layers before the first that borrows are a sliding and a full one.
GgufArchitecture gemma4_architecture(const ModelSpec& spec) {
  const std::vector<AttentionSpec> layers = spec.mixers<AttentionSpec>();
  const size_t borrowers =
      std::ranges::count_if(layers, [](const AttentionSpec& layer) { return layer.keys_from.has_value(); });
  GgufArchitecture graph{
      .name = "gemma4", .activation = op::Activation::kGeluTanh, .lists_layers = true, .score_divisor = 1};
  graph.add_own_keys = [borrowers,
                        width = spec.input_table ? spec.input_table->width : 0](GgufMetadata& metadata) {
    metadata.add_count("gemma4.attention.shared_kv_layers", borrowers);
    metadata.add_count("gemma4.embedding_length_per_layer_input", width);
  };
  for (const AttentionSpec& layer : layers) {
    if (layer.keys_from && *layer.keys_from + (layer.rope > 0 ? 2 : 1) + borrowers != layers.size())
      graph.misfit = "shared layers that do not follow a sliding and then a full layer";
  }
  return graph;
}

ModelSpec read_any_gemma4(const JsonFields& config, const Log& log, int64_t context_length, int64_t window) {
  // "vision" lets only the tokens of one image see each other.
  if (config.raw("use_bidirectional_attention") != "vision") refuse_two_way_attention(config);
  DenseModel model = read_gemma_layout(config, 262144, 30, context_length);
  model.spec.norm_offset = 0;
  model.spec.logit_softcap = read_softcap(config, "final_logit_softcapping", 0);
  model.attention.query_norm = "self_attn.q_norm";
  model.attention.key_norm = "self_attn.k_norm";
  model.attention.norms_values = true;
  model.attention.scale = 1;
  model.attention.rope = 1;
  model.read_windows([](int64_t layer) { return (layer + 1) % 6 != 0; }, window);
  model.is_global.back() = true;  // whatever the config says, as in Transformers

  ModelSpec spec = model.finish();
  for (size_t layer = 0; layer < spec.layers.size(); ++layer) {
    AttentionSpec& attention = std::get<AttentionSpec>(spec.layers[layer].mixer);
    attention.values_are_keys = model.is_global[layer] && config.flag("attention_k_eq_v", false);
    if (attention.values_are_keys) attention.branch.input_projections.pop_back();
    read_heads_of_layer(config, layer, model.is_global[layer], attention);
    spec.layers[layer].scalar = "layer_scalar";
  }
  read_gemma4_ropes(model, log, spec);
  share_keys(model, spec);
  if (config.flag("enable_moe_block", false)) add_experts(model, spec);
  spec.gguf = gemma4_architecture(spec);
  return spec;
}

}  // namespace

ModelSpec read_gemma4_text(const JsonFields& config, const Log& log) {
  ModelSpec spec = read_any_gemma4(config, log, 131072, 512);
  const bool has_none = config.is_explicit_null("hidden_size_per_layer_input");
  const int64_t width = has_none ? 0 : config.size("hidden_size_per_layer_input", 256, 0, 1 << 12);
  if (width == 0) return spec;
  spec.input_table = {config.size("vocab_size_per_layer_input", 262144, 1, 1 << 22), width};
  if (spec.input_table->vocabulary < spec.vocabulary)
    config.refuse("vocab_size_per_layer_input",
                  fmt::format("it must cover the {} tokens of vocab_size", format_count(spec.vocabulary)));
  const op::Activation activation = spec.mlp()->activation;
  for (LayerSpec& layer : spec.layers) layer.input = LayerInputSpec{.width = width, .activation = activation};
  spec.gguf = gemma4_architecture(spec);
  return spec;
}

ModelSpec read_gemma4(const JsonFields& config, const Log& log) {
  return with_tower(as_text_half(read_gemma4_text(config.section("text_config"), log), config), config,
                    read_gemma4_tower);
}

// The 12B model, which has no per-layer inputs.
ModelSpec read_gemma4_unified_text(const JsonFields& config, const Log& log) {
  return read_any_gemma4(config, log, 262144, 1024);
}

ModelSpec read_gemma4_unified(const JsonFields& config, const Log& log) {
  ModelSpec spec = as_text_half(read_gemma4_unified_text(config.section("text_config"), log), config);
  spec.why_blind =
      "Gemma 4's unified model has no tower, and only its text is supported. Use another size of Gemma 4";
  return spec;
}

}  // namespace burnish
