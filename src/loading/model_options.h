#pragma once

#include "config/keys.h"
#include "loading/model_files.h"
#include "loading/placement.h"
#include "model/adapter/lora_options.h"

namespace burnish {

struct ModelOptions {
  ModelSource source;
  bool quantize = false;  // to NF4, while loading
  BackendOptions backend;
  std::optional<uint64_t> memory_limit;  // for the whole process
  bool check_base = true;                // that the adapter was trained on this model
  ClusterOptions cluster;
  bool nests_scales = true;  // see ModelSpec
};

void declare_backend_keys(Keys& key, BackendOptions& backend);
void declare_model_keys(Keys& key, ModelOptions& model);
void declare_lora_keys(Keys& key, LoraOptions& lora);
// For a command that can run on several ranks.
void declare_timeout_key(Keys& key, ClusterOptions& cluster);

// Where the user gave an adapter, it supplies the model and the quantization that they left unset.
ModelOptions read_model_options(const Settings& settings, const Log& log);

// A value of model.mesh_shape; nothing if it is null or malformed.
std::optional<Mesh> parse_mesh(const Json& shape);

// The whole config, with what an adapter supplied, and with paths that hold from any working folder.
Json repeatable_config(const Settings& settings, const ModelOptions& model);

}  // namespace burnish
