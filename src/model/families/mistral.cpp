// Mistral: Llama with a sliding window, and without biases. Ministral has the window in some layers, and
// Ministral 3 lets its queries grow with the position.

#include "model/families/dense.h"

namespace burnish {

ModelSpec read_mistral(const JsonFields& config, const Log& log) {
  DenseModel model(config, {32000, 4096, 14336, 32, 32, 8, 0, 131072});
  model.read_shared_rope(log);
  model.read_windows([](int64_t /*layer*/) { return true; });
  model.spec.gguf = llama_architecture(model);
  return model.finish();
}

ModelSpec read_ministral(const JsonFields& config, const Log& log) { return read_mistral(config, log); }

ModelSpec read_ministral3(const JsonFields& config, const Log& log) {
  DenseModel model(config, {131072, 4096, 14336, 34, 32, 8, 128, 262144, 1e-5});
  model.attention.window = config.size("sliding_window", 0);
  const JsonFields usual({{"type", "yarn"},
                          {"rope_theta", 1e6},
                          {"factor", 16},
                          {"original_max_position_embeddings", 16384},
                          {"attention_factor", 1},
                          {"llama_4_scaling_beta", 0.1}},
                         "");
  const char* key = config.raw("rope_scaling").empty() ? "rope_parameters" : "rope_scaling";
  const JsonFields scaling = config.has(key) ? config.section(key) : usual;
  if (config.has(key)) {
    model.read_shared_rope(log);
  } else {
    model.spec.ropes = {read_rope(usual, {}, model.attention.head_size, model.spec.context_length, log)};
  }
  if (scaling.has("llama_4_scaling_beta") && scaling.raw("llama_4_scaling_beta") != 0) {
    model.spec.ropes[0].query_growth = scaling.positive("llama_4_scaling_beta");
    model.spec.ropes[0].growth_period =
        static_cast<int32_t>(scaling.size("original_max_position_embeddings"));
  }
  model.spec.gguf = {
      .name = "mistral3", .interleaved_rope = true, .rope_divisors = true, .single_rope_table = true};
  // Ollama's own graph has other keys for the queries' growth, and for a YaRN that scales nothing.
  model.spec.gguf.add_own_keys = [rope = model.spec.ropes[0]](GgufMetadata& metadata) {
    metadata.add_number("mistral3.rope.scaling_beta", rope.query_growth);
    if (rope.scale != 1) return;
    metadata.add_number("mistral3.rope.scaling.mscale", 1);
    metadata.add_number("mistral3.rope.scaling.mscale_all_dim", 1);
  };
  return model.finish();
}

// The text model inside Mistral Small 3, Ministral 3 or Devstral.
ModelSpec read_mistral3(const JsonFields& config, const Log& log) {
  const JsonFields text = config.section("text_config");
  if (!config.has("text_config")) config.refuse("text_config", "expected the config of the text model");
  const std::string type = text.text("model_type", "mistral");
  if (type != "mistral" && type != "ministral" && type != "ministral3")
    text.refuse("model_type", "this text model is not supported. Supported: mistral, ministral, ministral3");
  return as_text_half(type == "ministral3" ? read_ministral3(text, log) : read_mistral(text, log), config);
}

}  // namespace burnish
