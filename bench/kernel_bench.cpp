// The machine's ceilings, and the CPU's kernels at the models' shapes. Each reports the useful FLOPs, and the
// bytes that must come from memory, in a second. Usage: kernel_bench [flags] [LEVEL [PRECISION]]

#include <benchmark/benchmark.h>
#include <fmt/core.h>

#include <deque>

#include "backends/factory.h"
#include "base/machine.h"
#include "device/batch.h"
#include "device/device.h"

namespace burnish {
namespace {

constexpr int64_t kTokens = 1024;
constexpr int64_t kRank = 16;

// Of one iteration. The library adds up its threads' counters.
void report(benchmark::State& state, double flops, double bytes) {
  const auto iterations = static_cast<double>(state.iterations());
  state.counters["FLOP"] = {flops * iterations, benchmark::Counter::kIsRate};
  state.counters["bytes"] = {bytes * iterations, benchmark::Counter::kIsRate};
}

// ---- Ceilings

// Twelve chains of multiply-adds fill the pipelines of any core, and fit sixteen registers.
template <typename Vector>
[[gnu::always_inline]] inline void multiply_add(benchmark::State& state) {
  constexpr int kLanes = sizeof(Vector) / sizeof(float);
  constexpr int kChains = 12;
  constexpr int kSteps = 1 << 22;  // so long that one iteration outlasts starting the threads
  // Not DoNotOptimize, which under GCC can replace a float with garbage; a subnormal is a hundred times
  // slower.
  volatile float opaque = 0.5F;
  const float half = opaque;
  Vector sums[kChains];
  for (int i = 0; i < kChains; ++i) sums[i] = Vector{} + half * static_cast<float>(i);
  while (state.KeepRunning()) {
    for (int step = 0; step < kSteps; ++step) {
#pragma GCC unroll 12
      for (Vector& sum : sums) sum = sum * half + half;
    }
  }
#pragma GCC unroll 12
  for (const Vector& sum : sums) opaque = sum[0] + sum[kLanes - 1];
  report(state, 2.0 * kSteps * kChains * kLanes, 0);
}

using Floats16 [[gnu::vector_size(16)]] = float;
using Floats32 [[gnu::vector_size(32)]] = float;
using Floats64 [[gnu::vector_size(64)]] = float;

void multiply_add_16(benchmark::State& state) { multiply_add<Floats16>(state); }
#if defined(__x86_64__)
[[gnu::target("avx2,fma")]] void multiply_add_32(benchmark::State& state) { multiply_add<Floats32>(state); }
[[gnu::target("avx512f")]] void multiply_add_64(benchmark::State& state) { multiply_add<Floats64>(state); }
#endif

// A word of each line, in eight streams, of more than the caches hold.
void read_memory(benchmark::State& state) {
  constexpr size_t kStreams = 8;
  constexpr size_t kLineWords = 8;
  const std::vector<uint64_t> words((size_t{512} << 20) / sizeof(uint64_t) / state.threads(), 1);
  const size_t length = words.size() / kStreams;
  while (state.KeepRunning()) {
    uint64_t sum = 0;
    for (size_t i = 0; i < length; i += kLineWords) {
      for (size_t stream = 0; stream < kStreams; ++stream) sum += words[stream * length + i];
    }
    benchmark::DoNotOptimize(sum);
  }
  report(state, 0, sizeof(uint64_t) * words.size());
}

void add_ceilings([[maybe_unused]] const std::string& backend) {
  auto* peak = multiply_add_16;
#if defined(__x86_64__)
  if (backend.find("avx2") != std::string::npos) peak = multiply_add_32;
  if (backend.find("avx512") != std::string::npos) peak = multiply_add_64;
#endif
  benchmark::RegisterBenchmark("ceiling/multiply_add", peak)->Threads(usable_cores())->UseRealTime();
  benchmark::RegisterBenchmark("ceiling/read", read_memory)->Threads(usable_cores())->UseRealTime();
}

// ---- Kernels

// Makes one operation's tensors, and says what it costs.
class Case {
 public:
  explicit Case(Device& device) : device_(device) {}

