#pragma once

#include "commands/tiny_model.h"

namespace burnish::test {

// Between them, they take every path of a pass that LoRA on the projections does not.
inline std::vector<LoraOptions> kinds_beyond_lora(const ModelSpec& spec) {
  const std::vector<std::string> attention = {"q_proj", "o_proj"};
  return {{.is_full = true},
          {.rank = 3, .targets = attention, .is_decomposed = true, .token_indices = {9, 4, 30}},
          {.rank = 3,
           .targets = {{"o_proj", "embed_tokens", "lm_head"}},
           .saved_names = {std::string(spec.final_norm)}}};
}

// With every value away from its start, and the same on any device.
inline std::unique_ptr<LoadedModel> with_trained(const fs::path& folder, const LoraOptions& kind,
                                                 const BackendOptions& backend) {
  auto model = std::make_unique<LoadedModel>(ModelOptions{.source = {.name = folder}, .backend = backend},
                                             JobCallbacks());
  model->prepare_adapter(kind, 0);
  model->load();
  Device device(model->backend(), 1024);
  for (uint64_t drawn = 0; const ParameterSet::Member& member : model->model().trained().members()) {
    std::vector<float> values = device.download(member.values);
    for (float& value : values) value += 0.02F * (Random(0, Random::Stream::kData).uniform(drawn++) - 0.5F);
    device.upload(values, member.values);
  }
  return model;
}

}  // namespace burnish::test
