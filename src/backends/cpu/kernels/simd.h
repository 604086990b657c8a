#pragma once

// The vector vocabulary of the kernels. Standard headers come first, outside the instruction set's reach.

#include <hwy/highway.h>
// clang-format off: needs the line above
#include <hwy/contrib/math/math-inl.h>
// clang-format on

#include <algorithm>
#include <array>
#include <bit>
#include <cfloat>
#include <cmath>
#include <cstring>
#include <numbers>
#include <utility>
#include <vector>

#include "backends/cpu/packing.h"
#include "backends/cpu/thread_pool.h"
#include "device/batch.h"
#include "device/operations.h"

// Loops over a register tile must be unrolled, or the tile lives in memory.
#define BURNISH_UNROLL _Pragma("GCC unroll 32")
#define BURNISH_UNROLL_TWICE _Pragma("GCC unroll 2")

HWY_BEFORE_NAMESPACE();
namespace burnish::cpu::BURNISH_LEVEL {

namespace hn = hwy::HWY_NAMESPACE;

inline constexpr hn::ScalableTag<float> kFloats;
inline constexpr hn::ScalableTag<int32_t> kInts;
inline constexpr hn::ScalableTag<uint32_t> kWords;
inline constexpr hn::ScalableTag<uint8_t> kBytes;
using Floats = hn::Vec<decltype(kFloats)>;
using Ints = hn::Vec<decltype(kInts)>;
using Words = hn::Vec<decltype(kWords)>;
using Bytes = hn::Vec<decltype(kBytes)>;

inline constexpr int64_t kLanes = hn::MaxLanes(kFloats);
inline constexpr int64_t kLineFloats = 16;

template <typename T = float>
HWY_INLINE T* row_of(const Tensor& tensor, int64_t row) {
  return reinterpret_cast<T*>(tensor.address + row * tensor.stride * size_of(tensor.type));
}

HWY_INLINE Floats splat(float value) { return hn::Set(kFloats, value); }
HWY_INLINE Floats load(const float* from) { return hn::LoadU(kFloats, from); }
HWY_INLINE void store(Floats value, float* to) { hn::StoreU(value, kFloats, to); }

// These two touch only `count` elements, if that is less than a vector. Missing lanes read as `padding`.
HWY_INLINE Floats load(const float* from, int64_t count, float padding = 0) {
  if (HWY_LIKELY(count >= kLanes)) return load(from);
  float lanes[kLanes];
  store(splat(padding), lanes);
  std::memcpy(lanes, from, count * sizeof(float));
  return load(lanes);
}

HWY_INLINE void store(Floats value, float* to, int64_t count) {
  if (HWY_LIKELY(count >= kLanes)) return store(value, to);
  float lanes[kLanes];
  store(value, lanes);
  std::memcpy(to, lanes, count * sizeof(float));
}

HWY_INLINE float sum_of(Floats value) { return hn::GetLane(hn::SumOfLanes(kFloats, value)); }
HWY_INLINE float max_of(Floats value) { return hn::GetLane(hn::MaxOfLanes(kFloats, value)); }

// For arguments up to 88; 0 below -87, where results turn subnormal. Giving up those ends of the range halves
// the work of Highway's Exp. With x = n ln 2 + r, it is 2^n times a minimax polynomial of r, good to 4e-9.
HWY_INLINE Floats exp(Floats x) {
  constexpr float kRounder = 0x1.8p23F + 127;  // adding it leaves the biased exponent of 2^n in the low bits
  constexpr float kLn2High = 0x1.63p-1F;       // so few bits that its product with n is exact
  constexpr float kLn2Low = std::numbers::ln2 - kLn2High;
  const Floats biased = hn::MulAdd(x, splat(std::numbers::log2e_v<float>), splat(kRounder));
  const Floats n = biased - splat(kRounder);
  const Floats r = hn::NegMulAdd(n, splat(kLn2Low), hn::NegMulAdd(n, splat(kLn2High), x));
  Floats series = splat(0.00138144669F);
  BURNISH_UNROLL
  for (const float coefficient : {0.00836878042F, 0.0416683942F, 0.166665201F, 0.499999934F, 1.0F, 1.0F}) {
    series = hn::MulAdd(series, r, splat(coefficient));
  }
  const Floats power = hn::BitCast(kFloats, hn::ShiftLeft<23>(hn::BitCast(kWords, biased)));
  return hn::IfThenZeroElse(x < splat(-87), series * power);
}

// cap * tanh(x / cap), or x if cap is 0.
HWY_INLINE Floats soft_cap(Floats x, float cap) {
  return cap == 0 ? x : hn::Tanh(kFloats, x * splat(1 / cap)) * splat(cap);
}

// The derivative of soft_cap, from its result.
HWY_INLINE Floats soft_cap_slope(Floats capped, float cap) {
  if (cap == 0) return splat(1);
  const Floats tanh = capped * splat(1 / cap);
  return hn::NegMulAdd(tanh, tanh, splat(1));
}

// Copies `count` floats, and pads them with zeros to a whole vector.
HWY_INLINE void copy_padded(const float* from, int64_t count, float* to) {
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) store(load(from + i), to + i);
  if (i < count) store(load(from + i, count - i), to + i);
}

