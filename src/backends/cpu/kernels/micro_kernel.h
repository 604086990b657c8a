#pragma once

// The one register tile behind every product, attention's included. Each output is a chain of multiply-adds
// in the order of depth, whatever the tile's shape, so a row's result never depends on the rows beside it.

#include "backends/cpu/kernels/weight_readers.h"

HWY_BEFORE_NAMESPACE();
namespace burnish::cpu::BURNISH_LEVEL {

// 6 x 4 sums fill three quarters of 32 registers and 6 x 2 of 16. Six rows also fit any first-level cache's
// ways, even when the rows' stride is a power of two, so the left operand needs no packing.
inline constexpr int kTileRows = 6;
inline constexpr int kTileVectors = HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_NEON ? 4 : 2;
inline constexpr int64_t kTileColumns = kTileVectors * kLanes;

// A left operand, read an element at a time.
struct Left {
  const float* first;
  int64_t row_stride;
  int64_t depth_stride = 1;

  HWY_INLINE Left at(int64_t row, int64_t k) const {
    return {first + row * row_stride + k * depth_stride, row_stride, depth_stride};
  }
};

// The left operand of some depth. A product may be a row of several, as x and LoRA's thin activations are.
struct Piece {
  Left left;
  int64_t depth;
};

struct Range {
  int64_t first;
  int64_t count;
};

// y = addend + scale * product
struct Result {
  float* y;
  int64_t stride;
  const float* addend = nullptr;
  int64_t addend_stride = 0;
  float scale = 1;

  HWY_INLINE Result at(int64_t row, int64_t column) const {
    const float* moved = addend == nullptr ? nullptr : addend + row * addend_stride + column;
    return {y + row * stride + column, stride, moved, addend_stride, scale};
  }
  HWY_INLINE Result accumulating() const { return {y, stride, y, stride, scale}; }
};

HWY_NOINLINE inline void store_ragged(const float* sums, int64_t sums_stride, int rows, int64_t columns,
                                      const Result& result) {
  for (int row = 0; row < rows; ++row) {
    for (int64_t i = 0; i < columns; i += kLanes) {
      const Result place = result.at(row, i);
      const Floats addend = place.addend == nullptr ? splat(0) : load(place.addend, columns - i);
      store(hn::MulAdd(load(sums + row * sums_stride + i), splat(result.scale), addend), place.y,
            columns - i);
    }
  }
}

template <int kRows, int kVectors>
HWY_INLINE void store_tile(const Floats (&sums)[kRows][kVectors], Result result) {
  const Floats scale = splat(result.scale);
  BURNISH_UNROLL
  for (int row = 0; row < kRows; ++row, result = result.at(1, 0)) {
    asm("" : "+r"(result.y), "+r"(result.addend));  // or GCC computes and spills every address ahead
    BURNISH_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      const Floats addend = result.addend == nullptr ? splat(0) : load(result.addend + v * kLanes);
      store(hn::MulAdd(sums[row][v], scale, addend), result.y + v * kLanes);
    }
  }
}

template <int kRows, int kVectors, typename Element>
HWY_INLINE void add_step(const Left& left, const PlainReader<Element>& right, int64_t k,
                         Floats (&sums)[kRows][kVectors]) {
  Floats weights[kVectors];
  BURNISH_UNROLL
  for (int v = 0; v < kVectors; ++v) weights[v] = right.read(k, v);
  BURNISH_UNROLL
  for (int row = 0; row < kRows; ++row) {
    const Floats value = splat(*left.at(row, k).first);
    BURNISH_UNROLL
    for (int v = 0; v < kVectors; ++v) sums[row][v] = hn::MulAdd(value, weights[v], sums[row][v]);
  }
}

template <int kRows, int kVectors>
HWY_INLINE void clear_tile(Floats (&sums)[kRows][kVectors]) {
  BURNISH_UNROLL
  for (int i = 0; i < kRows * kVectors; ++i) sums[i / kVectors][i % kVectors] = hn::Zero(kFloats);
}

// Asks for the lines of kVectors. Any address will do: fetching never faults.
template <int kVectors>
HWY_INLINE void fetch_vectors(const float* first) {
  BURNISH_UNROLL
  for (int i = 0; i < kVectors * kLanes; i += kLineFloats) __builtin_prefetch(first + i);
}

