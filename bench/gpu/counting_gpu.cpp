#include "counting_gpu.h"

#include <cstdlib>
#include <vector>

#include "backends/cuda/kernels/attention.cuh"
#include "backends/cuda/kernels/delta_rule.cuh"
#include "backends/cuda/kernels/kernels.h"
#include "backends/cuda/products.h"
#include "base/error.h"

namespace burnish {
namespace {

// Published figures for the SXM card: its tensor cores' peak in bf16, a large product's rate, and its
// memory's.
constexpr double kH100PeakFlops = 989e12;
constexpr double kH100Flops = 798e12;
constexpr double kH100Bytes = 3.35e12;
constexpr double kH100Fp32Flops = 67e12;  // without tensor cores
constexpr int kH100Multiprocessors = 132;

// Of the real dispatchers, for the operation at hand.
std::vector<dim3> launched;

double bytes_of(std::initializer_list<Tensor> tensors) {
  double bytes = 0;
  for (const Tensor& tensor : tensors) bytes += tensor ? tensor.bytes() : 0;
  return bytes;
}

void count(const char* kernel, Cost cost, double flops_per_second = kH100Flops) {
  cost.seconds = std::max(cost.bytes / kH100Bytes, cost.flops / flops_per_second);
  costs()[kernel].add(cost);
}

void count(const char* kernel, std::initializer_list<Tensor> tensors, double flops = 0,
           double more_bytes = 0) {
  count(kernel, Cost{1, bytes_of(tensors) + more_bytes, flops});
}

void count(const op::Norm& op) { count("Norms", {op.x, op.addend, op.y}); }
void count(const op::NormBackward& op) { count("Norms", {op.x, op.dy, op.addend, op.dx, op.y}); }
void count(const op::Gate& op) { count("Gates", {op.gate, op.up, op.y}); }
void count(const op::GateBackward& op) { count("Gates", {op.gate, op.up, op.dy, op.d_gate, op.d_up, op.y}); }
void count(const op::RotaryAngles& op) { count("Rotations", {op.angles}); }
void count(const op::Rotate& op) { count("Rotations", {op.x, op.y}); }
void count(const op::RotateBackward& op) { count("Rotations", {op.x, op.gradient, op.gradient}); }
void count(const op::LogSoftmaxGather& op) { count("Log-softmax", {op.logits}); }
void count(const op::LogSoftmaxBackward& op) { count("Log-softmax", {op.logits, op.logits}); }
void count(const op::Zero& op) { count("Copies", {op.y}); }
void count(const op::Copy& op) { count("Copies", {op.x, op.y}); }
void count(const op::Scale& op) { count("Copies", {op.x, op.addend, op.y}); }
void count(const op::CopyHeads& op) {
  count("Copies", {}, 0, 2.0 * op.y.rows * op.heads * op.head_size * size_of(op.y.type));
}
void count(const op::Embed& op) { count("Copies", {op.y}, 0, 2.0 * op.y.size()); }
void count(const op::GatherRows& op) { count("Copies", {op.y, op.y}); }
void count(const op::ScatterRows& op) { count("Copies", {op.x, op.x, op.x}); }
void count(const op::Clamp& op) { count("Copies", {op.x, op.dy, op.addend, op.y}); }
void count(const op::AddNoise& op) { count("Copies", {op.y, op.y}); }
void count(const op::AppendKv& op) { count("Copies", {op.keys, op.keys, op.values, op.values}); }
void count(const op::Sample& op) { count("Sampling", {op.logits}); }
void count(const op::SumOfSquares& op) {
  count("Optimizer", {op.x});
  count("Optimizer", {op.sum});
}
void count(const op::AdamW& op) { count("Optimizer", {}, 0, 8.0 * op.parameters.bytes()); }

void count(const op::Convolve& op) {
  count("Convolutions", {op.in.x, op.y});
  if (op.slots) count("Convolutions", {}, 0, 2.0 * op.slots.rows * op.states.slice_rows(0, 1).bytes());
}

void count(const op::ConvolveBackward& op) {
  if (op.in.activation != op::Activation::kIdentity) count("Convolutions", {op.in.x, op.dy, op.dy});
  count("Convolutions", {op.dy, op.dx});
}

// For each token, a launch has products of a head's whole state, and of a chunk's keys for each slab.
void count_delta_rule(const op::DeltaInputs& in, int with_state, int with_keys, double more_bytes) {
  const double depth =
      with_state * in.value_size() + with_keys * op::DeltaInputs::kChunk * cuda::slab_count(in);
  count("Delta rule",
        {1, bytes_of({in.queries, in.keys, in.values}) + more_bytes,
         2 * depth * in.key_size * in.strengths.size()},
        kH100Fp32Flops);
}

void count(const op::DeltaRule& op) { count_delta_rule(op.in, 3, 2, bytes_of({op.y})); }

void count(const op::DeltaRuleDecode& op) {
  count_delta_rule(op.in, 3, 0, bytes_of({op.y}) + 2.0 * op.slots.rows * op.states.slice_rows(0, 1).bytes());
}

void count(const op::DeltaRuleBackward& op) {
  const double sums = bytes_of({op.head_sums}) * cuda::slab_count(op.in);
  count_delta_rule(op.in, 2, 1, bytes_of({op.chunk_states}));
  count_delta_rule(op.in, 8, 6, bytes_of({op.chunk_states, op.dy, op.d_values}) + sums);
  count("Delta rule", {op.in.queries, op.in.keys, op.d_queries, op.d_keys}, 0, sums);
  count("Delta rule", {op.in.strengths, op.in.decays, op.d_strengths, op.d_decays});
}

void count(const op::AddSinks& op) { count("Attention", {op.y, op.y, op.log_sums, op.log_sums}); }
void count(const op::Dispatch& op) { count("Routing", {op.x, op.y}); }
void count(const op::Combine& op) { count("Routing", {op.x, op.addend, op.y}); }
void count(const op::RouteBackward& op) { count("Routing", {op.logits, op.d_shares, op.d_logits}); }
void count(const op::WeightedGate& op) { count("Gates", {op.gate_up, op.y}); }
void count(const op::WeightedGateBackward& op) {
  count("Gates", {op.gate_up, op.gate_up, op.inner, op.inner});
}

void count(const op::Route& op) {
  count("Routing", {op.logits, op.shares, op.marks});
  if (op.logits.rows > cuda::kTokensRoutedAtOnce) count("Routing", {op.logits});
}

// The share of the experts that are read, if the rows are spread over as many as can be.
double busy_share(const Tensor& sorted, const Tensor& starts) {
  return std::min(1.0, 1.0 * sorted.rows / (starts.columns - 1));
}

void count_experts(const Tensor& x, const Tensor& starts, std::span<const MatrixStack> stacks,
                   const Tensor& low, const Tensor& factor, const Tensor& y) {
  const double share = busy_share(x, starts);
  Cost cost{1, bytes_of({x, low, y}) + share * bytes_of({factor}),
            2.0 * y.size() * (x.columns + low.columns)};
  for (const MatrixStack& stack : stacks)
    cost.weight_bytes += share * (starts.columns - 1) * cuda::packed_size(stack.first, x.type);
  cost.bytes += cost.weight_bytes;
  count("Experts' products", cost);
}

void count(const op::ExpertMatmul& op) { count_experts(op.x, op.starts, op.weights, op.low, op.up, op.y); }

void count(const op::ExpertMatmulBackward& op) {
  count_experts(op.dy, op.starts, op.weights, op.d_low, op.down, op.dx);
}

void count(const op::ExpertLower& op) {
  count("LoRA's products", {op.x, op.low}, 2.0 * op.x.size() * op.low.columns,
        busy_share(op.x, op.starts) * op.factor.bytes());
}

void count(const op::ExpertGradient& op) {
  count("LoRA's products",
        {1, bytes_of({op.x, op.low}) + 2 * busy_share(op.x, op.starts) * op.gradient.bytes(),
         2.0 * op.x.size() * op.low.columns},
        kH100Fp32Flops);
}

// `products` of causal rows with their keys.
void count_tiles(cuda::AttentionKernel kernel, const op::AttentionInputs& in, int64_t row_tokens,
                 int products, std::initializer_list<Tensor> others) {
  const cuda::TileShape shape = tile_shape(cuda::Generation::kHopper, kernel, static_cast<int>(in.head_size));
  const double flops = products * (row_tokens + 1.0) * in.queries.size();
  count("Attention", {1, bytes_of({in.queries, in.keys, in.values}) + bytes_of(others), flops},
        attention_ceiling(shape));
}

void count_attention(const cuda::Queue& queue, const op::Attend& op, int64_t tokens) {
  if (!op.in.pages)
    return count_tiles(cuda::AttentionKernel::kForward, op.in, tokens, 2, {op.y, op.log_sums});
  cuda::attend_by_row(queue, op);
  const double cached = 2.0 * op.y.rows * tokens * op.in.keys.slice_rows(0, 1).bytes();
  count("Attention",
        Cost{std::ssize(launched), cached + bytes_of({op.in.queries, op.y}), 4.0 * tokens * op.y.size()});
}

void count_attention(const cuda::Queue& /*queue*/, const op::AttendBackward& op, int64_t tokens) {
  count_tiles(cuda::AttentionKernel::kQueries, op.in, tokens, 3, {op.y, op.dy, op.d_queries});
  count_tiles(cuda::AttentionKernel::kKeys, op.in, tokens, 4, {op.dy, op.d_keys, op.d_values});
}

// The next three count a product that one of our own kernels took. The grid's z is its shares of the depth.
double bytes_of_shares(const Tensor& y) {
  return launched.size() > 1 ? 8.0 * launched.front().z * y.size() : 0;
}

void count_own_product(const op::Product& op) {
  count("LoRA's products", Cost{std::ssize(launched), bytes_of({op.a, op.b, op.y}) + bytes_of_shares(op.y),
                                2.0 * op.y.size() * op.a.columns});
}

void count_own_product(const op::Matmul& op) {
  Cost cost{std::ssize(launched), bytes_of({op.x, op.addend, op.y}) + bytes_of_shares(op.y),
            2.0 * op.y.size() * op.x.columns};
  for (const op::MatmulPart& part : op.parts) {
    cost.weight_bytes +=
        1.0 * divide_up(op.x.rows, cuda::kNf4TileRows) * cuda::packed_size(part.weight, op.x.type);
    cost.bytes += bytes_of({part.low, part.up});
  }
  cost.bytes += cost.weight_bytes;
  count("Frozen products", cost);
}

void count_own_product(const op::MatmulBackward& /*op*/) {
  throw RunError("no kernel of ours takes a backward product");
}

}  // namespace

void Cost::add(const Cost& other) {
  launches += other.launches;
  bytes += other.bytes;
  flops += other.flops;
  seconds += other.seconds;
  weight_bytes += other.weight_bytes;
}

std::map<std::string, Cost>& costs() {
  static std::map<std::string, Cost> by_kernel;
  return by_kernel;
}

// In one cycle a multiprocessor finishes one mma, or moves 128 bytes of shared memory: a quarter of an
// ldmatrix.
double attention_ceiling(const cuda::TileShape& shape) {
  const double cycles = std::max(1.0 * shape.mma_count(), shape.shared_traffic() / 128.0);
  return std::min(kH100Flops, kH100PeakFlops * shape.mma_count() / cycles);
}

void CountingGpu::run(const Operation& operation) {
  const int64_t scratch = cuda::scratch_bytes(planned_->available_bytes());
  const cuda::Queue queue{.operand_type = operand_type(),
                          .scratch = {uintptr_t{1} << 41, DType::kU8, 1, scratch, scratch},
                          .architecture = 90,
                          .multiprocessors = kH100Multiprocessors};
  const cuda::Products products{queue, blas_};
  launched.clear();
  std::visit(
      [&](const auto& op) {
        if constexpr (requires { op.wide; }) {
          // With as few rows as our own kernels take it is not joined, and its steps are counted one by one.
          const std::map<std::string, Cost> before = costs();
          products.run(op);
          if (launched.empty()) return;
          costs() = before;
          op.for_each_step([&](const auto& step) { run(step); });
        } else if constexpr (requires { op.products; }) {
          for (const op::Product& product : op.products) run(product);
        } else if constexpr (requires { products.run(op); }) {
          products.run(op);
          if (!launched.empty()) count_own_product(op);
        } else if constexpr (requires { count_attention(queue, op, 0); }) {
          count_attention(queue, op, sequence_tokens_);
        } else if constexpr (requires { count(op); }) {
          count(op);
        } else {
          throw RunError("operation {} has no count", operation.index());
        }
      },
      operation);
}

// What cuda::Products calls.
namespace cuda {

struct Blas::Library {};
Blas::Blas() = default;
Blas::~Blas() = default;

// NOLINTNEXTLINE(readability-convert-member-functions-to-static)
bool Blas::try_run(const op::Product& product, const Tensor& /*workspace*/, cudaStream_t /*stream*/) {
  constexpr int64_t kMostRanks = 64;
  const int64_t depth = product.transpose_a ? product.a.rows : product.a.columns;
  const bool is_thin = product.transpose_a || std::min(depth, product.y.columns) <= kMostRanks;
  count(is_thin ? "LoRA's products" : "Frozen products",
        Cost{.launches = 1,
             .bytes = bytes_of({product.a, product.b, product.addend, product.y}),
             .flops = 2.0 * product.y.size() * depth,
             .weight_bytes = is_thin ? 0 : bytes_of({product.b})});
  return true;
}

void join_lora(const Queue& /*queue*/, const LoraJoin& op) {
  Cost cost{1, bytes_of({op.low, op.spare})};
  for (const LoraJoin::Thin& thin : op.thin) {
    cost.bytes += bytes_of({thin.input, thin.factor});
    cost.flops += 2.0 * thin.input.size() * thin.factor.rows;
  }
  for (const LoraJoin::Rows& rows : op.rows)
    cost.bytes += bytes_of({rows.source, rows.source, rows.up}) + 2.0 * rows.target.rows * rows.all_ranks;
  count("LoRA's products", cost);
}

void widen(const Queue& /*queue*/, const WeightView& weight, int64_t /*first_row*/, const Tensor& y) {
  assert(weight.codes != nullptr);
  const double bytes = y.bytes() + y.size() * (0.5 + 1.0 / (1 << weight.block_bits));
  count("Widening NF4", Cost{.launches = 1, .bytes = bytes, .weight_bytes = bytes});
}

void add_bias(const Queue& /*queue*/, const Tensor& addend, const Tensor& bias, const Tensor& y) {
  count("Copies", {addend, bias, y});
}

void check(cudaError_t /*status*/, const char* /*doing*/) {}

}  // namespace cuda

// What the real dispatchers call. Their kernels never run.
namespace emulator {

void launch(const void* /*kernel*/, dim3 blocks, int /*threads*/, size_t /*shared_bytes*/,
            cudaStream_t /*stream*/,
            std::function<void()> /*thread*/) {  // NOLINT(performance-unnecessary-value-param)
  launched.push_back(blocks);
}

void fault(std::string_view /*message*/) { std::abort(); }
void* block_memory() { std::abort(); }
void barrier() { std::abort(); }
uint64_t shuffle(uint64_t /*value*/, int /*source_lane*/) { std::abort(); }
void multiply_fragments(bool /*is_bf16*/, float* /*c*/, const uint32_t* /*a*/, const uint32_t* /*b*/) {
  std::abort();
}

}  // namespace emulator
}  // namespace burnish

cudaError_t cudaGetLastError() { return cudaSuccess; }
cudaError_t cudaFuncSetAttribute(const void* /*kernel*/, cudaFuncAttribute /*attribute*/, int /*value*/) {
  return cudaSuccess;
}
