#pragma once

// Laying a block of a right operand out for the register tile: a strip of [words][kTileColumns] for each tile
// of columns, in fp32 or in pairs of bf16.

#include "backends/cpu/kernels/micro_kernel.h"

HWY_BEFORE_NAMESPACE();
namespace burnish::cpu::BURNISH_LEVEL {

// A right operand [depth, columns], from some depth on.
struct Right {
  const Matrix* matrix = nullptr;  // if it is packed
  const Tensor* plain = nullptr;   // or else
  bool transposed = false;         // whether it is given as [columns, depth]
  int64_t first = 0;
};

using TileStrips = Strips<kTileColumns>;

// The words of `width` columns, from a row of fp32 or two of bf16, and zeros to a whole vector. The second
// row may be absent.
template <typename Element>
HWY_INLINE void pack_words(const Row first, const Row second, int64_t width, float* words) {
  int64_t i = 0;
  if constexpr (std::is_same_v<Element, float>) {
    return copy_padded(first.as<float>(), width, words);
  } else if (first.is_bf16() && second) {
    for (; i + kLanes <= width; i += kLanes)
      store(load_pairs(first.as<Bf16>() + i, second.as<Bf16>() + i), words + i);
  }
  for (; i < width; i += kLanes) store(round_pairs(first.at(i, width), second.or_zero(i, width)), words + i);
}

// kPanel elements each way, in fp32.
struct Square {
  HWY_ALIGN float values[kPanel * kPanel];

  HWY_INLINE float* row(int64_t i) { return values + i * kPanel; }

  // A row for each of `inputs` from `first_input` on, and a column for each of a panel's outputs.
  HWY_INLINE void widen(const Matrix& matrix, int64_t panel, int64_t first_input, int64_t inputs,
                        bool goes_across) {
    with_reader(matrix, panel, first_input, [&](const auto& reader) {
      widen_panel(reader, inputs, Strips<kPanel>{values, 0},
                  goes_across ? matrix.columns * reader.bytes_per_input() : kBytesAhead);
    });
  }

  // Each row then starts with its elements in bf16.
  HWY_INLINE void round_rows(int64_t count) {
    for (int64_t i = 0; i < count * kPanel; i += kLanes)
      store(load(values + i), reinterpret_cast<Bf16*>(row(i / kPanel)) + i % kPanel);
  }
};

// Each of `count` rows of words becomes a column of the strips.
HWY_INLINE void turn_words(const float* rows, int64_t stride, int64_t count, int64_t words,
                           const TileStrips strips) {
  for (int64_t i = 0; i < count; i += kTileColumns)
    transpose(rows + i * stride, stride, std::min(kTileColumns, count - i), words, strips.from(0, i).first,
              kTileColumns);
}

template <typename Element>
void lay_out_plain(const Tensor& block, const TileStrips strips) {
  constexpr int64_t kRowsAhead = 8;  // each row's part is too short for the processor to fetch ahead
  for (int64_t k = -std::min(kRowsAhead, block.rows), next = 0; k < block.rows; ++k, ++next) {
    for (size_t byte = 0; next < block.rows && byte < block.columns * size_of(block.type);
         byte += 4 * kLineFloats)
      __builtin_prefetch(row_of<std::byte>(block, next) + byte);
    if (k < 0 || k % kPerWord<Element> != 0) continue;
    for (int64_t column = 0; column < block.columns; column += kTileColumns) {
      pack_words<Element>(
          Row(block, k).from(column), k + 1 < block.rows ? Row(block, k + 1).from(column) : Row(),
          std::min(kTileColumns, block.columns - column), strips.from(k / kPerWord<Element>, column).first);
    }
  }
}

template <typename Element>
void lay_out_turned(const Tensor& block, const TileStrips strips) {
  if (lies_in_words<Element>(block)) {
    return turn_words(row_of(block, 0), block.stride / kPerWord<Element>, block.rows,
                      block.columns / kPerWord<Element>, strips);
  }
  for (int64_t column = 0; column < block.rows; column += kPanel) {
    const int64_t count = std::min(kPanel, block.rows - column);
    for (int64_t k = 0; k < block.columns; k += kPanel) {
      Square square{};
      const int64_t depth = std::min(kPanel, block.columns - k);
      for (int64_t i = 0; i < count; ++i) copy_row(Row(block, column + i).from(k), depth, Row(square.row(i)));
      square.round_rows(count);
      turn_words(square.values, kPanel, count, kPanel / 2, strips.from(k / 2, column));
    }
  }
}

// For x W^T: the panels run the way that the tiles want.
template <typename Element>
void lay_out_panel(const Matrix& matrix, int64_t panel, Range inputs, const TileStrips strips) {
  with_reader(matrix, panel, inputs.first, [&](const auto& reader) {
    if constexpr (std::is_same_v<Element, float>) {
      widen_panel(reader, inputs.count, strips, kBytesAhead);
    } else {
      widen_pairs(reader, inputs.count, strips);
    }
  });
}

// For dy W: they run across, so each square is turned. Neighbouring outputs in bf16 are words already.
template <typename Element>
void lay_out_across(const Matrix& matrix, int64_t panel, Range inputs, const TileStrips strips) {
  constexpr int64_t kRowWords = kPanel / kPerWord<Element>;
  if (std::is_same_v<Element, Bf16> && !matrix.nf4 && matrix.type == DType::kBf16) {
    const auto* words =
        reinterpret_cast<const float*>(panel_of<Bf16>(matrix, panel)) + inputs.first * kRowWords;
    for (int64_t i = 0; i < inputs.count * kRowWords; i += kLineFloats)
      __builtin_prefetch(words + matrix.columns * kRowWords + i, 0, 2);
    return turn_words(words, kRowWords, inputs.count, kRowWords, strips);
  }
  Square square;
  square.widen(matrix, panel, inputs.first, inputs.count, true);
  if constexpr (std::is_same_v<Element, Bf16>) square.round_rows(inputs.count);
  turn_words(square.values, kPanel, inputs.count, kRowWords, strips);
}

// `columns` start at a whole panel. It may write a panel's depth too many.
template <typename Element>
void lay_out(const Right& right, int64_t depth, Range columns, const TileStrips strips) {
  if (right.plain != nullptr && right.transposed) {
    return lay_out_turned<Element>(
        right.plain->slice_rows(columns.first, columns.count).slice_columns(right.first, depth), strips);
  }
  if (right.plain != nullptr) {
    return lay_out_plain<Element>(
        right.plain->slice_rows(right.first, depth).slice_columns(columns.first, columns.count), strips);
  }
  for (int64_t k = 0; k < (right.transposed ? 1 : depth); k += kPanel) {
    for (int64_t column = 0; column < columns.count; column += kPanel) {
      const TileStrips place = strips.from(k / kPerWord<Element>, column);
      if (right.transposed) {
        lay_out_panel<Element>(*right.matrix, (columns.first + column) / kPanel, {right.first, depth}, place);
      } else {
        lay_out_across<Element>(*right.matrix, (right.first + k) / kPanel,
                                {columns.first + column, std::min(kPanel, columns.count - column)}, place);
      }
    }
  }
}

}  // namespace burnish::cpu::BURNISH_LEVEL
HWY_AFTER_NAMESPACE();
