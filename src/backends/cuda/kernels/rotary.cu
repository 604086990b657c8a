// Rotary angles, and the norm and rotation of query and key heads.

#include "backends/cuda/kernels/forms.cuh"
#include "backends/cuda/kernels/kernels.h"
#include "backends/cuda/kernels/threads.cuh"
#include "device/batch.h"

namespace burnish::cuda {
namespace {

constexpr int kRotaryThreads = 256;
constexpr int kLanesPerHead = 8;  // each takes 8 pairs at a time, which is all of a head of 128

// In double precision: fp32 would be off by 0.01 at position 131,071.
__global__ void angles_kernel(const op::RotaryAngles op) {
  const int pairs = op.frequencies.columns;
  const int64_t index = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  const int64_t row = index / pairs;
  const int pair = index % pairs;
  if (row >= op.angles.rows) return;
  const RowOrigin origin = *row_of<RowOrigin>(op.origins, row);
  const int64_t first = origin.sequence_length > op.long_after ? op.frequencies.stride : 0;
  double sine = 0;
  double cosine = 0;
  const int position =
      op.axes.address != 0 ? origin.along(*row_of<PositionAxis>(op.axes, pair)) : origin.position;
  sincos(position * reinterpret_cast<const double*>(op.frequencies.address)[first + pair], &sine, &cosine);
  const int periods = origin.position / op.growth_period;
  const double scale = op.scale * (1.0 + op.growth * log1pf(periods));
  row_of(op.angles, row)[pair] = scale * cosine;
  row_of(op.angles, row)[pairs + pair] = scale * sine;
}

// Eight elements of a head, and their partners in the rotation.
struct Twins {
  Eight first;
  Eight second;
};

// One lane's part in one head. Its steps cover the rotated pairs, then any elements that have no partner.
template <Form kForm>
class HeadLane {
 public:
  __device__ __forceinline__ HeadLane(const op::Rotation& rotation, const Tensor& shape)
      : rotation_(rotation),
        size_(rotation.head_size),
        pairs_(min(size_, static_cast<int>(rotation.angles.columns)) / 2) {
    const uint32_t index = (blockIdx.x * blockDim.x + threadIdx.x) / kLanesPerHead;
    const uint32_t heads = static_cast<uint32_t>(shape.columns) / size_;
    row_ = index / heads;
    column_ = index % heads * size_;
    norm_ = index % heads < rotation.query_heads ? rotation.query_norm : rotation.key_norm;
    end_ = row_ < shape.rows ? unpaired_from() + size_ - 2 * pairs_ : 0;  // idle lanes still join the sums
  }

  template <typename Visit>
  __device__ __forceinline__ void for_each_step(const Visit& visit) const {
    for (int step = threadIdx.x % kLanesPerHead * 8; step < end_; step += kLanesPerHead * 8) visit(step);
  }

  __device__ __forceinline__ Twins read(const Tensor& x, int step) const {
    return read<kForm>(x, row_, column_, step);
  }

  __device__ __forceinline__ void write(const Twins& x, const Tensor& y, int step) const {
    if (is_unpaired(step))
      return store8<kForm>(x.first, y, row_, column_ + unpaired(step), size_ - unpaired(step));
    store8<kForm>(x.first, y, row_, column_ + step, pairs_ - step);
    store8<kForm>(x.second, y, row_, column_ + pairs_ + step, pairs_ - step);
  }

  __device__ __forceinline__ Twins rotated(const Twins& x, int step, float direction) const {
    if (is_unpaired(step)) return x;
    const int width = rotation_.angles.columns;
    const int table = kForm == Form::kAny && width > size_ ? column_ % width : 0;
    const Twins angles = read<kParameters<kForm>>(rotation_.angles, row_, table, step);
    const Eight sines = angles.second * direction;
    return {x.first * angles.first + x.second * sines * -1, x.second * angles.first + x.first * sines};
  }

  __device__ __forceinline__ Twins weighted(const Twins& x, int step, float scale) const {
    const Twins weight = read<kParameters<kForm>>(norm_, 0, 0, step);
    return {x.first * scale * weight.first, x.second * scale * weight.second};
  }

  // The mean over the head of a(step) * b(step).
  template <typename A, typename B>
  __device__ __forceinline__ float mean_product(const A& a, const B& b) const {
    float sum = 0;
    for_each_step([&](int step) {
      const Twins left = a(step);
      const Twins right = b(step);
      sum += sum_of(left.first * right.first + left.second * right.second);
    });
    return across_lanes<kLanesPerHead>(sum, Sum()) / size_;
  }

