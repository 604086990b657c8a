#pragma once

// Readers give a packed weight as fp32 vectors, a panel's outputs side by side for each input.

#include "backends/cpu/kernels/dots.h"

HWY_BEFORE_NAMESPACE();
namespace burnish::cpu::BURNISH_LEVEL {

template <typename Element>
struct PlainReader {
  const Element* first;
  int64_t stride;

  HWY_INLINE Floats read(int64_t k, int vector) const {
    const Element* from = first + k * stride + vector * kLanes;
    if constexpr (std::is_same_v<Element, float>) {
      return load(from);
#if HWY_TARGET == HWY_AVX2
    } else if constexpr (std::is_same_v<Element, Bf16>) {
      // One shuffle, where Highway's way also has a shift, which takes a multiply-add's turn.
      constexpr uint32_t kIntoHighHalf = 0x01008080;
      const Words places = hn::Set(kWords, kIntoHighHalf) + hn::Iota(kWords, 0) * hn::Set(kWords, 0x02020000);
      const Bytes halves = hn::LoadDup128(kBytes, reinterpret_cast<const uint8_t*>(from));
      return hn::BitCast(kFloats, hn::TableLookupBytesOr0(halves, hn::BitCast(kBytes, places)));
#endif
    } else {
      return hn::PromoteTo(kFloats, hn::LoadU(hn::Rebind<Element, decltype(kFloats)>(), from));
    }
  }

  HWY_INLINE PlainReader from_column(int64_t column) const { return {first + column, stride}; }
  HWY_INLINE PlainReader from_input(int64_t k) const { return {first + k * stride, stride}; }
  HWY_INLINE uintptr_t address() const { return reinterpret_cast<uintptr_t>(first); }
  HWY_INLINE int64_t bytes_per_input() const { return stride * sizeof(Element); }
  static constexpr int64_t kPanelBytes = kPanel * sizeof(Element);  // for each input
};

// Gives two inputs at a time, as words of bf16.
template <typename Reader>
struct PairReader {
  Reader single;

  HWY_INLINE Floats read(int64_t k, int vector) const {
    const Reader first = single.from_input(2 * k);
    if constexpr (std::is_same_v<Reader, PlainReader<Bf16>>) {
      return load_pairs(first.first + vector * kLanes, first.first + first.stride + vector * kLanes);
    } else {
      return round_pairs(first.read(0, vector), first.read(1, vector));
    }
  }

