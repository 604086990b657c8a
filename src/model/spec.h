#pragma once

#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "base/token.h"
#include "formats/gguf.h"
#include "formats/nf4.h"
#include "model/blocks/attention.h"
#include "model/blocks/mlp.h"

namespace burnish {

struct RopeSpec {
  std::vector<double> frequencies;       // radians a position, for each rotated pair
  std::vector<double> long_frequencies;  // for sequences longer than `long_after`
  int32_t long_after = INT32_MAX;
  float scale = 1;  // of the cosines and sines

  // Where the frequencies came from, for formats that store the recipe.
  struct Yarn {
    double factor = 1;
    int64_t original_context = 0;
  };
  double theta = 0;
  std::optional<Yarn> yarn;  // only with YaRN's usual ramp
};

// A layer is two blocks, each of which adds to the residual stream. model/blocks/block.h says what a block
// is.
struct LayerSpec {
  std::variant<AttentionSpec> mixer;
  std::variant<MlpSpec> feed_forward;

  void for_each_block(const auto& visit) const {
    std::visit(visit, mixer);
    std::visit(visit, feed_forward);
  }
};

// What the config says of the weights, for planning when they are not at hand.
struct StorageSpec {
  DType type = DType::kBf16;
  std::optional<Nf4Blocks> nf4;
  std::vector<std::string> unquantized_modules;
};

// What the graph that llama.cpp has for a family computes, and what it calls the tensors.
struct GgufArchitecture {
  std::string_view name;
  // Names in place of a Section's usual one. Neighbours that get the same name become one fused tensor.
  std::map<std::string_view, std::string_view> renamed;
  op::Activation activation = op::Activation::kSilu;
  bool interleaved_rope = false;   // it rotates neighbouring elements, not a head's two halves
  bool rope_divisors = false;      // it reads a divisor for each frequency, or two for LongRoPE
  bool single_rope_table = false;  // and has a tensor for the case of one
  bool output_bias = false;        // it can add a bias to attention's output projection
  bool own_head = true;            // it can read a head that is not tied to the embedding
  bool square_attention = false;   // heads * head_size must be the hidden size
  bool always_caps = false;        // soft-caps cannot be switched off
  int64_t window_period = 0;  // by default all but the last of this many layers slide; 0 if none ever does
  std::optional<double> score_divisor;  // what it divides attention's scores by, if not by sqrt(head_size)
  std::function<void(GgufMetadata&)> add_own_keys;  // those that only this architecture has; may be empty
};

// All that differs between families. A reader in model/families/ fills it, and no other code branches on a
// family's name.
struct ModelSpec {
  std::string family;  // the config's model_type
  int64_t vocabulary = 0;
  int64_t hidden = 0;
  int64_t context_length = 0;
  std::vector<LayerSpec> layers;
  std::vector<RopeSpec> ropes;

  float norm_epsilon = 0;
  float norm_offset = 0;  // added to every norm's stored weights
  float embedding_scale = 1;
  float logit_scale = 1;  // multiplies the logits, before the cap
  float logit_softcap = 0;
  bool tied_head = false;

  std::string module_prefix = "model.";  // of the decoder's modules, as Transformers and PEFT name them
  std::vector<TokenId> stop_tokens;
  StorageSpec storage;
  GgufArchitecture gguf;

  const AttentionSpec& attention(size_t layer = 0) const {
    return std::get<AttentionSpec>(layers[layer].mixer);
  }
  const MlpSpec& mlp(size_t layer = 0) const { return std::get<MlpSpec>(layers[layer].feed_forward); }
  int64_t parameters() const;
};

}  // namespace burnish
