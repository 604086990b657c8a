#include "backends/cuda/products.h"

#include <algorithm>
#include <vector>

#include "backends/cuda/kernels/kernels.h"
#include "base/error.h"

namespace burnish::cuda {
namespace {

// Calls use(slab) for consecutive rows of the stack, in `type` and in as few slabs as can be. So q,
// k and v are one product, whether they lie side by side or are widened so.
template <typename Use>
void for_each_slab(const Queue& queue, std::span<const WeightView> stack, DType type, const Use& use) {
  Tensor slab;
  const auto flush = [&] {
    if (slab) use(std::exchange(slab, {}));
  };
  for (const WeightView& weight : stack) {
    const Tensor& dense = weight.dense;
    if (weight.codes == nullptr && dense.type == type) {
      if (slab.address + slab.bytes() != dense.address || slab.address == queue.scratch.address) flush();
      slab = {slab ? slab.address : dense.address, dense.type, slab.rows + dense.rows, dense.columns,
              dense.stride};
      continue;
    }
    // Whole tiles of rows keep the other operands' slices aligned.
    const int64_t fitting = queue.scratch_rows(type, dense.columns);
    const int64_t most = fitting > 64 ? fitting / 64 * 64 : fitting;
    if (most == 0) throw ResourceError("a matrix of {} columns is too wide for this GPU", dense.columns);
    for (int64_t row = 0; row < dense.rows;) {
      if (slab.address != queue.scratch.address || slab.rows == most) flush();
      const int64_t count = std::min(dense.rows - row, most - slab.rows);
      slab = queue.scratch_as(type, slab.rows + count, dense.columns);
      widen(queue, weight, row, slab.slice_rows(slab.rows - count, count));
      row += count;
    }
  }
  flush();
}

// With the kernels of our own, if one suits.
bool try_own_product(const Queue& queue, PartsProduct op, std::span<const ProductPart> parts) {
  assert(parts.size() <= kMostParts);
  std::ranges::copy(parts, op.parts);
  op.part_count = parts.size();
  return try_decoding_product(queue, op) || try_nf4_product(queue, op);
}

}  // namespace

// Some of cuBLAS's kernels can add only in place.
void Products::call_blas(op::Product product) const {
  if (blas.try_run(product, workspace, queue.stream)) return;
  if (product.addend && product.addend.address != product.y.address) {
    add_bias(queue, std::exchange(product.addend, product.y), {}, product.y);
    if (blas.try_run(product, workspace, queue.stream)) return;
  }
  throw RunError(
      "cuBLAS has no kernel for a product of [{}, {}] and [{}, {}]. Try precision=fp32, and report this",
      product.a.rows, product.a.columns, product.b.rows, product.b.columns);
}

void Products::multiply(op::Product product, std::span<const WeightView> stack) const {
  if (product.y.size() == 0) return;
  if (product.a.size() == 0) return add_bias(queue, product.addend, {}, product.y);
  int64_t first = 0;
  for_each_slab(queue, stack, product.a.type, [&](const Tensor& slab) {
    op::Product part = product;
    part.b = slab;
    if (product.transpose_b) {  // the slab's rows are outputs
      part.addend = columns_if_present(product.addend, first, slab.rows);
      part.y = product.y.slice_columns(first, slab.rows);
    } else {  // they are terms of each sum
      part.a = product.transpose_a ? product.a.slice_rows(first, slab.rows)
                                   : product.a.slice_columns(first, slab.rows);
      product.addend = product.y;
    }
    call_blas(part);
    first += slab.rows;
  });
}

void Products::run(const op::Product& op) const {
  const ProductPart part{{op.b}};
  if (!op.transpose_a && op.transpose_b &&
      try_own_product(queue, {.x = op.a, .scale = op.scale, .addend = op.addend, .y = op.y}, {&part, 1})) {
    return;
  }
  multiply(op, {&part.weight, 1});
}

// The thin terms go first. They then only write y, and the wide product, which is not short of bandwidth,
// reads it.
void Products::run(const op::Matmul& op) const {
  if (op.parts.size() > kMostParts) {
    const auto run_columns = [&](std::span<const op::MatmulPart> some, int64_t first, int64_t count) {
      run(op::Matmul{op.x, some, columns_if_present(op.addend, first, count),
                     op.y.slice_columns(first, count)});
    };
    int64_t outputs = 0;
    for (const op::MatmulPart& part : op.parts.first(kMostParts)) outputs += part.weight.rows;
    run_columns(op.parts.first(kMostParts), 0, outputs);
    return run_columns(op.parts.subspan(kMostParts), outputs, op.y.columns - outputs);
  }
  std::vector<ProductPart> parts;
  std::vector<WeightView> stack;
  bool has_thin_terms = false;
  for (const op::MatmulPart& part : op.parts) {
    stack.push_back(view_of(part.weight, queue.operand_type));
    parts.push_back({stack.back(), part.bias, part.low, part.up});
    has_thin_terms |= part.bias || part.low;
  }
  if (try_own_product(queue, {.x = op.x, .addend = op.addend, .y = op.y}, parts)) return;

  for (int64_t first = 0;
       const ProductPart& part : std::span(parts).first(has_thin_terms ? parts.size() : 0)) {
    const Tensor y = op.y.slice_columns(first, part.weight.dense.rows);
    Tensor addend = columns_if_present(op.addend, first, y.columns);
    if (part.bias || !part.low) add_bias(queue, std::exchange(addend, y), part.bias, y);
    if (part.low) run(op::Product{.a = part.low, .b = part.up, .addend = addend, .y = y});
    first += y.columns;
  }
  multiply({.a = op.x, .transpose_b = true, .addend = has_thin_terms ? op.y : op.addend, .y = op.y}, stack);
}

void Products::run(const op::MatmulBackward& op) const {
  std::vector<WeightView> stack;
  for (const Matrix& weight : op.weights) stack.push_back(view_of(weight, queue.operand_type));
  if (op.d_low) run(op::Product{.a = op.d_low, .b = op.down, .y = op.dx});
  multiply({.a = op.dy, .addend = op.d_low ? op.dx : Tensor{}, .y = op.dx}, stack);
}

}  // namespace burnish::cuda
