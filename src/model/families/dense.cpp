#include "model/families/dense.h"

#include <cmath>

#include "base/strings.h"

namespace burnish {

DenseModel::DenseModel(const JsonFields& fields, const FamilyDefaults& defaults) : config(fields) {
  spec.vocabulary = config.size("vocab_size", defaults.vocabulary, 1, 1 << 22);
  spec.hidden = config.size("hidden_size", defaults.hidden, 1, 1 << 16);
  mlp.width = config.size("intermediate_size", defaults.mlp_width, 1, 1 << 18);
  is_global.resize(config.size("num_hidden_layers", defaults.layers, 1, 1024));
  const int64_t heads = attention.heads = config.size("num_attention_heads", defaults.heads, 1, 1024);
  const bool ungrouped = defaults.key_heads == 0 || config.is_explicit_null("num_key_value_heads");
  attention.key_heads = config.size("num_key_value_heads", ungrouped ? heads : defaults.key_heads);
  attention.head_size =
      config.size("head_dim", defaults.head_size > 0 ? defaults.head_size : spec.hidden / heads);
  attention.scale = 1 / std::sqrt(attention.head_size);
  spec.context_length = config.size("max_position_embeddings", defaults.context_length);
  spec.norm_epsilon = config.positive(defaults.norm_epsilon_key, defaults.norm_epsilon);
  spec.tied_head = config.flag("tie_word_embeddings", defaults.tied_head);
  if (heads % attention.key_heads != 0)
    config.refuse("num_key_value_heads", fmt::format("it must divide the {} attention heads", heads));
  if (attention.head_size < 2 || attention.head_size > op::kMaxHeadSize) {
    config.refuse("head_dim", fmt::format("heads of 2 to {} are supported, and these have {}",
                                          op::kMaxHeadSize, attention.head_size));
  }
  const std::string activation = config.text(defaults.activation_key, defaults.activation);
  if (activation == "gelu_pytorch_tanh" || activation == "gelu_new" ||
      (activation == "gelu" && defaults.gelu_means_tanh)) {
    mlp.activation = op::Activation::kGeluTanh;
  } else if (activation != "silu" && activation != "swish") {
    config.refuse(defaults.activation_key,
                  "this activation is not supported. Supported: silu, gelu_pytorch_tanh");
  }
}

void DenseModel::read_shared_rope(const Log& log, RopeDefaults defaults) {
  defaults.theta = config.positive("rope_theta", defaults.theta > 0 ? defaults.theta : 10000);
  defaults.original_context = config.size("original_max_position_embeddings", defaults.original_context);
  defaults.rotary_fraction = config.positive("partial_rotary_factor", defaults.rotary_fraction);
  const JsonFields scaling =
      config.section(config.raw("rope_scaling").empty() ? "rope_parameters" : "rope_scaling");
  spec.ropes = {read_rope(scaling, defaults, attention.head_size, spec.context_length, log)};
  if (!defaults.may_be_partial && 2 * std::ssize(spec.ropes[0].frequencies) != attention.head_size) {
    (scaling.has("partial_rotary_factor") ? scaling : config)
        .refuse("partial_rotary_factor", "only Phi-3 and Qwen3.5 rotate part of a head. Remove the key");
  }
}

void DenseModel::read_rope_by_layer_type(const Log& log, double full_theta, double sliding_theta) {
  const JsonFields by_type = config.section("rope_parameters");
  if (by_type.has("rope_type") || by_type.has("type"))
    config.refuse("rope_parameters", "expected one entry for full_attention and one for sliding_attention");
  const JsonFields full = by_type.section("full_attention");
  const auto add_rope = [&](const JsonFields& scaling, double theta) {
    spec.ropes.push_back(read_rope(scaling, {theta}, attention.head_size, spec.context_length, log));
  };
  add_rope(config.raw("rope_scaling").empty() ? full : config.section("rope_scaling"),
           full.positive("rope_theta", config.positive("rope_theta", full_theta)));
  add_rope(by_type.section("sliding_attention"), sliding_theta);
  attention.rope = 1;
}

void DenseModel::read_layer_types(std::string_view local,
                                  const std::function<bool(int64_t layer)>& is_local) {
  const std::vector<std::string> types = config.texts("layer_types");
  if (!types.empty() && types.size() != is_global.size())
    config.refuse("layer_types", fmt::format("expected {} entries", is_global.size()));
  for (size_t layer = 0; layer < is_global.size(); ++layer) {
    is_global[layer] = types.empty() ? !is_local(layer) : types[layer] != local;
    if (!types.empty() && is_global[layer] && types[layer] != "full_attention") {
      config.refuse("layer_types", fmt::format("{} is not supported. Supported: full_attention, {}",
                                               excerpt(types[layer]), local));
    }
  }
}

void DenseModel::read_windows(const std::function<bool(int64_t layer)>& slides, int64_t usual_window) {
  // Here null means "none", and not "the default".
  attention.window =
      config.is_explicit_null("sliding_window") ? 0 : config.size("sliding_window", usual_window);
  read_layer_types("sliding_attention", slides);
}

void DenseModel::read_attention_bias() {
  attention.branch.input_bias = attention.branch.output_bias = config.flag("attention_bias", false);
}

ExpertsSpec DenseModel::read_experts(const ExpertDefaults& defaults) const {
  ExpertsSpec experts;
  experts.count = config.size(config.has("num_local_experts") ? "num_local_experts" : "num_experts",
                              defaults.count, 1, op::kMostExperts);
  experts.router.choices = config.size(defaults.choices_key, defaults.choices, 1, op::kMostChoices);
  if (experts.router.choices > experts.count)
    config.refuse(defaults.choices_key, fmt::format("there are only {}", counted(experts.count, "expert")));
  experts.width = config.size(defaults.width_key, defaults.width, 1, 1 << 16);
  experts.gating.activation = mlp.activation;
  if (defaults.balance_weight > 0 && config.raw("router_aux_loss_coef") != 0)
    experts.usual_balance_weight = config.positive("router_aux_loss_coef", defaults.balance_weight);
  return experts;
}

ModelSpec DenseModel::finish() const {
  AttentionSpec global = attention;
  global.window = 0;
  global.rope = 0;
  ModelSpec whole = spec;
  whole.layers.assign(is_global.size(), {attention, mlp});
  for (size_t i = 0; i < is_global.size(); ++i) {
    if (is_global[i]) whole.layers[i].mixer = global;
  }
  return whole;
}

ModelSpec with_experts(ModelSpec spec, const ExpertsSpec& experts,
                       const std::function<bool(int64_t layer)>& has_them) {
  for (int64_t layer = 0; layer < std::ssize(spec.layers); ++layer) {
    if (!has_them || has_them(layer)) spec.layers[layer].feed_forward = experts;
  }
  return spec;
}

// Mistral Small 3's configs are both silent on tying. Transformers then ties, unless it finds a head.
ModelSpec as_text_half(ModelSpec text, const JsonFields& config, bool wrapper_ties) {
  text.module_prefix = "model.language_model.";
  text.ties_if_headless = wrapper_ties && !config.has("tie_word_embeddings");
  text.tied_head = config.flag("tie_word_embeddings", text.tied_head);
  return text;
}

}  // namespace burnish
