// Counts the launches, bytes and FLOPs of a training step on an H100, and needs no GPU. The model's own code
// and the CUDA backend's own products run; cuBLAS and the kernels are replaced by counters.

#include <fmt/core.h>

#include <cstdio>
#include <map>

#include "backends/cuda/kernels/kernels.h"
#include "backends/cuda/products.h"
#include "backends/planned_gpu.h"
#include "base/error.h"
#include "model/decoder.h"
#include "model/families.h"
#include "model/head.h"
#include "train/optimizer.h"

namespace burnish {
namespace {

// Published figures: a large bf16 product, and the memory of the SXM card.
constexpr double kH100Flops = 798e12;
constexpr double kH100Bytes = 3.35e12;
constexpr int32_t kRowTokens = 2048;
constexpr int64_t kStepTokens = int64_t{8} * kRowTokens;
constexpr int64_t kHeadChunk = 2048;
constexpr int64_t kLoraRank = 16;

struct Cost {
  int64_t launches = 0;
  double bytes = 0;  // as if each tensor of a launch came from memory, or went there, once
  double flops = 0;
  double seconds = 0;  // of each launch at the nearer of its two limits

  void add(const Cost& other) {
    launches += other.launches;
    bytes += other.bytes;
    flops += other.flops;
    seconds += other.seconds;
  }
};

std::map<std::string, Cost>& costs() {
  static std::map<std::string, Cost> by_kernel;
  return by_kernel;
}

void count(const char* kernel, std::initializer_list<Tensor> tensors, double flops = 0, double bytes = 0) {
  for (const Tensor& tensor : tensors) bytes += tensor ? tensor.bytes() : 0;
  costs()[kernel].add({1, bytes, flops, std::max(bytes / kH100Bytes, flops / kH100Flops)});
}

// Of one of attention's products, over causal rows.
double attention_flops(const op::AttentionInputs& in) { return (kRowTokens + 1.0) * in.queries.size(); }

void count(const op::Attend& op) {
  count("Attention", {op.in.queries, op.in.keys, op.in.values, op.y, op.log_sums},
        2 * attention_flops(op.in));
}
void count(const op::AttendBackward& op) {
  const op::AttentionInputs& in = op.in;
  count("Attention", {in.queries, in.keys, in.values, op.y, op.dy, op.d_queries}, 3 * attention_flops(in));
  count("Attention", {in.queries, in.keys, in.values, op.dy, op.d_keys, op.d_values},
        4 * attention_flops(in));
}
void count(const op::Norm& op) { count("Norms", {op.x, op.addend, op.y}); }
void count(const op::NormBackward& op) { count("Norms", {op.x, op.dy, op.addend, op.dx, op.y}); }
void count(const op::Gate& op) { count("Gates", {op.x, op.y}); }
void count(const op::GateBackward& op) { count("Gates", {op.x, op.dy, op.dx, op.y}); }
void count(const op::RotaryAngles& op) { count("Rotations", {op.angles}); }
void count(const op::Rotate& op) { count("Rotations", {op.x, op.y}); }
void count(const op::RotateBackward& op) { count("Rotations", {op.x, op.gradient, op.gradient}); }
void count(const op::LogSoftmaxGather& op) { count("Log-softmax", {op.logits}); }
void count(const op::LogSoftmaxBackward& op) { count("Log-softmax", {op.logits, op.logits}); }
void count(const op::Zero& op) { count("Copies", {op.y}); }
void count(const op::Copy& op) { count(op.x.rows == 1 ? "Rounding LoRA" : "Copies", {op.x, op.y}); }
void count(const op::Scale& op) { count("Copies", {op.x, op.addend, op.y}); }
void count(const op::Embed& op) { count("Copies", {op.y}, 0, 2.0 * op.y.size()); }
void count(const op::GatherRows& op) { count("Copies", {op.y, op.y}); }
void count(const op::ScatterRows& op) { count("Copies", {op.x, op.x, op.x}); }
void count(const op::SumOfSquares& op) {
  count("Optimizer", {op.x});
  count("Optimizer", {op.sum});
}
void count(const op::AdamW& op) { count("Optimizer", {}, 0, 8.0 * op.parameters.bytes()); }

// Its addresses lead nowhere, and keep clear of the weights', which start near zero.
class CountingGpu final : public Backend {
 public:
  std::string name() const override { return planned_->name(); }
  std::string description() const override { return planned_->description(); }
  DType operand_type() const override { return planned_->operand_type(); }
  uint64_t available_bytes() const override { return planned_->available_bytes() - planned_->held_bytes(); }
  int64_t saturating_tokens() const override { return planned_->saturating_tokens(); }
  size_t packed_bytes(const Matrix& matrix) const override { return planned_->packed_bytes(matrix); }

