#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "base/message.h"
#include "base/token.h"
#include "device/batch.h"
#include "formats/gguf.h"
#include "formats/nf4.h"
#include "model/blocks/attention.h"
#include "model/blocks/delta_net.h"
#include "model/blocks/experts.h"
#include "model/blocks/layer_input.h"
#include "model/blocks/mlp.h"
#include "model/blocks/short_convolution.h"

namespace burnish {

struct VisionSpec;

struct RopeSpec {
  std::vector<double> frequencies;       // radians a position, for each rotated pair
  std::vector<double> long_frequencies;  // for sequences longer than `long_after`
  int32_t long_after = INT32_MAX;
  float scale = 1;  // of the cosines and sines
  // Queries alone are also multiplied by 1 + query_growth * ln(1 + floor(position / growth_period)).
  float query_growth = 0;
  int32_t growth_period = 1;
  std::vector<PositionAxis> axes;  // of each frequency; empty where a position has only one
  int64_t parts = 1;  // of a head, each of which is rotated on its own by its share of the frequencies

  // Where the frequencies came from, for formats that store the recipe.
  struct Yarn {
    double factor = 1;
    int64_t original_context = 0;
    bool rounds_ramp = true;  // to whole pairs, at both ends
  };
  double theta = 0;
  std::optional<Yarn> yarn;  // only with YaRN's usual betas
};

// A layer is a few blocks in turn, each of which adds to the residual stream. See model/blocks/block.h.
struct LayerSpec {
  std::variant<AttentionSpec, ShortConvolutionSpec, DeltaNetSpec> mixer;
  std::variant<MlpSpec, ExpertsSpec> feed_forward;
  std::optional<LayerInputSpec> input;
  std::string_view scalar;  // a stored factor of the whole stream, after the blocks; empty for none

  void for_each_block(const auto& visit) const {
    std::visit(visit, mixer);
    std::visit(visit, feed_forward);
    if (input) visit(*input);
  }
  CacheSpec cache() const {
    return std::visit([](const auto& chosen) { return chosen.cache(); }, mixer);
  }
};

// What the config says of the weights, for planning when they are not at hand.
struct StorageSpec {
  DType type = DType::kBf16;
  std::optional<Nf4Blocks> nf4;
  bool experts_in_mxfp4 = false;
  Shape fp8_block;  // of the weights that share a scale, if they are in FP8 and the config says
  std::vector<std::string> unquantized_modules;
};

// What the graph that llama.cpp has for a family computes, and what it calls the tensors.
struct GgufArchitecture {
  std::string_view name;
  // Names in place of a Section's usual one. Neighbours that get the same name become one fused tensor.
  std::map<std::string_view, std::string_view> renamed;
  op::Activation activation = op::Activation::kSilu;
  bool interleaved_rope = false;    // it rotates neighbouring elements, not a head's two halves
  bool rope_divisors = false;       // it reads a divisor for each frequency, or two for LongRoPE
  bool single_rope_table = false;   // and has a tensor for the case of one
  bool output_bias = false;         // it can add a bias to attention's output projection
  bool own_head = true;             // it can read a head that is not tied to the embedding
  bool tied_head = true;            // it can do without one
  bool square_attention = false;    // heads * head_size must be the hidden size
  bool always_caps = false;         // soft-caps cannot be switched off
  bool lists_layers = false;        // it is told each layer's kind, and the sliding ones' head size
  bool plain_sliding_rope = false;  // its sliding layers ignore all scaling, and take the full layers' theta
  bool smooth_yarn = false;         // its YaRN stands in for one whose ramp's ends are not rounded
  bool has_leading_dense_layers = false;  // it is told their number, and the rest have experts
  bool counts_no_heads = false;           // it knows a layer without attention by its having no key heads
  int64_t window_period = 0;  // by default all but the last of this many layers slide; 0 if none ever does
  std::optional<double> score_divisor;  // what it divides attention's scores by, if not by sqrt(head_size)
  std::function<void(GgufMetadata&)> add_own_keys;  // those that only this architecture has; may be empty
  std::string_view misfit;  // what else of this model it cannot compute, if anything: "conv_bias"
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
  bool ties_if_headless = false;  // the config leaves it open, so a checkpoint with no head is tied
  std::optional<InputTableSpec> input_table;

  std::shared_ptr<const VisionSpec> vision;  // null unless it takes images
  std::string why_blind =
      phrase("this model takes no images. Use one that does, such as @model=smolvlm_256m");
  std::string_view final_norm = "norm";
  // Modules that a checkpoint may hold, though nothing computes with them: "layers.20.self_attn.k_proj".
  std::vector<std::string> idle_modules;
  std::string module_prefix = "model.";  // of the decoder's modules, as Transformers and PEFT name them
  // PEFT takes the names of a dense MLP's projections for the experts' stacks, and `gate` for the router.
  bool peft_renames_targets = false;
  std::vector<TokenId> stop_tokens;
  std::optional<int64_t> stored_vocabulary;  // the config's, once the tables have been resized
  bool nests_scales = true;  // of what is quantized to NF4 on loading: bitsandbytes' double quantization
  StorageSpec storage;
  GgufArchitecture gguf;

  // Of a layer whose mixer it is.
  const AttentionSpec& attention(size_t layer = 0) const {
    return std::get<AttentionSpec>(layers[layer].mixer);
  }
  // Those of the layers' mixers that are of one kind.
  template <typename Mixer>
  std::vector<Mixer> mixers() const {
    std::vector<Mixer> found;
    for (const LayerSpec& layer : layers) {
      if (const Mixer* mixer = std::get_if<Mixer>(&layer.mixer)) found.push_back(*mixer);
    }
    return found;
  }
  // A layer's dense MLP, which may run beside experts. Null if it has none.
  const MlpSpec* mlp(size_t layer = 0) const {
    const ExpertsSpec* routed = std::get_if<ExpertsSpec>(&layers[layer].feed_forward);
    if (routed == nullptr) return &std::get<MlpSpec>(layers[layer].feed_forward);
    return routed->shared ? &*routed->shared : nullptr;
  }
  // Those of any layer that has them, since they are all alike. Null in a dense model.
  const ExpertsSpec* experts() const {
    for (const LayerSpec& layer : layers) {
      if (const ExpertsSpec* routed = std::get_if<ExpertsSpec>(&layer.feed_forward)) return routed;
    }
    return nullptr;
  }
  // To so many rows of the embedding and the head.
  void resize_tables(int64_t rows);
  int64_t parameters() const;
};

}  // namespace burnish
