#pragma once

#include <span>
#include <string>

#include "base/log.h"
#include "model/spec.h"

namespace burnish {

// A base model's safetensors files, and what this particular checkpoint calls the decoder's tensors.
class Checkpoint {
 public:
  // `name` stands for the checkpoint in messages.
  Checkpoint(std::span<const fs::path> files, std::string name, const ModelSpec& spec);

  const Safetensors& files() const { return files_; }
  const std::string& name() const { return name_; }
  // "model.", or one of the multimodal spellings.
  const std::string& prefix() const { return prefix_; }
  const std::string& embedding_name() const { return embedding_name_; }
  // The embedding's name if the two are one matrix.
  const std::string& head_name() const { return head_name_; }

  // Sets the parameter's stored type or blocks. Throws an InputError if it is missing or has another shape.
  void find_storage(Parameter& parameter) const;
  const StoredTensor& tensor(const Parameter& parameter) const { return *files_.find(parameter.stored_name); }
  // Reads a matrix that is stored in NF4, or else quantizes it.
  Nf4Matrix read_as_nf4(const Parameter& parameter) const;
  // Warns of tensors that the table does not list: they suggest that the config describes some other model.
  void warn_of_unused(const ParameterTable& table, const Log& log) const;

 private:
  Safetensors files_;
  std::string name_;
  std::string prefix_;
  std::string embedding_name_;
  std::string head_name_;
};

// Whether a tensor belongs to the part of a multimodal model that text never passes through.
inline bool is_of_vision_half(std::string_view name) {
  return name.find("vision_tower.") != std::string::npos ||
         name.find("multi_modal_projector.") != std::string::npos;
}

}  // namespace burnish
