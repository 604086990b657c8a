#pragma once

#include "image/processor.h"
#include "model/json_fields.h"
#include "model/spec.h"

namespace burnish {

// A tile is cut into squares of pixels, and one product takes each to the tower's width.
struct PatchSpec {
  int32_t size = 0;
  std::string_view projection;
  bool is_convolution =
      true;            // with a bias, and its inputs by channel first. Else by row first, with no bias
  int32_t frames = 0;  // a convolution over time too sees the image this many times
  float gain = 1;      // the processor's values are multiplied by it, and then shifted
  float shift = 0;

  int64_t values() const { return Pixels::kChannels * std::max(1, frames) * size * size; }
};

// A table of what is added to a patch for its place.
struct PositionSpec {
  enum class Kind {
    kNearest,       // [side * side, width], stretched over the tile
    kInterpolated,  // the same, bilinear between its corners
    kByAxis,        // [2, side, width]: a row for the patch's column, and one for its row
  };
  std::string_view table;  // the tensor's own name
  Kind kind = Kind::kNearest;
  int64_t side = 0;
};

// From the patches of each token to its embedding, by these steps in turn. An empty name leaves a step out.
struct ProjectorSpec {
  std::string scope;            // comes before the names
  std::string_view patch_norm;  // LayerNorm
  std::string_view patch_norm_bias;
  bool averages = false;  // a token's patches. Else they are put side by side
  float gain = 1;         // of the average
  std::string_view mean;  // subtracted
  std::string_view scale;
  std::string_view norm;
  std::string_view norm_bias;
  float norm_offset = 0;
  bool has_plain_norm = false;  // with no weight
  std::string_view
      hidden_layer;  // a square projection, and exact GELU. With one, both projections have a bias
  std::string_view projection;
  bool is_transposed = false;  // that is a tensor's own name, stored as [inputs, outputs]
  size_t after_layer = 0;      // of the tower
};

// What llama.cpp's mmproj file says of a tower beyond its sizes.
struct GgufProjector {
  std::string_view type;
  std::map<std::string_view, std::string> names;  // of the tensors outside the layers, by their local names
  enum class InOllama { kSees, kReadsText, kFails } in_ollama = InOllama::kReadsText;
  std::optional<GgufArchitecture> decoder;  // if images need another than text does
};

// A vision tower: patches, layers of the decoder's own blocks with two-way attention, and projectors.
struct VisionSpec {
  using Spelling = std::function<std::string(TokenId)>;

  PatchSpec patches;
  PositionSpec positions;
  ModelSpec blocks;         // only its width, layers, ropes and norms count
  std::string layer_scope;  // "vision_model.encoder.layers."
  bool clips = false;       // see ParameterLister
  int32_t merge = 0;        // a token stands for merge x merge patches
  // The first gives the embeddings. The output of the next is added after the decoder's first layer, and so
  // on.
  std::vector<ProjectorSpec> projectors;
  TokenId filler = 0;  // that the rows of images look up in the decoder's tables

  ImageProcessor processor;  // as the family was published, without its tokens' texts
  std::function<void(ImageProcessor&, const Spelling&)> spell_tokens;
  GgufProjector gguf;

  // Its weights are held in stages: the layers, the patches, and the projectors.
  size_t patch_stage() const { return blocks.layers.size(); }
  size_t projector_stage(size_t projector) const { return patch_stage() + 1 + projector; }
};

// The tower's tensors, whose `layer` is their stage, and whose Linears are counted on from the decoder's. A
// module is named as from "model.". Empty without a tower.
ParameterTable list_tower_parameters(const ModelSpec& model);

// Versions of Transformers differ in what comes before a tower's modules. This is the name without that.
std::string tower_name(std::string_view stored_name);

// `config` is that of the model's image processor, and may be empty.
ImageProcessor read_image_processor(const VisionSpec& vision, const JsonFields& config);

}  // namespace burnish
