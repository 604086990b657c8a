#pragma once

// A product's result as a sum of terms, and how their depth is cut into slices.

#include "backends/cpu/kernels/byte_products.h"

HWY_BEFORE_NAMESPACE();
namespace burnish::cpu::BURNISH_LEVEL {

// In words. Deep slices visit the result less often. One panel of this depth, 160 KiB, fits any second-level
// cache.
inline constexpr int64_t kMaxPiece = 640;
// A slice has room for thin pieces beside it, so that LoRA and a bias cost no visit of their own.
inline constexpr int64_t kMaxSlice = kMaxPiece + kPanel;

// Columns of the result that are one sum of products. How its depth is cut depends on the depths alone, and
// fixes the order of sums.
struct Output {
  // Some depth of one product.
  struct Term {
    Right right;
    int64_t depth;
    Tensor in_bytes;  // its left operand, if that is yet to be rounded to bytes
  };

  struct Slice {
    size_t first;  // of the terms. Those in bytes come first
    size_t count;
    int64_t words;
  };

  // y = addend + scale * the terms. With `bytes`, frozen weights are multiplied in those.
  Output(const Tensor& y_columns, const Tensor& addend_columns, float factor = 1,
         const ByteKernels* in_bytes = nullptr)
      : y(y_columns), addend(addend_columns), scale(factor), bytes(in_bytes) {}

  template <typename Element>
  void add(const Tensor& left, Right right, bool left_is_transposed = false) {
    const bool in_bytes = bytes != nullptr && right.matrix != nullptr;
    const int64_t depth = left_is_transposed ? left.rows : left.columns;
    const int64_t most = in_bytes ? kMaxPiece / kRunWords * kPanel : kMaxPiece * kPerWord<Element>;
    const int64_t even = round_up(divide_up(depth, divide_up(std::max<int64_t>(depth, 1), most)), kPanel);
    for (; right.first < depth; right.first += even) {
      const int64_t part = std::min(even, depth - right.first);
      const int64_t words = divide_up(part, kPerWord<Element>);
      if (in_bytes) {
        append({right, part, left.slice_columns(right.first, part)}, {{}, 0},
               divide_up(part, kPanel) * kRunWords);
      } else if (left_is_transposed) {
        append({right, part}, {turned_words<Element>(left.slice_rows(right.first, part)), words}, words);
      } else {
        append({right, part}, {words_of<Element>(left.slice_columns(right.first, part)), words}, words);
      }
    }
  }

  // As one more step of depth, whose left word is a 1.
  template <typename Element>
  void add_bias(const Tensor& bias) {
    static constexpr uint32_t kOne = std::is_same_v<Element, float> ? 0x3f800000 : 0x3f80;
    append({{.plain = &bias}, 1}, {{reinterpret_cast<const float*>(&kOne), 0}, 1}, 1);
  }

  // Whether a block's sums wait in fp32 between its slices, because y would round them.
  bool needs_partial_sums() const { return y.type != DType::kF32 && (slices.size() > 1 || addend); }

  // Where a slice of a block goes. `partial` has room for the block's elements.
  Result result_for(const Slice& slice, Range rows, Range columns, float* partial) const {
    const bool is_first = &slice == &slices.front();
    if (y.type == DType::kF32) {
      const Result whole{row_of(y, 0), y.stride, addend ? row_of(addend, 0) : nullptr, addend.stride, scale};
      return (is_first ? whole : whole.accumulating()).at(rows.first, columns.first);
    }
    for (int64_t i = 0; is_first && addend && i < rows.count; ++i)
      copy_row(Row(addend, rows.first + i).from(columns.first), columns.count,
               Row(partial + i * columns.count));
    const float* earlier = is_first && !addend ? nullptr : partial;
    if (&slice != &slices.back()) return {partial, columns.count, earlier, columns.count, scale};
    return {nullptr, y.stride, earlier, columns.count, scale, row_of<Bf16>(y, rows.first) + columns.first};
  }

  Tensor y;
  Tensor addend;
  float scale;
  const ByteKernels* bytes;
  std::vector<Term> terms;
  std::vector<Piece> pieces;  // each term's left operand; of no depth for one in bytes
  std::vector<Slice> slices;
  int64_t deepest = 1;

 private:
  void append(const Term& term, const Piece& piece, int64_t words) {
    if (slices.empty() || slices.back().words + words > kMaxSlice) slices.push_back({terms.size(), 0, 0});
    ++slices.back().count;
    deepest = std::max(deepest, slices.back().words += words);
    terms.push_back(term);
    pieces.push_back(piece);
  }

  // Real models' rows are read where they lie, but for the end of an odd vocabulary or an odd rank.
  template <typename Element>
  Left words_of(const Tensor& left) {
    if (lies_in_words<Element>(left)) return {row_of(left, 0), left.stride / kPerWord<Element>};
    const int64_t words = divide_up(left.columns, 2);
    float* copy = copies_.emplace_back(left.rows * words).data();
    for (int64_t i = 0; i < left.rows; ++i)
      copy_row(Row(left, i), left.columns, Row(reinterpret_cast<Bf16*>(copy + i * words)));
    return {copy, words};
  }

  template <typename Element>
  Left turned_words(const Tensor& left) {
    if constexpr (std::is_same_v<Element, float>) return {row_of(left, 0), 1, left.stride};
    const int64_t stride = round_up(left.columns, kLanes);
    float* copy = copies_.emplace_back(divide_up(left.rows, 2) * stride).data();
    for (int64_t k = 0; k < left.rows; k += 2)
      pack_words<Bf16>(Row(left, k), k + 1 < left.rows ? Row(left, k + 1) : Row(), left.columns,
                       copy + k / 2 * stride);
    return {copy, 1, stride};
  }

  std::vector<std::vector<float>> copies_;
};

}  // namespace burnish::cpu::BURNISH_LEVEL
HWY_AFTER_NAMESPACE();
