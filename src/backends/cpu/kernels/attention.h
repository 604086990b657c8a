#pragma once

// Tiled attention with a running softmax. Scores are held as [keys][queries]: a vector's lanes are queries,
// so the softmax needs no sums across lanes, and keys are used as they lie, in a batch or in the cache.
// In bf16, a product that sums over keys or over queries first has them put in pairs.

#include "backends/cpu/kernels/strips.h"

HWY_BEFORE_NAMESPACE();
namespace burnish::cpu::BURNISH_LEVEL {

// Queries and keys in a tile. Key tiles start at multiples of it, so cached and full passes agree to the bit.
inline constexpr int64_t kSpan = 64;

HWY_INLINE int64_t next_key_tile(int64_t position) { return (position / kSpan + 1) * kSpan; }

// Some of the queries that share a key head. They count through a segment's rows, and within a row its heads.
struct QueryTile {
  int64_t segment;
  int64_t first;
  int64_t count;
};

HWY_INLINE int64_t key_heads(const op::AttentionInputs& in) { return in.keys.columns / in.head_size; }

HWY_INLINE const Segment& segment_of(const op::AttentionInputs& in, int64_t index) {
  return segments_in(in.segments)[index];
}

inline std::vector<QueryTile> query_tiles(const op::AttentionInputs& in) {
  std::vector<QueryTile> tiles;
  for (int64_t segment = 0; segment < in.segments.rows; ++segment) {
    const int64_t queries = segment_of(in, segment).length * (in.queries.columns / in.keys.columns);
    for (int64_t first = 0; first < queries; first += kSpan) {
      tiles.push_back({segment, first, std::min(kSpan, queries - first)});
    }
  }
  return tiles;
}

// What the forward and backward passes share: finding a tile's queries and keys, and scoring them.
template <typename Dot>
class AttentionTile {
 public:
  using Element = typename Dot::Element;
  static constexpr int64_t kInWord = kPerWord<Element>;

  HWY_INLINE AttentionTile(const op::AttentionInputs& inputs, const QueryTile& query_tile, int64_t head,
                           float* scratch)
      : in(inputs),
        tile(query_tile),
        size(in.head_size),
        words(divide_up(size, kInWord)),
        stride(round_up(size, kLanes)),
        lanes(round_up(tile.count, kLanes)),
        segment_(segment_of(in, tile.segment)),
        key_head_(head),
        group_(in.queries.columns / in.keys.columns),
        scratch_(scratch) {
    // Counted, since a division for each query costs a tenth of a short row's products.
    auto [row, member] = std::div(tile.first, group_);
    for (int64_t i = 0; i < lanes; ++i) {
      positions_[i] = segment_.first_position + row;
      reaches_[i] =
          positions_[i] + (in.origins ? row_of<RowOrigin>(in.origins, segment_.begin + row)->image.after : 0);
      heads_[i] = key_head_ * group_ + member;
      if (i + 1 < tile.count && ++member == group_) member = 0, ++row;
    }
  }

  // Room for [kSpan][stride] or [stride][kSpan] floats.
  HWY_INLINE float* take_buffer() { return std::exchange(scratch_, scratch_ + kSpan * stride); }

  // The positions that some query of the tile sees. They begin with a word, so that keys pair alike in every
  // tile.
  HWY_INLINE int64_t keys_begin() const {
    return in.window > 0 ? std::max<int64_t>(0, positions_[0] - in.window + 1) / kInWord * kInWord : 0;
  }
  HWY_INLINE int64_t keys_end() const { return reaches_[lanes - 1] + 1; }

  // Query i's part of a tensor that has `width` columns for each head.
  HWY_INLINE Row query_part(const Tensor& tensor, int64_t i, int64_t width) const {
    return Row(tensor, segment_.begin + positions_[i] - segment_.first_position).from(heads_[i] * width);
  }

  HWY_INLINE Row key_part(const Tensor& tensor, int64_t position) const {
    int64_t row = segment_.begin + position - segment_.first_position;
    if (in.pages) {
      row = row_of<int32_t>(in.pages, tile.segment)[position / kPageTokens] * kPageTokens +
            position % kPageTokens;
    } else if (position < segment_.first_position) {
      row = segment_of(in, segment_.parent).begin + position;
    }
    return Row(tensor, row).from(key_head_ * size);
  }

