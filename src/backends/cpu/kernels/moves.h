#pragma once

// Operations that move rows.

#include "backends/cpu/kernels/rows.h"

HWY_BEFORE_NAMESPACE();
namespace burnish::cpu::BURNISH_LEVEL {

HWY_INLINE int32_t index_at(const Tensor& indices, int64_t row) { return *row_of<int32_t>(indices, row); }

HWY_INLINE int32_t place_at(const Tensor& rows, const Tensor& places, int64_t row) {
  return places ? index_at(places, index_at(rows, row)) : index_at(rows, row);
}

inline void execute(ThreadPool& pool, const op::Zero& op) {
  for_each_row(pool, op.y, [&](int64_t row) {
    std::fill_n(row_of<char>(op.y, row), op.y.columns * size_of(op.y.type), 0);
  });
}

inline void execute(ThreadPool& pool, const op::Copy& op) {
  for_each_row(pool, op.y, [&](int64_t row) { copy_row({op.x, row}, op.y.columns, {op.y, row}); });
}

inline void execute(ThreadPool& pool, const op::CopyHeads& op) {
  for_each_row(pool, op.y, [&](int64_t row) {
    for (int64_t head = 0; head < op.heads; ++head)
      copy_row({op.x, row, head * op.x_step}, op.head_size, {op.y, row, head * op.y_step});
  });
}

inline void execute(ThreadPool& pool, const op::Embed& op) {
  for_each_row(pool, op.y, [&](int64_t row) {
    float* y = row_of(op.y, row);
    unpack_row(op.table, index_at(op.tokens, row), y);
    for (int64_t i = 0, n = op.y.columns; i < n; i += kLanes)
      store(load(y + i, n - i) * splat(op.scale), y + i, n - i);
  });
}

inline void execute(ThreadPool& pool, const op::GatherRows& op) {
  for_each_row(pool, op.y, [&](int64_t row) {
    if (const int32_t place = place_at(op.rows, op.places, row); place >= 0)
      std::copy_n(row_of(op.x, place), op.y.columns, row_of(op.y, row));
  });
}

// Rows may repeat, so the threads divide the columns.
inline void execute(ThreadPool& pool, const op::ScatterRows& op) {
  constexpr int64_t kShare = 256;
  pool.run(divide_up(op.x.columns, kShare), [&](int64_t index, float* /*scratch*/) {
    const int64_t first = index * kShare;
    for (int64_t row = 0; row < op.x.rows; ++row) {
      if (const int32_t place = place_at(op.rows, op.places, row); place >= 0)
        add_into(row_of(op.x, row) + first, std::min(kShare, op.x.columns - first),
                 row_of(op.y, place) + first);
    }
  });
}

inline void execute(ThreadPool& pool, const op::AppendKv& op) {
  for_each_row(pool, op.keys, [&](int64_t row) {
    if (index_at(op.slots, row) < 0) return;
    copy_row({op.keys, row}, op.keys.columns, {op.key_cache, index_at(op.slots, row)});
    copy_row({op.values, row}, op.values.columns, {op.value_cache, index_at(op.slots, row)});
  });
}

}  // namespace burnish::cpu::BURNISH_LEVEL
HWY_AFTER_NAMESPACE();
