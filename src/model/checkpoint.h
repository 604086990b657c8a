#pragma once

#include <span>
#include <string>

#include "base/log.h"
#include "model/stored_experts.h"

namespace burnish {

using StoredTables = std::array<std::optional<StoredTensor>, 2>;

// A base model's safetensors files, and what this particular checkpoint calls the decoder's tensors.
class Checkpoint {
 public:
  // `name` stands for the checkpoint in messages. A tensor that `spec` implies, and that is missing or has
  // another shape, is an InputError.
  Checkpoint(std::span<const fs::path> files, std::string name, ModelSpec spec);

  const Safetensors& files() const { return files_; }
  const ParameterTable& parameters() const { return parameters_; }

  // Likewise for list_tower_parameters. A checkpoint that lacks any of them still serves for text, so that
  // is an InputError only here.
  const ParameterTable& tower() const;
  bool has_tower() const { return !tower_.empty(); }
  // Sets the parameter's stored type or blocks. Throws an InputError if it is missing or has another shape.
  void find_storage(Parameter& parameter) const;
  const StoredTensor& tensor(const Parameter& parameter) const;
  bool has_head() const { return parameters_.back().role == Parameter::Role::kHead; }
  // This checkpoint's own row for one of list_parameters, or for a head that it ties.
  const Parameter& own(const Parameter& parameter) const;
  // From now on the embedding and the head have so many rows, and any that is `given` stands in for the
  // files'. A new row is the mean of the others.
  void resize_tables(int64_t vocabulary, const StoredTables& given);
  // Calls visit(first element, values) for whole rows of any parameter, in order: a stack reads as
  // [experts, outputs, inputs]. They are the values that the model computes with, if it is told to
  // `quantize`.
  using RowVisitor = std::function<void(int64_t first, std::span<const float> values)>;
  void read_rows(const Parameter& parameter, const ModelSpec& spec, bool quantize,
                 const RowVisitor& visit) const;
  // Reads a matrix that is stored in NF4, or else quantizes it.
  Nf4Matrix read_as_nf4(const Parameter& parameter) const;
  StoredExperts experts(const Parameter& stack) const { return {files_, stack}; }
  // Warns of tensors that are no parameters: they suggest that the config describes some other model.
  void warn_of_unused(const Log& log) const;

 private:
  void find_tower(ParameterTable tower);

  Safetensors files_;
  std::string name_;
  std::vector<std::string> idle_modules_;
  ParameterTable parameters_;
  ParameterTable tower_;
  std::string tower_fault_;
  std::map<std::string, StoredTensor> resized_;  // by stored name
};

// Whether `module` is a part of the path `name`, or several in a row.
bool lies_in(std::string_view name, std::string_view module);
// The tower for images or sound, or the layers that draft further tokens, if a tensor belongs to one.
std::optional<std::string_view> other_part_of(std::string_view name);
// Whether it belongs to one of those that images pass through.
bool is_of_vision(std::string_view name);
// Whether text never passes through a tensor: it is of another part, or of one of a ModelSpec's idle modules.
bool is_idle_tensor(std::span<const std::string> idle_modules, std::string_view name);

}  // namespace burnish