  // Fills columns [words][kSpan], and `rows` with the same numbers as [queries][stride] of words.
  HWY_INLINE void gather_queries(const Tensor& tensor, float* rows, float* columns) const {
    for (int64_t i = 0; i < tile.count; ++i) copy_words(query_part(tensor, i, size), rows + i * stride);
    transpose(rows, stride, tile.count, words, columns, kSpan);
  }

  // Makes what gather_queries left in `rows` ready for a sum over queries.
  HWY_INLINE void pair_queries(const Tensor& tensor, float* rows) const {
    for (int64_t i = 0; kInWord == 2 && i < tile.count; i += 2) {
      pack_words<Element>(query_part(tensor, i, size),
                          i + 1 < tile.count ? query_part(tensor, i + 1, size) : Row(), size,
                          rows + i / 2 * stride);
    }
  }

  HWY_INLINE void scatter_queries(const float* columns, float* rows, const Tensor& tensor) const {
    transpose(columns, kSpan, size, lanes, rows, stride);
    scatter_rows(rows, tensor);
  }

  HWY_INLINE void scatter_rows(float* rows, const Tensor& tensor) const {
    for (int64_t i = 0; i < tile.count; ++i)
      copy_row(Row(rows + i * stride), size, query_part(tensor, i, size));
  }

  // Whether some keys' rows are evenly spaced.
  HWY_INLINE bool lie_together(int64_t first, int64_t count) const {
    return !in.pages && (first >= segment_.first_position || first + count <= segment_.first_position);
  }

  // [count][words]: where they lie, or else copied to `rows`. Rows that are whole pages of memory apart would
  // all fall on the same sets of a cache.
  HWY_INLINE Left find_keys(const Tensor& tensor, int64_t first, int64_t count, float* rows) const {
    constexpr int64_t kPageWords = 1024;
    if (lie_together(first, count) && lies_in_words<Element>(tensor) && size % kInWord == 0 &&
        tensor.stride / kInWord % kPageWords != 0) {
      return {key_part(tensor, first).template as<float>(), tensor.stride / kInWord};
    }
    for (int64_t j = 0; j < count; ++j) copy_words(key_part(tensor, first + j), rows + j * stride);
    return {rows, stride};
  }

  // For a sum over keys: [their words][size].
  HWY_INLINE Left find_keys_to_sum(const Tensor& tensor, int64_t first, int64_t count, float* rows) const {
    if constexpr (kInWord == 1) return find_keys(tensor, first, count, rows);
    for (int64_t j = 0; j < count; j += 2) {
      pack_words<Element>(key_part(tensor, first + j),
                          j + 1 < count ? key_part(tensor, first + j + 1) : Row(), size,
                          rows + j / 2 * stride);
    }
    return {rows, stride};
  }

  // A cache is far larger than the processor's, and its rows are too scattered for it to fetch them ahead.
  HWY_INLINE void prefetch_keys(const Tensor& tensor, int64_t first) const {
    for (int64_t j = first; in.pages && j < std::min(next_key_tile(first), keys_end()); ++j) {
      const auto* row = key_part(tensor, j).template as<Element>();
      for (int64_t i = 0; i < size; i += kLineFloats * kInWord) __builtin_prefetch(row + i, 0, 2);
    }
  }

  // products [count][kSpan] = scale * rows [count][words] x columns [words][kSpan]
  HWY_INLINE void score(const Left& rows, int64_t count, const float* columns, float scale,
                        float* products) const {
    multiply_small<Dot>(rows, {columns, kSpan}, count, words, lanes,
                        {.y = products, .stride = kSpan, .scale = scale});
  }

  // sums [size][kSpan] += rows^T x weights, both in words of `count` keys
  HWY_INLINE void mix(const Left& rows, int64_t count, const float* weights, float* sums) const {
    multiply_small<Dot>({rows.first, 1, rows.row_stride}, {weights, kSpan}, size, divide_up(count, kInWord),
                        lanes, Result{sums, kSpan}.accumulating());
  }