// Eight steps of a tile outlast the second cache's latency, which the processor's own fetching does not hide.
inline constexpr int64_t kStepsAhead = 8;

struct Tile {
  std::span<const Piece> pieces;
  int64_t row;
  PlainReader<float> right;  // readable to a whole number of vectors
  int64_t columns;           // of the result, which alone are touched
  Result result;
};

template <int kRows, int kVectors>
HWY_NOINLINE void multiply_tile(const Tile& tile) {
  Floats sums[kRows][kVectors];
  clear_tile(sums);
  // Ask now for what the last step will touch; it comes from a distant cache.
  const bool adds = tile.result.addend != nullptr;
  const float* incoming = adds ? tile.result.addend : tile.result.y;
  for (int row = 0; row < kRows; ++row, incoming += adds ? tile.result.addend_stride : tile.result.stride)
    fetch_vectors<kVectors>(incoming);

  PlainReader<float> right = tile.right;
  const int64_t ahead = kStepsAhead * right.stride;
  for (const Piece& piece : tile.pieces) {
    Left left = piece.left.at(tile.row, 0);
    const float* end = right.from_input(piece.depth).first;
    BURNISH_UNROLL_TWICE
    for (; right.first != end; right = right.from_input(1), left = left.at(0, 1)) {
      fetch_vectors<kVectors>(right.first + ahead);
      add_step(left, right, 0, sums);
    }
  }
  if (tile.columns >= kVectors * kLanes) return store_tile(sums, tile.result);
  float ragged[kRows * kVectors * kLanes];
  store_tile(sums, {ragged, kVectors * kLanes});
  store_ragged(ragged, kVectors * kLanes, kRows, tile.columns, tile.result);
}

template <int... kShapes>
constexpr auto tile_kernels(std::integer_sequence<int, kShapes...> /*all*/) {
  return std::array{multiply_tile<kShapes / kTileVectors + 1, kShapes % kTileVectors + 1>...};
}

// The first kTileRows rows by the first kTileColumns columns, or as many as there are.
HWY_INLINE void multiply_any_tile(const Tile& tile, int64_t rows) {
  static constexpr auto kKernels = tile_kernels(std::make_integer_sequence<int, kTileRows * kTileVectors>());
  const int64_t vectors = std::min<int64_t>(kTileVectors, divide_up(tile.columns, kLanes));
  kKernels[(std::min<int64_t>(kTileRows, rows) - 1) * kTileVectors + vectors - 1](tile);
}

// The tiles of `rows` rows from `corner` on. Each kTileColumns of the right operand are a strip, `strip_step`
// floats after the one before.
inline void multiply_strips(const Tile& corner, int64_t rows, int64_t strip_step) {
  for (int64_t row = 0; row < rows; row += kTileRows) {
    Tile tile = corner;
    tile.row += row;
    tile.result = corner.result.at(row, 0);
    for (; tile.columns > 0; tile.columns -= kTileColumns, tile.right.first += strip_step) {
      multiply_any_tile(tile, rows - row);
      tile.result = tile.result.at(0, kTileColumns);
    }
  }
}

// A product whose operands are already in the cache. Whole tiles are inlined, as they are shallow, and a
// strip of the right operand stays in the first cache while the rows pass by.
HWY_NOINLINE inline void multiply_small(const Left left, const PlainReader<float> right, int64_t rows,
                                        int64_t depth, int64_t columns, const Result result) {
  const Piece piece{left, depth};
  for (int64_t column = 0; column < columns; column += kTileColumns) {
    const PlainReader<float> strip = right.from_column(column);
    int64_t row = 0;
    for (; row + kTileRows <= rows && column + kTileColumns <= columns; row += kTileRows) {
      Floats sums[kTileRows][kTileVectors];
      clear_tile(sums);
      const Left tile_left = left.at(row, 0);
      BURNISH_UNROLL_TWICE
      for (int64_t k = 0; k < depth; ++k) add_step(tile_left, strip, k, sums);
      store_tile(sums, result.at(row, column));
    }
    for (; row < rows; row += kTileRows)
      multiply_any_tile({{&piece, 1}, row, strip, columns - column, result.at(row, column)}, rows - row);
  }
}

}  // namespace burnish::cpu::BURNISH_LEVEL
HWY_AFTER_NAMESPACE();
