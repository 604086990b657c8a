// Whole models on the GPU, against the CPU and against what Transformers and PEFT computed.

#include "commands/tiny_model.h"
#include "generate/generator.h"

namespace burnish::test {
namespace {

// Of a gradient, relative to its size. A loss averages its errors away, and gets a tenth of this. The bounds
// for bf16 are PyTorch's own errors under autocast: 2% to 5.6% on most fixtures, and 10.6% on Phi-3's, whose
// LongRoPE sharpens attention.
double allowed_error(const LoadedModel& model) {
  const DType type = model.backend().operand_type();
  if (type == DType::kBf16) return model.spec().ropes.front().long_after < INT32_MAX ? 1e-1 : 6e-2;
  return type == DType::kF16 ? 8e-3 : 1e-4;
}

ModelOptions on_gpu(ModelOptions options, const char* precision = "auto") {
  options.backend = {.device = "cuda", .precision = precision};
  return options;
}

class OnGpu : public TinyModel {
 protected:
  std::pair<double, std::vector<float>> gpu_gradient(LoadedModel& model, const Batch& batch,
                                                     const PassPlan& plan) {
    Device memory(model.backend(), 4 << 20);
    SupervisedObjective objective(rows, {});
    Trainer trainer(memory, model.model(), objective, {plan});
    while (trainer.optimizer().gradient().scale > 1024) trainer.optimizer().lower_gradient_scale();
    const double loss = trainer.accumulate(batch, 0);
    std::vector<float> gradient = memory.download(trainer.optimizer().gradient().values);
    for (float& value : gradient) value /= trainer.optimizer().gradient().scale;
    return {loss, gradient};
  }

