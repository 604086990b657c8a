#pragma once

// Frozen products in 8-bit integers, for precision=int8. Both sides are rounded in runs of 64 along the
// depth, each with a step of its own. A run's sum is exact, and is then scaled in fp32. Weights are rounded
// as they are laid out, so the stored ones serve both directions, from 16 bits or NF4.
//
// First each run is multiplied by the Hadamard matrix of order 64. On both sides, that leaves their product
// as it was, but for a factor of 64. It spreads an outlier over the run, whose step it would otherwise set
// alone.

#include "backends/cpu/kernels/strips.h"

HWY_BEFORE_NAMESPACE();
namespace burnish::cpu::BURNISH_LEVEL {

// Some inputs of one row, as step * values.
struct ByteRun {
  static constexpr int kInputs = kPanel;  // also a block of NF4, so that one scale serves the run
  static constexpr int kWords = kInputs / 4;

  float words[kWords];
  float step;
  int32_t start;  // of each sum, which takes away what the weights' zero adds
};

// In a strip, a run's words are followed by each column's step.
inline constexpr int64_t kRunWords = ByteRun::kWords + 1;

// Magnitudes are ordered as their bits, and there NaN is the largest, so that a step carries it into the
// result.
HWY_INLINE Ints larger_magnitude(Ints largest, Floats values) {
  return hn::Max(largest, hn::BitCast(kInts, hn::Abs(values)));
}
HWY_INLINE Ints least_magnitude() { return hn::BitCast(kInts, splat(FLT_MIN * 256)); }

// The Hadamard transform across some vectors, lane by lane.
template <int kCount>
HWY_INLINE void mix_vectors(Floats (&values)[kCount]) {
  BURNISH_UNROLL
  for (int distance = 1; distance < kCount; distance *= 2) {
    BURNISH_UNROLL
    for (int i = 0; i < kCount; ++i) {
      if ((i & distance) != 0) continue;
      const Floats difference = values[i] - values[i + distance];
      values[i] += values[i + distance];
      values[i + distance] = difference;
    }
  }
}

// And across one vector's lanes.
HWY_INLINE Floats mix_lanes(Floats values) {
  BURNISH_UNROLL
  for (int distance = 1; distance < kLanes; distance *= 2) {
    const Ints lanes = hn::Iota(kInts, 0);
    const Floats partners =
        hn::TableLookupLanes(values, hn::IndicesFromVec(kFloats, lanes ^ hn::Set(kInts, distance)));
    const Floats signs =
        splat(1) - hn::ConvertTo(kFloats, lanes & hn::Set(kInts, distance)) * splat(2.0F / distance);
    values = hn::MulAdd(values, signs, partners);
  }
  return values;
}

// Of `count` inputs, and then zeros.
HWY_INLINE void load_run(const Row inputs, int64_t count, Floats (&values)[kPanelVectors]) {
  if (HWY_LIKELY(count >= ByteRun::kInputs)) {
    BURNISH_UNROLL
    for (int v = 0; v < kPanelVectors; ++v) values[v] = inputs.at(v * kLanes, ByteRun::kInputs);
  } else {
    for (int v = 0; v < kPanelVectors; ++v)
      values[v] = v * kLanes < count ? inputs.at(v * kLanes, count) : splat(0);
  }
}

// In every lane.
HWY_INLINE Floats magnitude_of(const Floats (&values)[kPanelVectors]) {
  Ints largest = least_magnitude();
  BURNISH_UNROLL
  for (const Floats& value : values) largest = larger_magnitude(largest, value);
  return hn::BitCast(kFloats, hn::MaxOfLanes(kInts, largest));
}

HWY_INLINE void round_run(const Floats (&values)[kPanelVectors], Floats magnitude, int weights_zero,
                          ByteRun& run) {
  const Floats inverse = splat(127) / magnitude;
  const Floats rounder = splat(0x1.8p23F);  // adding it leaves the nearest integer in the low bits
  Words total = hn::Zero(kWords);
  BURNISH_UNROLL
  for (int v = 0; v < kPanelVectors; ++v) {
    const Words rounded =
        hn::BitCast(kWords, hn::MulAdd(values[v], inverse, rounder)) - hn::BitCast(kWords, rounder);
    auto* bytes = reinterpret_cast<uint8_t*>(run.words) + v * kLanes;
#if HWY_TARGET == HWY_AVX3
    _mm_storeu_si128(reinterpret_cast<__m128i*>(bytes), _mm512_maskz_cvtepi32_epi8(0xffff, rounded.raw));
#else
    constexpr hn::Rebind<int8_t, decltype(kInts)> kNarrow;
    hn::StoreU(hn::DemoteTo(kNarrow, hn::BitCast(kInts, rounded)), kNarrow, reinterpret_cast<int8_t*>(bytes));
#endif
    total += rounded;
  }
  run.step = hn::GetLane(magnitude) * (1.0F / 127);
  // A NaN leaves any bits at all, so only the low half is kept, lest the sum overflow.
  const Ints small = hn::ShiftRight<16>(hn::BitCast(kInts, hn::ShiftLeft<16>(total)));
  run.start = -weights_zero * hn::GetLane(hn::SumOfLanes(kInts, small));
}

// A square's rows are one run of depth.
template <typename Dot>
HWY_NOINLINE void round_square(Square& square, const TileStrips strips) {
  for (int v = 0; v < kPanelVectors; ++v) {
    const auto weights = [&](int k) HWY_ATTR { return load(square.row(k) + v * kLanes); };
    // Eight rows at a time fit the registers: first neighbours, and then every eighth.
    Ints largest = least_magnitude();
    BURNISH_UNROLL
    for (const int step : {1, 8}) {
      for (int group = 0; group < 8; ++group) {
        const int first = step == 1 ? 8 * group : group;
        Floats eight[8];
        BURNISH_UNROLL
        for (int i = 0; i < 8; ++i) eight[i] = weights(first + i * step);
        mix_vectors(eight);
        BURNISH_UNROLL
        for (int i = 0; i < 8; ++i) {
          store(eight[i], square.row(first + i * step) + v * kLanes);
          if (step == 8) largest = larger_magnitude(largest, eight[i]);
        }
      }
    }
    const Floats magnitude = hn::BitCast(kFloats, largest);
    const Floats inverse = splat(Dot::kLargest) / magnitude;
    for (int word = 0; word < ByteRun::kWords; ++word) {
      Words bytes = hn::Zero(kWords);
      BURNISH_UNROLL
      for (int i = 0; i < 4; ++i) {
        const Words rounded =
            hn::BitCast(kWords, hn::MulAdd(weights(4 * word + i), inverse, splat(0x1.8p23F + Dot::kZero)));
        bytes = hn::OrAnd(bytes, hn::ShiftLeftSame(rounded, 8 * i), hn::Set(kWords, 0xffU << 8 * i));
      }
      store(hn::BitCast(kFloats, bytes), strips.at(word, v));
    }
    store(magnitude * splat(1.0F / (Dot::kLargest * ByteRun::kInputs)), strips.at(ByteRun::kWords, v));
  }
}

// totals [kTileRows][kTileColumns] = runs [count][kTileRows] x a strip
template <typename Dot>
HWY_NOINLINE void multiply_runs(const ByteRun* runs, int64_t count, const float* strip, float* totals) {
  Floats zero = splat(0);
  asm("" : "+m"(zero));  // or GCC makes the stores one string instruction, which is slow to start
  BURNISH_UNROLL
  for (int i = 0; i < kTileRows * kTileVectors; ++i) store(zero, totals + i * kLanes);
  for (const ByteRun* end = runs + count * kTileRows; runs != end;
       runs += kTileRows, strip += kRunWords * kTileColumns) {
    Floats sums[kTileRows][kTileVectors];
    BURNISH_UNROLL
    for (int i = 0; i < kTileRows * kTileVectors; ++i)
      sums[i / kTileVectors][i % kTileVectors] =
          hn::BitCast(kFloats, hn::Set(kInts, runs[i / kTileVectors].start));
    PlainReader<float> right{strip, kTileColumns};
    add_steps<Dot>({runs->words, sizeof(ByteRun) / sizeof(float)}, right, ByteRun::kWords, sums);
    Floats steps[kTileVectors];
    BURNISH_UNROLL
    for (int v = 0; v < kTileVectors; ++v) steps[v] = right.read(0, v);
    BURNISH_UNROLL
    for (int row = 0; row < kTileRows; ++row) {
      const Floats step = splat(runs[row].step);
      BURNISH_UNROLL
      for (int v = 0; v < kTileVectors; ++v) {
        float* total = totals + row * kTileColumns + v * kLanes;
        const Floats sum = hn::ConvertTo(kFloats, hn::BitCast(kInts, sums[row][v]));
        store(hn::MulAdd(sum * steps[v], step, load(total)), total);
      }
    }
  }
}

// The three steps, for one Dot of bytes.
struct ByteKernels {
  int weights_zero;
  void (*round_weights)(Square& square, TileStrips strips);
  void (*multiply)(const ByteRun* runs, int64_t count, const float* strip, float* totals);

