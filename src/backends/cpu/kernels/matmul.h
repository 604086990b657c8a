#pragma once

// Large products. A task owns a block of the output. For each slice of depth it lays out its part of the
// right operand into strips that stay in the second-level cache, and runs all its rows over them.

#include "backends/cpu/kernels/decoding.h"

HWY_BEFORE_NAMESPACE();
namespace burnish::cpu::BURNISH_LEVEL {

// The first half of a thread's scratch holds the strips, and the second a block's partial sums.
inline constexpr int64_t kHalfScratch = ThreadPool::kScratchFloats / 2;

// The tiles of one slice whose first terms are in bytes. Their sums start the tile of the others.
template <typename Dot>
void multiply_with_bytes(const ByteKernels& bytes, std::span<const Output::Term> terms, const Tile& corner,
                         int64_t rows, const TileStrips strips) {
  ByteRun runs[kMaxSlice / kRunWords * kTileRows];
  HWY_ALIGN float totals[kTileRows * kTileColumns];
  for (int64_t row = 0; row < rows; row += kTileRows) {
    const int64_t count = std::min<int64_t>(kTileRows, rows - row);
    ByteRun* end = runs;
    for (const Output::Term& term : terms) {
      if (term.in_bytes) end = bytes.round_rows(term.in_bytes.slice_rows(corner.row + row, count), end);
    }
    const int64_t depth = (end - runs) / kTileRows;
    for (int64_t column = 0; column < corner.columns; column += kTileColumns) {
      const Result result = corner.result.at(row, column);
      fetch_result<kTileRows, kTileVectors>(result);
      bytes.multiply(runs, depth, strips.from(0, column).first, totals);
      const PlainReader<float> rest{strips.from(depth * kRunWords, column).first, kTileColumns};
      multiply_any_tile<Dot>({corner.pieces, corner.row + row, rest, corner.columns - column, result, totals},
                             count);
    }
  }
}

template <typename Dot>
void multiply_block(const Output& output, Range rows, Range columns, float* scratch) {
  for (const Output::Slice& slice : output.slices) {
    // The extra line keeps the strips' rows from competing for one set of the cache.
    const TileStrips strips{scratch, (slice.words + kPanel - 1) * kTileColumns + kLineFloats};
    const std::span terms(&output.terms[slice.first], slice.count);
    for (int64_t word = 0; const Output::Term& term : terms) {
      if (term.in_bytes) {
        output.bytes->lay_out(term.right, term.depth, columns, strips.from(word, 0));
        word += divide_up(term.depth, kPanel) * kRunWords;
      } else {
        lay_out<typename Dot::Element>(term.right, term.depth, columns, strips.from(word, 0));
        word += divide_up(term.depth, kPerWord<typename Dot::Element>);
      }
    }
    const Tile corner{{&output.pieces[slice.first], slice.count},
                      rows.first,
                      {scratch, kTileColumns},
                      columns.count,
                      output.result_for(slice, rows, columns, scratch + kHalfScratch)};
    if (terms.front().in_bytes) {
      multiply_with_bytes<Dot>(*output.bytes, terms, corner, rows.count, strips);
    } else {
      multiply_strips<Dot>(corner, rows.count, strips.strip_size);
    }
  }
}

struct Block {
  const Output* output;
  Range columns;
};

// Each output in even blocks of whole grains: at least `fewest`, and of at most most_grains(output).
template <typename MostGrains>
std::vector<Block> blocks_of(std::span<const Output> outputs, int64_t grain, int64_t fewest,
                             const MostGrains& most_grains) {
  std::vector<Block> blocks;
  for (const Output& output : outputs) {
    const int64_t grains = divide_up(output.y.columns, grain);
    const int64_t count = std::max(divide_up(grains, most_grains(output)), std::min(grains, fewest));
    for (int64_t i = 0; i < count; ++i) {
      const int64_t first = grains * i / count * grain;
      blocks.push_back(
          {&output, {first, std::min(grains * (i + 1) / count * grain, output.y.columns) - first}});
    }
  }
  return blocks;
}

// Into how many to cut each output, so that every thread has a few. Experts bring many outputs.
inline int64_t blocks_for_all_threads(const ThreadPool& pool, std::span<const Output> outputs) {
  constexpr int64_t kOutputsOfALinear = 6;
  return divide_up(2 * pool.size(), std::max<int64_t>(1, divide_up(std::ssize(outputs), kOutputsOfALinear)));
}

// A task is some rows of a block. Each lays its weights out anew, so tasks are whole blocks while much work
// is left, and shrink toward the end, so that the threads finish together whatever their speeds.
template <typename Dot>
void multiply(ThreadPool& pool, std::span<const Output> outputs) {
  const int64_t threads = pool.size();
  // The rest of the cache is for the rows and results that pass through it.
  const int64_t block_bytes = pool.cache_bytes() * 5 / 8;
  const auto most_panels = [&](const Output& output) {
    const int64_t in_scratch = kHalfScratch / ((output.deepest + kPanel + 1) * kPanel);
    return std::clamp<int64_t>(block_bytes / (output.deepest * kPanel * 4), 1,
                               std::min<int64_t>(in_scratch, 16));
  };
  // Laying out costs as much as multiplying some 30 rows, so few rows are better not divided.
  constexpr int64_t kAmpleRows = 22 * kTileRows;
  const bool has_few_rows = !outputs.empty() && outputs.front().y.rows < kAmpleRows * threads;
  const int64_t fewest_blocks = has_few_rows ? blocks_for_all_threads(pool, outputs) : 1;
  int64_t left = 0;  // elements of the result
  for (const Output& output : outputs) left += output.y.size();
  const int64_t fair_share = left / threads;

  // LoRA's ranks are less than a panel, and when decoding their time is that of reading them from memory.
  const bool is_narrow = has_few_rows && outputs.size() == 1 && outputs.front().y.columns <= kPanel &&
                         std::ranges::all_of(outputs.front().terms, [](const Output::Term& term) {
                           return term.right.plain != nullptr;
                         });

  std::vector<std::pair<Block, Range>> tasks;
  for (const Block& block :
       blocks_of(outputs, is_narrow ? kTileColumns : kPanel, fewest_blocks, most_panels)) {
    const int64_t rows = block.output->y.rows;
    const int64_t width = block.columns.count;
    const int64_t least = std::clamp<int64_t>(fair_share / width, 4 * kTileRows, kAmpleRows);
    for (int64_t first = 0; first < rows;) {
      int64_t count = round_up(std::max(least, left / threads / width), kTileRows);
      if (rows - first - count < least / 2) count = rows - first;
      if (block.output->needs_partial_sums())  // in even parts that fit
        count = round_up(divide_up(count, divide_up(count, kHalfScratch / width - kTileRows)), kTileRows);
      count = std::min(count, rows - first);
      tasks.push_back({block, {first, count}});
      first += count;
      left -= count * width;
    }
  }
  pool.run(std::ssize(tasks), [&](int64_t index, float* scratch) {
    const auto& [block, task_rows] = tasks[index];
    multiply_block<Dot>(*block.output, task_rows, block.columns, scratch);
  });
}

template <typename Dot>
void multiply_few_rows(ThreadPool& pool, std::span<const Output> outputs,
                       const std::vector<ByteRun>& rounded) {
  // A block's first bytes were not fetched ahead, so blocks are long.
  static constexpr int64_t kPanelsPerBlock = 16;
  const std::vector<Block> blocks = blocks_of(outputs, kPanel, blocks_for_all_threads(pool, outputs),
                                              [](const Output& /*output*/) { return kPanelsPerBlock; });
  pool.run(std::ssize(blocks), [&](int64_t index, float* scratch) {
    multiply_decoding<Dot>(*blocks[index].output, rounded.empty() ? nullptr : rounded.data(),
                           blocks[index].columns, scratch);
  });
}

template <typename Dot>
void execute(ThreadPool& pool, const op::Matmul& op, const Arithmetic& arithmetic) {
  using Element = typename Dot::Element;
  const bool has_few_rows = op.y.rows > 0 && op.y.rows <= kDecodingRows;
  std::vector<Output> outputs;
  outputs.reserve(op.parts.size());
  for (int64_t column = 0; const op::MatmulPart& part : op.parts) {
    const auto own = [&](const Tensor& all) {
      return all ? all.slice_columns(column, part.weight.rows) : all;
    };
    Output& output =
        outputs.emplace_back(own(op.y), own(op.addend), 1, has_few_rows ? nullptr : byte_kernels(arithmetic));
    output.add<Element>(op.x, {.matrix = &part.weight, .transposed = true});
    if (part.bias) output.add_bias<Element>(part.bias);
    if (part.low) output.add<Element>(part.low, {.plain = &part.up});
    column += part.weight.rows;
  }
  if (!has_few_rows) return multiply<Dot>(pool, outputs);
  const bool in_bytes = arithmetic.bytes != Dots::kNone && op.parts.front().weight.nf4;
  multiply_few_rows<Dot>(pool, outputs, in_bytes ? round_to_bytes(op.x) : std::vector<ByteRun>());
}

template <typename Dot>
void execute(ThreadPool& pool, const op::MatmulBackward& op, const Arithmetic& arithmetic) {
  Output output(op.dx, {}, 1, byte_kernels(arithmetic));
  for (int64_t column = 0; const Matrix& weight : op.weights) {
    output.add<typename Dot::Element>(op.dy.slice_columns(column, weight.rows), {.matrix = &weight});
    column += weight.rows;
  }
  if (op.d_low) output.add<typename Dot::Element>(op.d_low, {.plain = &op.down});
  multiply<Dot>(pool, {&output, 1});
}

// a^T b with few rows, as in LoRA's gradients. They would not repay a copy of all of b, so it is taken a run
// of its rows at a time: where it lies in fp32, and in bf16 through the first-level cache.
template <typename Dot>
void multiply_gradient(ThreadPool& pool, const op::Product& op) {
  constexpr int64_t kRunWordsDeep = 32;
  constexpr int64_t kInWord = kPerWord<typename Dot::Element>;
  Output output(op.y, op.addend, op.scale);
  output.add<typename Dot::Element>(op.a, {.plain = &op.b}, true);
  const std::vector<Block> blocks = blocks_of({&output, 1}, kTileColumns, pool.size(),
                                              [](const Output& /*output*/) { return 1024 / kTileColumns; });
  pool.run(std::ssize(blocks), [&](int64_t index, float* scratch) {
    const Range columns = blocks[index].columns;
    Result result = output.result_for(output.slices.front(), {0, op.y.rows}, columns, nullptr);
    for (size_t i = 0; i < output.terms.size(); ++i) {
      const Output::Term& term = output.terms[i];
      for (int64_t k = 0; k < term.depth; k += kRunWordsDeep * kInWord, result = result.accumulating()) {
        const Tensor run =
            op.b.slice_rows(term.right.first + k, std::min(kRunWordsDeep * kInWord, term.depth - k))
                .slice_columns(columns.first, columns.count);
        const Piece piece{output.pieces[i].left.at(0, k / kInWord), divide_up(run.rows, kInWord)};
        if constexpr (kInWord == 1) {
          multiply_strips<Dot>({{&piece, 1}, 0, {row_of(run, 0), run.stride}, run.columns, result}, op.y.rows,
                               kTileColumns);
        } else {
          const TileStrips strips{scratch, kRunWordsDeep * kTileColumns + kLineFloats};
          lay_out_plain<Bf16>(run, strips);
          multiply_strips<Dot>({{&piece, 1}, 0, {scratch, kTileColumns}, run.columns, result}, op.y.rows,
                               strips.strip_size);
        }
      }
    }
  });
}

template <typename Dot>
void multiply_tensors(ThreadPool& pool, const op::Product& op) {
  if (op.transpose_a && !op.transpose_b && op.a.rows > 0 && op.y.type == DType::kF32 &&
      op.y.rows <= 8 * kTileRows && op.y.columns % kLanes == 0) {
    return multiply_gradient<Dot>(pool, op);
  }
  Output output(op.y, op.addend, op.scale);
  output.add<typename Dot::Element>(op.a, {.plain = &op.b, .transposed = op.transpose_b}, op.transpose_a);
  multiply<Dot>(pool, {&output, 1});
}

template <typename Dot>
void execute(ThreadPool& pool, const op::Product& op, const Arithmetic& /*arithmetic*/) {
  if (kPerWord<typename Dot::Element> == 1 || !op.transpose_a || op.transpose_b || op.y.type != DType::kF32)
    return multiply_tensors<Dot>(pool, op);
  // a^T in words is a copy on the heap, which no plan counts. So a large one is taken a megabyte at a time,
  // in parts that are deep enough to repay reading and writing their rows of y.
  constexpr int64_t kMostRows = 768;
  for (int64_t row = 0; row < op.y.rows; row += kMostRows) {
    const int64_t rows = std::min(kMostRows, op.y.rows - row);
    const int64_t most = round_up(divide_up(1 << 19, rows + kLanes), kPanel);
    op::Product part = op;
    part.y = op.y.slice_rows(row, rows);
    if (op.addend) part.addend = op.addend.slice_rows(row, rows);
    for (int64_t first = 0; first == 0 || first < op.a.rows; first += most, part.addend = part.y) {
      part.a = op.a.slice_rows(first, std::min(most, op.a.rows - first)).slice_columns(row, rows);
      part.b = op.b.slice_rows(first, part.a.rows);
      multiply_tensors<Dot>(pool, part);
    }
  }
}

template <typename Dot>
void execute(ThreadPool& pool, const op::ProductGroup& group, const Arithmetic& /*arithmetic*/) {
  std::vector<Output> outputs;
  outputs.reserve(group.products.size());
  for (const op::Product& op : group.products) {
    outputs.emplace_back(op.y, op.addend, op.scale)
        .template add<typename Dot::Element>(op.a, {.plain = &op.b, .transposed = op.transpose_b},
                                             op.transpose_a);
  }
  multiply<Dot>(pool, outputs);
}

}  // namespace burnish::cpu::BURNISH_LEVEL
HWY_AFTER_NAMESPACE();