  void linear(int64_t tokens, int64_t inputs, int64_t outputs, bool nf4, bool backward) {
    const op::MatmulPart& part = parts_.emplace_back(op::MatmulPart{matrix(outputs, inputs, nf4)});
    const Tensor x = random(tokens, inputs);
    const Tensor y = random(tokens, outputs);
    operations.emplace_back(op::Matmul{.x = x, .parts = {&part, 1}, .y = y});
    if (backward) operations.back() = op::MatmulBackward{.dy = y, .weights = {&part.weight, 1}, .dx = x};
    flops += 2.0 * tokens * inputs * outputs;
  }

  void lora(int64_t width, bool gradient) {
    const Tensor x = random(kTokens, width);
    const Tensor down = random(kRank, width);
    const Tensor low = random(kTokens, kRank);
    operations.emplace_back(
        gradient ? op::Product{.a = low, .transpose_a = true, .b = x, .y = floats(kRank, width)}
                 : op::Product{.a = x, .b = down, .transpose_b = true, .y = low});
    flops += 2.0 * kTokens * width * kRank;
  }

  void attention(int64_t heads, int64_t key_heads, int64_t head_size, bool backward) {
    constexpr int32_t kLength = kTokens / 2;
    const auto queries = [&] { return random(kTokens, heads * head_size); };
    const auto keys = [&] { return random(kTokens, key_heads * head_size); };
    const Tensor segments = device_.copy_of(std::vector<Segment>{{0, kLength}, {kLength, kLength}});
    const op::Attend forward{
        {queries(), keys(), keys(), segments, {}, head_size, 0.125}, queries(), floats(kTokens, heads)};
    device_.run(forward);
    operations.emplace_back(forward);
    if (backward) {
      operations.back() =
          op::AttendBackward{forward.in, forward.y, forward.log_sums,
                             queries(),  queries(), keys(),
                             keys(),     {},        device_.tensor(kTokens, 2 * key_heads * head_size)};
    }
    flops += (backward ? 4.0 : 2.0) * kTokens * kLength * heads * head_size;
  }

  void convolution(int64_t channels, int64_t taps, bool backward) {
    const op::Convolution in{
        random(kTokens, channels), floats(taps, channels), {}, op::Activation::kSilu, sequences(1, kTokens)};
    const Tensor y = random(kTokens, channels);
    operations.emplace_back(op::Convolve{in, y});
    if (backward) {
      // Each run multiplies dy by the slopes, which would soon leave it subnormal.
      const Tensor dy = device_.tensor_like(y);
      operations.back() = op::Copy{y, dy};
      operations.emplace_back(op::ConvolveBackward{in, dy, random(kTokens, channels)});
    }
    flops += 2.0 * kTokens * channels * taps;
  }

  void delta_rule(int64_t heads, int64_t key_heads, int64_t size, bool backward) {
    const op::DeltaInputs in = delta_inputs(heads, key_heads, size, 1, kTokens);
    const auto like = [&](const Tensor& other) { return random(kTokens, other.columns); };
    const Tensor y = like(in.values);
    operations.emplace_back(op::DeltaRule{in, y});
    if (backward) {
      operations.back() =
          op::DeltaRuleBackward{in,
                                y,
                                like(in.queries),
                                like(in.keys),
                                like(in.values),
                                like(in.strengths),
                                like(in.decays),
                                device_.tensor(kTokens / op::DeltaInputs::kChunk + 1, heads * size * size),
                                device_.tensor(kTokens, heads * 2 * size)};
    }
    flops += (backward ? 12.0 : 6.0) * y.size() * size;
  }