  // Of a Matrix. `columns` start at a whole panel.
  void lay_out(const Right& right, int64_t depth, Range columns, const TileStrips strips) const {
    const auto lay_out_square = [&](int64_t k, int64_t column) {
      const int64_t inputs = std::min(kPanel, right.transposed ? depth - k : columns.count - column);
      Square square;
      if (right.transposed) {
        square.widen(*right.matrix, (columns.first + column) / kPanel, right.first + k, inputs, false);
      } else {
        square.widen(*right.matrix, (right.first + k) / kPanel, columns.first + column, inputs, true);
      }
      std::fill(square.row(inputs), square.row(kPanel), 0);
      const TileStrips place = strips.from(k / kPanel * kRunWords, column);
      if (right.transposed) return round_weights(square, place);
      Square turned;
      transpose(square.values, kPanel, kPanel, kPanel, turned.values, kPanel);
      std::fill(turned.row(std::min(kPanel, depth - k)), turned.row(kPanel), 0);  // NF4's padding is not zero
      round_weights(turned, place);
    };
    // In the order in which the squares are stored.
    for (int64_t outer = 0; outer < (right.transposed ? columns.count : depth); outer += kPanel) {
      for (int64_t inner = 0; inner < (right.transposed ? depth : columns.count); inner += kPanel)
        right.transposed ? lay_out_square(inner, outer) : lay_out_square(outer, inner);
    }
  }

