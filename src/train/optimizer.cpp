#include "train/optimizer.h"

#include <cmath>

#include "base/error.h"
#include "formats/safetensors.h"

namespace burnish {

Optimizer::Optimizer(Device& device, const ParameterSet& parameters, const OptimizerOptions& options)
    : device_(device),
      options_(options),
      highest_scale_(device.backend().operand_type() == DType::kF16 ? 0x1p16F : 1),
      gradient_{.set = &parameters, .scale = highest_scale_} {
  const auto zeros = [&](int64_t count) {
    const Tensor tensor = device.tensor(1, count, MemoryUse::kOptimizer);
    device.run(op::Zero{tensor});
    return tensor;
  };
  gradient_.values = zeros(parameters.values().columns);
  parameters.use_gradient(gradient_.values);
  const int64_t size = parameters.held();
  for (Tensor* moment : {&first_moment_, &second_moment_})
    *moment = options.eight_bits ? Tensor{zeros(divide_up(size, 4)).address, DType::kU8, 1, size, size}
                                 : zeros(size);
  if (options.eight_bits) moment_scales_ = zeros(2 * divide_up(size, op::AdamW8::kBlock));
  for (const Moment& moment : moments()) parameters.expose(moment.flat);
}

std::vector<Optimizer::Moment> Optimizer::moments() const {
  const int64_t size = gradient_.set->used();
  std::vector<Moment> all = {{"first_moment", first_moment_, first_moment_.type, size},
                             {"second_moment", second_moment_, second_moment_.type, size}};
  if (!moment_scales_) return all;
  // A block's two scales move as one element.
  const int64_t blocks = moment_scales_.columns / 2;
  all.push_back({"scales",
                 {moment_scales_.address, DType::kF64, 1, blocks, blocks},
                 DType::kF32,
                 2 * divide_up(size, op::AdamW8::kBlock),
                 op::AdamW8::kBlock});
  return all;
}

Json Optimizer::save(const fs::path& file) const {
  const ParameterSet& set = *gradient_.set;
  std::vector<StreamedTensor> tensors;
  for (const Moment& moment : moments()) {
    tensors.push_back(
        {moment.name, moment.stored_type, {moment.stored_size}, [&, moment](const ByteSink& sink) {
           set.download(device_.backend(), moment.flat, {0, set.used()}, sink, moment.grain);
         }});
  }
  stream_safetensors(file, tensors);
  return {{"updates", updates_}, {"tower_updates", tower_updates_}, {"gradient_scale", gradient_.scale}};
}

void Optimizer::restore(const fs::path& file, const Json& state) {
  const Safetensors stored({&file, 1});
  for (const Moment& moment : moments()) {
    const StoredTensor* tensor = stored.find(moment.name);
    if (tensor == nullptr ||
        std::cmp_not_equal(tensor->bytes, moment.stored_size * size_of(moment.stored_type)))
      throw InputError("{} is of another optimizer or adapter. Resume with the run's own settings",
                       file.string());
    const auto fill = [&](int64_t first, std::span<std::byte> piece) {
      tensor->read(first * size_of(moment.flat.type), piece);
    };
    gradient_.set->upload(device_.backend(), moment.flat, {0, gradient_.set->used()}, fill, moment.grain);
  }
  updates_ = state.at("updates");
  tower_updates_ = state.value("tower_updates", int64_t{0});
  gradient_.scale = std::min(highest_scale_, state.at("gradient_scale").get<float>());
}

double Optimizer::gradient_norm() const {
  const auto scope = device_.scope();
  const Tensor sum = device_.tensor(1, 1, MemoryUse::kOptimizer, DType::kF64);
  const std::vector<double> squares = gradient_.set->sum_once([&](Extent places) {
    device_.run(op::SumOfSquares{gradient_.values.view(places.first, 1, places.count), sum});
    return device_.download<double>(sum);
  });
  return std::sqrt(squares.front()) / gradient_.scale;
}

bool Optimizer::lower_gradient_scale() {
  if (gradient_.scale == 1) return false;
  gradient_.scale = std::max(1.0F, gradient_.scale / 4);
  return true;
}

void Optimizer::update_places(op::AdamW adam, int64_t first, int64_t count) {
  constexpr int64_t kBlock = op::AdamW8::kBlock;
  adam.gradient = gradient_.values.view(first, 1, count);
  adam.first_moment = first_moment_.view(first, 1, count);
  adam.second_moment = second_moment_.view(first, 1, count);
  adam.parameters = gradient_.set->values().view(first, 1, count);
  moment_scales_
      ? device_.run(op::AdamW8{adam, moment_scales_.view(first / kBlock * 2, divide_up(count, kBlock), 2)})
      : device_.run(adam);
}

void Optimizer::update(double learning_rate, double norm, bool has_images) {
  constexpr double kClipEpsilon = 1e-6;  // PyTorch's
  const double limit = options_.max_gradient_norm.value_or(INFINITY);
  ++updates_;
  if (has_images) ++tower_updates_;
  const ParameterSet& set = *gradient_.set;
  const std::vector<ParameterSet::Group>& groups = set.groups();
  for (size_t i = 0; i < groups.size(); ++i) {
    if (groups[i].is_of_tower && !has_images) continue;
    const op::AdamW adam{
        .learning_rate = learning_rate * (groups[i].is_embedding ? options_.embedding_share : 1),
        .beta1 = options_.beta1,
        .beta2 = options_.beta2,
        .epsilon = options_.epsilon,
        .weight_decay = groups[i].decays ? options_.weight_decay : 0,
        .step = groups[i].is_of_tower ? tower_updates_ : updates_,
        .gradient_scale = std::min(1.0, limit / (norm + kClipEpsilon)) / gradient_.scale};
    const int64_t end = i + 1 < groups.size() ? groups[i + 1].first : set.used();
    set.for_each_held({groups[i].first, end - groups[i].first},
                      [&](Extent indices, int64_t place) { update_places(adam, place, indices.count); });
  }
  // The scale grows back, so that one steep step does not cost all later ones their precision. If it proves
  // too high, one step is computed twice.
  constexpr int64_t kUpdatesPerDoubling = 50;
  if (updates_ % kUpdatesPerDoubling == 0) gradient_.scale = std::min(highest_scale_, 2 * gradient_.scale);
}

}  // namespace burnish