HWY_INLINE void add_into(const float* from, int64_t count, float* to) {
  for (int64_t i = 0; i < count; i += kLanes) {
    store(load(to + i, count - i) + load(from + i, count - i), to + i, count - i);
  }
}

// to[column][row] = from[row][column], padded with zeros to whole vectors along both sides.
inline void transpose(const float* from, int64_t from_stride, int64_t rows, int64_t columns, float* to,
                      int64_t to_stride) {
  for (int64_t row = 0; row < rows; row += kLanes) {
    for (int64_t column = 0; column < columns; column += kLanes) {
      Floats square[kLanes];
      const float* corner = from + row * from_stride + column;
      if (HWY_LIKELY(row + kLanes <= rows && column + kLanes <= columns)) {
        BURNISH_UNROLL
        for (int i = 0; i < kLanes; ++i) square[i] = load(corner + i * from_stride);
      } else {
        float edge[kLanes * kLanes] = {};
        for (int64_t i = 0; i < std::min(kLanes, rows - row); ++i) {
          copy_padded(corner + i * from_stride, std::min(kLanes, columns - column), edge + i * kLanes);
        }
        BURNISH_UNROLL
        for (int i = 0; i < kLanes; ++i) square[i] = load(edge + i * kLanes);
      }
      // Each round moves one bit of an element's column number into its row number.
      BURNISH_UNROLL
      for (int round = 1; round < kLanes; round *= 2) {
        Floats next[kLanes];
        BURNISH_UNROLL
        for (int i = 0; i < kLanes / 2; ++i) {
          next[i] = hn::ConcatEven(kFloats, square[2 * i + 1], square[2 * i]);
          next[i + kLanes / 2] = hn::ConcatOdd(kFloats, square[2 * i + 1], square[2 * i]);
        }
        BURNISH_UNROLL
        for (int i = 0; i < kLanes; ++i) square[i] = next[i];
      }
      BURNISH_UNROLL
      for (int i = 0; i < kLanes; ++i) store(square[i], to + (column + i) * to_stride + row);
    }
  }
}

inline std::span<const Segment> segments_in(const Tensor& segments) {
  return {row_of<Segment>(segments, 0), static_cast<size_t>(segments.rows)};
}

// Calls visit(row) for each row of `tensor`, in shares large enough to be worth another thread's time.
template <typename Visit>
void for_each_row(ThreadPool& pool, const Tensor& tensor, const Visit& visit) {
  constexpr int64_t kShareElements = 1 << 15;
  const int64_t share = divide_up(kShareElements, tensor.columns);
  pool.run(divide_up(tensor.rows, share), [&](int64_t index, float* /*scratch*/) {
    for (int64_t row = index * share; row < std::min((index + 1) * share, tensor.rows); ++row) visit(row);
  });
}

}  // namespace burnish::cpu::BURNISH_LEVEL
HWY_AFTER_NAMESPACE();
