#pragma once

// What experts compute on their sorted rows. Each one's product is an Output of its own, and they all share
// one list of tasks, so the threads stay busy however the rows are divided.

#include "backends/cpu/kernels/matmul.h"
#include "backends/cpu/kernels/rowwise.h"

HWY_BEFORE_NAMESPACE();
namespace burnish::cpu::BURNISH_LEVEL {

// An expert that has rows, and what its products point to.
struct BusyExpert {
  int64_t index;
  Range rows;
  Matrix weights[2];
  Tensor factors[2];  // LoRA's, beside each of the weights
  Tensor biases[2];

  Tensor rows_of(const Tensor& sorted) const { return sorted.slice_rows(rows.first, rows.count); }
  Tensor part_of(const Tensor& factor, int64_t rank) const { return factor.slice_rows(index * rank, rank); }
};

// Those with the most rows come first, which leaves small tasks for the end.
inline std::vector<BusyExpert> busy_experts(const Tensor& starts) {
  const int32_t* first = row_of<int32_t>(starts, 0);
  std::vector<BusyExpert> busy;
  for (int64_t expert = 0; expert + 1 < starts.columns; ++expert) {
    if (first[expert + 1] > first[expert])
      busy.push_back({expert, {first[expert], first[expert + 1] - first[expert]}});
  }
  std::ranges::sort(busy, std::greater(), [](const BusyExpert& expert) { return expert.rows.count; });
  return busy;
}

template <typename Dot>
void execute(ThreadPool& pool, const op::ExpertMatmul& op, const Arithmetic& arithmetic) {
  using Element = typename Dot::Element;
  std::vector<BusyExpert> busy = busy_experts(op.starts);
  std::vector<Output> of_many_rows;
  std::vector<Output> of_few_rows;
  for (BusyExpert& expert : busy) {
    const bool has_few_rows = expert.rows.count <= kDecodingRows;
    std::vector<Output>& outputs = has_few_rows ? of_few_rows : of_many_rows;
    const ByteKernels* bytes = has_few_rows ? nullptr : byte_kernels(arithmetic);
    for (int64_t part = 0, column = 0; part < std::ssize(op.weights); ++part) {
      const Matrix& weight = expert.weights[part] = op.weights[part][expert.index];
      const auto own = [&](const Tensor& all) { return all.slice_columns(column, weight.rows); };
      Output& output = outputs.emplace_back(own(expert.rows_of(op.y)), Tensor{}, 1, bytes);
      output.add<Element>(expert.rows_of(op.x), {.matrix = &weight, .transposed = true});
      if (op.biases) output.add_bias<Element>(expert.biases[part] = own(expert.part_of(op.biases, 1)));
      if (op.low) {
        expert.factors[part] = own(expert.part_of(op.up, op.low.columns));
        output.add<Element>(expert.rows_of(op.low), {.plain = &expert.factors[part]});
      }
      column += weight.rows;
    }
  }
  multiply<Dot>(pool, of_many_rows);
  multiply_few_rows<Dot>(pool, of_few_rows, {});
}

template <typename Dot>
void execute(ThreadPool& pool, const op::ExpertMatmulBackward& op, const Arithmetic& arithmetic) {
  using Element = typename Dot::Element;
  std::vector<BusyExpert> busy = busy_experts(op.starts);
  std::vector<Output> outputs;
  for (BusyExpert& expert : busy) {
    Output& output = outputs.emplace_back(expert.rows_of(op.dx), Tensor{}, 1, byte_kernels(arithmetic));
    for (int64_t part = 0, column = 0; part < std::ssize(op.weights); ++part) {
      const Matrix& weight = expert.weights[part] = op.weights[part][expert.index];
      output.add<Element>(expert.rows_of(op.dy).slice_columns(column, weight.rows), {.matrix = &weight});
      column += weight.rows;
    }
    if (!op.d_low) continue;
    expert.factors[0] = expert.part_of(op.down, op.d_low.columns);
    output.add<Element>(expert.rows_of(op.d_low), {.plain = expert.factors});
  }
  multiply<Dot>(pool, outputs);
}

// An expert's rank is a few at most, far too thin for the register tile. These two are bound by reading the
// wide rows, so they take several at once, and each rank in turn while those are in the first cache.
inline constexpr int kThinRows = 4;

// Calls visit(count, row) for runs of kThinRows, and then for single rows. The count is a constant.
HWY_INLINE void for_each_run(Range rows, const auto& visit) {
  const int64_t end = rows.first + rows.count;
  int64_t row = rows.first;
  for (; row + kThinRows <= end; row += kThinRows) visit(std::integral_constant<int, kThinRows>(), row);
  for (; row < end; ++row) visit(std::integral_constant<int, 1>(), row);
}

inline void execute(ThreadPool& pool, const op::ExpertLower& op) {
  constexpr int64_t kTaskRows = 64;
  std::vector<BusyExpert> tasks;
  for (const BusyExpert& expert : busy_experts(op.starts)) {
    for (int64_t done = 0; done < expert.rows.count; done += kTaskRows)
      tasks.push_back(
          {expert.index, {expert.rows.first + done, std::min(kTaskRows, expert.rows.count - done)}});
  }
  pool.run(std::ssize(tasks), [&](int64_t index, float* /*scratch*/) {
    const Tensor factor = tasks[index].part_of(op.factor, op.low.columns);
    for_each_run(tasks[index].rows, [&](auto count, int64_t row) HWY_ATTR {
      constexpr int kCount = decltype(count)::value;
      Row x[kCount];
      for (int r = 0; r < kCount; ++r) x[r] = Row(op.x, row + r);
      for (int64_t rank = 0; rank < factor.rows; ++rank) {
        const Row down(factor, rank);
        Floats sums[kCount][1];
        clear_tile(sums);
        for (int64_t i = 0, n = factor.columns; i < n; i += kLanes) {
          const Floats weights = down.at(i, n);
          BURNISH_UNROLL
          for (int r = 0; r < kCount; ++r) sums[r][0] = hn::MulAdd(x[r].at(i, n), weights, sums[r][0]);
        }
        for (int r = 0; r < kCount; ++r)
          Row(op.low, row + r).set(rank, rank + 1, splat(op.scale * sum_of(sums[r][0])));
      }
    });
  });
}

inline void execute(ThreadPool& pool, const op::ExpertGradient& op) {
  constexpr int64_t kTaskColumns = 1024;
  const std::vector<BusyExpert> busy = busy_experts(op.starts);
  const int64_t blocks = divide_up(op.x.columns, kTaskColumns);
  pool.run(std::ssize(busy) * blocks, [&](int64_t index, float* /*scratch*/) {
    const BusyExpert& expert = busy[index / blocks];
    const Tensor gradient = expert.part_of(op.gradient, op.low.columns);
    const int64_t first = index % blocks * kTaskColumns;
    const int64_t n = std::min(kTaskColumns, gradient.columns - first);
    for_each_run(expert.rows, [&](auto count, int64_t row) HWY_ATTR {
      constexpr int kCount = decltype(count)::value;
      Row wide[kCount];
      for (int r = 0; r < kCount; ++r) wide[r] = Row(op.x, row + r, first);
      for (int64_t rank = 0; rank < gradient.rows; ++rank) {
        Floats lows[kCount];
        for (int r = 0; r < kCount; ++r) lows[r] = splat(Row(op.low, row + r)[rank]);
        float* sums = row_of(gradient, rank) + first;
        for (int64_t i = 0; i < n; i += kLanes) {
          Floats sum = load(sums + i, n - i);
          BURNISH_UNROLL
          for (int r = 0; r < kCount; ++r) sum = hn::MulAdd(wide[r].at(i, n), lows[r], sum);
          store(sum, sums + i, n - i);
        }
      }
    });
  });
}

// A row of gates and ups, as op::Gating lays them out.
class GatePairs {
 public:
  HWY_INLINE GatePairs(const op::Gating& gating, const Tensor& gate_up, int64_t row)
      : gating_(gating), row_(gate_up, row), width_(gate_up.columns / 2) {}

