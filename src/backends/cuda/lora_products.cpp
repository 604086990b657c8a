// LoRA's rank as extra depth of the wide product:
//
//   y  = [x, low] [W, up^T]^T        dx = [dy, d_low] [W; down]
//
// So neither result is first written by a thin product and then read again.

#include <algorithm>
#include <vector>

#include "backends/cuda/kernels/kernels.h"
#include "backends/cuda/products.h"

namespace burnish::cuda {
namespace {

bool is_chunked(const Tensor& tensor, DType type) {
  return tensor.type == type && is_aligned(tensor) && tensor.columns % 8 == 0;
}

Tensor with_more_columns(Tensor tensor, int64_t count) {
  tensor.columns += count;
  assert(tensor.columns <= tensor.stride);
  return tensor;
}

int first_rank_of(const op::MatmulPart& part, const Tensor& low) {
  return part.low ? static_cast<int>((part.low.address - low.address) / size_of(low.type)) : 0;
}

// Whether the kernel can join these, and whether that moves fewer bytes. Dense weights must be copied, which
// pays once the result is twice their size. NF4 is widened in any case, but for a few rows.
bool is_worth_joining(const Queue& queue, std::span<const op::MatmulPart> parts, const Tensor& input,
                      const Tensor& low, const Tensor& down, const Tensor& result) {
  const DType type = queue.operand_type;
  if (!queue.allows(Tuned::kJoinedLora) || type == DType::kF32 || parts.size() > kMostParts ||
      input.rows == 0 || !is_chunked(input, type) || !is_chunked(low, type) || !is_chunked(down, type)) {
    return false;
  }
  int64_t outputs = 0;
  size_t copied_bytes = 0;
  for (const op::MatmulPart& part : parts) {
    if (part.weight.rows % 8 != 0 || (part.weight.nf4 && input.rows <= kMostNf4Rows)) return false;
    if (part.low &&
        (!is_chunked(part.up, type) || part.up.rows % 8 != 0 || part.up.rows > LoraJoin::kMostRanks))
      return false;
    outputs += part.weight.rows;
    copied_bytes += part.weight.nf4 ? 0 : part.weight.rows * part.weight.columns * size_of(type);
  }
  return 2 * copied_bytes <= result.bytes() &&
         outputs + low.columns <= queue.scratch_rows(type, down.columns + op::spare_columns(low.columns));
}

LoraJoin start_join(const Tensor& input, float scale, const Tensor& low) {
  return {.scale = scale,
          .low = low,
          .spare = with_more_columns(input, low.columns).slice_columns(input.columns, low.columns)};
}

// NF4 has a kernel of its own, which keeps far more threads in flight.
void place_weights(const Queue& queue, std::span<const op::MatmulPart> parts, const Tensor& stack,
                   LoraJoin& join) {
  int64_t first = 0;
  for (size_t i = 0; i < parts.size(); first += parts[i++].weight.rows) {
    const WeightView weight = view_of(parts[i].weight, queue.operand_type);
    join.rows[i].target = stack.slice_rows(first, weight.dense.rows);
    if (weight.codes == nullptr) {
      join.rows[i].source = weight.dense;
    } else {
      widen(queue, weight, 0, join.rows[i].target);
    }
  }
}

}  // namespace

void Products::run(const op::LoraMatmul& op) const {
  const op::Matmul& wide = op.wide;
  if (!is_worth_joining(queue, wide.parts, wide.x, op.low, op.down, wide.y))
    return op.for_each_step([&](const auto& step) { run(step); });
  const int64_t ranks = op.low.columns;
  const Tensor weights =
      queue.scratch_as(wide.x.type, wide.y.columns, wide.x.columns + op::spare_columns(ranks))
          .slice_columns(0, wide.x.columns);
  LoraJoin join = start_join(wide.x, op.scale, op.low);
  for (int first = 0; first < ranks; first += LoraJoin::kMostRanks) {
    const Tensor downs = op.down.slice_rows(first, std::min<int64_t>(LoraJoin::kMostRanks, ranks - first));
    join.thin[join.thin_count++] = {wide.x, downs, first};
  }
  place_weights(queue, wide.parts, weights, join);
  for (size_t i = 0; i < wide.parts.size(); ++i) {
    join.rows[i].up = wide.parts[i].up;
    join.rows[i].first_rank = first_rank_of(wide.parts[i], op.low);
    join.rows[i].all_ranks = static_cast<int>(ranks);
  }
  join_lora(queue, join);

  const bool has_bias =
      std::ranges::any_of(wide.parts, [](const op::MatmulPart& part) { return part.bias.address != 0; });
  for (int64_t first = 0; const op::MatmulPart& part : wide.parts.first(has_bias ? wide.parts.size() : 0)) {
    add_bias(queue, columns_if_present(wide.addend, first, part.weight.rows), part.bias,
             wide.y.slice_columns(first, part.weight.rows));
    first += part.weight.rows;
  }
  call_blas({.a = with_more_columns(wide.x, ranks),
             .b = with_more_columns(weights, ranks),
             .transpose_b = true,
             .addend = has_bias ? wide.y : wide.addend,
             .y = wide.y});
}

void Products::run(const op::LoraMatmulBackward& op) const {
  const op::MatmulBackward& wide = op.wide;
  if (!is_worth_joining(queue, op.parts, wide.dy, wide.d_low, wide.down, wide.dx))
    return op.for_each_step([&](const auto& step) { run(step); });
  const int64_t ranks = wide.d_low.columns;
  const Tensor weights = queue.scratch_as(wide.dy.type, wide.dy.columns + ranks, wide.dx.columns);
  LoraJoin join = start_join(wide.dy, op.scale, wide.d_low);
  for (int64_t first = 0; const op::MatmulPart& part : op.parts) {
    if (part.low) {
      join.thin[join.thin_count++] = {wide.dy.slice_columns(first, part.weight.rows), part.up,
                                      first_rank_of(part, wide.d_low)};
    }
    first += part.weight.rows;
  }
  place_weights(queue, op.parts, weights, join);
  join.rows[op.parts.size()] = {.source = wide.down, .target = weights.slice_rows(wide.dy.columns, ranks)};
  join_lora(queue, join);
  call_blas({.a = with_more_columns(wide.dy, ranks), .b = weights, .y = wide.dx});
}

}  // namespace burnish::cuda
