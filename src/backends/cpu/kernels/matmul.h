#pragma once

// Large products. A task owns a block of the output. For each slice of depth it widens its part of the right
// operand into strips that stay in the second-level cache, and runs all its rows over them.

#include "backends/cpu/kernels/decoding.h"

HWY_BEFORE_NAMESPACE();
namespace burnish::cpu::BURNISH_LEVEL {

// Deep slices visit the result less often. One panel of this depth, 160 KiB, fits any second-level cache.
inline constexpr int64_t kMaxPiece = 640;
// A slice has room for thin pieces beside it, so that LoRA and a bias cost no visit of their own.
inline constexpr int64_t kMaxSlice = kMaxPiece + kPanel;
inline constexpr int64_t kMaxBlockPanels = 5;
static_assert((kMaxSlice + kPanel) * kMaxBlockPanels * kPanel <= ThreadPool::kScratchFloats);

// A right operand [depth, columns], from some depth on.
struct Right {
  const Matrix* matrix = nullptr;  // if it is packed
  const Tensor* plain = nullptr;   // or else
  bool transposed = false;         // whether it is given as [columns, depth]
  int64_t first = 0;
};

// Columns of the result that are one sum of products. How its depth is cut depends on the depths alone, and
// fixes the order of sums.
struct Output {
  Output(int64_t width, const Result& place) : columns(width), result(place) {}

  void add(const Left& left, int64_t depth, Right right) {
    const int64_t even =
        round_up(divide_up(depth, divide_up(std::max<int64_t>(depth, 1), kMaxPiece)), kPanel);
    for (; right.first < depth; right.first += even) {
      const int64_t part = std::min(even, depth - right.first);
      if (slices.empty() || slices.back().depth + part > kMaxSlice) slices.push_back({pieces.size(), 0, 0});
      ++slices.back().count;
      deepest = std::max(deepest, slices.back().depth += part);
      pieces.push_back({left.at(0, right.first), part});
      rights.push_back(right);
    }
  }

  struct Slice {
    size_t first;  // of the pieces
    size_t count;
    int64_t depth;
  };

