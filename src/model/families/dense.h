#pragma once

// What the families' readers share. Each reader turns a config.json into a ModelSpec as Transformers would
// read it, and has a line in model/families/list.h.

#include "model/rope.h"

namespace burnish {

// The values of keys that a config omits. For key_heads and head_size, 0 derives them from the others.
struct FamilyDefaults {
  int64_t vocabulary;
  int64_t hidden;
  int64_t mlp_width;
  int64_t layers;
  int64_t heads;
  int64_t key_heads;
  int64_t head_size;
  int64_t context_length;
  double norm_epsilon = 1e-6;
  bool tied_head = false;
  const char* activation_key = "hidden_act";
  const char* activation = "silu";
};

// A model whose layers all repeat one attention block and one MLP. It starts with the config's sizes and
// Llama's layout. A family's reader changes what differs, and then calls `finish`.
struct DenseModel {
  DenseModel(const JsonFields& fields, const FamilyDefaults& defaults);

  // Reads a RoPE table that all layers share, from `rope_parameters` or from the older keys.
  void read_shared_rope(const Log& log, RopeDefaults defaults = {});
  // Reads `sliding_window`, and which layers have it: those that `layer_types` names, or else `slides`.
  void read_windows(const std::function<bool(int64_t layer)>& slides);
  // Reads `attention_bias`, which gives all four projections a bias.
  void read_attention_bias();

  ModelSpec finish() const;

  JsonFields config;
  ModelSpec spec;  // without its layers
  AttentionSpec attention;
  MlpSpec mlp;
  // For each layer: whether it drops the window of `attention`, and takes the first RoPE table.
  std::vector<bool> is_global;
};

// llama.cpp's architectures that serve more than one family.
GgufArchitecture llama_architecture(const DenseModel& model);
GgufArchitecture phi3_architecture();

}  // namespace burnish