  struct Factors {
    Activated gate;
    Activated up;
  };

  HWY_INLINE Factors at(int64_t i) const {
    if (gating_.limit == 0)
      return {activate(row_.at(i, width_), gating_.activation), {row_.at(width_ + i, 2 * width_), splat(1)}};
    const Floats first = row_.at(2 * i, 2 * width_);
    const Floats second = has_second(i) ? row_.at(2 * i + kLanes, 2 * width_) : splat(0);
    const Floats gate = hn::ConcatEven(kFloats, second, first);
    const Floats up = hn::ConcatOdd(kFloats, second, first);
    // By comparisons, which leave a NaN as it is.
    const Floats limit = splat(gating_.limit);
    const auto gate_is_cut = gate > limit;
    const auto up_is_cut = hn::Abs(up) > limit;
    const Activated silu =
        activate(hn::IfThenElse(gate_is_cut, limit, gate) * splat(gating_.steepness), op::Activation::kSilu);
    return {{silu.value * splat(1 / gating_.steepness), hn::IfThenZeroElse(gate_is_cut, silu.slope)},
            {hn::IfThenElse(up_is_cut, hn::CopySign(limit, up), up) + splat(1),
             hn::IfThenZeroElse(up_is_cut, splat(1))}};
  }

  HWY_INLINE void set(int64_t i, Floats gate, Floats up) const {
    if (gating_.limit == 0) {
      row_.set(i, width_, gate);
      return row_.set(width_ + i, 2 * width_, up);
    }
    const Ints halves = hn::ShiftRight<1>(hn::Iota(kInts, 0));
    for (int half = 0; half < (has_second(i) ? 2 : 1); ++half) {
      const auto lanes = hn::IndicesFromVec(kFloats, halves + hn::Set(kInts, half * kLanes / 2));
      row_.set(2 * i + half * kLanes, 2 * width_,
               hn::OddEven(hn::TableLookupLanes(up, lanes), hn::TableLookupLanes(gate, lanes)));
    }
  }