  HWY_INLINE PairReader from_column(int64_t column) const { return {single.from_column(column)}; }
  HWY_INLINE PairReader from_input(int64_t k) const { return {single.from_input(2 * k)}; }
  HWY_INLINE uintptr_t address() const { return single.address(); }
  HWY_INLINE int64_t bytes_per_input() const { return 2 * single.bytes_per_input(); }
  static constexpr int64_t kPanelBytes = 2 * Reader::kPanelBytes;
};

inline constexpr int kPanelVectors = kPanel / kLanes;

// Calls put(i, levels) for the four inputs in the low or the high halves of each word's bytes.
template <typename Put>
HWY_INLINE void look_up_four(const Nf4Layout::Tables& tables, Words words, bool high, const Put& put) {
#if HWY_TARGET == HWY_AVX3
  BURNISH_UNROLL
  for (int i = 0; i < 4; ++i) {
    const Words codes = hn::ShiftRightSame(words, Nf4Layout::kShifts[4 * int{high} + i]);
    put(i, Floats{_mm512_permutexvar_ps(codes.raw, load(tables.levels).raw)});
  }
#else
  // A vector cannot hold all sixteen levels. So look up each of their four bytes, for all four inputs at
  // once, and weave those together.
  constexpr hn::Repartition<uint16_t, decltype(kWords)> kHalves;
  // Turns each square of four lanes by four bytes, so that an input's codes lie together.
  HWY_ALIGN static constexpr uint8_t kTurn[16] = {0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15};
  const auto codes =
      hn::TableLookupBytes(hn::BitCast(kBytes, high ? hn::ShiftRight<4>(words) : words) & hn::Set(kBytes, 15),
                           hn::LoadDup128(kBytes, kTurn));
  Bytes bytes[4];
  BURNISH_UNROLL
  for (int i = 0; i < 4; ++i)
    bytes[i] = hn::TableLookupBytes(hn::LoadDup128(kBytes, tables.level_bytes[i]), codes);
  BURNISH_UNROLL
  for (int upper = 0; upper < 2; ++upper) {
    hn::Vec<decltype(kHalves)> halves[2];
    BURNISH_UNROLL
    for (int i = 0; i < 2; ++i) {
      halves[i] =
          hn::BitCast(kHalves, upper == 0 ? hn::InterleaveLower(kBytes, bytes[2 * i], bytes[2 * i + 1])
                                          : hn::InterleaveUpper(kBytes, bytes[2 * i], bytes[2 * i + 1]));
    }
    put(2 * upper, hn::BitCast(kFloats, hn::InterleaveLower(kHalves, halves[0], halves[1])));
    put(2 * upper + 1, hn::BitCast(kFloats, hn::InterleaveUpper(kHalves, halves[0], halves[1])));
  }
#endif
}

// Decoding one row has no time to round each NF4 weight to bf16, so it is cut off. Lifting its scale by the
// mean loss first leaves no bias, and an error 6% above that of rounding.
inline constexpr float kLiftBeforeCut = 1 + 0.72F / 256;

// A word of the two numbers' high halves.
HWY_INLINE Floats cut_pairs(Floats first, Floats second) {
#if HWY_TARGET == HWY_AVX3
  const Words places =
      hn::Set(kWords, 0x0302) + (hn::Iota(kWords, 0) & hn::Set(kWords, 3)) * hn::Set(kWords, 0x0404);
  return hn::BitCast(kFloats,
                     Words{_mm512_mask_shuffle_epi8(hn::BitCast(kWords, second).raw, 0x3333333333333333,
                                                    hn::BitCast(kWords, first).raw, places.raw)});
#else
  return hn::BitCast(kFloats, hn::OrAnd(hn::ShiftRight<16>(hn::BitCast(kWords, first)),
                                        hn::BitCast(kWords, second), hn::Set(kWords, 0xffff0000)));
#endif
}

// Calls put(i, weights) for the words that eight inputs' codes make.
template <typename Element, typename Put>
HWY_INLINE void decode_eight(const Nf4Layout::Tables& tables, Words codes, Floats scales, const Put& put) {
  BURNISH_UNROLL
  for (int first = 0; first < 8; first += 4) {
    Floats four[4];
    look_up_four(tables, codes, first > 0, [&](int i, Floats levels) HWY_ATTR { four[i] = levels * scales; });
    BURNISH_UNROLL
    for (int i = 0; i < 4; i += kPerWord<Element>) {
      if constexpr (std::is_same_v<Element, float>) {
        put(first + i, four[i]);
      } else {
        put((first + i) / 2, cut_pairs(four[i], four[i + 1]));
      }
    }
  }
}

// A panel's codes in a table of 256. Without gathers, which many processors take some 30 cycles over.
HWY_INLINE void look_up_scales(const float* levels, const uint8_t* codes, float* scales) {
#if HWY_TARGET == HWY_AVX3
  for (int lane = 0; lane < kPanel; lane += kLanes) {
    const __m512i code =
        hn::PromoteTo(kInts, hn::LoadU(hn::Rebind<uint8_t, decltype(kInts)>(), codes + lane)).raw;
    __m512 found[8];  // by the low five bits; then each further bit halves them
    BURNISH_UNROLL
    for (int i = 0; i < 8; ++i)
      found[i] = _mm512_permutex2var_ps(load(levels + 32 * i).raw, code, load(levels + 32 * i + 16).raw);
    BURNISH_UNROLL
    for (int step = 1; step < 8; step *= 2) {
      const __mmask16 is_set = _mm512_test_epi32_mask(code, _mm512_set1_epi32(32 * step));
      BURNISH_UNROLL
      for (int i = 0; i < 8; i += 2 * step)
        found[i] = _mm512_mask_blend_ps(is_set, found[i], found[i + step]);
    }
    store(Floats{found[0]}, scales + lane);
  }
#else
  for (int lane = 0; lane < kPanel; lane += 4) {
    BURNISH_UNROLL
    for (int i = lane; i < lane + 4; ++i) scales[i] = levels[codes[i]];
  }
#endif
}

struct Nf4Reader {
  const Nf4Layout* layout;
  int64_t panel;
  int64_t first_input;  // with whole words, a multiple of a word's

