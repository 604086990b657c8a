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

// Here the gradients of keys and values are fp32.
template <typename Dot>
void backward_tile(const op::AttendBackward& op, AttentionTile<Dot> tile, const Ownership& owns) {
  using Element = typename Dot::Element;
  constexpr bool kIsPaired = kPerWord<Element> == 2;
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
  if (owns.keys) tile.pair_queries(op.in.queries, query_rows);
  if (owns.keys) tile.pair_queries(op.dy, dy_rows);
  std::fill_n(d_queries, tile.size * kSpan, 0);

  HWY_ALIGN float log_sums[kSpan] = {};
  HWY_ALIGN float expected[kSpan] = {};  // the mean of d_weights under each query's weights
  for (int64_t i = 0; i < tile.tile.count; ++i) {
    log_sums[i] = *tile.query_part(op.log_sums, i, 1).template as<float>();
    expected[i] = dot(tile.query_part(op.dy, i, tile.size), tile.query_part(op.y, i, tile.size), tile.size);
  }

  HWY_ALIGN float weights[kSpan * kSpan];
  HWY_ALIGN float d_scores[kSpan * kSpan];
  // The same two as rows of words, for the sums over queries.
  HWY_ALIGN Bf16 rounded[2][kIsPaired ? kSpan * kSpan : 1];
  const Left weight_rows =
      kIsPaired ? Left{reinterpret_cast<float*>(rounded[0]), kSpan / 2} : Left{weights, kSpan};
  const Left d_score_rows =
      kIsPaired ? Left{reinterpret_cast<float*>(rounded[1]), kSpan / 2} : Left{d_scores, kSpan};
  const float softcap = op.in.softcap;
  const Floats scale = splat(op.in.scale);
  for (int64_t first = begin; first < end; first = next_key_tile(first)) {
    const int64_t count = std::min(next_key_tile(first), end) - first;
    const Left keys = tile.find_keys(op.in.keys, first, count, key_rows);
    tile.score(keys, count, queries, op.in.scale, weights);
    tile.score(tile.find_keys(op.in.values, first, count, rows), count, dy, 1, d_scores);
    const bool plain = tile.is_plain(first, count);
    for (int64_t lane = 0; lane < tile.lanes; lane += kLanes) {
      const Floats log_sum = load(log_sums + lane);
      const Floats mean = load(expected + lane);
      store_down<Element>(count, d_scores + lane, [&](int64_t j) HWY_ATTR {
        const int64_t at = j * kSpan + lane;
        Floats score = load(weights + at);
        Floats slope = scale;
        if (!plain) {
          score = soft_cap(score, softcap);
          slope *= soft_cap_slope(score, softcap);
          score = tile.masked(score, lane, first + j);
        }
        const Floats weight = exp(score - log_sum);
        const Floats d_score = weight * (load(d_scores + at) - mean) * slope;
        if constexpr (kIsPaired) {
          store(weight, rounded[0] + at);
          store(d_score, rounded[1] + at);
        } else {
          store(weight, weights + at);
        }
        return d_score;
      });
    }
    if (owns.queries)
      tile.mix(kIsPaired ? tile.find_keys_to_sum(op.in.keys, first, count, key_rows) : keys, count, d_scores,
               d_queries);
    if (!owns.keys) continue;
    const auto add_to_keys = [&](const Left& left, const float* right, const Tensor& gradient) {
      const auto row_at = [&](int64_t j) { return tile.key_part(gradient, first + j).template as<float>(); };
      const bool in_place = tile.lie_together(first, count);
      multiply_small<Dot>(
          left, {right, tile.stride}, count, divide_up(tile.tile.count, kPerWord<Element>), tile.size,
          in_place ? Result{row_at(0), gradient.stride}.accumulating() : Result{rows, tile.stride});
      for (int64_t j = 0; j < count && !in_place; ++j) add_into(rows + j * tile.stride, tile.size, row_at(j));
    };
    add_to_keys(weight_rows, dy_rows, op.d_values);
    add_to_keys(d_score_rows, query_rows, op.d_keys);
  }
  if (owns.queries) tile.scatter_queries(d_queries, rows, op.d_queries);
}

// Runs over every query tile that sees `segment`: its own and its children's.
template <typename Dot>
void backward_segment(const op::AttendBackward& op, const std::vector<QueryTile>& tiles, int64_t segment,
                      int64_t head, const Ownership& owns, float* scratch) {
  for (const QueryTile& tile : tiles) {
    if (tile.segment == segment || segment_of(op.in, tile.segment).parent == segment) {
      backward_tile<Dot>(op, {op.in, tile, head, scratch}, owns);
    }
  }
}

// One key head of a segment without a parent, and of its children.
struct Tree {
  int64_t cost;
  int64_t root;
  int64_t head;
};