  // Greedy tokens may part from Transformers' only where the CPU finds the two nearly equal.
  void expect_greedy_tokens(LoadedModel& model) {
    Device memory(model.backend(), 4 << 20);
    const std::vector<std::vector<TokenId>> prompts = {expected["prompt"]};
    const std::vector<TokenId> drawn =
        Generator(memory, model.model(), {1, 60, 60}).complete(prompts, {.max_new_tokens = 20}).front().ids;
    std::vector<TokenId> ids = prompts.front();
    for (size_t i = 0; i < drawn.size(); ids.push_back(drawn[i++])) {
      if (drawn[i] == expected["greedy"][i]) continue;
      Batch batch;
      batch.add_segment(ids, {.sequence_length = static_cast<int32_t>(ids.size())});
      batch.add_target(std::ssize(ids) - 1, drawn[i]);
      batch.add_target(std::ssize(ids) - 1, expected["greedy"][i]);
      const std::vector<float> log_probs =
          score_batch(device, loaded.model(), batch, {.head_chunk = 2}).log_probs;
      EXPECT_NEAR(log_probs[0], log_probs[1], allowed_error(model)) << "token " << i;
      break;
    }
  }
};

TEST_P(OnGpu, TrainsAndDecodesAsTheCpuDoes) {
  LoadedModel model(on_gpu(loaded.options()), {});
  model.load();
  const double allowed = allowed_error(model);
  expect_greedy_tokens(model);

  loaded.prepare_adapter({.dropout = 0.1}, 0);
  model.prepare_adapter({.dropout = 0.1}, 0);
  const int64_t example = 0;
  const Batch batch = make_batches(rows, {&example, 1}, 1000).front();
  const auto [loss, gradient] = gradient_of({batch}, {1000, 16});
  const auto [gpu_loss, found] = gpu_gradient(model, batch, {1000, 16, true});
  EXPECT_NEAR(gpu_loss / loss, 1, allowed / 10);
  EXPECT_LT(relative_error(found, gradient), allowed);

  const TemporaryFolder output;
  std::vector<StepMetrics> steps;
  run_sft(model,
          {.data = data,
           .eval_fraction = 0,
           .shuffle = false,
           .optimizer = {.epsilon = 1e-4, .weight_decay = 0.1},
           .schedule = Schedule::Shape::kConstant,
           .learning_rate = 1e-2,
           .rows_per_step = 4,
           .max_steps = 2,
           .place = {output.path()}},
          {.on_step = [&](const StepReport& report) { steps.push_back(report.metrics); }});
  ASSERT_EQ(steps.size(), 2);
  for (size_t i = 0; i < steps.size(); ++i) {
    EXPECT_NEAR(steps[i].loss / expected["steps"][i]["loss"].get<double>(), 1, allowed / 10);
    EXPECT_NEAR(steps[i].gradient_norm / expected["steps"][i]["grad_norm"].get<double>(), 1, allowed);
  }
}

INSTANTIATE_TEST_SUITE_P(Families, OnGpu, tiny_model_names(), [](const auto& test) { return test.param; });

class InFp32 : public OnGpu {};

TEST_P(InFp32, TheGpuGivesTheCpusGradientAndTokens) {
  LoadedModel model(on_gpu(loaded.options(), "fp32"), {});
  model.load();
  expect_greedy_tokens(model);
  const int64_t example = 0;
  const Batch batch = make_batches(rows, {&example, 1}, 1000).front();
  EXPECT_LT(
      relative_error(gpu_gradient(model, batch, {1000, 16}).second, gradient_of({batch}, {1000, 16}).second),
      1e-4);
}

// Between them: both kinds of weight, every norm, both caps, windows and LongRoPE.
INSTANTIATE_TEST_SUITE_P(Families, InFp32, testing::Values("phi3", "gemma2", "gemma3", "nf4_nested"),
                         [](const auto& test) { return test.param; });

// A copy of a tiny model, in fp32, in which the tensors whose names hold `part` are `factor` times as large.
void write_scaled_model(const fs::path& original, const fs::path& folder, std::string_view part,
                        float factor) {
  const fs::path path = original / "model.safetensors";
  const Safetensors file({&path, 1});
  std::vector<StreamedTensor> tensors;
  for (const auto& entry : file.tensors()) {
    tensors.push_back({entry.first, DType::kF32, entry.second.shape, [&](const ByteSink& sink) {
                         std::vector<float> values = entry.second.read_floats();
                         for (float& value : values)
                           value *= entry.first.find(part) != std::string::npos ? factor : 1;
                         sink(std::as_bytes(std::span(values)));
                       }});
  }
  stream_safetensors(folder / "model.safetensors", tensors);
  fs::copy(original / "config.json", folder);
}

// One step of a changed Gemma 3, in fp16 on the GPU and then on the CPU. Returns how many more passes the GPU
// made.
int expect_fp16_to_follow_the_cpu(std::string_view part, float factor) {
  const TemporaryFolder folder;
  write_scaled_model(fixture("models/gemma3"), folder.path(), part, factor);
  std::vector<StepMetrics> steps;
  std::vector<int> passes;
  for (const char* device : {"cuda", "cpu"}) {
    LoadedModel model({.source = {.name = folder.path(), .adapter = fixture("models/gemma3/start")},
                       .backend = {device, "fp16"}},
                      {});
    passes.push_back(0);
    run_sft(model,
            {.data = {{.dataset = fixture("models/rows.jsonl"), .limit = 1}},
             .eval_fraction = 0,
             .place = {folder.path() / device}},
            {.on_step = [&](const StepReport& report) { steps.push_back(report.metrics); },
             .cancelled = [&] { return ++passes.back() < 0; }});  // asked before each
  }
  EXPECT_NEAR(steps.at(0).loss / steps.at(1).loss, 1, 2e-3);
  EXPECT_NEAR(steps.at(0).gradient_norm / steps.at(1).gradient_norm, 1, 2e-2);
  return passes[0] - passes[1];
}

TEST(Fp16, AResidualStreamOfMillionsStaysFinite) {
  expect_fp16_to_follow_the_cpu("post_feedforward_layernorm", 1e7);
}

TEST(Fp16, AGradientThatOverflowsIsFoundAgainAtALowerScale) {
  EXPECT_GT(expect_fp16_to_follow_the_cpu("model.norm", 300), 0);
}

}  // namespace
}  // namespace burnish::test