  int64_t columns;
  Result result;
  std::vector<Piece> pieces;
  std::vector<Right> rights;  // one for each piece
  std::vector<Slice> slices;
  int64_t deepest = 1;
};

// Fills a strip [depth][kTileColumns] for each tile of `columns`, which start at a whole panel. It may write
// a panel's depth too many.
inline void widen_block(const Right& right, int64_t depth, Range columns, float* strips, int64_t strip_size) {
  const auto strip_at = [&](int64_t column) { return strips + column / kTileColumns * strip_size; };
  if (right.plain != nullptr && !right.transposed) {
    constexpr int64_t kRowsAhead = 8;  // each row's part is too short for the processor to fetch ahead
    for (int64_t k = 0; k < depth; ++k) {
      const float* row = row_of(*right.plain, right.first + k) + columns.first;
      const float* ahead = row + std::min(kRowsAhead, depth - 1 - k) * right.plain->stride;
      for (int64_t column = 0; column < columns.count; column += kLineFloats)
        __builtin_prefetch(ahead + column);
      int64_t column = 0;
      for (; column + kTileColumns <= columns.count; column += kTileColumns) {
        copy_padded(row + column, kTileColumns, strip_at(column) + k * kTileColumns);
      }
      copy_padded(row + column, columns.count - column, strip_at(column) + k * kTileColumns);
    }
  } else if (right.plain != nullptr) {
    for (int64_t column = 0; column < columns.count; column += kTileColumns) {
      transpose(row_of(*right.plain, columns.first + column) + right.first, right.plain->stride,
                std::min(kTileColumns, columns.count - column), depth, strip_at(column), kTileColumns);
    }
  } else if (right.transposed) {  // x W^T: the panels run the way that the tiles want
    for (int64_t column = 0; column < columns.count; column += kPanel) {
      with_reader(*right.matrix, (columns.first + column) / kPanel, right.first, [&](const auto& reader) {
        widen_panel(reader, depth, Strips<kTileColumns>{strip_at(column), strip_size}, kBytesAhead);
      });
    }
  } else {  // dy W: they run across, so each square is widened and then turned
    HWY_ALIGN float square[kPanel * kPanel];
    for (int64_t k = 0; k < depth; k += kPanel) {
      for (int64_t column = 0; column < columns.count; column += kPanel) {
        const int64_t inputs = std::min(kPanel, columns.count - column);
        with_reader(*right.matrix, (right.first + k) / kPanel, columns.first + column,
                    [&](const auto& reader) {
                      const int64_t next_panel = right.matrix->columns * reader.bytes_per_input();
                      widen_panel(reader, inputs, Strips<kPanel>{square, 0}, next_panel);
                    });
        for (int64_t i = 0; i < inputs; i += kTileColumns) {
          transpose(square + i * kPanel, kPanel, std::min(kTileColumns, inputs - i), kPanel,
                    strip_at(column + i) + k * kTileColumns, kTileColumns);
        }
      }
    }
  }
}

inline void multiply_block(const Output& output, Range rows, Range columns, float* strips) {
  Result result = output.result.at(rows.first, columns.first);
  for (const Output::Slice& slice : output.slices) {
    // The extra line keeps the strips' rows from competing for one set of the cache.
    const int64_t strip_size = (slice.depth + kPanel - 1) * kTileColumns + kLineFloats;
    float* place = strips;
    for (size_t i = slice.first; i < slice.first + slice.count; ++i) {
      widen_block(output.rights[i], output.pieces[i].depth, columns, place, strip_size);
      place += output.pieces[i].depth * kTileColumns;
    }
    const std::span pieces(&output.pieces[slice.first], slice.count);
    multiply_strips({pieces, rows.first, {strips, kTileColumns}, columns.count, result}, rows.count,
                    strip_size);
    result = result.accumulating();
  }
}

// x W^T and its thin terms, for a few rows.
inline void multiply_decoding(const Output& output, int64_t rows, const ByteRun* rounded, Range columns,
                              float* scratch) {
  for (int64_t column = columns.first; column < columns.first + columns.count; column += kPanel) {
    const int64_t width = std::min(kPanel, output.columns - column);
    Result result = output.result.at(0, column);
    for (const Output::Slice& slice : output.slices) {
      PanelSums sums(rows, rounded, scratch);
      for (size_t i = slice.first; i < slice.first + slice.count; ++i) {
        const Right& right = output.rights[i];
        if (right.plain != nullptr) {
          sums.add(output.pieces[i], {row_of(*right.plain, right.first) + column, right.plain->stride},
                   width);
        } else {
          with_reader(*right.matrix, column / kPanel, right.first,
                      [&](const auto& reader) HWY_ATTR { sums.add(output.pieces[i], reader); });
        }
      }
      sums.finish(width, result);
      result = result.accumulating();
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
    const int64_t grains = divide_up(output.columns, grain);
    const int64_t count = std::max(divide_up(grains, most_grains(output)), std::min(grains, fewest));
    for (int64_t i = 0; i < count; ++i) {
      const int64_t first = grains * i / count * grain;
      blocks.push_back(
          {&output, {first, std::min(grains * (i + 1) / count * grain, output.columns) - first}});
    }
  }
  return blocks;
}

// A task is some rows of a block. Each widens its weights anew, so tasks are whole blocks while much work is
// left, and shrink toward the end, so that the threads finish together whatever their speeds.
inline void multiply(ThreadPool& pool, int64_t rows, std::span<const Output> outputs) {
  const int64_t threads = pool.size();
  // The rest of the cache is for the rows and results that pass through it.
  const int64_t block_bytes = pool.cache_bytes() * 5 / 8;
  const auto most_panels = [&](const Output& output) {
    return std::clamp<int64_t>(block_bytes / (output.deepest * kPanel * 4), 1, kMaxBlockPanels);
  };
  // Widening costs as much as multiplying some 30 rows, so few rows are better not divided.
  constexpr int64_t kAmpleRows = 22 * kTileRows;
  const int64_t fewest_blocks = rows < kAmpleRows * threads ? 2 * threads : 1;
  int64_t left = 0;  // elements of the result
  for (const Output& output : outputs) left += rows * output.columns;
  const int64_t fair_share = left / threads;

  std::vector<std::pair<Block, Range>> tasks;
  for (const Block& block : blocks_of(outputs, kPanel, fewest_blocks, most_panels)) {
    const int64_t width = block.columns.count;
    const int64_t least = std::clamp<int64_t>(fair_share / width, 4 * kTileRows, kAmpleRows);
    for (int64_t first = 0; first < rows;) {
      int64_t count = round_up(std::max(least, left / threads / width), kTileRows);
      if (rows - first - count < least / 2) count = rows - first;
      tasks.push_back({block, {first, count}});
      first += count;
      left -= count * width;
    }
  }
  pool.run(std::ssize(tasks), [&](int64_t index, float* scratch) {
    const auto& [block, task_rows] = tasks[index];
    multiply_block(*block.output, task_rows, block.columns, scratch);
  });
}

HWY_INLINE Left left_of(const Tensor& tensor) { return {row_of(tensor, 0), tensor.stride}; }

HWY_INLINE Result result_of(const Tensor& y, const Tensor& addend, float scale = 1) {
  return {row_of(y, 0), y.stride, row_of(addend, 0), addend.stride, scale};
}

inline void execute(ThreadPool& pool, const op::Matmul& op, bool in_bytes = false) {
  static constexpr float kOne = 1;
  std::vector<Output> outputs;
  outputs.reserve(op.parts.size());
  int64_t column = 0;
  for (const op::MatmulPart& part : op.parts) {
    Output& output = outputs.emplace_back(part.weight.rows, result_of(op.y, op.addend).at(0, column));
    output.add(left_of(op.x), op.x.columns, {.matrix = &part.weight, .transposed = true});
    if (part.bias) output.add({&kOne, 0}, 1, {.plain = &part.bias});
    if (part.low) output.add(left_of(part.low), part.low.columns, {.plain = &part.up});
    column += part.weight.rows;
  }
  if (op.y.rows == 0 || op.y.rows > kDecodingRows) return multiply(pool, op.y.rows, outputs);
  const std::vector<ByteRun> rounded = in_bytes ? round_to_bytes(op.x) : std::vector<ByteRun>();
  // A block's first bytes were not fetched ahead, so blocks are long.
  constexpr int64_t kPanelsPerBlock = 16;
  const std::vector<Block> blocks =
      blocks_of(outputs, kPanel, 2 * pool.size(), [](const Output& /*output*/) { return kPanelsPerBlock; });
  pool.run(std::ssize(blocks), [&](int64_t index, float* scratch) {
    multiply_decoding(*blocks[index].output, op.y.rows, rounded.empty() ? nullptr : rounded.data(),
                      blocks[index].columns, scratch);
  });
}

inline void execute(ThreadPool& pool, const op::MatmulBackward& op) {
  Output output(op.dx.columns, result_of(op.dx, {}));
  int64_t column = 0;
  for (const Matrix& weight : op.weights) {
    output.add(left_of(op.dy).at(0, column), weight.rows, {.matrix = &weight});
    column += weight.rows;
  }
  if (op.d_low) output.add(left_of(op.d_low), op.d_low.columns, {.plain = &op.down});
  multiply(pool, op.dx.rows, {&output, 1});
}

// a^T b with few rows, as in LoRA's gradients. They would not repay a copy of b, so it is read as it lies, a
// run of its rows at a time.
inline void multiply_gradient(ThreadPool& pool, const op::Product& op) {
  constexpr int64_t kRun = 32;
  const Output output(op.y.columns, result_of(op.y, op.addend, op.scale));
  const std::vector<Block> blocks = blocks_of({&output, 1}, kTileColumns, pool.size(),
                                              [](const Output& /*output*/) { return 1024 / kTileColumns; });
  pool.run(std::ssize(blocks), [&](int64_t index, float* /*scratch*/) {
    const Range columns = blocks[index].columns;
    Result result = output.result.at(0, columns.first);
    for (int64_t k = 0; k < op.a.rows; k += kRun, result = result.accumulating()) {
      const Piece piece{{row_of(op.a, k), 1, op.a.stride}, std::min(kRun, op.a.rows - k)};
      const PlainReader<float> run{row_of(op.b, k) + columns.first, op.b.stride};
      multiply_strips({{&piece, 1}, 0, run, columns.count, result}, op.y.rows, kTileColumns);
    }
  });
}

inline void execute(ThreadPool& pool, const op::Product& op) {
  if (op.transpose_a && !op.transpose_b && op.y.rows <= 8 * kTileRows && op.y.columns % kLanes == 0)
    return multiply_gradient(pool, op);
  Output output(op.y.columns, result_of(op.y, op.addend, op.scale));
  output.add(op.transpose_a ? Left{row_of(op.a, 0), 1, op.a.stride} : left_of(op.a),
             op.transpose_a ? op.a.rows : op.a.columns, {.plain = &op.b, .transposed = op.transpose_b});
  multiply(pool, op.y.rows, {&output, 1});
}

}  // namespace burnish::cpu::BURNISH_LEVEL
HWY_AFTER_NAMESPACE();
