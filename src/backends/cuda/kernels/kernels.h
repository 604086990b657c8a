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
void execute(const Queue& queue, const op::Embed& op);
void execute(const Queue& queue, const op::GatherRows& op);
void execute(const Queue& queue, const op::ScatterRows& op);
void execute(const Queue& queue, const op::AppendKv& op);
void execute(const Queue& queue, const op::Norm& op);
void execute(const Queue& queue, const op::NormBackward& op);
void execute(const Queue& queue, const op::Gate& op);
void execute(const Queue& queue, const op::GateBackward& op);
void execute(const Queue& queue, const op::Dropout& op);
void execute(const Queue& queue, const op::RotaryAngles& op);
void execute(const Queue& queue, const op::Rotate& op);
void execute(const Queue& queue, const op::RotateBackward& op);
void execute(const Queue& queue, const op::Attend& op);
void execute(const Queue& queue, const op::AttendBackward& op);
void execute(const Queue& queue, const op::LogSoftmaxGather& op);
void execute(const Queue& queue, const op::LogSoftmaxBackward& op);
void execute(const Queue& queue, const op::PolicyGradient& op);
void execute(const Queue& queue, const op::Sample& op);
void execute(const Queue& queue, const op::SumOfSquares& op);
void execute(const Queue& queue, const op::AdamW& op);
void execute(const Queue& queue, const op::AdamW8& op);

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

// op::Matmul for the few rows of decoding, reading each weight once, in its stored form.
// `scale` is the weights'. Returns false, having done nothing, if the operands do not suit the kernel.
bool try_decoding_product(const Queue& queue, const Tensor& x, std::span<const ProductPart> parts,
                          float scale, const Tensor& addend, const Tensor& y);

}  // namespace burnish::cuda
