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
  const int64_t size = parameters.values().columns;
  gradient_.values = zeros(size);
  for (Tensor* moment : {&first_moment_, &second_moment_})
    *moment = options.eight_bits ? Tensor{zeros(divide_up(size, 4)).address, DType::kU8, 1, size, size}
                                 : zeros(size);
  if (options.eight_bits) moment_scales_ = zeros(2 * divide_up(size, op::AdamW8::kBlock));
}

std::vector<std::pair<std::string, Tensor>> Optimizer::moments() const {
  std::vector<std::pair<std::string, Tensor>> named = {{"first_moment", first_moment_},
                                                       {"second_moment", second_moment_}};
  if (moment_scales_) named.emplace_back("scales", moment_scales_);
  return named;
}

Json Optimizer::save(const fs::path& file) const {
  std::vector<StreamedTensor> tensors;
  for (const auto& [name, row] : moments()) {
    tensors.push_back({name, row.type, {row.columns}, [this, whole = row](const ByteSink& sink) {
                         for_each_piece(whole, [&](const Tensor& piece, int64_t) {
                           sink(device_.download<std::byte>(piece));
                         });
                       }});
  }
  stream_safetensors(file, tensors);
  return {{"updates", updates_}, {"gradient_scale", gradient_.scale}};
}

void Optimizer::restore(const fs::path& file, const Json& state) {
  const Safetensors stored({&file, 1});
  for (const auto& [name, row] : moments()) {
    const StoredTensor* tensor = stored.find(name);
    if (tensor == nullptr || tensor->bytes != row.bytes())
      throw InputError("{} is of another optimizer or adapter. Resume with the run's own settings",
                       file.string());
    for_each_piece(row, [&](const Tensor& piece, int64_t first) {
      std::vector<std::byte> bytes(piece.bytes());
      tensor->read(first * size_of(piece.type), bytes);
      device_.upload(bytes, piece);
    });
  }
  updates_ = state.at("updates");
  gradient_.scale = std::min(highest_scale_, state.at("gradient_scale").get<float>());
}

double Optimizer::gradient_norm() const {
  const auto scope = device_.scope();
  const Tensor sum = device_.tensor(1, 1, MemoryUse::kOptimizer, DType::kF64);
  device_.run(op::SumOfSquares{gradient_.values, sum});
  return std::sqrt(device_.download<double>(sum).front()) / gradient_.scale;
}

bool Optimizer::lower_gradient_scale() {
  if (gradient_.scale == 1) return false;
  gradient_.scale = std::max(1.0F, gradient_.scale / 4);
  return true;
}

void Optimizer::update(double learning_rate, double norm) {
  constexpr double kClipEpsilon = 1e-6;  // PyTorch's
  const double limit = options_.max_gradient_norm.value_or(INFINITY);
  ++updates_;
  const std::vector<ParameterSet::Group>& groups = gradient_.set->groups();
  for (size_t i = 0; i < groups.size(); ++i) {
    const int64_t first = groups[i].first;
    const int64_t count = (i + 1 < groups.size() ? groups[i + 1].first : gradient_.values.columns) - first;
    if (count == 0) continue;
    const op::AdamW adam{
        .learning_rate = learning_rate * (groups[i].is_embedding ? options_.embedding_share : 1),
        .beta1 = options_.beta1,
        .beta2 = options_.beta2,
        .epsilon = options_.epsilon,
        .weight_decay = groups[i].decays ? options_.weight_decay : 0,
        .step = updates_,
        .gradient_scale = std::min(1.0, limit / (norm + kClipEpsilon)) / gradient_.scale,
        .gradient = gradient_.values.view(first, 1, count),
        .first_moment = first_moment_.view(first, 1, count),
        .second_moment = second_moment_.view(first, 1, count),
        .parameters = gradient_.set->values().view(first, 1, count)};
    constexpr int64_t kBlock = op::AdamW8::kBlock;
    moment_scales_
        ? device_.run(op::AdamW8{adam, moment_scales_.view(first / kBlock * 2, divide_up(count, kBlock), 2)})
        : device_.run(adam);
  }
  // The scale grows back, so that one steep step does not cost all later ones their precision. If it proves
  // too high, one step is computed twice.
  constexpr int64_t kUpdatesPerDoubling = 50;
  if (updates_ % kUpdatesPerDoubling == 0) gradient_.scale = std::min(highest_scale_, 2 * gradient_.scale);
}

}  // namespace burnish
