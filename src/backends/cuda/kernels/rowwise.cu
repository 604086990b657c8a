// Norms, gated activations, dropout and attention's sinks.

#include "backends/cuda/kernels/activation.cuh"
#include "backends/cuda/kernels/forms.cuh"
#include "backends/cuda/kernels/kernels.h"
#include "backends/cuda/kernels/threads.cuh"
#include "device/batch.h"

namespace burnish::cuda {
namespace {

// A row is read twice, the second time from the L1 cache.
constexpr int kNormThreads = 256;

// A block for each head of each row.
Grid grid_over_normed(const Tensor& x, const Tensor& weight) {
  Grid grid = grid_over_rows(x.slice_columns(0, weight.columns), kNormThreads);
  grid.blocks.y = x.columns / weight.columns;
  return grid;
}

// This block's columns of a tensor that may be absent.
__device__ __forceinline__ Tensor my_head(Tensor tensor, const Tensor& weight) {
  if (tensor.address != 0) tensor.address = address_of(tensor, 0, blockIdx.y * weight.columns);
  tensor.columns = weight.columns;
  return tensor;
}

// This block's row of x, which under LayerNorm has lost its mean. Making one may be a barrier.
template <Form kForm>
class CenteredRow {
 public:
  __device__ __forceinline__ CenteredRow(const Tensor& x, bool is_layer_norm) : x_(x) {
    if (!is_layer_norm) return;
    float sum = 0;
    for_my_eights(x.columns, [&](int column) { sum += sum_of(load8<kForm>(x, blockIdx.x, column)); });
    mean_ = across_block(sum, Sum()) / x.columns;
  }

  // Zeros past the row's end.
  __device__ __forceinline__ Eight operator[](int column) const {
    const Eight x = load8<kForm>(x_, blockIdx.x, column);
    return each([&](int i) { return kForm != Form::kAny || column + i < x_.columns ? x[i] - mean_ : 0; });
  }

