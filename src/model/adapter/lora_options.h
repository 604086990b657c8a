#pragma once

#include "base/json.h"
#include "model/adapter/lora_targets.h"

namespace burnish {

// An adapter as a user asks for it.
struct LoraOptions {
  int64_t rank = 16;
  double alpha = 16;
  double dropout = 0;
  bool rank_stabilized = false;
  std::optional<std::vector<std::string>> targets;  // none for every projection of the layers

  // By default each expert has the rank divided by the number that a token takes, at the same scale. With any
  // of these three, PEFT's rules hold: a stack has the whole rank, unless a pattern gives it another.
  std::optional<std::vector<std::string>> parameters;  // PEFT's target_parameters
  Json rank_pattern;
  Json alpha_pattern;

  bool is_decomposed = false;
  bool is_full = false;  // then nothing else here counts
  std::vector<std::string> saved_names;
  bool keeps_tie = false;
  Json token_indices;  // PEFT's trainable_token_indices: a list, or a map from a table's name to one

  bool tunes_vision = false;
  std::vector<std::string> vision_targets;  // modules of the tower, at any depth; none for all

  bool follows_peft() const { return parameters || !rank_pattern.empty() || !alpha_pattern.empty(); }
  AdapterSpec spec(const ModelSpec& model, const Log& log) const;
  // Whether `spec` gives these modules, in these sizes.
  bool gives(const ModelSpec& model, const AdapterSpec& adapter) const;
};

// The keys of PEFT's LoraConfig that an AdapterSpec decides.
Json lora_config(const ModelSpec& model, const AdapterSpec& adapter);
// The inverse of LoraOptions::spec, with PEFT's rules only where the default ones will not do.
LoraOptions simplest_options(const ModelSpec& model, const AdapterSpec& adapter);

}  // namespace burnish
