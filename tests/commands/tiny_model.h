#pragma once

#include <cmath>
#include <set>

#include "commands/training/sft.h"
#include "data/loading.h"
#include "loop/training_run.h"
#include "model/decoder.h"
#include "model/logits.h"
#include "support/support.h"
#include "train/held_out.h"
#include "train/supervised.h"

namespace burnish::test {

// Of the batch's targets.
inline std::vector<float> logits_of(const Pass& pass) {
  const Decoder decoder(pass, Keep::kNothing);
  const Tensor logits = pass.device.tensor(decoder.output().rows, pass.model.spec.vocabulary);
  logits_forward(pass, decoder.output(), logits);
  return pass.device.download(logits);
}

// A folder for each case in tests/peers/tiny_models.py, as make_model_fixtures.py writes them.
inline auto tiny_model_names() {
  std::set<std::string> names;
  for (const fs::directory_entry& entry : fs::directory_iterator(fixture("models"))) {
    if (entry.is_directory()) names.insert(entry.path().filename());
  }
  return testing::ValuesIn(names);
}

// A tiny model with its starting adapter, and what Transformers and PEFT computed from them.
class TinyModel : public testing::TestWithParam<std::string> {
 protected:
  Prompt expected_prompt() const { return expected["prompt"].get<std::vector<TokenId>>(); }

  void SetUp() override { loaded.load(); }

  Batch first_step() const { return make_batches(rows, StepOrder{4, 4}.examples_of(0), 1000).front(); }

  // Returns the loss and the gradient.
  std::pair<double, std::vector<float>> gradient_of(const std::vector<Batch>& batches, const PassPlan& plan) {
    const auto scope = device.scope();
    SupervisedObjective objective(rows, {});
    Trainer trainer(device, loaded.model(), objective, {plan});
    double loss = 0;
    for (const Batch& batch : batches) loss += trainer.accumulate(batch, 0);
    return {loss, device.download(trainer.optimizer().gradient().values)};
  }

  // Rounding turns a few tokens to other experts, and in so small a model that outweighs every other error.
  // So a narrow type is judged on a copy in which each token takes all the experts, each by its weight.
  // The same goes for a gate that rounding takes across gpt-oss's clamp, which the fixture has set low.
  ModelSource without_near_ties(const TemporaryFolder& copy) const {
    if (loaded.spec().experts() == nullptr) return loaded.options().source;
    Json config = read_json_object(folder / "config.json");
    Json& text = config.contains("text_config") ? config["text_config"] : config;
    text["num_experts_per_tok"] = text["top_k_experts"] = loaded.spec().experts()->count;
    text.erase("swiglu_limit");
    copy.write("config.json", dump_json(config));
    fs::copy(folder / "model.safetensors", copy.path());
    return {.name = copy.path(), .adapter = folder / "start"};
  }

  const fs::path folder = fixture("models") / GetParam();
  const Json expected = read_json_object(folder / "expected.json");
  LoadedModel loaded{{.source = {.name = folder, .adapter = folder / "start"}, .backend = {"cpu"}}, {}};
  Device device{loaded.backend(), 16 << 20};
  const DataSources data{{.dataset = fixture("models/rows.jsonl")}};
  const Dataset rows = load_rows(loaded.encoders(data), {}).examples;
};

// Unless the adapter is on experts, where there is none.
inline bool use_dropout(LoadedModel& model, double probability) {
  if (std::ranges::any_of(adapted_parameters(model.spec(), *model.adapter_spec()), &Parameter::is_bare))
    return false;
  model.prepare_adapter({.dropout = probability}, 0);
  return true;
}

inline void run_sft(LoadedModel& model, TrainingOptions options, const JobCallbacks& callbacks) {
  SftJob job(std::move(options));
  run_training(model, job, callbacks);
}

// A copy of a tiny model, in fp32, in which the tensors whose names hold `part` are `factor` times as large:
// all their elements, or one in `every`.
inline void write_scaled_model(const fs::path& original, const fs::path& folder, std::string_view part,
                               float factor, size_t every = 1) {
  const fs::path path = original / "model.safetensors";
  const Safetensors file({&path, 1});
  std::vector<StreamedTensor> tensors;
  for (const auto& entry : file.tensors()) {
    tensors.push_back({entry.first, DType::kF32, entry.second.shape, [&](const ByteSink& sink) {
                         std::vector<float> values = entry.second.read_floats();
                         for (size_t i = 0; i < values.size(); i += every)
                           values[i] *= entry.first.find(part) != std::string::npos ? factor : 1;
                         sink(std::as_bytes(std::span(values)));
                       }});
  }
  stream_safetensors(folder / "model.safetensors", tensors);
  fs::copy(original / "config.json", folder);
}

// Of a gradient in bf16, relative to its size. These are PyTorch's own errors under autocast: 2% to 5.6% on
// most fixtures, and 10.6% on Phi-3's, whose LongRoPE sharpens attention.
inline double allowed_in_bf16(const ModelSpec& spec) {
  return spec.ropes.front().long_after < INT32_MAX ? 1e-1 : 6e-2;
}

// |a - b| / |b|
inline double relative_error(const std::vector<float>& a, const std::vector<float>& b) {
  double difference = 0;
  double size = 0;
  for (size_t i = 0; i < b.size(); ++i) {
    difference += std::pow(a.at(i) - b[i], 2);
    size += std::pow(b[i], 2);
  }
  return std::sqrt(difference / size);
}

}  // namespace burnish::test
