#pragma once

// The one register tile behind every product, attention's included, in every type. Each output is a chain of
// a Dot's additions in the order of depth, whatever the tile's shape, so a row's result never depends on the
// rows beside it.

#include "backends/cpu/kernels/weight_readers.h"

HWY_BEFORE_NAMESPACE();
namespace burnish::cpu::BURNISH_LEVEL {

// 6 x 4 sums fill three quarters of 32 registers and 6 x 2 of 16. Six rows also fit any first-level cache's
// ways, even when the rows' stride is a power of two, so the left operand needs no packing.
inline constexpr int kTileRows = 6;
inline constexpr int kTileVectors = HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_NEON ? 4 : 2;
inline constexpr int64_t kTileColumns = kTileVectors * kLanes;

// A left operand, read a word at a time.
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
  int64_t depth;  // in words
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
  Bf16* rounded = nullptr;  // if set, it takes the place of y

  HWY_INLINE Result at(int64_t row, int64_t column) const {
    const auto moved = [&](auto* first, int64_t step) {
      return first == nullptr ? nullptr : first + row * step + column;
    };
    return {moved(y, stride), stride, moved(addend, addend_stride),
            addend_stride,    scale,  moved(rounded, stride)};
  }
  HWY_INLINE Result accumulating() const { return {y, stride, y, stride, scale}; }
};

HWY_NOINLINE inline void store_ragged(const float* sums, int64_t sums_stride, int rows, int64_t columns,
                                      const Result& result) {
  for (int row = 0; row < rows; ++row) {
    const Result place = result.at(row, 0);
    const Row y = place.rounded != nullptr ? Row(place.rounded) : Row(place.y);
    for (int64_t i = 0; i < columns; i += kLanes) {
      const Floats addend = place.addend == nullptr ? splat(0) : load(place.addend + i, columns - i);
      y.set(i, columns, hn::MulAdd(load(sums + row * sums_stride + i), splat(result.scale), addend));
    }
  }
}

// `y` is the result's, in either type.
template <int kRows, int kVectors, typename Element>
HWY_INLINE void store_tile(const Floats (&sums)[kRows][kVectors], Element* y, const Result& result) {
  const Floats scale = splat(result.scale);
  const int64_t stride = result.stride;
  const float* addend = result.addend;
  const int64_t addend_stride = addend == nullptr ? 0 : result.addend_stride;
  BURNISH_UNROLL
  for (int row = 0; row < kRows; ++row, y += stride, addend += addend_stride) {
    asm("" : "+r"(y), "+r"(addend));  // or GCC computes and spills every address ahead
    BURNISH_UNROLL
    for (int v = 0; v < kVectors; ++v)
      store(hn::MulAdd(sums[row][v], scale, addend == nullptr ? splat(0) : load(addend + v * kLanes)),
            y + v * kLanes);
  }
}

HWY_INLINE Floats splat_word(const float* word) {
  float bits = 0;
  std::memcpy(&bits, word, sizeof bits);  // it may have been written as another type
  return splat(bits);
}

