#pragma once

// Adapter folders as PEFT reads and writes them. A checkpoint of full tuning has the same files.

#include <map>
#include <optional>
#include <string>

#include "formats/safetensors.h"
#include "model/adapter/adapter.h"
#include "model/adapter/size_patterns.h"
#include "model/json_fields.h"

namespace burnish {

inline constexpr const char* kPeftConfig = "adapter_config.json";
inline constexpr const char* kPeftWeights = "adapter_model.safetensors";
// The peft_type of such a checkpoint, which PEFT refuses.
inline constexpr const char* kFullTuning = "BURNISH_FULL";
// How tensors' names end, after the module's.
inline constexpr const char* kMagnitudes = ".lora_magnitude_vector";
inline constexpr const char* kTrainedRows = ".token_adapter.trainable_tokens_delta";  // the values themselves

struct PeftBase {
  std::string name;  // empty if the adapter does not say
  std::optional<std::string> revision;
};

PeftBase read_peft_base(const fs::path& folder);

class PeftAdapter {
 public:
  // Checks the folder against `model`. Variants of LoRA that would compute something else are refused by
  // name.
  PeftAdapter(const fs::path& folder, const ModelSpec& model, const Log& log);

  const AdapterSpec& spec() const { return spec_; }
  // The rows that the model's tables must have, and any that it brings in place of the base's, frozen.
  int64_t vocabulary() const { return vocabulary_; }
  const StoredTables& base_tables() const { return base_tables_; }

  // `model` has that vocabulary.
  void load_into(Device& device, const ModelSpec& model, const Adapter& adapter) const;
  // Throws an InputError if any of LoRA's values is not finite.
  void require_finite() const;
  // Of the start of each tensor, which tells it from any other that was trained.
  std::string digest() const;

  // Of a projection or a table that has LoRA, laid out as a LoraPair's.
  struct Factors {
    std::vector<float> down;
    std::vector<float> up;
  };
  Factors read_factors(const Parameter& adapted) const;
  // Each is null where there is none.
  const StoredTensor* magnitudes(const Parameter& projection) const {
    return find(projection.module + kMagnitudes);
  }
  const StoredTensor* trained_rows(const Parameter& table) const { return find(table.module + kTrainedRows); }
  const StoredTensor* whole(const Parameter& parameter) const { return find(whole_key(parameter)); }

 private:
  static std::string whole_key(const Parameter& parameter) {
    return parameter.module + (parameter.role == Parameter::Role::kBias ? ".bias" : "");
  }
  const StoredTensor* find(const std::string& key) const {
    return tensors_.contains(key) ? &tensors_.at(key) : nullptr;
  }

  // Returns the number of tensors that the config does not ask for.
  int64_t find_tensors(const Safetensors& file, const ModelSpec& model, const JsonFields& config);
  // In peft_beyond_lora.cpp. The first three return whether the tensor is theirs.
  bool take_of_table(const StoredTensor& tensor, const ModelSpec& model, const SizePatterns& sizes);
  bool take_of_tower(const StoredTensor& tensor, const ParameterTable& tower, const SizePatterns& sizes);
  bool take_whole(const StoredTensor& tensor, const ModelSpec& model, const ParameterTable& whole);
  void check_tables(const ModelSpec& model, const JsonFields& config, const fs::path& file);
  void check_whole(const ModelSpec& model, const fs::path& file) const;

  AdapterSpec spec_;
  std::map<std::string, StoredTensor> tensors_;  // by "layers.0.mlp.up_proj.lora_A"
  StoredTables base_tables_;
  int64_t vocabulary_ = 0;
  int64_t redundant_ = 0;  // tensors that are none of `tensors_`, and yet of the text model
};

// What PEFT's keys call each of some projections, which are in the table's order. They do not name a stack.
// PEFT wraps the experts' module once for each stack that it adapts, so the earlier one lies inside the
// later.
std::map<std::string, const Parameter*> by_peft_key(const std::vector<const Parameter*>& projections);

// Of a row-major matrix.
std::vector<float> transposed(std::span<const float> values, int64_t rows);

// Writes adapter_model.safetensors and adapter_config.json into an existing folder. `tables` are those of the
// base that a reader cannot make by itself.
void save_peft_adapter(const fs::path& folder, const Device& device, const ModelSpec& model,
                       const Adapter& adapter, const PeftBase& base, const StoredTables& tables = {});

}  // namespace burnish
