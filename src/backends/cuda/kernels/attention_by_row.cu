// Attention without tensor cores. A block owns one head of one row, and meets the other side's rows a batch
// at a time: each thread scores one of them, and then all share in the weighted sum.

#include <cfloat>

#include "backends/cuda/kernels/attention.cuh"

namespace burnish::cuda {
namespace {

constexpr int kRowThreads = 128;

struct RowShared {
  char reduction[kReductionBytes];
  Eight own[2][op::kMaxHeadSize / 8];
  int rows[kRowThreads];
  float weights[kRowThreads];
  Eight sums[kRowThreads];
};

// One head's columns of a tensor.
struct Head {
  const Tensor& tensor;
  int column;
  int size;

  __device__ __forceinline__ int eights() const { return (size + 7) / 8; }
  __device__ __forceinline__ Eight load(int64_t row, int eight) const {
    return load8(tensor, row, column + eight * 8, size - eight * 8);
  }

  // Also a barrier.
  __device__ __forceinline__ void share(int64_t row, Eight* shared) const {
    if (static_cast<int>(threadIdx.x) < eights()) shared[threadIdx.x] = load(row, threadIdx.x);
    __syncthreads();
  }

  __device__ __forceinline__ float dot(int64_t row, const Eight* shared) const {
    float sum = 0;
    for (int eight = 0; eight < eights(); ++eight) sum += sum_of(load(row, eight) * shared[eight]);
    return sum;
  }

  // Adds each thread's weight * row to the block's sum, of which `share` is this thread's: eight columns of
  // some of the rows. The first `count` threads have a row.
  __device__ __forceinline__ void accumulate(int row, float weight, int count, Eight& share) const {
    RowShared& shared = *shared_memory<RowShared>();
    shared.rows[threadIdx.x] = row;
    shared.weights[threadIdx.x] = weight;
    __syncthreads();
    const int groups = kRowThreads / eights();
    const int group = threadIdx.x / eights();
    for (int i = group; group < groups && i < min(count, kRowThreads); i += groups) {
      share = share + load(shared.rows[i], threadIdx.x % eights()) * shared.weights[i];
    }
    __syncthreads();
  }

  __device__ __forceinline__ void store_sum(const Eight& share, int64_t row) const {
    RowShared& shared = *shared_memory<RowShared>();
    const int me = threadIdx.x;
    shared.sums[me] = share;
    __syncthreads();
    if (me < eights()) {
      Eight sum = share;
      for (int group = 1; group < kRowThreads / eights(); ++group)
        sum = sum + shared.sums[group * eights() + me];
      store8(sum, tensor, row, column + me * 8, size - me * 8);
    }
    __syncthreads();
  }
};

__device__ __forceinline__ Head head_of(const op::AttentionInputs& in, const Tensor& tensor, int head) {
  return {tensor, static_cast<int>(head * in.head_size), static_cast<int>(in.head_size)};
}

// blockIdx.z takes one of gridDim.z shares of the keys, and writes to its own copy of the outputs' rows.
__global__ void __launch_bounds__(kRowThreads, 4) attend_row_kernel(const op::Attend op) {
  const op::AttentionInputs& in = op.in;
  const RowSpan query = find_tile<1>(in, blockIdx.x);
  const VisibleKeys visible(in, query);
  const int head = blockIdx.y;
  const Head keys = head_of(in, in.keys, head / group_size(in));
  const Head values = head_of(in, in.values, head / group_size(in));
  Eight* own = shared_memory<RowShared>()->own[0];
  head_of(in, in.queries, head).share(query.row, own);

  float largest = -FLT_MAX;
  float total = 0;
  Eight sum{};
  for (int first = visible.first + blockIdx.z * kRowThreads; first < visible.end;
       first += gridDim.z * kRowThreads) {
    const int row = visible.row_at(first + threadIdx.x);
    const float score = row < 0 ? -INFINITY : soft_cap(keys.dot(row, own) * in.scale, in.softcap);
    const float before = largest;
    largest = fmaxf(largest, across_block(score, Largest()));
    const float weight = expf(score - largest);
    total = total * expf(before - largest) + weight;
    sum = sum * expf(before - largest);
    values.accumulate(row, weight, visible.end - first, sum);
  }
  total = across_block(total, Sum());
  const int64_t row = blockIdx.z * in.queries.rows + query.row;
  head_of(in, op.y, head).store_sum(sum * (total == 0 ? 0 : 1 / total), row);
  if (threadIdx.x == 0) row_of(op.log_sums, row)[head] = largest + logf(total);
}

__global__ void __launch_bounds__(kRowThreads, 4)
    merge_shares_kernel(const op::Attend op, const Tensor ys, const Tensor log_sums, int shares) {
  const int head = blockIdx.y;
  const int row = threadIdx.x * op.y.rows + blockIdx.x;
  const float mine = static_cast<int>(threadIdx.x) < shares ? row_of(log_sums, row)[head] : -INFINITY;
  const float largest = across_block(mine, Largest());
  const float total = across_block(expf(mine - largest), Sum());
  Eight sum{};
  head_of(op.in, ys, head).accumulate(row, expf(mine - largest) / total, shares, sum);
  head_of(op.in, op.y, head).store_sum(sum, blockIdx.x);
  if (threadIdx.x == 0) row_of(op.log_sums, blockIdx.x)[head] = largest + logf(total);
}

// A query's weight on a key, and the gradient of their plain product.
struct Meeting {
  __device__ __forceinline__ Meeting(const op::AttentionInputs& in, float product, float d_weight,
                                     float log_sum, float mean) {
    const float score = soft_cap(product * in.scale, in.softcap);
    weight = expf(score - log_sum);
    d_product = weight * (d_weight - mean) * soft_cap_slope(score, in.softcap) * in.scale;
  }
  Meeting() = default;