 private:
  // A typed kernel takes only heads that are rotated whole.
  __device__ __forceinline__ bool is_unpaired(int step) const {
    return kForm == Form::kAny && step >= pairs_;
  }
  __device__ __forceinline__ int unpaired_from() const { return (pairs_ + 7) / 8 * 8; }
  __device__ __forceinline__ int unpaired(int step) const { return 2 * pairs_ + step - unpaired_from(); }

  template <Form kOwnForm>
  __device__ __forceinline__ Twins read(const Tensor& x, int64_t row, int column, int step) const {
    if (is_unpaired(step))
      return {load8<kOwnForm>(x, row, column + unpaired(step), size_ - unpaired(step)), {}};
    return {load8<kOwnForm>(x, row, column + step, pairs_ - step),
            load8<kOwnForm>(x, row, column + pairs_ + step, pairs_ - step)};
  }

  const op::Rotation& rotation_;
  int size_;
  int pairs_;
  int64_t row_;
  int column_;
  int end_;
  Tensor norm_;
};

template <Form kForm>
__global__ void rotate_kernel(const op::Rotate op) {
  const HeadLane<kForm> lane(op.rotation, op.y);
  const auto x = [&](int step) { return lane.read(op.x, step); };
  const bool has_norm = op.rotation.query_norm.address != 0;
  const float inverse = has_norm ? 1 / sqrtf(lane.mean_product(x, x) + op.rotation.epsilon) : 1;
  lane.for_each_step([&](int step) {
    const Twins plain = x(step);
    lane.write(lane.rotated(has_norm ? lane.weighted(plain, step, inverse) : plain, step, 1), op.y, step);
  });
}

template <Form kForm>
__global__ void rotate_backward_kernel(const op::RotateBackward op) {
  const HeadLane<kForm> lane(op.rotation, op.gradient);
  const auto unrotated = [&](int step) { return lane.rotated(lane.read(op.gradient, step), step, -1); };
  if (op.rotation.query_norm.address == 0) {
    return lane.for_each_step([&](int step) { lane.write(unrotated(step), op.gradient, step); });
  }
  const auto x = [&](int step) { return lane.read(op.x, step); };
  const float inverse = 1 / sqrtf(lane.mean_product(x, x) + op.rotation.epsilon);
  const auto dy = [&](int step) { return lane.weighted(unrotated(step), step, inverse); };
  const float shift = -lane.mean_product(x, dy) * inverse * inverse;
  lane.for_each_step([&](int step) {
    const Twins direct = dy(step);
    const Twins input = x(step);
    lane.write({direct.first + input.first * shift, direct.second + input.second * shift}, op.gradient, step);
  });
}

Form form_for(const Queue& queue, const op::Rotation& rotation, std::initializer_list<Tensor> heads) {
  if (rotation.head_size % 16 != 0 || rotation.angles.columns != rotation.head_size) return Form::kAny;
  return common_form(queue, heads, {rotation.angles, rotation.query_norm, rotation.key_norm});
}

Grid grid_over_heads(const op::Rotation& rotation, const Tensor& shape) {
  return {dim3(divide_up(shape.size() / rotation.head_size * kLanesPerHead, kRotaryThreads)), kRotaryThreads};
}

}  // namespace

void execute(const Queue& queue, const op::RotaryAngles& op) {
  launch(queue, {dim3(divide_up(op.angles.size() / 2, kRotaryThreads)), kRotaryThreads}, angles_kernel, op);
}

void execute(const Queue& queue, const op::Rotate& op) {
  const auto kernel = instance_for(form_for(queue, op.rotation, {op.x, op.y}),
                                   [&]<Form kForm>() { return rotate_kernel<kForm>; });
  launch(queue, grid_over_heads(op.rotation, op.y), kernel, op);
}

void execute(const Queue& queue, const op::RotateBackward& op) {
  const auto kernel = instance_for(form_for(queue, op.rotation, {op.gradient, op.x}),
                                   [&]<Form kForm>() { return rotate_backward_kernel<kForm>; });
  launch(queue, grid_over_heads(op.rotation, op.gradient), kernel, op);
}

}  // namespace burnish::cuda
