#pragma once

#include "model/blocks/block.h"

namespace burnish {

// Causal grouped-query attention. The default names are Llama's.
struct AttentionSpec {
  BranchSpec branch{
      "input_layernorm", {"self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"}, "self_attn.o_proj"};
  std::string_view query_norm;  // on each head, before RoPE. Both are empty, or neither is
  std::string_view key_norm;
  int64_t heads = 0;
  int64_t key_heads = 0;
  int64_t head_size = 0;
  int64_t window = 0;  // a query sees this many tokens, its own included; 0 for all
  std::optional<size_t> rope =
      0;              // an index into ModelSpec::ropes; none for no RoPE, which rules out head norms
  float scale = 0;    // of the scores
  float softcap = 0;  // likewise; 0 for none

  int64_t query_width() const { return heads * head_size; }
  int64_t key_width() const { return key_heads * head_size; }

  void list_parameters(ParameterLister& list) const;
  // Each part gets the same number of heads. With fewer key heads than parts, neighbouring parts repeat one.
  bool can_split(int parts) const {
    return heads % parts == 0 && (key_heads % parts == 0 || parts % key_heads == 0);
  }
  void keep_part(int part, int parts);
  Backward forward(const LayerView& layer, const Tensor& x, const Tensor& y) const;
  KvCacheSpec cache() const { return {key_width(), window}; }
};

}  // namespace burnish
