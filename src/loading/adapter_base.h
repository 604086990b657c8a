#pragma once

#include "loading/model_files.h"
#include "model/adapter/peft.h"
#include "model/checkpoint.h"
#include "model/json_fields.h"
#include "runs/prompting.h"

namespace burnish {

// What an adapter's folder says of the model that it was trained on.
struct AdapterBase {
  PeftBase model;
  bool quantized = false;
  bool nests_scales = true;
  std::optional<JsonFields> fingerprint;  // see model/fingerprint.h
};

AdapterBase read_adapter_base(const fs::path& folder);

// The digests of the adapters that a model's export has in its weights.
Json merged_adapters(const fs::path& model_folder);

// Throws an InputError if its weights are not those that were saved.
void check_adapter_weights(const fs::path& folder);

// That, and names the difference if the source's adapter was trained on another model.
void check_adapter_base(const ModelSource& source, const fs::path& model_folder, const ModelSpec& spec,
                        const Checkpoint& checkpoint, const Log& log);

}  // namespace burnish
