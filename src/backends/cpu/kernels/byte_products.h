#pragma once

// A few rows by NF4 weights in 8-bit integers, for precision=int8. Activations are rounded to bytes, and the
// levels to Nf4Layout::Tables::rounded_levels. A run's sum is exact, and is then scaled in fp32.

#include "backends/cpu/kernels/weight_readers.h"

HWY_BEFORE_NAMESPACE();
namespace burnish::cpu::BURNISH_LEVEL {

// Some inputs of one row, as step * values.
struct ByteRun {
  static constexpr int kInputs = 64;  // a block of NF4, so that one scale serves the run

  int8_t values[kInputs];
  float step;
  int32_t start;  // of each sum, which takes away what the levels' offset adds
};

// [run][row]. Inputs past the last whole run are left out.
inline std::vector<ByteRun> round_to_bytes(const Tensor& x) {
  std::vector<ByteRun> runs(x.columns / ByteRun::kInputs * x.rows);
  for (int64_t index = 0; index < std::ssize(runs); ++index) {
    const float* inputs = row_of(x, index % x.rows) + index / x.rows * ByteRun::kInputs;
    Floats largest = splat(FLT_MIN * 127);
    Floats poison = splat(0);  // NaN if an input is not finite, which a maximum may hide
    for (int i = 0; i < ByteRun::kInputs; i += kLanes) {
      largest = hn::Max(largest, hn::Abs(load(inputs + i)));
      poison = hn::MulAdd(load(inputs + i), splat(0), poison);
    }
    ByteRun& run = runs[index];
    run.step = max_of(largest) / 127 + sum_of(poison);
    Ints total = hn::Zero(kInts);
    for (int i = 0; i < ByteRun::kInputs && std::isfinite(run.step); i += kLanes) {
      constexpr hn::Rebind<int8_t, decltype(kInts)> kNarrow;
      const Ints values = hn::NearestInt(load(inputs + i) * splat(1 / run.step));
      hn::StoreU(hn::DemoteTo(kNarrow, values), kNarrow, run.values + i);
      total += values;
    }
    run.start = -Nf4Layout::kRoundedZero * hn::GetLane(hn::SumOfLanes(kInts, total));
  }
  return runs;
}

// Adds 16 inputs to each lane's sum. A lane of levels[i] has a byte for each of inputs 4 i to 4 i + 3.
HWY_INLINE Ints add_sixteen(Ints sums, const Bytes* levels, const int8_t* inputs) {
#if HWY_TARGET == HWY_NEON
  // In assembly, because the intrinsic would need the rest compiled for processors that have it.
  asm(
#ifndef __ARM_FEATURE_DOTPROD
      ".arch armv8.2-a+crypto+dotprod\n"
#endif
      "sdot %0.4s, %1.16b, %5.4b[0]\n"
      "sdot %0.4s, %2.16b, %5.4b[1]\n"
      "sdot %0.4s, %3.16b, %5.4b[2]\n"
      "sdot %0.4s, %4.16b, %5.4b[3]"
      : "+&w"(sums.raw)
      : "w"(levels[0].raw), "w"(levels[1].raw), "w"(levels[2].raw), "w"(levels[3].raw),
        "w"(vld1q_s8(inputs)));
#else
  BURNISH_UNROLL
  for (int i = 0; i < 4; ++i) {
    int32_t four = 0;
    std::memcpy(&four, inputs + 4 * i, sizeof four);
    const auto spread = hn::Set(kInts, four).raw;
    const auto ones = hn::Set(kInts, 0x10001).raw;
#if HWY_TARGET == HWY_AVX3
    sums += Ints{_mm512_madd_epi16(_mm512_maddubs_epi16(levels[i].raw, spread), ones)};
#elif HWY_TARGET == HWY_AVX2
    sums += Ints{_mm256_madd_epi16(_mm256_maddubs_epi16(levels[i].raw, spread), ones)};
#else
    sums += Ints{_mm_madd_epi16(_mm_maddubs_epi16(levels[i].raw, spread), ones)};
#endif
  }
#endif
  return sums;
}

// sums [rows][kPanel] += the rows' runs x `depth` inputs of a panel, whose groups are whole runs.
HWY_NOINLINE inline void add_byte_products(const ByteRun* runs, int rows, const Nf4Reader panel,
                                           int64_t depth, float* sums) {
  constexpr int kRunWords = ByteRun::kInputs / Nf4Layout::kCodesPerWord;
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
      const uint32_t* ahead = words + kBytesAhead / kWordBytes + lane * kRunWords;
      BURNISH_UNROLL
      for (int i = 0; i < kLanes * kRunWords; i += kLineFloats) __builtin_prefetch(ahead + i);
      Bytes levels[2 * kRunWords];
      BURNISH_UNROLL
      for (int i = 0; i < kRunWords; ++i) {
        const Words codes = hn::LoadU(kWords, words + i * kPanel + lane);
        levels[2 * i] = look_up(codes);
        levels[2 * i + 1] = look_up(hn::ShiftRight<4>(codes));
      }
      const Floats scale = load(scales + lane) * splat(tables.rounded_step);
      for (int row = 0; row < rows; ++row) {
        Ints sum = hn::Set(kInts, runs[row].start);
        BURNISH_UNROLL
        for (int i = 0; i < ByteRun::kInputs; i += 16)
          sum = add_sixteen(sum, levels + i / 4, runs[row].values + i);
        float* place = sums + row * kPanel + lane;
        store(hn::MulAdd(hn::ConvertTo(kFloats, sum), scale * splat(runs[row].step), load(place)), place);
      }
    }
  }
}

}  // namespace burnish::cpu::BURNISH_LEVEL
HWY_AFTER_NAMESPACE();
