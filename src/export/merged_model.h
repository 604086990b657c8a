#pragma once

// A base model with its adapter added in, W + scale * B A. It is computed from the files, a few rows at a
// time, and is never in memory.

#include <functional>
#include <optional>
#include <set>

#include "model/checkpoint.h"
#include "model/peft.h"

namespace burnish {

// The model's table of parameters, and then the idle tensors, which an export copies.
ParameterTable list_exported(const ModelSpec& spec, const Checkpoint* checkpoint);

struct MergedModel {
  const ModelSpec& spec;
  const Checkpoint* checkpoint = nullptr;  // null in a plan made from the config alone
  const PeftAdapter* adapter = nullptr;
  bool quantize = false;  // whether a 16-bit base is first rounded to NF4, as QLoRA does
  ParameterTable weights = list_exported(spec, checkpoint);

  bool is_adapted(const Parameter& weight) const {
    return adapter != nullptr && adapter->spec().adapts(weight);
  }
  bool has_own_head() const;
  // Such as "vision_tower": see other_part_of.
  std::set<std::string_view> other_parts() const;
  // Whether the base of this weight is in NF4, as stored or by `quantize`.
  bool has_four_bit_base(const Parameter& weight) const {
    return weight.blocks_in_use(spec, quantize).has_value();
  }

  // The most that a MergedWeight holds.
  uint64_t held_bytes() const;
};

// One weight, open for reading. It holds its share of the adapter, and its base if that is in NF4. Threads
// may share it.
class MergedWeight {
 public:
  MergedWeight(const MergedModel& model, const Parameter& weight);

  // Each takes row-major elements from `first` on.
  void read_base(int64_t first, std::span<float> values) const;
  void add_adapter(int64_t first, std::span<float> values) const;
  void read(int64_t first, std::span<float> values) const;

  // Refuses values that are not numbers, or that a type with this limit would make infinite.
  void check_range(std::span<const float> values, float limit, std::string_view type) const;

  // Whether an adapter is added to values that may lie on the grid of a 16-bit type, as those of an fp32 file
  // often do. Widened NF4 values do not.
  bool starts_on_grid() const { return rank_ > 0 && !four_bit_base_; }
  const std::optional<Nf4Matrix>& four_bit_base() const { return four_bit_base_; }

 private:
  const StoredTensor* stored_ = nullptr;
  std::optional<Nf4Matrix> four_bit_base_;
  int64_t columns_ = 0;
  int64_t rank_ = 0;
  std::vector<float> down_;  // [rank, columns]
  std::vector<float> up_;    // [rows, rank], times the adapter's scale
};

}  // namespace burnish