  float weight = 0;
  float d_product = 0;
};

// Leaves dy . y, which is the weighted mean of the weights' gradients, in the scratch.
__global__ void __launch_bounds__(kRowThreads, 4) query_row_backward_kernel(const op::AttendBackward op) {
  const op::AttentionInputs& in = op.in;
  const RowSpan query = find_tile<1>(in, blockIdx.x);
  const VisibleKeys visible(in, query);
  const int head = blockIdx.y;
  const Head keys = head_of(in, in.keys, head / group_size(in));
  const Head values = head_of(in, in.values, head / group_size(in));
  auto& own = shared_memory<RowShared>()->own;
  head_of(in, in.queries, head).share(query.row, own[0]);
  head_of(in, op.dy, head).share(query.row, own[1]);
  const float log_sum = row_of(op.log_sums, query.row)[head];
  const float mean = head_of(in, op.y, head).dot(query.row, own[1]);
  if (threadIdx.x == 0) row_of(op.scratch, query.row)[head] = mean;

  Eight d_query{};
  for (int first = visible.first; first < visible.end; first += kRowThreads) {
    const int row = visible.row_at(first + threadIdx.x);
    const Meeting meeting =
        row < 0 ? Meeting() : Meeting(in, keys.dot(row, own[0]), values.dot(row, own[1]), log_sum, mean);
    keys.accumulate(row, meeting.d_product, visible.end - first, d_query);
  }
  head_of(in, op.d_queries, head).store_sum(d_query, query.row);
}

__global__ void __launch_bounds__(kRowThreads, 4) key_row_backward_kernel(const op::AttendBackward op) {
  const op::AttentionInputs& in = op.in;
  const RowSpan key = find_tile<1>(in, blockIdx.x);
  const int key_head = blockIdx.y;
  auto& own = shared_memory<RowShared>()->own;
  head_of(in, in.keys, key_head).share(key.row, own[0]);
  head_of(in, in.values, key_head).share(key.row, own[1]);

  Eight d_key{};
  Eight d_value{};
  for_each_watcher(in, key, key_head, [&](const RowSpan& watchers, int head) {
    const Head queries = head_of(in, in.queries, head);
    const Head dy = head_of(in, op.dy, head);
    for (int first = 0; first < watchers.count; first += kRowThreads) {
      const int row = watchers.row_at(first + threadIdx.x);
      const Meeting meeting = row < 0
                                  ? Meeting()
                                  : Meeting(in, queries.dot(row, own[0]), dy.dot(row, own[1]),
                                            row_of(op.log_sums, row)[head], row_of(op.scratch, row)[head]);
      queries.accumulate(row, meeting.d_product, watchers.count - first, d_key);
      dy.accumulate(row, meeting.weight, watchers.count - first, d_value);
    }
  });
  head_of(in, op.d_keys, key_head).store_sum(d_key, key.row);
  head_of(in, op.d_values, key_head).store_sum(d_value, key.row);
}

Grid grid_over_row_heads(const op::AttentionInputs& in, const Tensor& heads, int64_t shares = 1) {
  return {dim3(in.queries.rows, heads.columns / in.head_size, shares), kRowThreads, sizeof(RowShared)};
}

// A few rows with a long past would leave most of the GPU idle, so their keys are shared out.
int64_t key_shares(const Queue& queue, const op::Attend& op, int64_t blocks_per_share) {
  constexpr int64_t kBlocksWanted = 1024;
  int64_t most_keys = op.in.pages.columns * kPageTokens;
  if (op.in.window > 0) most_keys = std::min(most_keys, op.in.window);
  return std::min({divide_up(most_keys, kRowThreads), kBlocksWanted / blocks_per_share, int64_t{kRowThreads},
                   queue.scratch_rows(DType::kF32, op.y.size() + 8 * op.y.rows + op.log_sums.size())});
}

}  // namespace

void attend_by_row(const Queue& queue, const op::Attend& op) {
  const int64_t key_heads = key_head_blocks(queue, op.in);
  const int64_t shares =
      std::max<int64_t>(1, key_shares(queue, op, key_heads > 0 ? op.y.rows * key_heads : op.log_sums.size()));
  const auto attend = [&](const op::Attend& into) {
    if (key_heads > 0) return attend_by_key_head(queue, into, shares);
    launch(queue, grid_over_row_heads(op.in, op.y, shares), attend_row_kernel, into);
  };
  if (shares == 1) return attend(op);
  const Tensor both =
      queue.scratch_as(DType::kF32, shares * op.y.rows, round_up(op.y.columns + op.log_sums.columns, 8));
  const op::Attend partial{op.in, both.slice_columns(0, op.y.columns),
                           both.slice_columns(op.y.columns, op.log_sums.columns)};
  attend(partial);
  launch(queue, grid_over_row_heads(op.in, op.y), merge_shares_kernel, op, partial.y, partial.log_sums,
         static_cast<int>(shares));
}

void attend_backward_by_row(const Queue& queue, const op::AttendBackward& op) {
  launch(queue, grid_over_row_heads(op.in, op.d_queries), query_row_backward_kernel, op);
  launch(queue, grid_over_row_heads(op.in, op.d_keys), key_row_backward_kernel, op);
}

}  // namespace burnish::cuda
