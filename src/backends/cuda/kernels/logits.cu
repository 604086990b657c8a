// From logits to log-probabilities, gradients and sampled tokens.

#include <cfloat>

#include "backends/cuda/kernels/forms.cuh"
#include "backends/cuda/kernels/kernels.h"
#include "backends/cuda/kernels/threads.cuh"
#include "base/token.h"

namespace burnish::cuda {
namespace {

// With more, a thread would have too few registers for sampling.
constexpr int kLogitThreads = 512;

// Past the row's end, minus infinity.
__device__ __forceinline__ Eight capped(const Eight& raw, int count, float cap) {
  return each([&](int i) { return i < count ? soft_cap(raw[i], cap) : -INFINITY; });
}

__device__ __forceinline__ Eight capped_logits(const Tensor& logits, int64_t row, int column, float cap) {
  return capped(load8(logits, row, column), logits.columns - column, cap);
}

// One pass: each thread rescales its sum whenever it meets a larger logit.
template <Form kForm>
__global__ void __launch_bounds__(kLogitThreads, 2) log_softmax_kernel(const op::LogSoftmaxGather op) {
  const int64_t row = blockIdx.x;
  float mine = -FLT_MAX;
  float mine_earlier = -FLT_MAX;  // of the tokens before the target
  float sum = 0;
  const float sharpness = 1 / op.temperature;
  const TokenId token = *row_of<TokenId>(op.tokens, row);
  const auto fetch = [&](int column) {
    return column < op.logits.columns ? load8<kForm>(op.logits, row, column) : Eight{};
  };
  Eight next = fetch(threadIdx.x * 8);
  for_my_eights(op.logits.columns, [&](int column) {
    const Eight raw = next;
    next = fetch(column + blockDim.x * 8);
    const Eight logits =
        capped(raw, kForm == Form::kAny ? op.logits.columns - column : 8, op.softcap) * sharpness;
    const float before = mine;
    mine = fmaxf(mine, largest_of(logits));
    mine_earlier = fmaxf(mine_earlier,
                         largest_of(each([&](int i) { return column + i < token ? logits[i] : -FLT_MAX; })));
    sum = sum * expf(before - mine) + sum_of(each([&](int i) { return expf(logits[i] - mine); }));
  });
  const float largest = across_block(mine, Largest());
  const float largest_earlier = across_block(mine_earlier, Largest());
  const float log_of_sum = logf(across_block(sum * expf(mine - largest), Sum()));
  if (threadIdx.x != 0) return;
  const float target = soft_cap(load(op.logits, row, token), op.softcap) * sharpness;
  *row_of(op.log_sums, row) = largest + log_of_sum;
  *row_of(op.log_probs, row) = target - largest - log_of_sum;
  *row_of(op.is_likeliest, row) = target >= largest && target > largest_earlier ? 1 : 0;
}

template <Form kForm>
__global__ void log_softmax_backward_kernel(const op::LogSoftmaxBackward op) {
  const Place at = place_in(op.logits);
  if (!at.is_inside) return;
  const Eight logits = load8<kForm>(op.logits, at.row, at.column);
  const int target = *row_of<TokenId>(op.tokens, at.row) - at.column;
  const float log_sum = *row_of(op.log_sums, at.row);
  const float sharpness = 1 / op.temperature;
  const Eight gradient = each([&](int i) {
    const float capped = soft_cap(logits[i], op.softcap);
    return (expf(capped * sharpness - log_sum) - (i == target ? 1 : 0)) * soft_cap_slope(capped, op.softcap);
  });
  store8<kForm>(gradient * (*row_of(op.coefficients, at.row) * op.scale * sharpness), op.logits, at.row,
                at.column);
}

__global__ void policy_gradient_kernel(const op::PolicyGradient op) {
  const Place at = place_in(op.log_probs);
  if (!at.is_inside) return;
  const auto odds = [&](const Tensor& other) {
    return other.address != 0 ? expf(*row_of(op.log_probs, at.row) - *row_of(other, at.row)) : 1;
  };
  const float ratio = odds(op.old_log_probs);
  const float advantage = *row_of(op.advantages, at.row);
  const bool is_clipped = advantage > 0 ? ratio > op.highest_ratio : ratio < op.lowest_ratio;
  *row_of(op.coefficients, at.row) =
      *row_of(op.weights, at.row) *
      ((is_clipped ? 0 : ratio * advantage) + op.beta * (1 / odds(op.reference_log_probs) - 1));
}

// ---- Sampling: a block for each row

// The token of the highest logit, the first of equals; -1 if any logit is NaN or the highest is infinite.
__device__ TokenId likeliest_token(const Tensor& logits, float& largest) {
  float mine = -INFINITY;
  TokenId token = 0;
  for_my_eights(logits.columns, [&](int column) {
    const Eight values = capped_logits(logits, blockIdx.x, column, 0);
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const float value = isnan(values[i]) ? INFINITY : values[i];
      if (value > mine) token = column + i;
      mine = fmaxf(mine, value);
    }
  });
  largest = across_block(mine, Largest());
  return isfinite(largest) ? -across_block(mine == largest ? -token : INT32_MIN, Largest()) : -1;
}

// A thread's run of tokens, whose logits it turns into weights relative to the likeliest token's.
class TokenRun {
 public:
  __device__ TokenRun(const Tensor& logits, float largest, float temperature) : weights_(logits) {
    const int length = (logits.columns + blockDim.x * 8 - 1) / (blockDim.x * 8) * 8;
    first_ = threadIdx.x * length;
    end_ = min(first_ + length, static_cast<int>(logits.columns));
    for (int column = first_; column < end_; column += 8) {
      const Eight values = capped_logits(logits, blockIdx.x, column, 0);
      const Eight weights = each([&](int i) { return expf((values[i] - largest) / temperature); });
      heaviest_ = fmaxf(heaviest_, largest_of(weights));
      store8(weights, weights_, blockIdx.x, column);
    }
  }

