#pragma once

#include "model/blocks/block.h"

namespace burnish {

// Grouped-query attention, which is causal outside images. The default names are Llama's.
struct AttentionSpec {
  BranchSpec branch{
      "input_layernorm", {"self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"}, "self_attn.o_proj"};
  std::string_view query_norm;  // before RoPE. Both are empty, or neither is
  std::string_view key_norm;
  bool norms_span_heads = false;  // they take the whole projection as one, and not each head alone
  bool norms_values = false;      // each head, with no weight
  // The query projection gives each head a gate after its query. Its sigmoid multiplies the head's output.
  bool is_gated = false;
  bool values_are_keys = false;  // there is no value projection: the key projection's result stands in
  // An earlier layer whose finished keys and values this one takes, having only a query projection.
  std::optional<size_t> keys_from;
  std::string_view sinks;  // a logit for each head, which only takes weight from the others; empty for none

  int64_t heads = 0;
  int64_t key_heads = 0;
  int64_t head_size = 0;
  int64_t window = 0;       // a query sees this many tokens, its own included; 0 for all
  bool is_two_way = false;  // whether an image's tokens all see each other
  // An index into ModelSpec::ropes. None for no RoPE, which rules out norms of each head.
  std::optional<size_t> rope = 0;
  float scale = 0;    // of the scores
  float softcap = 0;  // likewise; 0 for none

  int64_t query_width() const { return heads * head_size; }
  int64_t key_width() const { return key_heads * head_size; }
  int64_t own_key_width() const { return keys_from ? 0 : key_width(); }

  void list_parameters(ParameterLister& list) const;
  // Each part gets the same number of heads. With fewer key heads than parts, neighbouring parts repeat one,
  // which a norm over all the heads would count twice.
  bool can_split(int parts) const {
    return heads % parts == 0 && (key_heads % parts == 0 || (parts % key_heads == 0 && !norms_span_heads));
  }
  void keep_part(int part, int parts);
  Backward forward(const LayerView& layer, const Tensor& x, const Tensor& y) const;
  CacheSpec cache() const { return {own_key_width(), window}; }
};

}  // namespace burnish
