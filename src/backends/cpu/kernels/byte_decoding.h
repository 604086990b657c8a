#pragma once

// A few rows by NF4 weights in 8-bit integers. Rounding the weights would cost more than their products, so
// here it is the levels that are rounded, once: Nf4Layout::Tables::rounded_levels. That rules
// out the Hadamard transform.

#include "backends/cpu/kernels/byte_products.h"

HWY_BEFORE_NAMESPACE();
namespace burnish::cpu::BURNISH_LEVEL {

// [run][row]. Inputs past the last whole run are left out.
inline std::vector<ByteRun> round_to_bytes(const Tensor& x) {
  std::vector<ByteRun> runs(x.columns / ByteRun::kInputs * x.rows);
  for (int64_t index = 0; index < std::ssize(runs); ++index) {
    Floats values[kPanelVectors];
    load_run(Row(x, index % x.rows).from(index / x.rows * ByteRun::kInputs), ByteRun::kInputs, values);
    round_run(values, magnitude_of(values), Nf4Layout::kRoundedZero, runs[index]);
  }
  return runs;
}

// Adds 16 inputs to each lane's sum. A lane of levels[i] has a byte for each of inputs 4 i to 4 i + 3.
HWY_INLINE Ints add_sixteen(Ints sums, const Bytes* levels, const float* words) {
#if HWY_TARGET == HWY_NEON
  // One load serves all four.
  asm(BURNISH_WITH_DOTS
      "sdot %0.4s, %1.16b, %5.4b[0]\n"
      "sdot %0.4s, %2.16b, %5.4b[1]\n"
      "sdot %0.4s, %3.16b, %5.4b[2]\n"
      "sdot %0.4s, %4.16b, %5.4b[3]"
      : "+&w"(sums.raw)
      : "w"(levels[0].raw), "w"(levels[1].raw), "w"(levels[2].raw), "w"(levels[3].raw), "w"(load(words).raw));
#else
  // Only the plain Dot's last addition waits for the one before, so in one chain it is the quicker.
  BURNISH_UNROLL
  for (int i = 0; i < 4; ++i) {
    sums = hn::BitCast(kInts, PlainByteDot::add(hn::BitCast(kFloats, sums), splat_word(words + i),
                                                hn::BitCast(kFloats, levels[i])));
  }
#endif
  return sums;
}

// sums [rows][kPanel] += the rows' runs x `depth` inputs of a panel, whose groups are whole runs.
HWY_NOINLINE inline void add_byte_products(const ByteRun* runs, int rows, const Nf4Reader panel,
                                           int64_t depth, float* sums) {
  constexpr int kCodeWords = ByteRun::kInputs / Nf4Layout::kCodesPerWord;
  const Nf4Layout::Tables& tables = *panel.layout->tables;
  const Bytes table = hn::LoadDup128(kBytes, tables.rounded_levels);
  const auto look_up = [&](Words codes) HWY_ATTR {
    return hn::TableLookupBytes(table, hn::BitCast(kBytes, codes) & hn::Set(kBytes, 15));
  };
  runs += panel.first_input / ByteRun::kInputs * rows;
  for (int64_t k = 0; k < depth; k += ByteRun::kInputs, runs += rows) {
    HWY_ALIGN float scales[kPanel];
    panel.read_scales(k, scales);
    const uint32_t* words = panel.words_at(k);
    for (int lane = 0; lane < kPanel; lane += kLanes) {
      const uint32_t* ahead = words + kBytesAhead / kWordBytes + lane * kCodeWords;
      BURNISH_UNROLL
      for (int i = 0; i < kLanes * kCodeWords; i += kLineFloats) __builtin_prefetch(ahead + i);
      Bytes levels[2 * kCodeWords];
      BURNISH_UNROLL
      for (int i = 0; i < kCodeWords; ++i) {
        const Words codes = hn::LoadU(kWords, words + i * kPanel + lane);
        levels[2 * i] = look_up(codes);
        levels[2 * i + 1] = look_up(hn::ShiftRight<4>(codes));
      }
      const Floats scale = load(scales + lane) * splat(tables.rounded_step);
      for (int row = 0; row < rows; ++row) {
        Ints sum = hn::Set(kInts, runs[row].start);
        BURNISH_UNROLL
        for (int i = 0; i < ByteRun::kInputs; i += 16)
          sum = add_sixteen(sum, levels + i / 4, runs[row].words + i / 4);
        float* place = sums + row * kPanel + lane;
        store(hn::MulAdd(hn::ConvertTo(kFloats, sum), scale * splat(runs[row].step), load(place)), place);
      }
    }
  }
}

}  // namespace burnish::cpu::BURNISH_LEVEL
HWY_AFTER_NAMESPACE();
