// Qwen 2 and 2.5 are Llama with biases on q, k and v. Qwen 3 drops those, and norms each query and key head.

#include "model/families/dense.h"

namespace burnish {
namespace {

DenseModel read_qwen(const JsonFields& config, int64_t head_size, const Log& log) {
  DenseModel model(config, {151936, 4096, 22016, 32, 32, 32, head_size, 32768});
  model.read_shared_rope(log);
  if (config.flag("use_sliding_window", false)) {
    const int64_t first = config.size("max_window_layers", 28, 0);
    model.read_windows([&](int64_t layer) { return layer >= first; });
  }
  return model;
}

}  // namespace

ModelSpec read_qwen2(const JsonFields& config, const Log& log) {
  DenseModel model = read_qwen(config, 0, log);
  model.attention.branch.input_bias = true;
  model.spec.gguf = {.name = "qwen2", .square_attention = true};
  return model.finish();
}

ModelSpec read_qwen3(const JsonFields& config, const Log& log) {
  DenseModel model = read_qwen(config, 128, log);
  model.read_attention_bias();
  model.attention.query_norm = "self_attn.q_norm";
  model.attention.key_norm = "self_attn.k_norm";
  model.spec.gguf = {.name = "qwen3"};
  return model.finish();
}

}  // namespace burnish
