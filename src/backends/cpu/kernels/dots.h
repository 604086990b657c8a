#pragma once

// All that differs between the types of a product, and between instruction sets. A product's operands are
// *words* of 32 bits along its depth: one fp32, two bf16 or four bytes. They travel as floats, whatever they
// hold, and a Dot adds the products of two words' elements to each lane's sum.

#include "backends/cpu/arithmetic.h"
#include "backends/cpu/kernels/rows.h"

HWY_BEFORE_NAMESPACE();
namespace burnish::cpu::BURNISH_LEVEL {

inline constexpr int64_t kWordBytes = 4;
template <typename Element>
inline constexpr int64_t kPerWord = kWordBytes / sizeof(Element);

// Whether a tensor's rows can be read as whole words, where they lie. Operands of fp32 always can.
template <typename Element>
HWY_INLINE bool lies_in_words(const Tensor& tensor) {
  return std::is_same_v<Element, float> || (tensor.type == DType::kBf16 && tensor.address % 4 == 0 &&
                                            tensor.stride % 2 == 0 && tensor.columns % 2 == 0);
}

struct Fp32Dot {
  using Element = float;

  HWY_INLINE static Floats add(Floats sums, Floats left, Floats right) {
    return hn::MulAdd(left, right, sums);
  }
};

// The twin of vdpbf16ps, which gives the same bits: two fused multiply-adds, the second element's first.
struct PlainBf16Dot {
  using Element = Bf16;

  HWY_INLINE static Floats add(Floats sums, Floats left, Floats right) {
    const auto first = [](Floats words) HWY_ATTR {
      return hn::BitCast(kFloats, hn::ShiftLeft<16>(hn::BitCast(kWords, words)));
    };
    const auto second = [](Floats words) HWY_ATTR {
      return hn::And(words, hn::BitCast(kFloats, hn::Set(kWords, 0xffff0000)));
    };
    return hn::MulAdd(first(left), first(right), hn::MulAdd(second(left), second(right), sums));
  }
};

// For bytes the sums are exact integers. The left ones are signed. The right ones are kZero plus a number
// within kLargest, because x86 takes them unsigned.

#if HWY_TARGET == HWY_NEON
// GCC must be told of instructions that the build's own processor lacks. What it is told holds for the rest
// of the file, so both are named each time.
#if defined(__ARM_FEATURE_DOTPROD) && defined(__ARM_FEATURE_BF16)
#define BURNISH_WITH_DOTS ""
#else
#define BURNISH_WITH_DOTS ".arch armv8.6-a+crypto+dotprod+bf16\n"
#endif

struct NativeBf16Dot {
  using Element = Bf16;

  HWY_INLINE static Floats add(Floats sums, Floats left, Floats right) {
    asm(BURNISH_WITH_DOTS "bfdot %0.4s, %1.8h, %2.8h" : "+w"(sums.raw) : "w"(right.raw), "w"(left.raw));
    return sums;
  }
};

struct NativeByteDot {
  static constexpr int kZero = 0;
  static constexpr int kLargest = 127;

  HWY_INLINE static Floats add(Floats sums, Floats left, Floats right) {
    asm(BURNISH_WITH_DOTS "sdot %0.4s, %1.16b, %2.16b" : "+w"(sums.raw) : "w"(right.raw), "w"(left.raw));
    return sums;
  }
};
#else
#if HWY_TARGET == HWY_AVX3
struct NativeBf16Dot {
  using Element = Bf16;

  HWY_INLINE static Floats add(Floats sums, Floats left, Floats right) {
    asm("vdpbf16ps %2, %1, %0" : "+v"(sums.raw) : "v"(right.raw), "v"(left.raw));
    return sums;
  }
};
#endif

#if HWY_TARGET != HWY_SSE4
// VNNI, or with AVX2 its older encoding, AVX-VNNI.
struct NativeByteDot {
  static constexpr int kZero = 128;
  static constexpr int kLargest = 127;

  HWY_INLINE static Floats add(Floats sums, Floats left, Floats right) {
#if HWY_TARGET == HWY_AVX3
    asm("vpdpbusd %2, %1, %0" : "+v"(sums.raw) : "v"(right.raw), "v"(left.raw));
#else
    asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums.raw) : "x"(right.raw), "x"(left.raw));
#endif
    return sums;
  }
};
#endif

// vpmaddubsw adds two products in 16 bits, which would saturate if the right bytes had more than 7.
struct PlainByteDot {
  static constexpr int kZero = 63;
  static constexpr int kLargest = 63;

  HWY_INLINE static Floats add(Floats sums, Floats left, Floats right) {
    const auto is_unsigned = hn::BitCast(kInts, right).raw;
    const auto is_signed = hn::BitCast(kInts, left).raw;
    const auto ones = hn::Set(kInts, 0x10001).raw;
#if HWY_TARGET == HWY_AVX3
    const Ints products{_mm512_madd_epi16(_mm512_maddubs_epi16(is_unsigned, is_signed), ones)};
#elif HWY_TARGET == HWY_AVX2
    const Ints products{_mm256_madd_epi16(_mm256_maddubs_epi16(is_unsigned, is_signed), ones)};
#else
    const Ints products{_mm_madd_epi16(_mm_maddubs_epi16(is_unsigned, is_signed), ones)};
#endif
    return hn::BitCast(kFloats, hn::BitCast(kInts, sums) + products);
  }
};
#endif

// Calls use(dot) with the Dot for operands of that type.
template <typename Use>
void with_dot(DType type, [[maybe_unused]] const Arithmetic& arithmetic, const Use& use) {
  if (type == DType::kF32) return use(Fp32Dot());
#if HWY_TARGET == HWY_AVX3
  use(NativeBf16Dot());
#elif HWY_TARGET == HWY_NEON
  arithmetic.bf16 == Dots::kNative ? use(NativeBf16Dot()) : use(PlainBf16Dot());
#else
  use(PlainBf16Dot());
#endif
}

template <typename Use>
auto with_byte_dot([[maybe_unused]] const Arithmetic& arithmetic, const Use& use) {
#if HWY_TARGET == HWY_NEON
  return use(NativeByteDot());
#elif HWY_TARGET == HWY_SSE4
  return use(PlainByteDot());
#else
  return arithmetic.bytes == Dots::kNative ? use(NativeByteDot()) : use(PlainByteDot());
#endif
}

}  // namespace burnish::cpu::BURNISH_LEVEL
HWY_AFTER_NAMESPACE();