  uintptr_t reserve(size_t /*bytes*/) override { return uintptr_t{1} << 40; }
  void release(uintptr_t /*address*/, size_t /*bytes*/) override {}
  void upload(std::span<const std::byte> /*host*/, const Tensor& /*tensor*/) override {}
  void download(const Tensor& /*tensor*/, std::span<std::byte> /*host*/) override {}
  void pack(std::span<const std::byte> /*rows*/, int64_t /*first_row*/, const Matrix& /*matrix*/) override {}
  void pack(const Nf4Matrix& /*values*/, const Matrix& /*matrix*/) override {}

  void run(const Operation& operation) override {
    const int64_t scratch = cuda::scratch_bytes(planned_->available_bytes());
    const cuda::Queue queue{nullptr, operand_type(), {uintptr_t{1} << 41, DType::kU8, 1, scratch, scratch}};
    const cuda::Products products{queue, blas_};
    std::visit(
        [&](const auto& op) {
          if constexpr (requires { products.run(op); }) {
            products.run(op);
          } else if constexpr (requires { count(op); }) {
            count(op);
          } else {
            throw RunError("operation {} has no count", operation.index());
          }
        },
        operation);
  }

 private:
  std::unique_ptr<Backend> planned_ = make_planned_gpu("h100", "auto");
  cuda::Blas blas_;
};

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
  optimizer.update(1e-4, optimizer.gradient_norm());
}

void print_costs() {
  const auto print = [](const std::string& name, const Cost& cost) {
    fmt::print("| {} | {} | {:.1f} | {:.1f} | {:.1f} |\n", name, cost.launches, cost.bytes / 1e9,
               cost.flops / 1e12, cost.seconds * 1e3);
  };
  fmt::print("| Kernels | Launches | GB | TFLOP | Least ms |\n|---|---|---|---|---|\n");
  Cost all;
  for (const auto& [name, cost] : costs()) {
    print(name, cost);
    all.add(cost);
  }
  print("All", all);
  fmt::print("\nAt most {:.0f} tokens/s.\n\n", kStepTokens / all.seconds);
}

// In the largest passes that fit.
void count_step(const char* name, const Json& config, bool nf4) {
  CountingGpu gpu;
  Device lasting(gpu);
  const ModelSpec spec = read_model_spec({config, name}, {});
  const Weights weights(lasting, spec, {.quantize = nf4});
  const Adapter adapter(lasting, spec,
                        {.rank = kLoraRank, .modules = select_modules(spec, {"all-linear"}, {})});
  int64_t pass_tokens = gpu.saturating_tokens();
  const auto step = [&](Device& device) { take_step(device, {spec, weights, &adapter}, pass_tokens); };
  while (lasting.peak().total() + dry_run(gpu, step).total() > gpu.available_bytes()) pass_tokens /= 2;
  Device device(gpu, gpu.available_bytes());
  step(device);
  fmt::print("{}, in passes of {} tokens\n\n", name, pass_tokens);
  print_costs();
}

}  // namespace

// What cuda::Products calls.
namespace cuda {

struct Blas::Library {};
Blas::Blas() = default;
Blas::~Blas() = default;

// NOLINTNEXTLINE(readability-convert-member-functions-to-static)
void Blas::run(const op::Product& product, const Tensor& /*workspace*/, cudaStream_t /*stream*/) const {
  const int64_t depth = product.transpose_a ? product.a.rows : product.a.columns;
  const bool is_thin = std::min({depth, product.y.rows, product.y.columns}) <= 3 * kLoraRank;
  count(is_thin ? "LoRA's products" : "Frozen products", {product.a, product.b, product.addend, product.y},
        2.0 * product.y.size() * depth);
}

void widen(const Queue& /*queue*/, const WeightView& weight, int64_t /*first_row*/, const Tensor& y) {
  if (weight.codes != nullptr)
    return count("Widening NF4", {y}, 0, y.size() * (0.5 + 1.0 / (1 << weight.block_bits)));
  count("Rounding LoRA", {y, weight.dense.slice_rows(0, y.rows)});
}

void add_bias(const Queue& /*queue*/, const Tensor& addend, const Tensor& bias, const Tensor& y) {
  count("Copies", {addend, bias, y});
}

// A pass has far more rows than that kernel takes.
bool try_decoding_product(const Queue& /*queue*/, const Tensor& /*x*/, std::span<const ProductPart> /*parts*/,
                          float /*scale*/, const Tensor& /*addend*/, const Tensor& /*y*/) {
  return false;
}

}  // namespace cuda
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
  burnish::count_step("Qwen3 0.6B", small, false);
  burnish::count_step("Qwen3 8B", large, false);
  burnish::count_step("Qwen3 8B in NF4", large, true);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
