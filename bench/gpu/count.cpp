// Counts the launches, bytes and FLOPs of a training step and of decoding on an H100, and needs no GPU. The
// model's own code runs; cuBLAS and the kernels are replaced by counters.

#include <fmt/core.h>

#include <cstdio>

#include "counting_gpu.h"
#include "generate/generator.h"
#include "model/adapter/lora_targets.h"
#include "model/decoder.h"
#include "model/families.h"
#include "model/head.h"
#include "train/optimizer.h"

namespace burnish {
namespace {

constexpr int32_t kRowTokens = 2048;
constexpr int64_t kStepTokens = int64_t{8} * kRowTokens;
constexpr int64_t kHeadChunk = 2048;
constexpr int64_t kPastTokens = 512;

// A model's shape with LoRA on every projection, in memory that is only counted.
struct Subject {
  Subject(Backend& gpu, const Json& config, bool nf4)
      : lasting(gpu),
        spec(read_model_spec({config, "config"}, {})),
        weights(lasting, spec, {.quantize = nf4}),
        adapter(lasting, spec, {.rank = 16, .modules = select_modules(spec, {"all-linear"}, {})}) {}

  Model model() const { return {spec, weights, &adapter}; }

  Device lasting;
  ModelSpec spec;
  Weights weights;
  Adapter adapter;
};

Cost total_cost() {
  Cost all;
  for (const auto& entry : costs()) all.add(entry.second);
  return all;
}

void take_step(Device& device, const Model& model, int64_t pass_tokens) {
  Batch batch;
  for (int32_t example = 0; example < pass_tokens / kRowTokens; ++example) {
    const int32_t first = batch.add_segment(std::vector<TokenId>(kRowTokens), {0, example, kRowTokens});
    for (int32_t row = 0; row + 1 < kRowTokens; ++row) batch.add_target(first + row);
  }
  Optimizer optimizer(device, model.trained(), {});
  costs().clear();
  for (int64_t done = 0; done < kStepTokens; done += pass_tokens) {
    const auto scope = device.scope();
    const Pass pass{.device = device,
                    .model = model,
                    .batch = upload_batch(device, batch),
                    .gradient = optimizer.gradient()};
    const Decoder decoder(pass, Keep::kEverything);
    score_targets(pass, decoder.output(), kHeadChunk,
                  [](const Tensor& log_probs, int64_t /*first*/) { return log_probs; });
    decoder.backward(decoder.output());
  }
  optimizer.update(1e-4, optimizer.gradient_norm(), /*has_images=*/false);
}

void print_costs() {
  const auto print = [](const std::string& name, const Cost& cost) {
    fmt::print("| {} | {} | {:.1f} | {:.1f} | {:.1f} |\n", name, cost.launches, cost.bytes / 1e9,
               cost.flops / 1e12, cost.seconds * 1e3);
  };
  fmt::print("| Kernels | Launches | GB | TFLOP | Least ms |\n|---|---|---|---|---|\n");
  for (const auto& [name, cost] : costs()) print(name, cost);
  print("All", total_cost());
  fmt::print("\nAt most {:.0f} tokens/s.\n\n", kStepTokens / total_cost().seconds);
}

// In the largest passes that fit.
void count_step(const char* name, const Json& config, bool nf4) {
  CountingGpu gpu(kRowTokens);
  const Subject subject(gpu, config, nf4);
  int64_t pass_tokens = gpu.saturating_tokens();
  const auto step = [&](Device& device) { take_step(device, subject.model(), pass_tokens); };
  while (subject.lasting.peak().total() + dry_run(gpu, step).total() > gpu.available_bytes())
    pass_tokens /= 2;
  Device device(gpu, gpu.available_bytes());
  step(device);
  fmt::print("{}, in passes of {} tokens\n\n", name, pass_tokens);
  print_costs();
}

// One token for each of the rows.
void count_decoding(const char* name, const Json& config, bool nf4, int64_t rows) {
  CountingGpu gpu(kPastTokens);
  const Subject subject(gpu, config, nf4);
  Device device(gpu, gpu.available_bytes());
  Generator generator(device, subject.model(), {rows, kPastTokens, rows});
  for (int64_t i = 0; i < rows; ++i) generator.add(i, Prompt({1}), {.max_new_tokens = 2}, Random());
  generator.step();
  costs().clear();
  generator.step();
  const Cost all = total_cost();
  fmt::print("| {} | {} | {} | {} | {:.2f} | {:.2f} | {:.0f} |\n", name, rows, all.launches,
             all.launches / std::ssize(subject.spec.layers), all.weight_bytes / 1e9, all.bytes / 1e9,
             rows / all.seconds);
}

void print_attention_ceilings() {
  using enum cuda::AttentionKernel;
  fmt::print("| Head | Forward TFLOP/s | Queries' | Keys' |\n|---|---|---|---|\n");
  for (const int width : cuda::kTileWidths) {
    const auto ceiling = [&](cuda::AttentionKernel kernel) {
      return attention_ceiling(tile_shape(cuda::Generation::kHopper, kernel, width)) / 1e12;
    };
    fmt::print("| {} | {:.0f} | {:.0f} | {:.0f} |\n", width, ceiling(kForward), ceiling(kQueries),
               ceiling(kKeys));
  }
  fmt::print("\n");
}

}  // namespace
}  // namespace burnish

int main() try {
  const burnish::Json small = {{"model_type", "qwen3"},     {"dtype", "bfloat16"},
                               {"vocab_size", 151936},      {"hidden_size", 1024},
                               {"intermediate_size", 3072}, {"num_hidden_layers", 28},
                               {"num_attention_heads", 16}, {"num_key_value_heads", 8},
                               {"head_dim", 128},           {"tie_word_embeddings", true}};
  burnish::Json large = small;
  large.update({{"hidden_size", 4096},
                {"intermediate_size", 12288},
                {"num_hidden_layers", 36},
                {"num_attention_heads", 32},
                {"tie_word_embeddings", false}});
  burnish::print_attention_ceilings();
  burnish::count_step("Qwen3 0.6B", small, false);
  burnish::count_step("Qwen3 8B", large, false);
  burnish::count_step("Qwen3 8B in NF4", large, true);
  fmt::print("| Decoding with LoRA | Rows | Launches | A layer's | Weights' GB | All GB | Most tokens/s |\n");
  fmt::print("|---|---|---|---|---|---|---|\n");
  for (const int64_t rows : {1, 8, 16, 32, 64}) burnish::count_decoding("Qwen3 0.6B", small, false, rows);
  for (const int64_t rows : {1, 8, 16, 32, 64, 256})
    burnish::count_decoding("Qwen3 8B in NF4", large, true, rows);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
