#pragma once

// Which projections a list of names selects, and the names that select a set of projections.

#include <optional>

#include "base/log.h"
#include "model/adapter/adapter.h"

namespace burnish {

struct TargetRules {
  // Whether a dense MLP's names stand for the experts too. A whole path that names a module never does.
  bool reach_experts = true;
  // Whether "all-linear" and patterns take the routers that they take in PEFT.
  bool reach_routers = false;
};

// The modules that `targets` name: "q_proj", "self_attn.q_proj", "layers.3.mlp.up_proj", "all-linear", or a
// pattern. Llama's names work in every family, and naming one section of a fused projection adapts the whole
// of it.
std::set<std::string> select_modules(const ModelSpec& model, const std::vector<std::string>& targets,
                                     const Log& log, TargetRules rules = {});
// Those that PEFT's target_parameters name: "mlp.experts.gate_up_proj", "7.mlp.router.weight".
std::set<std::string> select_parameters(const ModelSpec& model, const std::vector<std::string>& targets);
// Every projection of the layers but the routers, which is the default.
std::set<std::string> modules_of_layers(const ModelSpec& model);

// What PEFT matches names and patterns against, after the model's prefix; and the part of that within a
// layer.
std::string peft_path(const Parameter& projection);
std::string local_peft_path(const Parameter& projection);

// The inverse, for PEFT too: short names where they select just these modules, else whole paths. A multimodal
// model gets paths, because its vision tower has the same short names.
struct TargetNames {
  std::set<std::string> modules;
  std::set<std::string> parameters;
};
TargetNames target_names(const ModelSpec& model, const AdapterSpec& spec);

}  // namespace burnish
