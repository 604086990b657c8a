// Whole models on the GPU, against the CPU and against what Transformers and PEFT computed.

#include "commands/beyond_lora.h"
#include "generate/generator.h"

namespace burnish::test {
namespace {

// Of a gradient, relative to its size. A loss averages its errors away, and gets a tenth of this.
double allowed_error(const LoadedModel& model) {
  const DType type = model.backend().operand_type();
  if (type == DType::kBf16) return allowed_in_bf16(model.spec());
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
    return gradient_on(model.backend(), model.model(), batch, plan);
  }

  std::pair<double, std::vector<float>> gradient_on(Backend& backend, const Model& model, const Batch& batch,
                                                    const PassPlan& plan) {
    Device memory(backend, 8 << 20);
    SupervisedObjective objective(rows, {});
    Trainer trainer(memory, model, objective, {plan});
    while (trainer.optimizer().gradient().scale > 1024) trainer.optimizer().lower_gradient_scale();
    const double loss = trainer.accumulate(batch, 0);
    std::vector<float> gradient = memory.download(trainer.optimizer().gradient().values);
    for (float& value : gradient) value /= trainer.optimizer().gradient().scale;
    return {loss, gradient};
  }

  Json two_steps(LoadedModel& model) const {
    const TemporaryFolder output;
    Json steps = Json::array();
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
            {.on_step = [&](const StepReport& report) { steps.push_back(metrics_line(report)); }});
    return steps;
  }

