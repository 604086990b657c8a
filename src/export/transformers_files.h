#pragma once

// A model's folder as Transformers and vLLM read it, all but the tokenizer.

#include <vector>

#include "base/json.h"
#include "export/encoder.h"

namespace burnish {

struct TransformersFormat {
  DType type = DType::kBf16;  // of all that is not in NF4
  bool nf4 = false;
  uint64_t shard_bytes = 0;  // a shard is larger only if it holds a single weight
};

// The safetensors files and their index. The encoder must outlive it.
class Shards {
 public:
  Shards(const Encoder& encoder, const TransformersFormat& format);

  uint64_t bytes() const;
  void write(const fs::path& folder) const;

 private:
  std::vector<std::vector<StreamedTensor>> shards_;
};

// Whether the format holds this weight in NF4.
bool is_written_in_nf4(const MergedModel& model, const Parameter& weight, const TransformersFormat& format);

// The base's config.json, changed to describe the shards and the model as it was trained.
Json exported_config(Json config, const MergedModel& model, const TransformersFormat& format);

// The base's generation_config.json, or an empty object, with every token that ends a turn.
Json exported_generation_config(Json generation, const Json& config, std::span<const TokenId> stop_tokens);

}  // namespace burnish
