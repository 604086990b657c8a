#include "export/merged_model.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "formats/nf4_files.h"

namespace burnish {
namespace {

std::vector<float> read_finite_factor(const StoredTensor& tensor) {
  std::vector<float> values = tensor.read_floats();
  if (std::ranges::all_of(values, [](float value) { return std::isfinite(value); })) return values;
  throw InputError("{} holds values that are not finite, so its training diverged. Export an earlier adapter",
                   tensor.where());
}

}  // namespace

ParameterTable list_exported(const ModelSpec& spec, const Checkpoint* checkpoint) {
  if (checkpoint == nullptr) return list_parameters(spec);
  ParameterTable table = checkpoint->parameters();
  // No config that Burnish reads describes the idle tensors, so they are taken as they are found.
  const Safetensors& files = checkpoint->files();
  for (const auto& [name, tensor] : files.tensors()) {
    const bool is_nf4_part = name.find(".weight.") != std::string::npos;
    if (!is_idle_tensor(spec, name) || is_nf4_part || name.ends_with("position_ids")) continue;
    table.push_back({Parameter::Role::kIdle, name,
                     is_quantized(files, name) ? read_nf4_shape(files, name) : tensor.shape});
    checkpoint->find_storage(table.back());
  }
  return table;
}

bool MergedModel::has_own_head() const {
  return std::ranges::count(weights, Parameter::Role::kHead, &Parameter::role) > 0;
}

std::set<std::string_view> MergedModel::other_parts() const {
  std::set<std::string_view> parts;
  for (const Parameter& weight : weights) {
    if (const std::optional<std::string_view> part = other_part_of(weight.name)) parts.insert(*part);
  }
  return parts;
}

uint64_t MergedModel::held_bytes() const {
  int64_t most = 0;
  for (const Parameter& weight : weights) {
    // A factor is read whole before it is widened. NF4 takes its codes, and two copies of its scales.
    const int64_t factors =
        is_adapted(weight) ? 8 * adapter->spec().rank * (weight.shape[0] + weight.shape[1]) : 0;
    most = std::max(most, factors + (has_four_bit_base(weight) ? weight.size() * 5 / 8 : 0));
  }
  return most;
}

MergedWeight::MergedWeight(const MergedModel& model, const Parameter& weight)
    : stored_(&model.checkpoint->tensor(weight)) {
  if (model.has_four_bit_base(weight)) four_bit_base_ = model.checkpoint->read_as_nf4(weight);
  if (!model.is_adapted(weight)) return;
  columns_ = weight.shape[1];
  rank_ = model.adapter->spec().rank;
  down_ = read_finite_factor(model.adapter->lora_a(weight.module));
  up_ = read_finite_factor(model.adapter->lora_b(weight.module));
  const float scale = model.adapter->spec().scale();
  for (float& value : up_) value *= scale;
}

void MergedWeight::read_base(int64_t first, std::span<float> values) const {
  if (!four_bit_base_) return stored_->read_floats(first, values);
  const Nf4Matrix& base = *four_bit_base_;
  const int64_t end = first + std::ssize(values);
  for (int64_t at = first; at < end;) {
    const int64_t block = at / base.blocks.size;
    const float scale = base.scale(block);
    for (const int64_t block_end = std::min(end, (block + 1) * base.blocks.size); at < block_end; ++at)
      values[at - first] = base.levels[base.code(at)] * scale;
  }
}

void MergedWeight::add_adapter(int64_t first, std::span<float> values) const {
  if (rank_ == 0) return;
  constexpr int64_t kColumnsAtOnce = 1024;  // they stay in the first-level cache while the rank goes by
  for (int64_t done = 0; done < std::ssize(values);) {
    const int64_t row = (first + done) / columns_;
    const int64_t column = (first + done) % columns_;
    const int64_t count = std::min({kColumnsAtOnce, columns_ - column, std::ssize(values) - done});
    float* sums = &values[done];
    for (int64_t k = 0; k < rank_; ++k) {
      const float up = up_[row * rank_ + k];
      const float* down = &down_[k * columns_ + column];
      for (int64_t i = 0; i < count; ++i) sums[i] += up * down[i];
    }
    done += count;
  }
}

void MergedWeight::read(int64_t first, std::span<float> values) const {
  read_base(first, values);
  add_adapter(first, values);
}

void MergedWeight::check_range(std::span<const float> values, float limit, std::string_view type) const {
  int misfits = 0;
  for (const float value : values) misfits += std::abs(value) < limit ? 0 : 1;
  if (misfits == 0) return;
  const float misfit =
      *std::ranges::find_if_not(values, [&](float value) { return std::abs(value) < limit; });
  if (!std::isfinite(misfit))
    throw InputError("{} holds {}, which no model should. Download or copy it again", stored_->where(),
                     misfit);
  throw InputError("{} reaches {:.4g}{}, which is too large for {}. Use quantization=bf16", stored_->where(),
                   misfit, rank_ > 0 ? " with the adapter" : "", type);
}

}  // namespace burnish
