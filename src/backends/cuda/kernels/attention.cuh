#pragma once

// What the attention kernels share: finding a block's rows among the segments, and the keys that they see.
// Segments stay on the device, so a grid is sized by what the host knows: the numbers of rows and of
// segments.

#include "backends/cuda/kernels/elements.cuh"
#include "backends/cuda/kernels/threads.cuh"
#include "device/batch.h"
#include "device/operations.h"

namespace burnish::cuda {

// Without tiles: for decoding, for fp32, and for whatever else the tiles do not take.
void attend_by_row(const Queue& queue, const op::Attend& op);
void attend_backward_by_row(const Queue& queue, const op::AttendBackward& op);

// attend_by_row's kernel for aligned 16-bit heads. It needs this many blocks for each row and share of the
// keys; none if it cannot take these inputs.
int64_t key_head_blocks(const Queue& queue, const op::AttentionInputs& in);
// Each share of the keys writes to its own copy of the outputs' rows.
void attend_by_key_head(const Queue& queue, const op::Attend& op, int64_t shares);

// Whether all three are of one 16-bit type, in whole chunks of 16 bytes.
inline bool has_aligned_heads(const op::AttentionInputs& in) {
  return in.queries.type != DType::kF32 && in.head_size % 8 == 0 && is_aligned(in.queries) &&
         is_aligned(in.keys) && is_aligned(in.values);
}

inline constexpr float kLog2E = 1.4426950408889634F;

// From the plain product of a query and a key to their score: cap(product) * to_log2(), ready for exp2.
template <bool kCapped>
class Scorer {
 public:
  __device__ __forceinline__ explicit Scorer(const op::AttentionInputs& in)
      : to_log2_((kCapped ? in.softcap : in.scale) * kLog2E),
        inner_(kCapped ? 2 * kLog2E * in.scale / in.softcap : 0) {}

  __device__ __forceinline__ float to_log2() const { return to_log2_; }

  // With a soft cap, the tanh. The hardware's own is good to only 11 bits, which the cap would multiply.
  __device__ __forceinline__ float cap(float product) const {
    return kCapped ? 1 - __fdividef(2, quick_exp2(product * inner_) + 1) : product;
  }

  template <typename Scores>
  __device__ __forceinline__ void cap_all(Scores& scores) const {
    if (kCapped) scores.for_each([&](int line, int i) { scores(line, i) = cap(scores(line, i)); });
  }

  // Given what `cap` gave, or a mask's minus infinity.
  __device__ __forceinline__ float cap_slope(float capped) const {
    return kCapped ? fmaxf(0, 1 - capped * capped) : 1;
  }

 private:
  float to_log2_;
  float inner_;
};

// Consecutive rows of one segment.
struct RowSpan {
  int segment;
  int row;
  int position;
  int count;  // none, if not positive

  // -1 past the end.
  __device__ __forceinline__ int row_at(int i) const { return i < count ? row + i : -1; }
  // Past the end, the last row. Tiles are filled out with it, which spares their loads a branch.
  __device__ __forceinline__ int nearest_row(int i) const { return row + min(i, count - 1); }
  __device__ __forceinline__ RowSpan from(int i) const { return {segment, row + i, position + i, count - i}; }
};

__device__ __forceinline__ Segment segment_at(const op::AttentionInputs& in, int index) {
  return *row_of<Segment>(in.segments, index);
}

// Segment s has the tiles from begin / kRows + s on, which is enough wherever it begins. Some are empty.
template <int kRows>
int64_t tile_count(const op::AttentionInputs& in) {
  return in.queries.rows / kRows + (kRows > 1 ? in.segments.rows : 0);
}

template <int kRows>
__device__ __forceinline__ RowSpan find_tile(const op::AttentionInputs& in, int tile) {
  const auto first_tile = [&](int index) {
    return segment_at(in, index).begin / kRows + (kRows > 1 ? index : 0);
  };
  const int index = last_at_most(in.segments.rows, tile, first_tile);
  const Segment segment = segment_at(in, index);
  const int offset = (tile - first_tile(index)) * kRows;
  return {index, segment.begin + offset, segment.first_position + offset,
          min(kRows, segment.length - offset)};
}

__device__ __forceinline__ int window_of(const op::AttentionInputs& in) {
  constexpr int kEndless = 1 << 30;
  return in.window > 0 && in.window < kEndless ? in.window : kEndless;
}

// How many later positions a query sees, and how many earlier queries see a key. Both are 0 outside an image.
__device__ __forceinline__ int seen_after(const op::AttentionInputs& in, int query_row) {
  return in.origins.address != 0 ? row_of<RowOrigin>(in.origins, query_row)->image.after : 0;
}

__device__ __forceinline__ int watchers_before(const op::AttentionInputs& in, int key_row) {
  return in.origins.address != 0 ? row_of<RowOrigin>(in.origins, key_row)->image.before : 0;
}

// The query heads that share a key head.
__host__ __device__ __forceinline__ int group_size(const op::AttentionInputs& in) {
  return static_cast<int>(in.queries.columns) / static_cast<int>(in.keys.columns);
}

// The positions [first, end) that some of `queries` see, and the rows that hold them.
class VisibleKeys {
 public:
  __device__ __forceinline__ VisibleKeys(const op::AttentionInputs& in, const RowSpan& queries)
      : first(max(0, queries.position - window_of(in) + 1)),
        end(queries.position + queries.count + seen_after(in, queries.row + queries.count - 1)) {
    const Segment segment = segment_at(in, queries.segment);
    pages_ = in.pages.address != 0 ? row_of<int32_t>(in.pages, queries.segment) : nullptr;
    own_from_ = segment.first_position;
    own_offset_ = segment.begin - segment.first_position;
    parent_offset_ = segment.parent >= 0 ? segment_at(in, segment.parent).begin : 0;
  }

  // -1 past the end.
  __device__ __forceinline__ int row_at(int position) const {
    return position < end ? nearest_row(position) : -1;
  }

  __device__ __forceinline__ int nearest_row(int position) const {
    const unsigned seen = min(position, end - 1);
    const int page = pages_ != nullptr ? pages_[seen / kPageTokens] : 0;
    const int offset = static_cast<int>(seen) < own_from_ ? parent_offset_ : own_offset_;
    return pages_ != nullptr ? page * kPageTokens + seen % kPageTokens : seen + offset;
  }

  int first;
  int end;

 private:
  const int32_t* pages_;
  int own_from_;
  int own_offset_;
  int parent_offset_;
};

// Calls visit(queries, head) for all that see some of `keys`: in their own segment, then in its children.
template <typename Visit>
__device__ __forceinline__ void for_each_watcher(const op::AttentionInputs& in, const RowSpan& keys,
                                                 int key_head, const Visit& visit) {
  const int group = group_size(in);
  for (int index = keys.segment; index < in.segments.rows; ++index) {
    const Segment segment = segment_at(in, index);
    if (index != keys.segment && segment.parent != keys.segment) continue;
    const int first = max(segment.first_position, keys.position - watchers_before(in, keys.row));
    const int end =
        min(segment.first_position + segment.length, keys.position + keys.count - 1 + window_of(in));
    if (first >= end) continue;
    const RowSpan queries{index, segment.begin + first - segment.first_position, first, end - first};
    for (int head = key_head * group; head < (key_head + 1) * group; ++head) visit(queries, head);
  }
}

}  // namespace burnish::cuda
