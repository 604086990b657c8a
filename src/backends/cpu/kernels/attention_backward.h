#pragma once

// Attention's backward pass. Probabilities are recomputed from the saved log-sums. Every gradient row has one
// owner, which adds to it in the order of the query tiles, so the bits do not depend on the threads.

#include "backends/cpu/kernels/attention.h"

HWY_BEFORE_NAMESPACE();
namespace burnish::cpu::BURNISH_LEVEL {

static_assert(7 * kSpan * op::kMaxHeadSize <= ThreadPool::kScratchFloats,
              "backward_tile takes seven buffers");

// Which gradients a task owns.
struct Ownership {
  bool queries;
  bool keys;  // and values
  int64_t keys_begin = 0;
  int64_t keys_end = INT32_MAX;
};

inline void backward_tile(const op::AttendBackward& op, AttentionTile tile, const Ownership& owns) {
  const int64_t begin = std::max(tile.keys_begin(), owns.keys_begin);
  const int64_t end = std::min(tile.keys_end(), owns.keys_end);
  if (begin >= end) return;

  float* query_rows = tile.take_buffer();
  float* queries = tile.take_buffer();
  float* dy_rows = tile.take_buffer();
  float* dy = tile.take_buffer();
  float* d_queries = tile.take_buffer();
  float* key_rows = tile.take_buffer();
  float* rows = tile.take_buffer();
  tile.gather_queries(op.in.queries, query_rows, queries);
  tile.gather_queries(op.dy, dy_rows, dy);
  std::fill_n(d_queries, tile.size * kSpan, 0);

  HWY_ALIGN float log_sums[kSpan] = {};
  HWY_ALIGN float expected[kSpan] = {};  // the mean of d_weights under each query's weights
  for (int64_t i = 0; i < tile.tile.count; ++i) {
    log_sums[i] = *tile.query_part(op.log_sums, i, 1);
    expected[i] = dot(dy_rows + i * tile.stride, tile.query_part(op.y, i, tile.size), tile.size);
  }

  HWY_ALIGN float weights[kSpan * kSpan];
  HWY_ALIGN float d_scores[kSpan * kSpan];
  const float softcap = op.in.softcap;
  const Floats scale = splat(op.in.scale);
  for (int64_t first = begin; first < end; first = next_key_tile(first)) {
    const int64_t count = std::min(next_key_tile(first), end) - first;
    const Left keys = tile.find_keys(op.in.keys, first, count, key_rows);
    tile.score(keys, count, queries, op.in.scale, weights);
    tile.score(tile.find_keys(op.in.values, first, count, rows), count, dy, 1, d_scores);
    const bool plain = tile.is_plain(first, count);
    for (int64_t lane = 0; lane < tile.lanes; lane += kLanes) {
      for (int64_t j = 0; j < count; ++j) {
        const int64_t at = j * kSpan + lane;
        Floats score = load(weights + at);
        Floats slope = scale;
        if (!plain) {
          score = soft_cap(score, softcap);
          slope *= soft_cap_slope(score, softcap);
          score = tile.masked(score, lane, first + j);
        }
        const Floats weight = exp(score - load(log_sums + lane));
        store(weight, weights + at);
        store(weight * (load(d_scores + at) - load(expected + lane)) * slope, d_scores + at);
      }
    }
    if (owns.queries) tile.mix(keys, count, d_scores, d_queries);
    if (!owns.keys) continue;
    const auto add_to_keys = [&](const float* left, const float* right, const Tensor& gradient) {
      const bool in_place = tile.lie_together(first, count);
      multiply_small({left, kSpan}, {right, tile.stride}, count, tile.tile.count, tile.size,
                     in_place ? Result{tile.key_part(gradient, first), gradient.stride}.accumulating()
                              : Result{rows, tile.stride});
      for (int64_t j = 0; j < count && !in_place; ++j)
        add_into(rows + j * tile.stride, tile.size, tile.key_part(gradient, first + j));
    };
    add_to_keys(weights, dy_rows, op.d_values);
    add_to_keys(d_scores, query_rows, op.d_keys);
  }
  if (owns.queries) tile.scatter_queries(d_queries, rows, op.d_queries);
}

// Runs over every query tile that sees `segment`: its own and its children's.
inline void backward_segment(const op::AttendBackward& op, const std::vector<QueryTile>& tiles,
                             int64_t segment, int64_t head, const Ownership& owns, float* scratch) {
  for (const QueryTile& tile : tiles) {
    if (tile.segment == segment || segment_of(op.in, tile.segment).parent == segment) {
      backward_tile(op, {op.in, tile, head, scratch}, owns);
    }
  }
}

// The segments without a parent, longest first, if giving each (segment, key head) to one task is the faster
// way. Otherwise none: dividing the work more finely takes seven products for each tile where this takes
// five.
inline std::vector<int64_t> whole_sequences(const op::AttentionInputs& in, int threads) {
  std::vector<std::pair<int64_t, int64_t>> costs(in.segments.rows);
  for (int64_t index = 0; index < in.segments.rows; ++index) {
    const Segment& segment = segment_of(in, index);
    const int64_t root = segment.parent < 0 ? index : segment.parent;
    costs[root] = {
        costs[root].first + int64_t{segment.length} * (2 * segment.first_position + segment.length), root};
  }
  std::sort(costs.rbegin(), costs.rend());
  std::vector<int64_t> roots;
  std::vector<int64_t> loads(threads);
  int64_t total = 0;
  for (const auto& [cost, root] : costs) {
    if (cost > 0) roots.push_back(root);
    for (int64_t head = 0; head < key_heads(in); ++head, total += cost) {
      *std::min_element(loads.begin(), loads.end()) += cost;
    }
  }
  if (5 * threads * *std::max_element(loads.begin(), loads.end()) > 7 * total) roots.clear();
  return roots;
}

inline void execute(ThreadPool& pool, const op::AttendBackward& op) {
  for_each_row(pool, op.d_keys, [&](int64_t row) {
    std::fill_n(row_of(op.d_keys, row), op.d_keys.columns, 0);
    std::fill_n(row_of(op.d_values, row), op.d_values.columns, 0);
  });
  const std::vector<QueryTile> tiles = query_tiles(op.in);
  const int64_t heads = key_heads(op.in);
  if (const std::vector<int64_t> roots = whole_sequences(op.in, pool.size()); !roots.empty()) {
    pool.run(std::ssize(roots) * heads, [&](int64_t index, float* scratch) {
      backward_segment(op, tiles, roots[index / heads], index % heads, {true, true}, scratch);
    });
    return;
  }

  constexpr int64_t kKeysPerTask = 2 * kSpan;
  std::vector<std::pair<int64_t, Ownership>> key_tasks;
  for (int64_t index = 0; index < op.in.segments.rows; ++index) {
    const int64_t end = segment_of(op.in, index).first_position + segment_of(op.in, index).length;
    for (int64_t first = segment_of(op.in, index).first_position; first < end; first += kKeysPerTask) {
      key_tasks.push_back({index, {false, true, first, std::min(first + kKeysPerTask, end)}});
    }
  }
  pool.run(std::ssize(key_tasks) * heads + std::ssize(tiles) * heads, [&](int64_t index, float* scratch) {
    if (const size_t task = index / heads; task < key_tasks.size()) {
      backward_segment(op, tiles, key_tasks[task].first, index % heads, key_tasks[task].second, scratch);
    } else {
      backward_tile(op, {op.in, tiles.rbegin()[task - key_tasks.size()], index % heads, scratch},
                    {true, false});
    }
  });
}

}  // namespace burnish::cpu::BURNISH_LEVEL
HWY_AFTER_NAMESPACE();