inline std::vector<Tree> trees_by_cost(const op::AttentionInputs& in) {
  std::vector<int64_t> costs(in.segments.rows);
  for (int64_t index = 0; index < in.segments.rows; ++index) {
    const Segment& segment = segment_of(in, index);
    costs[segment.parent < 0 ? index : segment.parent] +=
        int64_t{segment.length} * (2 * segment.first_position + segment.length);
  }
  std::vector<Tree> trees;
  for (int64_t root = 0; root < in.segments.rows; ++root) {
    for (int64_t head = 0; head < key_heads(in) && costs[root] > 0; ++head)
      trees.push_back({costs[root], root, head});
  }
  std::sort(trees.begin(), trees.end(), [](const Tree& a, const Tree& b) { return a.cost > b.cost; });
  return trees;
}

// A task that takes a whole tree needs five products for each tile, and finer tasks need seven between them.
// Returns how many of the first trees to take whole; the finer tasks fill the threads' remaining time.
inline size_t count_whole(const std::vector<Tree>& trees, int threads) {
  int64_t work = 0;
  for (const Tree& tree : trees) work += 7 * tree.cost;
  std::vector<int64_t> loads(threads);
  int64_t longest = 0;
  std::pair<int64_t, size_t> best{work, 0};  // the time, times the threads
  for (size_t i = 0; i < trees.size(); ++i) {
    longest = std::max(longest, *std::min_element(loads.begin(), loads.end()) += 5 * trees[i].cost);
    work -= 2 * trees[i].cost;
    best = std::min(best, {std::max(work, longest * threads), i + 1});
  }
  return best.second;
}

struct BackwardTask {
  int64_t head;
  Ownership owns;
  int64_t index;  // of the segment whose keys it owns, or else of its tile of queries
};

inline void add_fine_tasks(const op::AttentionInputs& in, const std::vector<QueryTile>& tiles,
                           const Tree& tree, std::vector<BackwardTask>& tasks) {
  constexpr int64_t kKeysPerTask = 4 * kSpan;  // enough to repay gathering each tile of queries
  const auto belongs = [&](int64_t index) {
    return index == tree.root || segment_of(in, index).parent == tree.root;
  };
  for (int64_t index = 0; index < in.segments.rows; ++index) {
    const Segment& segment = segment_of(in, index);
    const int64_t end = belongs(index) ? segment.first_position + segment.length : 0;
    for (int64_t first = segment.first_position; first < end; first += kKeysPerTask)
      tasks.push_back({tree.head, {false, true, first, std::min(first + kKeysPerTask, end)}, index});
  }
  for (int64_t tile = std::ssize(tiles); tile-- > 0;) {
    if (belongs(tiles[tile].segment)) tasks.push_back({tree.head, {true, false}, tile});
  }
}

template <typename Dot>
void find_gradients(ThreadPool& pool, const op::AttendBackward& op) {
  for_each_row(pool, op.d_keys, [&](int64_t row) {
    std::fill_n(row_of(op.d_keys, row), op.d_keys.columns, 0);
    std::fill_n(row_of(op.d_values, row), op.d_values.columns, 0);
  });
  const std::vector<QueryTile> tiles = query_tiles(op.in);
  const std::vector<Tree> trees = trees_by_cost(op.in);
  const size_t whole = count_whole(trees, pool.size());
  std::vector<BackwardTask> tasks;
  for (const Tree& tree : std::span(trees).first(whole))
    tasks.push_back({tree.head, {true, true}, tree.root});
  for (const Tree& tree : std::span(trees).subspan(whole)) add_fine_tasks(op.in, tiles, tree, tasks);
  pool.run(std::ssize(tasks), [&](int64_t index, float* scratch) {
    const BackwardTask& task = tasks[index];
    if (task.owns.keys) return backward_segment<Dot>(op, tiles, task.index, task.head, task.owns, scratch);
    backward_tile<Dot>(op, {op.in, tiles[task.index], task.head, scratch}, task.owns);
  });
}

// Tiles add to the gradients of keys and values, so in bf16 those are summed in fp32 and rounded at the end.
template <typename Dot>
void execute(ThreadPool& pool, const op::AttendBackward& op, const Arithmetic& /*arithmetic*/) {
  if (op.d_keys.type == DType::kF32) return find_gradients<Dot>(pool, op);
  const int64_t width = op.d_keys.columns;
  op::AttendBackward wide = op;
  wide.d_keys = op.key_sums.slice_columns(0, width);
  wide.d_values = op.key_sums.slice_columns(width, width);
  find_gradients<Dot>(pool, wide);
  for_each_row(pool, op.d_keys, [&](int64_t row) {
    copy_row({wide.d_keys, row}, width, {op.d_keys, row});
    copy_row({wide.d_values, row}, width, {op.d_values, row});
  });
}

}  // namespace burnish::cpu::BURNISH_LEVEL
HWY_AFTER_NAMESPACE();
