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
  ParameterTable table = list_parameters(spec, checkpoint);
  if (checkpoint == nullptr) return table;
  // No config that Burnish reads describes the vision half, so its tensors are taken as they are found.
  const Safetensors& files = checkpoint->files();
  for (const auto& [name, tensor] : files.tensors()) {
    const bool is_nf4_part = name.find(".weight.") != std::string::npos;
    if (!is_of_vision_half(name) || is_nf4_part || name.ends_with("position_ids")) continue;
    table.push_back({Parameter::Role::kVision, name,
                     is_quantized(files, name) ? read_nf4_shape(files, name) : tensor.shape});
  }
  return table;
}

bool MergedModel::has_own_head() const {
  return std::ranges::count(weights, Parameter::Role::kHead, &Parameter::role) > 0;
}

std::optional<Nf4Blocks> MergedModel::stored_blocks(const Parameter& weight) const {
  if (checkpoint == nullptr) return weight.may_quantize ? spec.storage.nf4 : std::nullopt;
  const std::string& name = weight.stored_name;
  if (weight.shape.size() != 2 || !is_quantized(checkpoint->files(), name)) return std::nullopt;
  return read_nf4_blocks(checkpoint->files(), name);
}

bool MergedModel::has_four_bit_base(const Parameter& weight) const {
  // What a 4-bit checkpoint left in 16 bits, it left so on purpose.
  return stored_blocks(weight) || (quantize && !spec.storage.nf4 && weight.may_quantize);
}

void MergedModel::check(const Log& log) const {
  if (checkpoint == nullptr) return;
  for (const Parameter& weight : weights) {
    if (!stored_blocks(weight)) checkpoint->tensor(weight.stored_name, weight.shape);
  }
  checkpoint->warn_of_unused(weights, log);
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
    : stored_(model.checkpoint->files().find(weight.stored_name)) {
  if (model.stored_blocks(weight)) {
    four_bit_base_ =
        read_nf4(model.checkpoint->files(), weight.stored_name, weight.shape[0], weight.shape[1]);
  } else if (model.has_four_bit_base(weight)) {
    four_bit_base_ =
        quantize_nf4(weight.shape[0], weight.shape[1],
                     [&](int64_t first, std::span<float> values) { read_stored(first, values); });
  }
  if (!model.is_adapted(weight)) return;
  columns_ = weight.shape[1];
  rank_ = model.adapter->spec().rank;
  down_ = read_finite_factor(model.adapter->lora_a(weight.module));
  up_ = read_finite_factor(model.adapter->lora_b(weight.module));
  const float scale = model.adapter->spec().scale();
  for (float& value : up_) value *= scale;
}

void MergedWeight::read_stored(int64_t first, std::span<float> values) const {
  const DType type = stored_->float_type();
  std::vector<std::byte> bytes(values.size() * size_of(type));
  stored_->read(first * size_of(type), bytes);
  widen(type, bytes.data(), values);
}

void MergedWeight::read_base(int64_t first, std::span<float> values) const {
  if (!four_bit_base_) return read_stored(first, values);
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
