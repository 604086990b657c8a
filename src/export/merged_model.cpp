#include "export/merged_model.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "formats/nf4_files.h"

namespace burnish {

ParameterTable list_exported(const ModelSpec& spec, const Checkpoint* checkpoint,
                             const PeftAdapter* adapter) {
  ParameterTable table = checkpoint != nullptr ? checkpoint->parameters() : list_parameters(spec);
  ModelSpec as_stored = spec;
  as_stored.tied_head = table.back().role != Parameter::Role::kHead;
  if (adapter != nullptr && adapter->spec().unties(as_stored)) {
    const Parameter embedding = table.front();
    Parameter& head = table.emplace_back(list_tables(spec)[kHeadTable]);
    if (embedding.name.starts_with("language_model.")) head.name.insert(0, "language_model.");
    head.stored_name = embedding.stored_name;
    head.stored_type = embedding.stored_type;
  }
  const bool is_tuned = adapter != nullptr && adapter->spec().tunes_tower();
  const ParameterTable tower = checkpoint == nullptr                 ? list_tower_parameters(spec)
                               : checkpoint->has_tower() || is_tuned ? checkpoint->tower()
                                                                     : ParameterTable();
  std::set<std::string_view> listed;
  for (const Parameter& parameter : tower) {
    table.emplace_back(parameter).role = Parameter::Role::kIdle;
    listed.insert(parameter.name);
  }
  if (checkpoint == nullptr) return table;
  // No config that Burnish reads describes the other idle tensors, so they are taken as they are found.
  const Safetensors& files = checkpoint->files();
  for (const auto& [name, tensor] : files.tensors()) {
    const bool is_nf4_part = name.find(".weight.") != std::string::npos;
    if (!is_idle_tensor(spec.idle_modules, name) || is_nf4_part || name.ends_with("position_ids") ||
        listed.contains(name))
      continue;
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
    // A factor is read whole before it is widened. NF4 takes its codes, and two copies of its scales. An
    // expert's matrix is held in fp32, and twice while it is turned.
    const int64_t factors = has_lora(weight)
                                ? 8 * weight.experts() * adapter->spec().size_of(weight.module).rank *
                                      (weight.outputs() + weight.inputs())
                                : 0;
    const int64_t base = weight.is_stack()           ? 12 * weight.outputs() * weight.inputs()
                         : has_four_bit_base(weight) ? weight.size() * 5 / 8
                                                     : 0;
    most = std::max(most, factors + base);
  }
  return most;
}

MergedWeight::MergedWeight(const MergedModel& model, const Parameter& weight)
    : model_(model),
      weight_(weight),
      stored_(model.replacement(weight) != nullptr ? *model.replacement(weight)
                                                   : model.checkpoint->tensor(weight)) {
  if (model.has_four_bit_base(weight) && !weight.is_stack())
    four_bit_base_ = model.checkpoint->read_as_nf4(weight);
  if (model.adapter != nullptr && weight.is_table()) find_trained_rows();
  if (!model.has_lora(weight)) return;
  rank_ = model.adapter->spec().size_of(weight.module).rank;
  PeftAdapter::Factors factors = model.adapter->read_factors(weight);
  down_ = std::move(factors.down);
  up_ = std::move(factors.up);
  const float scale = model.adapter->spec().scale_of(weight.module);
  for (float& value : up_) value *= scale;
  if (model.adapter->magnitudes(weight) != nullptr) find_gains();
}

// A head that has been untied for its LoRA still has the embedding's trained rows.
void MergedWeight::find_trained_rows() {
  const AdapterSpec& spec = model_.adapter->spec();
  const bool shares =
      weight_.stored_name == model_.weights.front().stored_name && spec.shares_table(model_.spec);
  const Parameter& table = shares ? model_.weights.front() : weight_;
  row_values_ = model_.adapter->trained_rows(table);
  if (row_values_ == nullptr) return;
  for (const TokenId row : spec.of_table(table).rows) trained_rows_.emplace(row, trained_rows_.size());
}

void MergedWeight::find_gains() {
  std::vector<float> gains = model_.adapter->magnitudes(weight_)->read_floats();
  std::vector<float> row(weight_.inputs());
  for (int64_t i = 0; i < std::ssize(gains); ++i) {
    read(i * weight_.inputs(), row);
    double squares = 0;
    for (const float value : row) squares += double{value} * value;
    gains[i] /= static_cast<float>(std::sqrt(squares));
  }
  gains_ = std::move(gains);
}

void MergedWeight::open_expert(int64_t expert, bool transposes) {
  expert_ = expert;
  transposes_ = transposes;
  if (!weight_.is_stack()) return;
  const StoredExperts stored = model_.checkpoint->experts(weight_);
  const int64_t inputs = weight_.inputs();
  expert_base_.resize(weight_.outputs() * inputs);
  const bool is_replaced = model_.replacement(weight_) != nullptr;
  if (is_replaced) stored_.read_floats(expert * std::ssize(expert_base_), expert_base_);
  for (size_t section = 0; section < weight_.sections.size() && !is_replaced; ++section) {
    const Extent rows = stored.rows_of(section);
    const std::span piece(&expert_base_[rows.first * inputs], rows.count * inputs);
    model_.has_four_bit_base(weight_) ? stored.read_as_nf4(expert, section).widen(0, piece)
                                      : stored.read_floats(expert, section, piece);
  }
  if (!transposes) return;
  std::vector<float> turned(expert_base_.size());
  turn_rows(std::as_bytes(std::span(expert_base_)), sizeof(float), inputs, {0, inputs},
            std::as_writable_bytes(std::span(turned)));
  expert_base_ = std::move(turned);
}

void MergedWeight::read_base(int64_t first, std::span<float> values) const {
  if (weight_.is_stack()) {
    std::copy_n(&expert_base_[first], values.size(), values.begin());
  } else if (four_bit_base_) {
    four_bit_base_->widen(first, values);
  } else {
    stored_.read_floats(expert_ * weight_.outputs() + first, values);  // experts' biases are one tensor
  }
}

void MergedWeight::add_adapter(int64_t first, std::span<float> values) const {
  const int64_t width = weight_.inputs();
  for (auto row = trained_rows_.lower_bound(first / width); row != trained_rows_.end(); ++row) {
    const int64_t begin = std::max(first, row->first * width);
    const int64_t end = std::min(first + std::ssize(values), (row->first + 1) * width);
    if (begin >= end) break;
    row_values_->read_floats((row->second - row->first) * width + begin,
                             values.subspan(begin - first, end - begin));
  }
  if (rank_ == 0) return;
  constexpr int64_t kColumnsAtOnce = 1024;  // they stay in the first-level cache while the rank goes by
  const int64_t rows = transposes_ ? weight_.inputs() : weight_.outputs();
  const int64_t columns = transposes_ ? weight_.outputs() : weight_.inputs();
  const float* by_row = &(transposes_ ? down_ : up_)[expert_ * rank_ * rows];
  const float* by_column = &(transposes_ ? up_ : down_)[expert_ * rank_ * columns];
  for (int64_t done = 0; done < std::ssize(values);) {
    const int64_t row = (first + done) / columns;
    const int64_t column = (first + done) % columns;
    const int64_t count = std::min({kColumnsAtOnce, columns - column, std::ssize(values) - done});
    float* sums = &values[done];
    for (int64_t k = 0; k < rank_; ++k) {
      const float factor = by_row[k * rows + row];
      const float* others = &by_column[k * columns + column];
      for (int64_t i = 0; i < count; ++i) sums[i] += factor * others[i];
    }
    for (int64_t i = 0; i < count && !gains_.empty(); ++i) sums[i] *= gains_[row];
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
    throw InputError("{} holds {}, which no model should. Download or copy it again", stored_.where(),
                     misfit);
  throw InputError("{} reaches {:.4g}{}, which is too large for {}. Use quantization=bf16", stored_.where(),
                   misfit, rank_ > 0 ? " with the adapter" : "", type);
}

}  // namespace burnish
