// Mistral: Llama with a sliding window, and without biases.

#include "model/families/dense.h"

namespace burnish {

ModelSpec read_mistral(const JsonFields& config, const Log& log) {
  DenseModel model(config, {32000, 4096, 14336, 32, 32, 8, 0, 131072});
  model.read_shared_rope(log);
  model.read_windows([](int64_t /*layer*/) { return true; });
  model.spec.gguf = llama_architecture(model);
  return model.finish();
}

}  // namespace burnish