  // Minus infinity for those queries, from `lane` on, that do not see the key at `position`.
  HWY_INLINE Floats masked(Floats scores, int64_t lane, int64_t position) const {
    const Ints distance = hn::LoadU(kInts, positions_ + lane) - hn::Set(kInts, position);
    const Ints furthest = hn::Set(kInts, in.window > 0 ? in.window - 1 : INT32_MAX);
    const auto is_ahead = hn::LoadU(kInts, reaches_ + lane) < hn::Set(kInts, position);
    const auto hidden = hn::Or(is_ahead, furthest < distance);
    return hn::IfThenElse(hn::RebindMask(kFloats, hidden), splat(-INFINITY), scores);
  }

  // Whether these keys' scores need neither a mask nor a cap, as in most tiles.
  HWY_INLINE bool is_plain(int64_t first, int64_t count) const {
    const bool in_window = in.window <= 0 || positions_[lanes - 1] - first < in.window;
    return in.softcap == 0 && in_window && first + count - 1 <= reaches_[0];
  }

  const op::AttentionInputs& in;
  const QueryTile tile;
  const int64_t size;    // of a head
  const int64_t words;   // likewise
  const int64_t stride;  // of a head in the buffers
  const int64_t lanes;   // queries, with padding

 private:
  // A head, and zeros to a whole vector.
  HWY_INLINE void copy_words(const Row head, float* to) const {
    if (size % (kInWord * kLanes) == 0 || kInWord == 1) {
      for (int64_t i = 0; i < words; i += kLanes) {
        const auto* bytes = head.as<uint8_t>() + i * sizeof(float);
        store(kInWord == 1 ? head.at(i, size) : hn::BitCast(kFloats, hn::LoadU(kBytes, bytes)), to + i);
      }
    } else {
      std::fill_n(to, round_up(words, kLanes), 0);
      std::memcpy(to, head.as<Element>(), size * sizeof(Element));
    }
  }

  const Segment segment_;
  const int64_t key_head_;
  const int64_t group_;
  float* scratch_;
  int32_t positions_[kSpan];
  int32_t reaches_[kSpan];  // the last position that each query sees; they never fall
  int32_t heads_[kSpan];
};

// Down a vector's lanes of [count][kSpan].
HWY_INLINE Floats largest_down(const float* column, int64_t count) {
  Floats largest = load(column + (count - 1) * kSpan);
  for (int64_t j = 0; j + 1 < count; j += 2)  // in pairs, which halves the chain
    largest = hn::Max(largest, hn::Max(load(column + j * kSpan), load(column + (j + 1) * kSpan)));
  return largest;
}

// The weighted sums of values. Decoding's few queries would leave most lanes idle, so theirs lie as rows
// [queries][stride], and not as [size][kSpan]. Both forms give the same bits.
template <typename Dot>
class ValueSums {
 public:
  HWY_INLINE explicit ValueSums(AttentionTile<Dot>& tile)
      : tile_(tile),
        sums_(tile.take_buffer()),
        as_rows_(tile.in.pages && 4 * tile.tile.count <= 3 * tile.lanes) {
    std::fill_n(sums_, as_rows_ ? tile.tile.count * tile.stride : tile.size * kSpan, 0);
  }

  // By a factor for each query.
  HWY_INLINE void scale(const float* factors) const {
    for (int64_t lane = 0; lane < tile_.lanes && !as_rows_; lane += kLanes)
      scale_along(sums_ + lane, tile_.size, kSpan, load(factors + lane));
    for (int64_t i = 0; i < tile_.tile.count && as_rows_; ++i)
      scale_along(sums_ + i * tile_.stride, tile_.stride / kLanes, kLanes, splat(factors[i]));
  }

  HWY_INLINE void add(const Left& values, int64_t count, const float* weights) const {
    if (!as_rows_) return tile_.mix(values, count, weights, sums_);
    multiply_small<Dot>({weights, 1, kSpan}, {values.first, values.row_stride}, tile_.tile.count,
                        divide_up(count, tile_.kInWord), tile_.stride,
                        Result{sums_, tile_.stride}.accumulating());
  }

  HWY_INLINE void write(float* spare, const Tensor& y) const {
    as_rows_ ? tile_.scatter_rows(sums_, y) : tile_.scatter_queries(sums_, spare, y);
  }

