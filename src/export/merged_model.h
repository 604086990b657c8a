#pragma once

// A base model with its adapter added in, W + scale * B A. It is computed from the files, a few rows at a
// time, and is never in memory.

#include <functional>
#include <optional>
#include <set>

#include "model/adapter/peft.h"
#include "model/checkpoint.h"

namespace burnish {

// The model's table of parameters, with a head if the adapter unties that; and then, as idle tensors, the
// vision tower and whatever else an export only copies.
ParameterTable list_exported(const ModelSpec& spec, const Checkpoint* checkpoint, const PeftAdapter* adapter);

struct MergedModel {
  const ModelSpec& spec;
  const Checkpoint* checkpoint = nullptr;  // null in a plan made from the config alone
  const PeftAdapter* adapter = nullptr;
  bool quantize = false;  // whether a 16-bit base is first rounded to NF4, as QLoRA does
  ParameterTable weights = list_exported(spec, checkpoint, adapter);

  bool changes(const Parameter& weight) const { return adapter != nullptr && adapter->spec().trains(weight); }
  bool has_lora(const Parameter& weight) const {
    return adapter != nullptr &&
           (weight.is_table() ? adapter->spec().of_table(weight).has_lora : adapter->spec().adapts(weight));
  }
  // The adapter's own values for it, if it has them whole.
  const StoredTensor* replacement(const Parameter& weight) const {
    return changes(weight) ? adapter->whole(weight) : nullptr;
  }
  bool has_own_head() const;
  // Such as "vision_tower": see other_part_of.
  std::set<std::string_view> other_parts() const;
  // Whether the base of this weight is in NF4, as stored or by `quantize`.
  bool has_four_bit_base(const Parameter& weight) const {
    return replacement(weight) == nullptr && weight.blocks_in_use(spec, quantize).has_value();
  }

  // The most that a MergedWeight holds.
  uint64_t held_bytes() const;
};

// One weight, open for reading; or of a stack, one expert's matrix at a time. It holds its share of the
// adapter, and its base if that is in 4 bits or an expert's. Threads may share it.
class MergedWeight {
 public:
  MergedWeight(const MergedModel& model, const Parameter& weight);

  // Moves on to an expert, as a stack must before it is read. With `transposes`, its matrix then reads as
  // [inputs, outputs].
  void open_expert(int64_t expert, bool transposes);

  const Parameter& weight() const { return weight_; }
  int64_t expert() const { return expert_; }

  // Each takes row-major elements from `first` on.
  void read_base(int64_t first, std::span<float> values) const;
  void add_adapter(int64_t first, std::span<float> values) const;
  void read(int64_t first, std::span<float> values) const;

  // Refuses values that are not numbers, or that a type with this limit would make infinite.
  void check_range(std::span<const float> values, float limit, std::string_view type) const;

  // Whether an adapter is added to values that may lie on the grid of a 16-bit type, as those of an fp32 file
  // often do, and MXFP4's always. Widened NF4 values do not.
  bool starts_on_grid() const {
    return rank_ > 0 && (!model_.has_four_bit_base(weight_) || weight_.stored_layout == ExpertLayout::kMxfp4);
  }
  const std::optional<Nf4Matrix>& four_bit_base() const { return four_bit_base_; }

 private:
  void find_trained_rows();
  void find_gains();

  const MergedModel& model_;
  const Parameter& weight_;
  const StoredTensor& stored_;
  std::optional<Nf4Matrix> four_bit_base_;
  std::vector<float> expert_base_;
  int64_t expert_ = 0;
  bool transposes_ = false;
  int64_t rank_ = 0;
  std::vector<float> down_;                  // as a LoraPair's
  std::vector<float> up_;                    // likewise, times the adapter's scale
  std::vector<float> gains_;                 // DoRA's, for each row
  std::map<int64_t, int64_t> trained_rows_;  // each one's place in `row_values_`
  const StoredTensor* row_values_ = nullptr;
};

}  // namespace burnish