  // Greedy tokens may part from Transformers' only where the CPU finds the two nearly equal.
  void expect_greedy_tokens(LoadedModel& model) {
    Device memory(model.backend(), 4 << 20);
    const std::vector<Prompt> prompts = {expected_prompt()};
    const std::vector<TokenId> drawn =
        Generator(memory, model.model(), {1, 60, 60}).complete(prompts, {.max_new_tokens = 20}).front().ids;
    std::vector<TokenId> ids = prompts.front().ids;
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

// Experts are judged without near ties here, and with their own routing in fp32 below.
TEST_P(OnGpu, TrainsAndDecodesAsTheCpuDoes) {
  const TemporaryFolder copy;
  const ModelSource source = without_near_ties(copy);
  const bool has_experts = loaded.spec().experts() != nullptr;
  LoadedModel on_cpu({.source = source, .backend = {"cpu"}}, {});
  LoadedModel model(on_gpu(on_cpu.options()), {});
  LoadedModel as_routed(on_gpu(loaded.options()), {});
  LoadedModel& decoding = has_experts ? as_routed : model;
  for (LoadedModel* each : {&on_cpu, &model, &decoding}) each->load();
  const double allowed = allowed_error(model);
  expect_greedy_tokens(decoding);

  use_dropout(on_cpu, 0.1);
  use_dropout(model, 0.1);
  const int64_t example = 0;
  const Batch batch = make_batches(rows, {&example, 1}, 1000).front();
  const auto [loss, gradient] = gradient_on(on_cpu.backend(), on_cpu.model(), batch, {1000, 16});
  const auto [gpu_loss, found] = gpu_gradient(model, batch, {1000, 16, true});
  EXPECT_NEAR(gpu_loss / loss, 1, allowed / 10);
  EXPECT_LT(relative_error(found, gradient), allowed);

  const Json steps = two_steps(model);
  const Json wanted = has_experts ? two_steps(on_cpu) : expected["steps"];
  ASSERT_EQ(steps.size(), 2);
  for (size_t i = 0; i < steps.size(); ++i) {
    EXPECT_NEAR(number_in(steps[i], "loss") / number_in(wanted[i], "loss"), 1, allowed / 10);
    EXPECT_NEAR(number_in(steps[i], "grad_norm") / number_in(wanted[i], "grad_norm"), 1, allowed);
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

// Between them: both kinds of weight, every norm, both caps, windows, LongRoPE, and each family's routing.
INSTANTIATE_TEST_SUITE_P(Families, InFp32,
                         testing::Values("phi3", "gemma2", "gemma3", "nf4_nested", "qwen3_moe", "qwen3_5_moe",
                                         "gemma4_moe", "lfm2_moe", "gpt_oss"),
                         [](const auto& test) { return test.param; });

class MoreThanLora : public OnGpu {
 protected:
  void expect_the_cpus_gradients_and_tokens(const char* precision) {
    const int64_t example = 0;
    const Batch batch = make_batches(rows, {&example, 1}, 1000).front();
    const auto answer = [&](LoadedModel& side) {
      Device memory(side.backend(), 4 << 20);
      const std::vector<Prompt> prompts = {Prompt({9, 4, 5})};
      return Generator(memory, side.model(), {1, 60, 60})
          .complete(prompts, {.max_new_tokens = 3})
          .front()
          .ids;
    };
    for (const LoraOptions& kind : kinds_beyond_lora(loaded.spec())) {
      if (loaded.spec().experts() != nullptr && !kind.is_full) continue;
      const std::unique_ptr<LoadedModel> on_cpu = with_trained(folder, kind, {"cpu", "fp32"});
      const std::unique_ptr<LoadedModel> model = with_trained(folder, kind, {"cuda", precision});
      EXPECT_LT(relative_error(gpu_gradient(*model, batch, {1000, 16}).second,
                               gpu_gradient(*on_cpu, batch, {1000, 16}).second),
                allowed_error(*model));
      EXPECT_EQ(answer(*model), answer(*on_cpu));
    }
  }
};

TEST_P(MoreThanLora, EachKindGivesTheCpusGradientAndTokens) { expect_the_cpus_gradients_and_tokens("auto"); }

INSTANTIATE_TEST_SUITE_P(Kinds, MoreThanLora, testing::Values("llama_biases"),
                         [](const auto& test) { return test.param; });

// For the fixtures that 16 bits upset. Experts change their routes, and bf16 moves these gradients of Qwen2's
// by up to 12%, on the CPU as on the GPU.
class MoreThanLoraInFp32 : public MoreThanLora {};

TEST_P(MoreThanLoraInFp32, EachKindGivesTheCpusGradientAndTokens) {
  expect_the_cpus_gradients_and_tokens("fp32");
}

INSTANTIATE_TEST_SUITE_P(Kinds, MoreThanLoraInFp32,
                         testing::Values("qwen2", "gemma4_moe", "qwen3_5_moe", "gpt_oss"),
                         [](const auto& test) { return test.param; });

// A pass of as many rows as make a GPU join LoRA to the wide products.
class Joined : public OnGpu {};

TEST_P(Joined, LoraAsExtraDepthGivesTheCpusGradient) {
  constexpr int32_t kTokens = 264;
  std::vector<TokenId> ids(kTokens / 8);
  Batch batch;
  for (int32_t example = 0; example < 8; ++example) {
    for (int32_t i = 0; i < std::ssize(ids); ++i) ids[i] = 3 + (i * 5 + example) % 17;
    const int32_t first = batch.add_segment(ids, {0, example, kTokens / 8});
    for (int32_t i = 0; i < std::ssize(ids); ++i) batch.add_target(first + i, ids[i] + 1, 1.0F / kTokens);
  }
  std::vector<std::vector<float>> gradients;
  LoadedModel model(on_gpu(loaded.options()), {});
  for (LoadedModel* side : {&loaded, &model}) {
    side->load();
    Device memory(side->backend(), 1 << 20);
    const ModelSpec& spec = side->spec();
    const Adapter adapter(memory, spec, {.rank = 8, .modules = select_modules(spec, {"all-linear"}, {})});
    std::vector<float> values(adapter.parameters().size());
    for (size_t i = 0; i < values.size(); ++i) values[i] = (Random().uniform(i) - 0.5F) / 4;
    memory.upload(values, adapter.parameters());
    const Model with_adapter{spec, side->model().weights, &adapter};
    gradients.push_back(gradient_on(side->backend(), with_adapter, batch, {kTokens, kTokens}).second);
  }
  EXPECT_LT(relative_error(gradients[1], gradients[0]), allowed_error(model));
}

// With biases, a fused projection, NF4, and blocks whose gradients lie in other tensors' room.
INSTANTIATE_TEST_SUITE_P(Kinds, Joined,
                         testing::Values("qwen2", "phi3", "nf4_nested", "gemma4_unified", "lfm2"),
                         [](const auto& test) { return test.param; });

// With an allocation for each tensor, the emulator and memcheck see any access past one, or after its scope.
class CheckedMemory : public OnGpu {};

TEST_P(CheckedMemory, NoTensorIsUsedPastItsEndOrItsScope) {
  const ScopedVariable checks("BURNISH_CHECK_MEMORY", "1");
  LoadedModel model(on_gpu(loaded.options()), {});
  model.load();
  expect_greedy_tokens(model);
  const int64_t example = 0;
  const Batch batch = make_batches(rows, {&example, 1}, 1000).front();
  EXPECT_LT(relative_error(gpu_gradient(model, batch, {1000, 16, true, 8}).second,
                           gradient_of({batch}, {1000, 16}).second),
            allowed_error(model));
}

INSTANTIATE_TEST_SUITE_P(Kinds, CheckedMemory, testing::Values("gemma4", "qwen3_5_moe"),
                         [](const auto& test) { return test.param; });

}  // namespace
}  // namespace burnish::test