 private:
  const Tensor& x_;
  float mean_ = 0;
};

template <Form kX, Form kY>
__global__ void norm_kernel(op::Norm op) {
  op.x = my_head(op.x, op.weight);
  op.addend = my_head(op.addend, op.weight);
  op.y = my_head(op.y, op.weight);
  const int64_t row = blockIdx.x;
  const CenteredRow<kX> xs(op.x, op.bias.address != 0);
  float squares = 0;
  for_my_eights(op.x.columns, [&](int column) {
    const Eight x = xs[column];
    squares += sum_of(x * x);
  });
  const float inverse = 1 / sqrtf(across_block(squares, Sum()) / op.x.columns + op.epsilon);
  for_my_eights(op.x.columns, [&](int column) {
    const Eight addend =
        load8_if_present<kY>(op.addend, row, column) + load8_if_present<kParameters<kY>>(op.bias, 0, column);
    const Eight normed = xs[column] * inverse * load8<kParameters<kY>>(op.weight, 0, column);
    store8<kY>(normed + addend, op.y, row, column);
  });
}

template <Form kX, Form kDy, Form kDx>
__global__ void norm_backward_kernel(op::NormBackward op) {
  constexpr Form kWide = kParameters<kDy>;
  op.x = my_head(op.x, op.weight);
  op.dy = my_head(op.dy, op.weight);
  op.addend = my_head(op.addend, op.weight);
  op.dx = my_head(op.dx, op.weight);
  op.y = my_head(op.y, op.weight);
  const int64_t row = blockIdx.x;
  const CenteredRow<kX> xs(op.x, op.bias.address != 0);
  float squares = 0;
  float along_x = 0;
  float total = 0;
  for_my_eights(op.x.columns, [&](int column) {
    const Eight x = xs[column];
    const Eight weighted = load8<kDy>(op.dy, row, column) * load8<kWide>(op.weight, 0, column);
    squares += sum_of(x * x);
    along_x += sum_of(x * weighted);
    total += sum_of(weighted);
  });
  const float inverse = 1 / sqrtf(across_block(squares, Sum()) / op.x.columns + op.epsilon);
  const float shift = -across_block(along_x, Sum()) / op.x.columns * inverse * inverse;
  const float mean = op.bias.address != 0 ? across_block(total, Sum()) / op.x.columns : 0;
  for_my_eights(op.x.columns, [&](int column) {
    const Eight addend = load8_if_present<kDx>(op.addend, row, column);
    const Eight x = xs[column];
    const Eight weight = load8<kWide>(op.weight, 0, column);
    const Eight dy = load8<kDy>(op.dy, row, column);
    const Eight centered = each([&](int i) { return dy[i] * weight[i] - mean; });
    store8<kDx>((centered + x * shift) * inverse + addend, op.dx, row, column);
    if (op.y.address != 0)
      store8<kDy>(x * inverse * weight + load8_if_present<kWide>(op.bias, 0, column), op.y, row, column);
  });
}

template <Form kForm>
__device__ __forceinline__ Eight load8_or_ones(const Tensor& tensor, const Place& at) {
  return tensor.address != 0 ? load8<kForm>(tensor, at.row, at.column) : each([](int /*i*/) { return 1.0F; });
}

template <Form kForm>
__global__ void gate_kernel(const op::Gate op) {
  const Place at = place_in(op.y);
  if (!at.is_inside) return;
  const Eight gate = load8<kForm>(op.gate, at.row, at.column);
  const Eight up = load8_or_ones<kForm>(op.up, at);
  store8<kForm>(activated(op.activation, gate) * up, op.y, at.row, at.column);
}

template <Form kForm>
__global__ void gate_backward_kernel(const op::GateBackward op) {
  const Place at = place_in(op.dy);
  if (!at.is_inside) return;
  const Eight gate = load8<kForm>(op.gate, at.row, at.column);
  const Eight up = load8_or_ones<kForm>(op.up, at);
  const Eight dy = load8<kForm>(op.dy, at.row, at.column);
  const Eight value = activated(op.activation, gate);
  store8<kForm>(dy * up * activation_slopes(op.activation, gate), op.d_gate, at.row, at.column);
  if (op.d_up.address != 0) store8<kForm>(dy * value, op.d_up, at.row, at.column);
  if (op.y.address != 0) store8<kForm>(value * up, op.y, at.row, at.column);
}

__global__ void clamp_kernel(const op::Clamp op) {
  const Place at = place_in(op.y);
  if (!at.is_inside) return;
  const Eight x = load8(op.x, at.row, at.column);
  const Eight dy = load8_if_present(op.dy, at.row, at.column);
  const Eight y = each([&](int i) {
    if (op.dy.address != 0) return op.lowest < x[i] && x[i] < op.highest ? dy[i] : 0;
    return x[i] < op.lowest ? op.lowest : x[i] > op.highest ? op.highest : x[i];
  });
  store8(y + load8_if_present(op.addend, at.row, at.column), op.y, at.row, at.column);
}

// The 24 random bits of each of eight elements, which a float holds exactly. See op::Dropout.
__device__ __forceinline__ Eight random_bits(Random random, const RowOrigin& origin, uint32_t column) {
  const auto key = static_cast<uint32_t>(random.fork(origin.example).bits(origin.position));
  return each([&](int i) {
    uint32_t bits = key + (column + i) * 0x9e3779b9U;
    bits = (bits ^ bits >> 16) * 0x85ebca6bU;
    bits = (bits ^ bits >> 13) * 0xc2b2ae35U;
    return static_cast<float>((bits ^ bits >> 16) >> 8);
  });
}

template <Form kForm>
__global__ void dropout_kernel(const op::Dropout op) {
  const Place at = place_in(op.y);
  if (!at.is_inside) return;
  const Eight addend = load8_if_present<kForm>(op.addend, at.row, at.column);
  const Eight x = load8<kForm>(op.x, at.row, at.column) * (1 / (1 - op.probability));
  const Eight bits =
      random_bits(op.random, *row_of<RowOrigin>(op.origins, at.row), op.first_column + at.column);
  const float threshold = floorf(op.probability * 0x1p24F);
  const Eight kept = each([&](int i) { return bits[i] < threshold ? 0 : x[i]; });
  store8<kForm>(kept + addend, op.y, at.row, at.column);
}

__global__ void add_noise_kernel(const op::AddNoise op) {
  const Place at = place_in(op.y);
  if (!at.is_inside) return;
  const RowOrigin& origin = *row_of<RowOrigin>(op.origins, at.row);
  const Eight bits = random_bits(op.random, origin, at.column);
  const float size = op.alpha / sqrtf(static_cast<float>(origin.sequence_length * op.y.columns));
  const Eight noise = each([&](int i) { return bits[i] * 0x1p-23F - 1; });
  store8(load8(op.y, at.row, at.column) + noise * size, op.y, at.row, at.column);
}

constexpr int kSinkLanes = 8;  // of one head of one row

// The first of a head's lanes replaces its log-sum, and tells the others by how much it grew.
__global__ void add_sinks_kernel(const op::AddSinks op) {
  const auto heads = static_cast<uint32_t>(op.sinks.columns);
  const uint32_t index = (blockIdx.x * blockDim.x + threadIdx.x) / kSinkLanes;
  const uint32_t row = index / heads;
  const uint32_t head = index % heads;
  float growth = 0;
  if (row < op.y.rows && threadIdx.x % kSinkLanes == 0) {
    float& log_sum = row_of(op.log_sums, row)[head];
    const float excess = row_of(op.sinks, 0)[head] - log_sum;
    growth = fmaxf(excess, 0) + log1pf(expf(-fabsf(excess)));
    log_sum += growth;
  }
  const float factor = expf(-__shfl_sync(kAllLanes, growth, my_lane() / kSinkLanes * kSinkLanes));
  if (row >= op.y.rows) return;
  const int size = static_cast<uint32_t>(op.y.columns) / heads;
  for (int i = threadIdx.x % kSinkLanes * 8; i < size; i += kSinkLanes * 8)
    store8(load8(op.y, row, head * size + i, size - i) * factor, op.y, row, head * size + i, size - i);
}

}  // namespace

// In a typed kernel of these two, x is fp32 or else of the type of y.
void execute(const Queue& queue, const op::Norm& op) {
  const bool is_wide = op.x.type == DType::kF32;
  const Form form = is_wide ? common_form(queue, {op.y, op.addend}, {op.x, op.weight, op.bias})
                            : common_form(queue, {op.y, op.addend, op.x}, {op.weight, op.bias});
  const auto kernel = instance_for(
      form, [&]<Form kY>() { return is_wide ? norm_kernel<kParameters<kY>, kY> : norm_kernel<kY, kY>; });
  launch(queue, grid_over_normed(op.x, op.weight), kernel, op);
}

void execute(const Queue& queue, const op::NormBackward& op) {
  const bool is_wide = op.x.type == DType::kF32;
  const Form form = is_wide ? common_form(queue, {op.dy, op.y}, {op.x, op.weight, op.bias})
                            : common_form(queue, {op.dy, op.y, op.x}, {op.weight, op.bias});
  const auto kernel = instance_for(form, common_form(queue, {op.dx, op.addend}), [&]<Form kDy, Form kDx>() {
    return is_wide ? norm_backward_kernel<kParameters<kDy>, kDy, kDx> : norm_backward_kernel<kDy, kDy, kDx>;
  });
  launch(queue, grid_over_normed(op.x, op.weight), kernel, op);
}

void execute(const Queue& queue, const op::Gate& op) {
  const auto kernel = instance_for(common_form(queue, {op.gate, op.up, op.y}),
                                   [&]<Form kForm>() { return gate_kernel<kForm>; });
  launch(queue, grid_over_eights(op.y), kernel, op);
}

void execute(const Queue& queue, const op::GateBackward& op) {
  const auto kernel = instance_for(common_form(queue, {op.gate, op.up, op.dy, op.d_gate, op.d_up, op.y}),
                                   [&]<Form kForm>() { return gate_backward_kernel<kForm>; });
  launch(queue, grid_over_eights(op.dy), kernel, op);
}

void execute(const Queue& queue, const op::Dropout& op) {
  const auto kernel = instance_for(common_form(queue, {op.x, op.addend, op.y}),
                                   [&]<Form kForm>() { return dropout_kernel<kForm>; });
  launch(queue, grid_over_eights(op.y), kernel, op);
}

void execute(const Queue& queue, const op::AddNoise& op) {
  launch(queue, grid_over_eights(op.y), add_noise_kernel, op);
}

void execute(const Queue& queue, const op::Clamp& op) {
  launch(queue, grid_over_eights(op.y), clamp_kernel, op);
}

void execute(const Queue& queue, const op::AddSinks& op) {
  constexpr int kThreads = 128;
  launch(queue, {dim3(divide_up(op.log_sums.size() * kSinkLanes, kThreads)), kThreads}, add_sinks_kernel, op);
}

}  // namespace burnish::cuda