  // The scales of the whole panel at input k.
  HWY_INLINE void read_scales(int64_t k, float* scales) const {
    const int64_t group = (first_input + k) >> std::countr_zero(static_cast<uint64_t>(layout->group_size));
    const int64_t at = (panel * layout->groups_per_row + group) * kPanel;
    if (layout->nested_shift < 0) return copy_padded(layout->scales + at, kPanel, scales);
    look_up_scales(layout->tables->scale_levels, layout->scale_codes + at, scales);
    for (int lane = 0; lane < kPanel; lane += kLanes) {
      store(load(scales + lane) * nested_scales(panel * kPanel + lane, group) +
                splat(layout->tables->scale_offset),
            scales + lane);
    }
  }

  // Of a vector of rows. Unless the rows are longer than a nested block, these lie within a vector's width.
  HWY_INLINE Floats nested_scales(int64_t row, int64_t group) const {
    const int shift = layout->nested_shift;
    const int64_t first = row * layout->groups_per_row + group;
    const Ints groups = hn::Iota(kInts, 0) * hn::Set(kInts, layout->groups_per_row) +
                        hn::Set(kInts, first & ((1 << shift) - 1));
    const Ints places = hn::ShiftRightSame(groups, shift);
    const float* nearest = layout->scales + (first >> shift);
    if (layout->groups_per_row > 1 << shift) return hn::GatherIndex(kFloats, nearest, places);
    return hn::TableLookupLanes(load(nearest), hn::IndicesFromVec(kFloats, places));
  }

  // Whether a word's inputs share their scale, as in every real model.
  HWY_INLINE bool has_whole_words() const { return layout->group_size >= Nf4Layout::kCodesPerWord; }
  HWY_INLINE const uint32_t* words_at(int64_t k) const {
    return layout->words +
           (panel * layout->words_per_row + (first_input + k) / Nf4Layout::kCodesPerWord) * kPanel;
  }

  // For whole words of codes, calls put(k, vector, weights) with the product's k-th word, in order for each
  // vector.
  template <typename Element, typename Put>
  HWY_INLINE void read_words(int64_t depth, int64_t bytes_ahead, const Put& put) const {
    const Nf4Layout::Tables& tables = *layout->tables;
    const uint32_t* words = words_at(0);
    HWY_ALIGN float scales[kPanel];
    for (int64_t k = 0; k < depth;) {
      read_scales(k, scales);
      Floats held[kPanelVectors];
      BURNISH_UNROLL
      for (int v = 0; v < kPanelVectors; ++v)
        held[v] = load(scales + v * kLanes) * splat(std::is_same_v<Element, float> ? 1 : kLiftBeforeCut);
      const int64_t end = std::min(depth, ((first_input + k) | (layout->group_size - 1)) + 1 - first_input);
      for (; k < end; k += Nf4Layout::kCodesPerWord, words += kPanel) {
        BURNISH_UNROLL
        for (int line = 0; line < kPanel; line += kLineFloats)
          __builtin_prefetch(words + line + bytes_ahead / kWordBytes);
        BURNISH_UNROLL
        for (int v = 0; v < kPanelVectors; ++v) {
          decode_eight<Element>(tables, hn::LoadU(kWords, words + v * kLanes), held[v],
                                [&](int i, Floats weights)
                                    HWY_ATTR { put(k / kPerWord<Element> + i, v, weights); });
        }
      }
    }
  }

  HWY_INLINE Nf4Reader from_input(int64_t k) const { return {layout, panel, first_input + k}; }
  HWY_INLINE static int64_t bytes_per_input() { return kPanel / 2; }
};

// How far ahead of its use a weight is asked for: what the memory delivers to a core in its latency, several
// times over.
inline constexpr int64_t kBytesAhead = 8 << 10;

// Where a panel is widened to: a strip for each `width` outputs, in which an input takes `width` floats.
template <int64_t kWidth>
struct Strips {
  float* first;
  int64_t strip_size;

