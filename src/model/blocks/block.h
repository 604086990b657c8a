#pragma once

// A block is one branch of a layer: a mixer, which moves information between tokens, or a feed-forward, which
// takes each token alone. It is a plain struct of its widths and its tensors' names, with these members:
//
//   list_parameters(list)   declares its tensors
//   can_split(parts)        says whether tensor parallelism can divide it into that many parts
//   keep_part(part, parts)  narrows it to the widths that one of those parts computes
//   forward(layer, x, y)    computes y = x + block(x), for fp32 [rows, hidden], and returns its Backward
//   cache()                 mixers only: what it keeps of earlier tokens while decoding
//
// To make a new block available, add it to the variant `mixer` or `feed_forward` in LayerSpec.

#include <functional>

#include "base/tensor.h"
#include "model/parameters.h"

namespace burnish {

struct LayerView;

// A block's backward pass, which holds the tensors that its forward pass saved. Those stay in the arena scope
// of the forward's caller, and the backward pass may overwrite them. `dx` is either `dy` itself, which is
// then turned into the gradient of x, or absent if that gradient is not needed.
using Backward = std::function<void(const Tensor& dy, const Tensor& dx)>;

// The two ends of a block: y = x + output_projection(f(input_projections(input_norm(x)))), where f is the
// block's own work. The names are those of the checkpoint's modules within a layer.
struct BranchSpec {
  std::string_view input_norm;                      // empty for none
  std::vector<std::string_view> input_projections;  // a single name if the checkpoint fuses them
  std::string_view output_projection;
  std::string_view output_norm;  // applied before x is added; empty for none
  bool input_bias = false;
  bool output_bias = false;
  float output_scale = 1;            // multiplies the branch before x is added; only without an output norm
  std::string_view input_norm_bias;  // with one, the input norm is LayerNorm
};

// What a mixer keeps of a sequence: keys and values for each past token, or one state of a fixed size.
struct CacheSpec {
  int64_t key_width = 0;   // of a token's keys, and of its values
  int64_t window = 0;      // the number of tokens that are still needed; 0 for all
  int64_t state_size = 0;  // in floats
};

}  // namespace burnish