 private:
  HWY_INLINE static void scale_along(float* first, int64_t vectors, int64_t step, Floats factor) {
    for (int64_t i = 0; i < vectors; ++i) store(load(first + i * step) * factor, first + i * step);
  }

  const AttentionTile<Dot>& tile_;
  float* sums_;
  bool as_rows_;
};

// Calls find(j) for each of `count` keys, and stores what it gives as words, down a vector's lanes of
// [][kSpan].
template <typename Element, typename Find>
HWY_INLINE void store_down(int64_t count, float* column, const Find& find) {
  for (int64_t j = 0; j < count; j += kPerWord<Element>, column += kSpan) {
    const Floats first = find(j);
    if constexpr (std::is_same_v<Element, float>) {
      store(first, column);
    } else {
      store(round_pairs(first, j + 1 < count ? find(j + 1) : splat(0)), column);
    }
  }
}

template <typename Dot>
void attend_tile(const op::Attend& op, AttentionTile<Dot> tile) {
  tile.prefetch_keys(op.in.keys, tile.keys_begin());
  float* rows = tile.take_buffer();
  float* queries = tile.take_buffer();
  const ValueSums<Dot> sums(tile);
  HWY_ALIGN float scores[kSpan * kSpan];
  HWY_ALIGN float maxima[kSpan];
  HWY_ALIGN float totals[kSpan] = {};
  HWY_ALIGN float factors[kSpan];
  std::fill_n(maxima, kSpan, -3e38F);  // finite, so that a query that sees nothing yet does not get NaN
  tile.gather_queries(op.in.queries, rows, queries);

  const float softcap = op.in.softcap;
  for (int64_t first = tile.keys_begin(); first < tile.keys_end(); first = next_key_tile(first)) {
    const int64_t count = std::min(next_key_tile(first), tile.keys_end()) - first;
    tile.prefetch_keys(op.in.values, first);
    tile.score(tile.find_keys(op.in.keys, first, count, rows), count, queries, op.in.scale, scores);
    if (!tile.is_plain(first, count)) {
      for (int64_t lane = 0; lane < tile.lanes; lane += kLanes) {
        for (int64_t j = 0; j < count; ++j) {
          float* score = scores + j * kSpan + lane;
          store(tile.masked(soft_cap(load(score), softcap), lane, first + j), score);
        }
      }
    }
    bool shrinks = false;
    for (int64_t lane = 0; lane < tile.lanes; lane += kLanes) {
      const Floats maximum = hn::Max(load(maxima + lane), largest_down(scores + lane, count));
      const Floats shrink = exp(load(maxima + lane) - maximum);
      Floats total = load(totals + lane) * shrink;
      store_down<typename Dot::Element>(count, scores + lane, [&](int64_t j) HWY_ATTR {
        const Floats weight = exp(load(scores + j * kSpan + lane) - maximum);
        total += weight;
        return weight;
      });
      store(maximum, maxima + lane);
      store(total, totals + lane);
      store(shrink, factors + lane);
      shrinks |= !hn::AllTrue(kFloats, shrink == splat(1));
    }
    if (shrinks && first > tile.keys_begin()) sums.scale(factors);
    tile.prefetch_keys(op.in.keys, first + count);
    sums.add(tile.find_keys_to_sum(op.in.values, first, count, rows), count, scores);
  }

  for (int64_t lane = 0; lane < tile.lanes; lane += kLanes)
    store(splat(1) / load(totals + lane), factors + lane);
  sums.scale(factors);
  sums.write(rows, op.y);
  for (int64_t i = 0; i < tile.tile.count; ++i)
    *tile.query_part(op.log_sums, i, 1).template as<float>() = maxima[i] + std::log(totals[i]);
}

template <typename Dot>
void execute(ThreadPool& pool, const op::Attend& op, const Arithmetic& /*arithmetic*/) {
  const std::vector<QueryTile> tiles = query_tiles(op.in);
  const int64_t count = std::ssize(tiles);
  pool.run(count * key_heads(op.in), [&](int64_t index, float* scratch) {
    // Late tiles see the most keys, so they go first.
    attend_tile<Dot>(op, {op.in, tiles[count - 1 - index % count], index / count, scratch});
  });
}

}  // namespace burnish::cpu::BURNISH_LEVEL
HWY_AFTER_NAMESPACE();
