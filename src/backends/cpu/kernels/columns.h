#pragma once

// Operations that treat each column in its own way.

#include "backends/cpu/kernels/moves.h"

HWY_BEFORE_NAMESPACE();
namespace burnish::cpu::BURNISH_LEVEL {

inline void execute(ThreadPool& pool, const op::SwapColumns& op) {
  for_each_row(pool, op.some, [&](int64_t row) {
    for (int64_t j = 0; j < op.some.columns; ++j) {
      const Row all(op.all, row, index_at(op.columns, j));
      const Row some(op.some, row, j);
      const Floats of_all = all.at(0, 1);
      all.set(0, 1, some.at(0, 1));
      some.set(0, 1, of_all);
    }
  });
}

inline void execute(ThreadPool& pool, const op::ScaleColumns& op) {
  const int64_t count = op.y.columns;
  std::vector<float> gains(count, 1);
  for (int64_t i = 0; op.factors && i < count; ++i) gains[i] = row_of(op.factors, 0)[i];
  for (int64_t i = 0; op.squares && i < count; ++i) gains[i] /= std::sqrt(row_of(op.squares, 0)[i]);
  for_each_row(pool, op.y, [&](int64_t row) {
    const Row x(op.x, row);
    const Row bias(op.bias, 0);
    const Row addend(op.addend, row);
    const Row y(op.y, row);
    for (int64_t i = 0; i < count; i += kLanes)
      y.set(i, count,
            hn::MulAdd(x.at(i, count), load(&gains[i], count - i),
                       bias.or_zero(i, count) + addend.or_zero(i, count)));
  });
}

inline void execute(ThreadPool& pool, const op::SumRows& op) {
  constexpr int64_t kShare = 256;
  const int64_t width = op.sums.columns;
  pool.run(divide_up(width, kShare), [&](int64_t index, float* scratch) {
    const int64_t count = std::min(kShare, width - index * kShare);
    const Row own(scratch);
    std::fill_n(scratch, count, 0);
    for (int64_t row = 0; row < op.a.rows; ++row) {
      for (int64_t first = index * kShare; first < op.a.columns; first += width) {
        const Row a(op.a, row, first);
        const Row b(op.b, row, first);
        for (int64_t i = 0; i < count; i += kLanes)
          own.set(i, count, hn::MulAdd(a.at(i, count), b ? b.at(i, count) : splat(1), own.at(i, count)));
      }
    }
    for (int64_t i = 0; i < count; ++i) row_of(op.sums, 0)[index * kShare + i] += op.scale * scratch[i];
  });
}

}  // namespace burnish::cpu::BURNISH_LEVEL
HWY_AFTER_NAMESPACE();