  void delta_rule_decode(int64_t heads, int64_t key_heads, int64_t size, int32_t count, int32_t length) {
    std::vector<StateSlots> slots(count);
    for (int32_t i = 0; i < count; ++i) slots[i] = {i, i};
    const Tensor y = random(count * length, heads * size);
    operations.emplace_back(op::DeltaRuleDecode{delta_inputs(heads, key_heads, size, count, length),
                                                device_.copy_of(slots), floats(count, heads * size * size),
                                                y});
    flops += 6.0 * y.size() * size;
  }

  void gate(int64_t width) {
    const Tensor both = random(kTokens, 2 * width);
    operations.emplace_back(op::Gate{.gate = both.slice_columns(0, width),
                                     .up = both.slice_columns(width, width),
                                     .y = random(kTokens, width)});
  }

  void norm(int64_t width) {
    operations.emplace_back(
        op::Norm{.x = floats(kTokens, width), .weight = floats(1, width), .y = random(kTokens, width)});
  }

  void log_softmax(int64_t rows, int64_t vocabulary) {
    operations.emplace_back(op::LogSoftmaxGather{random(rows, vocabulary),
                                                 device_.copy_of(std::vector<TokenId>(rows)), 0,
                                                 floats(rows, 1), floats(rows, 1), floats(rows, 1)});
  }

  std::vector<Operation> operations;
  double flops = 0;
  double bytes = 0;

 private:
  // One draw, repeated: drawing each element would take longer than the measurement.
  static void fill(int64_t first, std::span<float> values) {
    static const std::vector<float> drawn = [] {
      std::vector<float> all(1 << 16);
      for (size_t i = 0; i < all.size(); ++i) all[i] = Random().uniform(i) - 0.5F;
      return all;
    }();
    for (float& value : values) value = drawn[first++ & 0xffff];
  }

  Tensor filled(const Tensor& tensor) {
    const auto scope = device_.scope();
    const Tensor values = device_.tensor(tensor.rows, tensor.columns);
    fill(0, {reinterpret_cast<float*>(values.address), static_cast<size_t>(values.size())});
    device_.run(op::Copy{values, tensor});
    bytes += tensor.bytes();
    return tensor;
  }
  Tensor random(int64_t rows, int64_t columns) { return filled(device_.operand(rows, columns)); }
  Tensor floats(int64_t rows, int64_t columns) { return filled(device_.tensor(rows, columns)); }

  Tensor sequences(int32_t count, int32_t length) {
    std::vector<Segment> segments(count);
    for (int32_t i = 0; i < count; ++i) segments[i] = {i * length, length};
    return device_.copy_of(segments);
  }

  op::DeltaInputs delta_inputs(int64_t heads, int64_t key_heads, int64_t size, int32_t count,
                               int32_t length) {
    const int64_t tokens = count * length;
    return {random(tokens, key_heads * size),
            random(tokens, key_heads * size),
            random(tokens, heads * size),
            random(tokens, heads),
            random(tokens, heads),
            floats(1, heads),
            floats(1, heads),
            sequences(count, length),
            size};
  }

  Matrix matrix(int64_t rows, int64_t columns, bool nf4) {
    Backend& backend = device_.backend();
    const Matrix result = device_.matrix(
        {.rows = rows, .columns = columns, .nf4 = nf4 ? std::optional(Nf4Blocks{}) : std::nullopt});
    bytes += backend.packed_bytes(result);
    if (nf4) {
      if (quantized_.rows != rows || quantized_.columns != columns)
        quantized_ = quantize_nf4(rows, columns, fill);
      backend.pack(quantized_, result);
      return result;
    }
    std::vector<uint16_t> halves(Backend::kPackRows * columns);
    for (size_t i = 0; i < halves.size(); ++i) halves[i] = to_bf16(Random().uniform(i) - 0.5F);
    for (int64_t row = 0; row < rows; row += Backend::kPackRows)
      backend.pack(std::as_bytes(std::span(halves)), row, result);
    return result;
  }