  HWY_INLINE float* at(int64_t k, int vector) const {
    return first + vector * kLanes / kWidth * strip_size + k * kWidth + vector * kLanes % kWidth;
  }
  // `column` starts a strip.
  HWY_INLINE Strips from(int64_t k, int64_t column) const {
    return {first + column / kWidth * strip_size + k * kWidth, strip_size};
  }
};

template <typename Reader, int64_t kWidth>
HWY_NOINLINE void widen_panel(const Reader reader, int64_t depth, const Strips<kWidth> strips,
                              int64_t bytes_ahead) {
  for (int64_t k = 0; k < depth; ++k) {
    BURNISH_UNROLL
    for (int64_t byte = 0; byte < Reader::kPanelBytes; byte += 4 * kLineFloats)
      __builtin_prefetch(reinterpret_cast<const void*>(reader.from_input(k).address() + bytes_ahead + byte));
    BURNISH_UNROLL
    for (int v = 0; v < kPanelVectors; ++v) store(reader.read(k, v), strips.at(k, v));
  }
}

template <int64_t kWidth>
HWY_NOINLINE void widen_panel(const Nf4Reader reader, int64_t depth, const Strips<kWidth> strips,
                              int64_t bytes_ahead) {
  if (reader.has_whole_words()) {
    return reader.read_words<float>(depth, bytes_ahead, [&](int64_t k, int v, Floats weights) HWY_ATTR {
      store(weights, strips.at(k, v));
    });
  }
  HWY_ALIGN float scales[kPanel];
  for (int64_t k = 0; k < depth; ++k) {
    reader.read_scales(k, scales);
    for (int lane = 0; lane < kPanel; ++lane) {
      const uint32_t code = reader.words_at(k)[lane] >>
                                Nf4Layout::kShifts[(reader.first_input + k) % Nf4Layout::kCodesPerWord] &
                            15;
      strips.at(k, lane / kLanes)[lane % kLanes] = reader.layout->tables->levels[code] * scales[lane];
    }
  }
}

// As widen_panel, but into words of bf16. An odd depth ends in a zero.
template <typename Reader, int64_t kWidth>
HWY_NOINLINE void widen_pairs(const Reader reader, int64_t depth, const Strips<kWidth> strips) {
  int64_t k = 0;
  if constexpr (!std::is_same_v<Reader, Nf4Reader>) {
    widen_panel(PairReader<Reader>{reader}, depth / 2, strips, kBytesAhead);
    k = depth / 2 * 2;
  } else if (reader.has_whole_words()) {
    return reader.template read_words<Bf16>(depth, kBytesAhead,
                                            [&](int64_t word, int v, Floats weights)
                                                HWY_ATTR { store(weights, strips.at(word, v)); });
  }
  for (; k < depth; k += 2) {
    HWY_ALIGN float two[2 * kPanel] = {};
    widen_panel(reader.from_input(k), std::min<int64_t>(2, depth - k), Strips<kPanel>{two, 0}, 0);
    for (int v = 0; v < kPanelVectors; ++v)
      store(round_pairs(load(two + v * kLanes), load(two + kPanel + v * kLanes)), strips.at(k / 2, v));
  }
}

// Calls use(reader) with the reader of one panel of `matrix`, starting at an input.
template <typename Use>
HWY_INLINE void with_reader(const Matrix& matrix, int64_t panel, int64_t first_input, const Use& use) {
  const int64_t offset = first_input * kPanel;
  if (matrix.nf4) {
    const Nf4Layout layout(matrix);
    use(Nf4Reader{&layout, panel, first_input});
  } else if (matrix.type == DType::kBf16) {
    use(PlainReader<Bf16>{panel_of<Bf16>(matrix, panel) + offset, kPanel});
  } else if (matrix.type == DType::kF16) {
    use(PlainReader<hwy::float16_t>{panel_of<hwy::float16_t>(matrix, panel) + offset, kPanel});
  } else {
    use(PlainReader<float>{panel_of<float>(matrix, panel) + offset, kPanel});
  }
}

}  // namespace burnish::cpu::BURNISH_LEVEL
HWY_AFTER_NAMESPACE();