template <typename Dot, int kRows, int kVectors, typename Reader>
HWY_INLINE void add_step(const Left& left, const Reader& right, int64_t k, Floats (&sums)[kRows][kVectors]) {
  Floats weights[kVectors];
  BURNISH_UNROLL
  for (int v = 0; v < kVectors; ++v) weights[v] = right.read(k, v);
  BURNISH_UNROLL
  for (int row = 0; row < kRows; ++row) {
    const Floats value = splat_word(left.at(row, k).first);
    BURNISH_UNROLL
    for (int v = 0; v < kVectors; ++v) sums[row][v] = Dot::add(sums[row][v], value, weights[v]);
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

// It moves `right` past those steps.
template <typename Dot, int kRows, int kVectors>
HWY_INLINE void add_steps(Left left, PlainReader<float>& right, int64_t steps,
                          Floats (&sums)[kRows][kVectors]) {
  const int64_t ahead = kStepsAhead * right.stride;
  const float* end = right.from_input(steps).first;
  BURNISH_UNROLL_TWICE
  for (; right.first != end; right = right.from_input(1), left = left.at(0, 1)) {
    fetch_vectors<kVectors>(right.first + ahead);
    add_step<Dot>(left, right, 0, sums);
  }
}

// Asks for what a tile's last step will touch, which comes from a distant cache.
template <int kRows, int kVectors>
HWY_INLINE void fetch_result(const Result& result) {
  for (int row = 0; row < kRows; ++row) {
    if (result.rounded != nullptr)
      fetch_vectors<(kVectors + 1) / 2>(reinterpret_cast<const float*>(result.rounded + row * result.stride));
    if (result.addend != nullptr) {
      fetch_vectors<kVectors>(result.addend + row * result.addend_stride);
    } else if (result.y != nullptr) {
      fetch_vectors<kVectors>(result.y + row * result.stride);
    }
  }
}

struct Tile {
  std::span<const Piece> pieces;
  int64_t row;
  PlainReader<float> right;  // readable to a whole number of vectors
  int64_t columns;           // of the result, which alone are touched
  Result result;
  const float* start = nullptr;  // [kTileRows][kTileColumns]: what the sums start from, if not from zero
};

template <typename Dot, int kRows, int kVectors>
HWY_NOINLINE void multiply_tile(const Tile& tile) {
  Floats sums[kRows][kVectors];
  if (tile.start == nullptr) {
    clear_tile(sums);
    fetch_result<kRows, kVectors>(tile.result);
  } else {
    BURNISH_UNROLL
    for (int i = 0; i < kRows * kVectors; ++i)
      sums[i / kVectors][i % kVectors] =
          load(tile.start + i / kVectors * kTileColumns + i % kVectors * kLanes);
  }
  PlainReader<float> right = tile.right;
  for (const Piece& piece : tile.pieces) {
    if (piece.depth > 0) add_steps<Dot>(piece.left.at(tile.row, 0), right, piece.depth, sums);
  }
  const bool is_whole = tile.columns >= kVectors * kLanes;
  if constexpr (std::is_same_v<typename Dot::Element, Bf16>) {
    if (is_whole && tile.result.rounded != nullptr) return store_tile(sums, tile.result.rounded, tile.result);
  }
  if (is_whole) return store_tile(sums, tile.result.y, tile.result);
  float ragged[kRows * kVectors * kLanes];
  BURNISH_UNROLL
  for (int i = 0; i < kRows * kVectors; ++i) store(sums[i / kVectors][i % kVectors], ragged + i * kLanes);
  store_ragged(ragged, kVectors * kLanes, kRows, tile.columns, tile.result);
}

template <typename Dot, int... kShapes>
constexpr auto tile_kernels(std::integer_sequence<int, kShapes...> /*all*/) {
  return std::array{multiply_tile<Dot, kShapes / kTileVectors + 1, kShapes % kTileVectors + 1>...};
}

// The first kTileRows rows by the first kTileColumns columns, or as many as there are.
template <typename Dot>
HWY_INLINE void multiply_any_tile(const Tile& tile, int64_t rows) {
  static constexpr auto kKernels =
      tile_kernels<Dot>(std::make_integer_sequence<int, kTileRows * kTileVectors>());
  const int64_t vectors = std::min<int64_t>(kTileVectors, divide_up(tile.columns, kLanes));
  kKernels[(std::min<int64_t>(kTileRows, rows) - 1) * kTileVectors + vectors - 1](tile);
}

// The tiles of `rows` rows from `corner` on. Each kTileColumns of the right operand are a strip, `strip_step`
// floats after the one before.
template <typename Dot>
void multiply_strips(const Tile& corner, int64_t rows, int64_t strip_step) {
  int64_t row = 0;
  // A rank of LoRA may be a single vector, and six sums would each wait for their own last addition.
  for (constexpr int kTall = 2 * kTileRows; corner.columns <= kLanes && row + kTall <= rows; row += kTall)
    multiply_tile<Dot, kTall, 1>(
        {corner.pieces, corner.row + row, corner.right, corner.columns, corner.result.at(row, 0)});
  for (; row < rows; row += kTileRows) {
    Tile tile = corner;
    tile.row += row;
    tile.result = corner.result.at(row, 0);
    for (; tile.columns > 0; tile.columns -= kTileColumns, tile.right.first += strip_step) {
      multiply_any_tile<Dot>(tile, rows - row);
      tile.result = tile.result.at(0, kTileColumns);
    }
  }
}

// A product whose operands are already in the cache, and whose result is fp32. Whole tiles are inlined, as
// they are shallow, and a strip of the right operand stays in the first cache while the rows pass by.
template <typename Dot>
HWY_NOINLINE void multiply_small(const Left left, const PlainReader<float> right, int64_t rows, int64_t words,
                                 int64_t columns, const Result result) {
  const Piece piece{left, words};
  for (int64_t column = 0; column < columns; column += kTileColumns) {
    const PlainReader<float> strip = right.from_column(column);
    int64_t row = 0;
    for (; row + kTileRows <= rows && column + kTileColumns <= columns; row += kTileRows) {
      Floats sums[kTileRows][kTileVectors];
      clear_tile(sums);
      const Left tile_left = left.at(row, 0);
      BURNISH_UNROLL_TWICE
      for (int64_t k = 0; k < words; ++k) add_step<Dot>(tile_left, strip, k, sums);
      const Result place = result.at(row, column);
      store_tile(sums, place.y, place);
    }
    for (; row < rows; row += kTileRows)
      multiply_any_tile<Dot>({{&piece, 1}, row, strip, columns - column, result.at(row, column)}, rows - row);
  }
}

}  // namespace burnish::cpu::BURNISH_LEVEL
HWY_AFTER_NAMESPACE();