  Device& device_;
  std::deque<op::MatmulPart> parts_;
  Nf4Matrix quantized_;
};

// In a model an operation's tensors seldom wait in a cache, so a case is repeated until it outgrows them.
template <typename Make>
void add(Device& device, const std::string& name, const Make& make) {
  const auto measure = [&device, make](benchmark::State& state) {
    constexpr double kUncachedBytes = 96 << 20;
    const auto scope = device.scope();
    Case work(device);
    while (work.bytes < kUncachedBytes) make(work);
    while (state.KeepRunning()) {
      for (const Operation& operation : work.operations) device.run(operation);
    }
    report(state, work.flops, work.bytes);
  };
  benchmark::RegisterBenchmark(name.c_str(), measure)->UseRealTime()->Unit(benchmark::kMillisecond);
}

struct Shape {
  const char* name;
  int64_t tokens;
  int64_t inputs;
  int64_t outputs;
  bool nf4 = false;
};

// SmolLM2-135M's, and Gemma 3 270M's with an eighth of its vocabulary. `wide` is a 9B model's.
constexpr Shape kShapes[] = {{"qkv", kTokens, 576, 960},
                             {"gate_up", kTokens, 576, 3072},
                             {"gate_up_nf4", kTokens, 576, 3072, true},
                             {"down", kTokens, 1536, 576},
                             {"head", 512, 576, 49152},
                             {"gemma_gate_up", kTokens, 640, 4096},
                             {"gemma_head", 512, 640, 32768},
                             {"wide", kTokens, 4096, 4096},
                             {"decode", 1, 576, 3072},
                             {"decode", 8, 576, 3072},
                             {"decode_nf4", 1, 576, 3072, true},
                             {"decode_nf4", 8, 576, 3072, true}};

void add_kernels(Device& device) {
  for (const bool backward : {false, true}) {
    const char* direction = backward ? "backward" : "forward";
    for (const Shape& shape : kShapes) {
      if (backward && shape.tokens <= 8) continue;
      add(device,
          fmt::format("{}/{}x{}x{}/{}", shape.name, shape.tokens, shape.inputs, shape.outputs, direction),
          [=](Case& work) { work.linear(shape.tokens, shape.inputs, shape.outputs, shape.nf4, backward); });
    }
    add(device, fmt::format("lora/1536/{}", direction), [=](Case& work) { work.lora(1536, backward); });
    add(device, fmt::format("attention/9x64/{}", direction),
        [=](Case& work) { work.attention(9, 3, 64, backward); });
    add(device, fmt::format("gemma_attention/4x256/{}", direction),
        [=](Case& work) { work.attention(4, 1, 256, backward); });
    // Qwen3.5 9B's.
    add(device, fmt::format("convolution/8192x4/{}", direction),
        [=](Case& work) { work.convolution(8192, 4, backward); });
    add(device, fmt::format("delta_rule/32x128/{}", direction),
        [=](Case& work) { work.delta_rule(32, 16, 128, backward); });
  }
  add(device, "delta_rule/32x128/decode", [](Case& work) { work.delta_rule_decode(32, 16, 128, 8, 1); });
  add(device, "delta_rule/32x128/prompt", [](Case& work) { work.delta_rule_decode(32, 16, 128, 1, 256); });
  add(device, "gate/1536/forward", [](Case& work) { work.gate(1536); });
  add(device, "norm/576/forward", [](Case& work) { work.norm(576); });
  add(device, "log_softmax/49152/forward", [](Case& work) { work.log_softmax(512, 49152); });
}

}  // namespace
}  // namespace burnish

int main(int argc, char** argv) {
  benchmark::Initialize(&argc, argv);
  const auto backend = burnish::make_backend(
      {.device = "cpu", .precision = argc > 2 ? argv[2] : "auto", .simd = argc > 1 ? argv[1] : "auto"}, {});
  benchmark::AddCustomContext("backend", backend->description());
  burnish::Device device(*backend, 384 << 20);
  burnish::add_ceilings(backend->description());
  burnish::add_kernels(device);
  benchmark::RunSpecifiedBenchmarks();
}
