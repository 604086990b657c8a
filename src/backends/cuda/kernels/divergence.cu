// How far a student's distribution is from a teacher's, and the gradient of that.

#include <cfloat>

#include "backends/cuda/kernels/elements.cuh"
#include "backends/cuda/kernels/kernels.h"
#include "backends/cuda/kernels/threads.cuh"

namespace burnish::cuda {
namespace {

constexpr int kDivergenceThreads = 512;

// Of eight tokens: what each adds to the divergence, and the derivative of that by the student's
// log-probability. Both are 0 past the row's end.
struct DivergenceTerms {
  __device__ __forceinline__ DivergenceTerms(const op::DivergenceInputs& in, int64_t row, int64_t column) {
    const Eight student = load8(in.student.logits, row, column);
    const Eight teacher = load8(in.teacher.logits, row, column);
    const float sharpness = 1 / in.temperature;
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const bool is_inside = column + i < in.student.logits.columns;
      capped[i] = soft_cap(student[i], in.student.softcap);
      const float log_q = capped[i] * sharpness - *row_of(in.student.log_sums, row);
      const float log_p =
          soft_cap(teacher[i], in.teacher.softcap) * sharpness - *row_of(in.teacher.log_sums, row);
      const float p = is_inside ? expf(log_p) : 0;
      q[i] = is_inside ? expf(log_q) : 0;
      if (in.beta == 0) {
        slope[i] = -p;
        divergence[i] = p * (log_p - log_q);
      } else if (in.beta == 1) {
        divergence[i] = slope[i] = q[i] * (log_q - log_p);
      } else {
        // Where both have rounded to 0, the floor keeps their terms 0.
        const float log_m = logf(fmaxf(in.beta * p + (1 - in.beta) * q[i], FLT_MIN));
        slope[i] = (1 - in.beta) * q[i] * (log_q - log_m);
        divergence[i] = in.beta * p * (log_p - log_m) + slope[i];
      }
    }
  }

  Eight divergence;
  Eight slope;
  Eight capped;  // the student's logits
  Eight q;
};

__global__ void __launch_bounds__(kDivergenceThreads, 1) divergence_kernel(const op::Divergence op) {
  float divergence = 0;
  float slope = 0;
  for_my_eights(op.in.student.logits.columns, [&](int column) {
    const DivergenceTerms terms(op.in, blockIdx.x, column);
    divergence += sum_of(terms.divergence);
    slope += sum_of(terms.slope);
  });
  divergence = across_block(divergence, Sum());
  slope = across_block(slope, Sum());
  if (threadIdx.x != 0) return;
  *row_of(op.closeness, blockIdx.x) = -divergence;
  *row_of(op.slopes, blockIdx.x) = op.in.beta == 0 ? -1 : slope;
}

__global__ void divergence_backward_kernel(const op::DivergenceBackward op) {
  const op::Distribution& student = op.in.student;
  const Place at = place_in(student.logits);
  if (!at.is_inside) return;
  const DivergenceTerms terms(op.in, at.row, at.column);
  const float slopes = *row_of(op.slopes, at.row);
  const Eight gradient = each([&](int i) {
    return (terms.slope[i] - terms.q[i] * slopes) * soft_cap_slope(terms.capped[i], student.softcap);
  });
  store8(gradient * (*row_of(op.coefficients, at.row) * op.scale / op.in.temperature), student.logits, at.row,
         at.column);
}

}  // namespace

void execute(const Queue& queue, const op::Divergence& op) {
  launch(queue, grid_over_rows(op.in.student.logits, kDivergenceThreads), divergence_kernel, op);
}

void execute(const Queue& queue, const op::DivergenceBackward& op) {
  launch(queue, grid_over_eights(op.in.student.logits), divergence_backward_kernel, op);
}

}  // namespace burnish::cuda
