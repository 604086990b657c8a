#pragma once

#include <span>

#include "backends/cuda/queue.h"
#include "backends/cuda/weights.h"
#include "device/operations.h"

// What the host can ask of the .cu files. Each function only adds kernels to the queue.
namespace burnish::cuda {

// Fails if the program holds no machine code for the current GPU.
cudaError_t probe_machine_code();

void execute(const Queue& queue, const op::Zero& op);
void execute(const Queue& queue, const op::Copy& op);
void execute(const Queue& queue, const op::Scale& op);
void execute(const Queue& queue, const op::CopyHeads& op);
void execute(const Queue& queue, const op::Embed& op);
void execute(const Queue& queue, const op::GatherRows& op);
void execute(const Queue& queue, const op::ScatterRows& op);
void execute(const Queue& queue, const op::SwapColumns& op);
void execute(const Queue& queue, const op::ScaleColumns& op);
void execute(const Queue& queue, const op::SumRows& op);
void execute(const Queue& queue, const op::AppendKv& op);
void execute(const Queue& queue, const op::Norm& op);
void execute(const Queue& queue, const op::NormBackward& op);
void execute(const Queue& queue, const op::Gate& op);
void execute(const Queue& queue, const op::GateBackward& op);
void execute(const Queue& queue, const op::Dropout& op);
void execute(const Queue& queue, const op::AddNoise& op);
void execute(const Queue& queue, const op::Clamp& op);
void execute(const Queue& queue, const op::RotaryAngles& op);
void execute(const Queue& queue, const op::Rotate& op);
void execute(const Queue& queue, const op::RotateBackward& op);
void execute(const Queue& queue, const op::Attend& op);
void execute(const Queue& queue, const op::AttendBackward& op);
void execute(const Queue& queue, const op::AddSinks& op);
void execute(const Queue& queue, const op::Convolve& op);
void execute(const Queue& queue, const op::ConvolveBackward& op);
void execute(const Queue& queue, const op::DeltaRule& op);
void execute(const Queue& queue, const op::DeltaRuleDecode& op);
void execute(const Queue& queue, const op::DeltaRuleBackward& op);
void execute(const Queue& queue, const op::Route& op);
void execute(const Queue& queue, const op::RouteBackward& op);
void execute(const Queue& queue, const op::Dispatch& op);
void execute(const Queue& queue, const op::Combine& op);
void execute(const Queue& queue, const op::ExpertMatmul& op);
void execute(const Queue& queue, const op::ExpertMatmulBackward& op);
void execute(const Queue& queue, const op::ExpertLower& op);
void execute(const Queue& queue, const op::ExpertGradient& op);
void execute(const Queue& queue, const op::WeightedGate& op);
void execute(const Queue& queue, const op::WeightedGateBackward& op);
void execute(const Queue& queue, const op::LogSoftmaxGather& op);
void execute(const Queue& queue, const op::LogSoftmaxBackward& op);
void execute(const Queue& queue, const op::Divergence& op);
void execute(const Queue& queue, const op::DivergenceBackward& op);
void execute(const Queue& queue, const op::PolicyGradient& op);
void execute(const Queue& queue, const op::Sample& op);
void execute(const Queue& queue, const op::SumOfSquares& op);
void execute(const Queue& queue, const op::AdamW& op);
void execute(const Queue& queue, const op::AdamW8& op);

// Route takes one launch for this many, and two for more.
inline constexpr int64_t kTokensRoutedAtOnce = 32;

// ---- The parts of products that cuBLAS does not do

// y = the rows of `weight` from `first_row` on
void widen(const Queue& queue, const WeightView& weight, int64_t first_row, const Tensor& y);

// y = addend + bias, of which either may be absent
void add_bias(const Queue& queue, const Tensor& addend, const Tensor& bias, const Tensor& y);

// op::MatmulPart, with any kind of weight
struct ProductPart {
  WeightView weight;
  Tensor bias;
  Tensor low;
  Tensor up;
};

// Of one launch: a delta net's q, k, v, z, strengths and decays.
inline constexpr size_t kMostParts = 6;

// op::Matmul as a kernel's argument. `scale` is the weights'.
struct PartsProduct {
  Tensor x;
  ProductPart parts[kMostParts];
  size_t part_count = 0;
  float scale = 1;
  Tensor addend;
  Tensor y;

  std::span<const ProductPart> all_parts() const { return {parts, part_count}; }
};

// Past this, the tensor cores and not the weights' bytes set the pace, and cuBLAS drives them better.
inline constexpr int64_t kMostNf4Rows = 256;
inline constexpr int kNf4TileRows = 64;  // that share one reading of the weights

// These read weights in their stored form: the first for the few rows of decoding, and the second for more
// rows of NF4. They return false, having done nothing, if the operands do not suit them.
bool try_decoding_product(const Queue& queue, const PartsProduct& op);
bool try_nf4_product(const Queue& queue, const PartsProduct& op);

// The operands of a wide product that has LoRA's rank as extra depth. All are aligned, and of the operand
// type.
struct LoraJoin {
  static constexpr int kMostRanks = 64;  // of one thin product

  // scale * input factor^T goes to both `low` and `spare`, from the column `first_rank` on.
  struct Thin {
    Tensor input;
    Tensor factor;
    int first_rank = 0;
  };

  // `source`, if any, is copied to `target`. After each row come `all_ranks` more columns: up^T from
  // `first_rank` on, and otherwise zeros.
  struct Rows {
    Tensor source;
    Tensor target;
    Tensor up;
    int first_rank = 0;
    int all_ranks = 0;
  };

  float scale = 1;
  Tensor low;
  Tensor spare;
  Thin thin[kMostParts];
  int thin_count = 0;
  Rows rows[kMostParts + 1];
};

void join_lora(const Queue& queue, const LoraJoin& op);

}  // namespace burnish::cuda