  // Fills runs [depth / 64][kTileRows] from a tile of rows, and returns their end. The last row fills out the
  // tile.
  ByteRun* round_rows(const Tensor& rows, ByteRun* runs) const {
    const int64_t element_bytes = size_of(rows.type);
    const int64_t next_tile = kTileRows * rows.stride * element_bytes;
    for (int64_t k = 0; k < rows.columns; k += ByteRun::kInputs, runs += kTileRows) {
      // Each stage is a long chain, so the rows go through it together.
      Floats values[kTileRows][kPanelVectors];
      Floats magnitudes[kTileRows];
      for (int row = 0; row < kTileRows; ++row) {
        const Row inputs = Row(rows, std::min<int64_t>(row, rows.rows - 1)).from(k);
        for (int64_t byte = 0; byte < ByteRun::kInputs * element_bytes; byte += 4 * kLineFloats)
          __builtin_prefetch(inputs.as<std::byte>() + next_tile + byte, 0, 2);
        Floats mixed[kPanelVectors];
        load_run(inputs, rows.columns - k, mixed);
        mix_vectors(mixed);
        BURNISH_UNROLL
        for (int v = 0; v < kPanelVectors; ++v) values[row][v] = mix_lanes(mixed[v]);
      }
      for (int row = 0; row < kTileRows; ++row) magnitudes[row] = magnitude_of(values[row]);
      for (int row = 0; row < kTileRows; ++row)
        round_run(values[row], magnitudes[row], weights_zero, runs[row]);
    }
    return runs;
  }
};

// Null unless the arithmetic has bytes.
inline const ByteKernels* byte_kernels(const Arithmetic& arithmetic) {
  if (arithmetic.bytes == Dots::kNone) return nullptr;
  return with_byte_dot(arithmetic, []<typename Dot>(Dot /*dot*/) {
    static constexpr ByteKernels kKernels{Dot::kZero, round_square<Dot>, multiply_runs<Dot>};
    return &kKernels;
  });
}

}  // namespace burnish::cpu::BURNISH_LEVEL
HWY_AFTER_NAMESPACE();
