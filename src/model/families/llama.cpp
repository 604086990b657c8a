// Llama 2 and 3, and the many models that share their layout, such as SmolLM2.

#include "model/families/dense.h"
#include "model/families/towers.h"

namespace burnish {

GgufArchitecture llama_architecture(const DenseModel& model) {
  // Unsloth's Phi-3.5 calls itself a Llama, but Ollama loads LongRoPE's tables only for Phi-3.
  if (model.spec.ropes.front().long_after != INT32_MAX &&
      model.attention.query_width() == model.spec.hidden && !model.attention.branch.input_bias &&
      !model.mlp.branch.input_bias)
    return phi3_architecture();
  return {.name = "llama",
          .interleaved_rope = true,
          .rope_divisors = true,
          .single_rope_table = true,
          .output_bias = true};
}

ModelSpec read_llama(const JsonFields& config, const Log& log) {
  DenseModel model(config, {32000, 4096, 11008, 32, 32, 0, 0, 2048});
  model.read_shared_rope(log);
  model.read_attention_bias();
  model.mlp.branch.input_bias = model.mlp.branch.output_bias = config.flag("mlp_bias", false);
  model.spec.gguf = llama_architecture(model);
  return model.finish();
}

// SmolVLM, under both of its names.
ModelSpec read_idefics3(const JsonFields& config, const Log& log) {
  const JsonFields text_config = config.section("text_config");
  if (text_config.text("model_type", "llama") != "llama")
    text_config.refuse("model_type", "only llama is supported here");
  ModelSpec spec = read_llama(text_config, log);
  spec.module_prefix = "model.text_model.";
  spec.tied_head = config.flag("tie_word_embeddings", false);
  return with_tower(std::move(spec), config, read_smolvlm_tower);
}

ModelSpec read_smolvlm(const JsonFields& config, const Log& log) { return read_idefics3(config, log); }

}  // namespace burnish
