#pragma once

#include <cmath>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "base/log.h"
#include "base/random.h"
#include "model/parameter_set.h"
#include "model/spec.h"

namespace burnish {

struct AdapterSpec {
  int64_t rank = 16;
  double alpha = 16;
  double dropout = 0;
  bool rank_stabilized = false;   // rsLoRA
  std::set<std::string> modules;  // the adapted projections: "layers.0.self_attn.q_proj"
  bool freezes_up = false;        // as MiCA does; such an adapter can be used, but not trained
  // Its modules are named as in the text model alone, even if the checkpoint wraps that. It keeps those
  // names, so that it goes on loading where it was made.
  bool is_of_text_model = false;

  std::string module_prefix(const ModelSpec& model) const {
    return is_of_text_model ? "model." : model.module_prefix;
  }
  float scale() const { return alpha / (rank_stabilized ? std::sqrt(rank) : rank); }
  bool adapts(const Parameter& parameter) const {
    return parameter.may_adapt && modules.contains(parameter.module);
  }
};

// The modules that `targets` name: "q_proj", "self_attn.q_proj", "layers.3.mlp.up_proj", "all-linear", or a
// pattern. Llama's names work in every family, and naming one section of a fused projection adapts the whole
// of it.
std::set<std::string> select_modules(const ModelSpec& model, const std::vector<std::string>& targets,
                                     const Log& log);
// Every projection of the layers, which is the default.
std::set<std::string> modules_of_layers(const ModelSpec& model);

// The inverse, for PEFT too: short names where they select just these modules, else whole paths. A multimodal
// model gets paths, because its vision tower has the same short names.
std::set<std::string> target_names(const ModelSpec& model, const AdapterSpec& spec);

// LoRA for one projection: y += scale * (x down^T) up. `down` is PEFT's A and `up` is its B transposed, so
// that both are [rank, width] and the same two kernels serve each.
struct LoraPair {
  std::string module;
  size_t projection = 0;  // among its Linear's
  Tensor down;            // [rank, inputs]
  Tensor up;              // [rank, outputs]
};

struct LinearAdapter {
  std::vector<LoraPair> pairs;
  Tensor downs;  // every pair's, stacked, so that one product serves them all
};

// A model's LoRA pairs, as the members of one ParameterSet.
class Adapter {
 public:
  Adapter(Device& device, const ModelSpec& model, AdapterSpec spec);

  // As PEFT does: A uniform within 1 / sqrt(inputs), and B zero, so that the model starts unchanged.
  void initialize(Device& device, Random random) const;

  const AdapterSpec& spec() const { return spec_; }
  void set_dropout(double probability) { spec_.dropout = probability; }
  const ParameterSet& parameter_set() const { return set_; }
  const Tensor& parameters() const { return set_.values(); }
  // By the index of each Linear that has an adapted projection.
  const std::map<size_t, LinearAdapter>& linears() const { return linears_; }
  const LinearAdapter* find(size_t linear) const {
    return linears_.contains(linear) ? &linears_.at(linear) : nullptr;
  }

 private:
  AdapterSpec spec_;
  ParameterSet set_;
  std::map<size_t, LinearAdapter> linears_;
};

int64_t adapter_parameters(const ModelSpec& model, const AdapterSpec& spec);

}  // namespace burnish
