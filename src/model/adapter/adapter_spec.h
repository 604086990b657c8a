#pragma once

// What an adapter trains. Full tuning is the adapter that has every parameter whole.

#include <cmath>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "base/token.h"
#include "model/spec.h"

namespace burnish {

struct LoraSize {
  int64_t rank = 0;  // in a stack, of each expert
  double alpha = 0;

  bool operator==(const LoraSize&) const = default;
};

// How the embedding or the head is trained, if not whole.
struct TableSpec {
  bool has_lora = false;
  std::vector<TokenId> rows;  // PEFT's trainable tokens
};

struct AdapterSpec {
  int64_t rank = 16;
  double alpha = 16;
  double dropout = 0;
  bool rank_stabilized = false;               // rsLoRA
  std::set<std::string> modules;              // the adapted projections: "layers.0.self_attn.q_proj"
  std::map<std::string, LoraSize> own_sizes;  // of those that differ from the rank and alpha above
  bool freezes_up = false;                    // as MiCA does; such an adapter can be used, but not trained
  // Its modules are named as in the text model alone, even if the checkpoint wraps that. It keeps those
  // names, so that it goes on loading where it was made.
  bool is_of_text_model = false;

  bool is_decomposed = false;  // DoRA: each adapted projection also has a magnitude for each output
  bool is_full = false;
  std::vector<std::string> saved_names;  // PEFT's modules_to_save
  std::set<std::string> whole;           // the modules that those select, as Parameter::module
  bool keeps_tie = false;                // a tied head takes the whole embedding's values
  std::array<TableSpec, 2> tables;
  std::string
      unread_of_tower;  // a tensor of its file that images would need, and that is no LoRA of a projection

  bool has_whole(const Parameter& parameter) const {
    return is_full
               ? !parameter.is_buffer && !parameter.is_of_tower && parameter.role != Parameter::Role::kIdle
               : whole.contains(parameter.module);
  }
  const TableSpec& of_table(const Parameter& table) const { return tables[table.table_index()]; }
  // Whether the head has the embedding's trained values, and none of its own.
  bool shares_table(const ModelSpec& model) const;
  // Whether it leaves the embedding and the head unlike each other, though the model ties them.
  bool unties(const ModelSpec& model) const;
  bool trains(const Parameter& parameter) const {
    return adapts(parameter) || has_whole(parameter) ||
           (parameter.is_table() && (of_table(parameter).has_lora || !of_table(parameter).rows.empty()));
  }
  // Adds these rows to each table that is not trained in another way. False if there is none.
  bool train_rows(const ModelSpec& model, const std::set<TokenId>& tokens);

  std::string module_prefix(const ModelSpec& model) const {
    return is_of_text_model ? "model." : model.module_prefix;
  }
  LoraSize size_of(const std::string& module) const {
    return own_sizes.contains(module) ? own_sizes.at(module) : LoraSize{rank, alpha};
  }
  void set_size(const std::string& module, LoraSize size) {
    if (size != LoraSize{rank, alpha}) own_sizes[module] = size;
  }
  float scale_of(const std::string& module) const {
    const LoraSize size = size_of(module);
    return size.alpha / (rank_stabilized ? std::sqrt(size.rank) : size.rank);
  }
  bool tunes_tower() const;
  bool adapts(const Parameter& parameter) const {
    return parameter.may_adapt && modules.contains(parameter.module);
  }
};

// The rows of the parameter table that it adapts, and then those of the tower's.
ParameterTable adapted_parameters(const ModelSpec& model, const AdapterSpec& spec);

// Those that it has whole, in the table's order. That may be with a head which the model itself ties.
ParameterTable whole_parameters(const ModelSpec& model, const AdapterSpec& spec);

}  // namespace burnish