 private:
  HWY_INLINE bool has_second(int64_t i) const { return 2 * i + kLanes < 2 * width_; }

  op::Gating gating_;
  Row row_;
  int64_t width_;
};

inline void execute(ThreadPool& pool, const op::WeightedGate& op) {
  for_each_row(pool, op.y, [&](int64_t row) {
    const GatePairs pairs(op.gating, op.gate_up, row);
    const Floats weight = activate(splat(*row_of(op.weights, row)), op.gating.weighting).value;
    const Row y(op.y, row);
    for (int64_t i = 0, n = op.y.columns; i < n; i += kLanes) {
      const auto [gate, up] = pairs.at(i);
      y.set(i, n, gate.value * up.value * weight);
    }
  });
}

inline void execute(ThreadPool& pool, const op::WeightedGateBackward& op) {
  for_each_row(pool, op.inner, [&](int64_t row) {
    const GatePairs pairs(op.gating, op.gate_up, row);
    const Activated weight = activate(splat(*row_of(op.weights, row)), op.gating.weighting);
    const Row inner(op.inner, row);
    // Summed in runs: with only four lanes, one long sum would lose digits.
    constexpr int64_t kRun = 256;
    float earlier_runs = 0;
    Floats d_weight = splat(0);
    for (int64_t i = 0, n = op.inner.columns; i < n; i += kLanes) {
      if (i % kRun == 0) {
        earlier_runs += sum_of(d_weight);
        d_weight = splat(0);
      }
      const auto [gate, up] = pairs.at(i);
      const Floats dy = inner.at(i, n);
      const Floats gradient = dy * weight.value;
      d_weight = hn::MulAdd(dy, gate.value * up.value, d_weight);
      inner.set(i, n, gate.value * up.value * weight.value);
      pairs.set(i, gradient * up.value * gate.slope, gradient * gate.value * up.slope);
    }
    Row(op.d_weights, row).set(0, 1, splat(earlier_runs + sum_of(d_weight)) * weight.slope);
  });
}

}  // namespace burnish::cpu::BURNISH_LEVEL
HWY_AFTER_NAMESPACE();
