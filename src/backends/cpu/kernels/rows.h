#pragma once

// Rows of fp32 or of bf16, as vectors of floats.

#include "backends/cpu/kernels/simd.h"

HWY_BEFORE_NAMESPACE();
namespace burnish::cpu::BURNISH_LEVEL {

using Bf16 = hwy::bfloat16_t;
inline constexpr hn::Rebind<uint16_t, decltype(kWords)> kHalfWords;

HWY_INLINE Words load_bits(const Bf16* from) {
  return hn::PromoteTo(kWords, hn::LoadU(kHalfWords, reinterpret_cast<const uint16_t*>(from)));
}

HWY_INLINE Floats load(const Bf16* from) { return hn::BitCast(kFloats, hn::ShiftLeft<16>(load_bits(from))); }

// The next two round to the nearest, and ties to even. AVX-512 is given bf16 only where it has these
// instructions. They are in assembly, because the intrinsics would need all the rest compiled for such
// processors; and volatile, or they might be moved out of a branch that fp32 never takes.
#if HWY_TARGET == HWY_AVX3
HWY_INLINE void store(Floats value, Bf16* to) {
  __m256i rounded;
  asm volatile("vcvtneps2bf16 %1, %0" : "=v"(rounded) : "v"(value.raw));
  _mm256_storeu_si256(reinterpret_cast<__m256i*>(to), rounded);
}

// Each lane's word has both, the first in its low half.
HWY_INLINE Floats round_pairs(Floats first, Floats second) {
  __m512i rounded;
  asm volatile("vcvtne2ps2bf16 %1, %2, %0" : "=v"(rounded) : "v"(first.raw), "v"(second.raw));
  const Words places = hn::Iota(kWords, 0) * hn::Set(kWords, 0x10001) + hn::Set(kWords, kLanes << 16);
  return hn::BitCast(kFloats, Words{_mm512_permutexvar_epi16(places.raw, rounded)});
}
#else
// In the low half of each lane. Some NaNs would carry into the sign.
HWY_INLINE Words rounded_bits(Floats value) {
  const Words bits = hn::BitCast(kWords, value);
  const Words odd = hn::ShiftRight<16>(bits) & hn::Set(kWords, 1);
  return hn::IfThenElse(hn::RebindMask(kWords, hn::IsNaN(value)), hn::Set(kWords, 0x7fc0),
                        hn::ShiftRight<16>(bits + odd + hn::Set(kWords, 0x7fff)));
}

HWY_INLINE void store(Floats value, Bf16* to) {
  hn::StoreU(hn::DemoteTo(kHalfWords, hn::BitCast(kInts, rounded_bits(value))), kHalfWords,
             reinterpret_cast<uint16_t*>(to));
}

HWY_INLINE Floats round_pairs(Floats first, Floats second) {
  return hn::BitCast(kFloats, rounded_bits(first) | hn::ShiftLeft<16>(rounded_bits(second)));
}
#endif

// What round_pairs would give for numbers that are bf16 already.
HWY_INLINE Floats load_pairs(const Bf16* first, const Bf16* second) {
  return hn::BitCast(kFloats, load_bits(first) | hn::ShiftLeft<16>(load_bits(second)));
}

HWY_NOINLINE inline Floats load_few(const Bf16* from, int64_t count, float padding) {
  Bf16 lanes[kLanes];
  store(splat(padding), lanes);
  std::memcpy(lanes, from, count * sizeof(Bf16));
  return load(lanes);
}

HWY_NOINLINE inline void store_few(Floats value, Bf16* to, int64_t count) {
  Bf16 lanes[kLanes];
  store(value, lanes);
  std::memcpy(to, lanes, count * sizeof(Bf16));
}

// A tensor's row from some column on. Its type is a branch that a whole loop takes the same way. The row of
// an absent tensor reads as zeros.
class Row {
 public:
  Row() = default;
  HWY_INLINE Row(const Tensor& tensor, int64_t row, int64_t column = 0)
      : first_(tensor ? row_of<std::byte>(tensor, row) + column * size_of(tensor.type) : nullptr),
        is_bf16_(tensor.type == DType::kBf16) {}
  HWY_INLINE explicit Row(float* values) : first_(reinterpret_cast<std::byte*>(values)) {}
  HWY_INLINE explicit Row(Bf16* values) : first_(reinterpret_cast<std::byte*>(values)), is_bf16_(true) {}

  HWY_INLINE explicit operator bool() const { return first_ != nullptr; }
  HWY_INLINE bool is_bf16() const { return is_bf16_; }
  template <typename T>
  HWY_INLINE T* as() const {
    return reinterpret_cast<T*>(first_);
  }
  HWY_INLINE Row from(int64_t column) const {
    return is_bf16_ ? Row(as<Bf16>() + column) : Row(as<float>() + column);
  }

  // These touch nothing from the column `end` on. Missing lanes read as `padding`.
  HWY_INLINE Floats at(int64_t i, int64_t end, float padding = 0) const {
    if (!is_bf16_) return load(as<float>() + i, end - i, padding);
    return HWY_LIKELY(end - i >= kLanes) ? load(as<Bf16>() + i) : load_few(as<Bf16>() + i, end - i, padding);
  }
  HWY_INLINE Floats or_zero(int64_t i, int64_t end) const { return *this ? at(i, end) : splat(0); }
  HWY_INLINE void set(int64_t i, int64_t end, Floats value) const {
    if (!is_bf16_) return store(value, as<float>() + i, end - i);
    HWY_LIKELY(end - i >= kLanes) ? store(value, as<Bf16>() + i) : store_few(value, as<Bf16>() + i, end - i);
  }

  HWY_INLINE float operator[](int64_t i) const { return hn::GetLane(at(i, i + 1)); }

 private:
  std::byte* first_ = nullptr;
  bool is_bf16_ = false;
};

HWY_INLINE void copy_row(const Row from, int64_t count, const Row to) {
  for (int64_t i = 0; i < count; i += kLanes) to.set(i, count, from.at(i, count));
}

HWY_INLINE float dot(const Row a, const Row b, int64_t count) {
  Floats sum = splat(0);
  for (int64_t i = 0; i < count; i += kLanes) sum = hn::MulAdd(a.at(i, count), b.at(i, count), sum);
  return sum_of(sum);
}

}  // namespace burnish::cpu::BURNISH_LEVEL
HWY_AFTER_NAMESPACE();