  // The sum of the weights that are at least `floor`, or else their number. Most runs soon have none.
  __device__ float measure(float floor, bool count) const {
    float sum = 0;
    for (int column = first_; column < end_ && heaviest_ >= floor; column += 8) {
      const Eight weights = load8(weights_, blockIdx.x, column);
      sum += sum_of(each([&](int i) { return weights[i] < floor ? 0 : count ? 1 : weights[i]; }));
    }
    return sum;
  }

  // The highest floor, from `floor` up to 1, that leaves the row a measure of `wanted`. Positive floats are
  // ordered as their bits, so 30 halvings find it exactly, with no sort and no memory.
  __device__ float raise_floor(float floor, bool count, float wanted) const {
    uint32_t low = __float_as_uint(floor);
    for (uint32_t high = __float_as_uint(1); low < high;) {
      const uint32_t middle = high - (high - low) / 2;
      if (across_block(measure(__uint_as_float(middle), count), Sum()) >= wanted) {
        low = middle;
      } else {
        high = middle - 1;
      }
    }
    return __uint_as_float(low);
  }

  // The token in which the kept weights pass `point`, or the last that is kept.
  __device__ TokenId token_at(float floor, float point) const {
    TokenId chosen = first_;
    for (TokenId token = first_; token < end_ && point >= 0; ++token) {
      const float weight = row_of(weights_, blockIdx.x)[token];
      if (weight < floor || weight == 0) continue;
      chosen = token;
      point -= weight;
    }
    return chosen;
  }

 private:
  const Tensor& weights_;
  int first_;
  int end_;
  float heaviest_ = 0;
};

// The sum of `value` over the threads before this one.
__device__ float sum_before(float value) {
  float* of_warp = shared_memory<float>();
  const int lane = threadIdx.x % kWarp;
  float through = value;
  for (int distance = 1; distance < kWarp; distance *= 2) {
    const float earlier = __shfl_sync(kAllLanes, through, max(lane - distance, 0));
    if (lane >= distance) through += earlier;
  }
  if (lane == kWarp - 1) of_warp[threadIdx.x / kWarp] = through;
  __syncthreads();
  const float neighbour = __shfl_sync(kAllLanes, through, max(lane - 1, 0));
  float before = lane > 0 ? neighbour : 0;
  for (unsigned warp = 0; warp < threadIdx.x / kWarp; ++warp) before += of_warp[warp];
  __syncthreads();
  return before;
}

__device__ void cap_and_penalize(const op::Sample& op) {
  const int64_t row = blockIdx.x;
  for_my_eights(op.softcap != 0 ? op.logits.columns : 0, [&](int column) {
    store8(capped_logits(op.logits, row, column, op.softcap), op.logits, row, column);
  });
  __syncthreads();
  const float penalty = op.sampling.repetition_penalty;
  for (int i = threadIdx.x; i < op.seen.columns; i += blockDim.x) {
    const TokenId token = row_of<TokenId>(op.seen, row)[i];
    if (token < 0) continue;
    float& logit = row_of(op.logits, row)[token];
    logit = logit < 0 ? logit * penalty : logit / penalty;
  }
  __syncthreads();
}

__global__ void __launch_bounds__(kLogitThreads, 1) sample_kernel(const op::Sample op) {
  const op::Sampling& sampling = op.sampling;
  TokenId& drawn = *row_of<TokenId>(op.tokens, blockIdx.x);
  cap_and_penalize(op);
  float largest = 0;
  const TokenId likeliest = likeliest_token(op.logits, largest);
  if (likeliest < 0 || sampling.temperature == 0) {
    if (threadIdx.x == 0) drawn = likeliest;
    return;
  }

  const TokenRun run(op.logits, largest, sampling.temperature);
  float floor = 0;
  if (sampling.top_k > 0 && sampling.top_k < op.logits.columns)
    floor = run.raise_floor(0, true, sampling.top_k);
  if (sampling.top_p < 1) {
    floor = run.raise_floor(floor, false, sampling.top_p * across_block(run.measure(floor, false), Sum()));
  }
  floor = fmaxf(floor, sampling.min_p);

  const float mine = run.measure(floor, false);
  const float total = across_block(mine, Sum());
  const float point = *row_of(op.uniforms, blockIdx.x) * total - sum_before(mine);
  const int me = threadIdx.x;
  if (me == across_block(mine > 0 && point >= 0 ? me : -1, Largest())) drawn = run.token_at(floor, point);
}

}  // namespace

void execute(const Queue& queue, const op::LogSoftmaxGather& op) {
  const auto kernel =
      instance_for(common_form(queue, {op.logits}), [&]<Form kForm>() { return log_softmax_kernel<kForm>; });
  launch(queue, grid_over_rows(op.logits, kLogitThreads), kernel, op);
}

void execute(const Queue& queue, const op::LogSoftmaxBackward& op) {
  const auto kernel = instance_for(common_form(queue, {op.logits}),
                                   [&]<Form kForm>() { return log_softmax_backward_kernel<kForm>; });
  launch(queue, grid_over_eights(op.logits), kernel, op);
}

void execute(const Queue& queue, const op::PolicyGradient& op) {
  launch(queue, grid_over_eights(op.log_probs), policy_gradient_kernel, op);
}

void execute(const Queue& queue, const op::Sample& op) {
  launch(queue, grid_over_rows(op.logits, kLogitThreads), sample_kernel, op);
}

}  // namespace burnish::cuda
