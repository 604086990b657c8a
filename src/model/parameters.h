#pragma once

// The one list of a model's tensors. Loading, LoRA, tensor parallelism, counting, the fingerprint and the
// exports all walk it, so a block names each of its tensors once.

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "formats/nf4.h"
#include "formats/safetensors.h"

namespace burnish {

struct ModelSpec;

// The axis along which tensor parallelism splits a matrix of [outputs, inputs].
enum class Axis { kNone, kOutputs, kInputs };

// A stretch of a tensor along its split axis that has one purpose. Most tensors are one section; a fused
// qkv_proj has three. Tensor parallelism splits each section separately.
struct Section {
  std::string_view gguf_name;   // llama.cpp's usual name for it: "attn_q"
  std::string_view llama_name;  // of a projection, which model.lora_targets takes in any family: "q_proj"
  int64_t size = 0;
  int64_t grain = 0;          // it is split only at multiples of this, such as a head's size; 0 for anywhere
  int64_t heads_per_key = 1;  // in a delta net, this many neighbouring grains share a key head
  std::string_view alternates_with;  // llama.cpp's name for every second output, where those are an MLP's ups
};

// How a checkpoint holds a stack of experts' matrices.
enum class ExpertLayout {
  kStacked,     // one tensor of [experts, outputs, inputs]
  kTransposed,  // one of [experts, inputs, outputs]
  kApart,       // a matrix for each expert and section: "mlp.experts.7.up_proj.weight"
  kMxfp4,       // NAME_blocks and NAME_scales
};

// Indices of what comes in pairs, for the embedding and the head.
inline constexpr size_t kEmbeddingTable = 0;
inline constexpr size_t kHeadTable = 1;

struct Parameter {
  enum class Role {
    kEmbedding,
    kHead,
    kProjection,
    kBias,
    kExperts,       // a stack of projections, [experts, outputs, inputs] whatever its layout
    kExpertBiases,  // [experts, outputs]
    kNorm,
    kVector,      // any other small tensor, such as a convolution's
    kScalar,      // a layer's
    kInputTable,  // only looked up, and so left on disk
    kIdle,        // see is_idle_tensor; only exports list these
  };

  Role role = Role::kProjection;
  std::string name;  // "model.layers.0.mlp.up_proj.weight"
  Shape shape;
  std::string stored_name = name;  // differs only where a tied embedding is stored under the head's name
  std::string module;              // "layers.0.mlp.up_proj"
  std::string_view local_name;     // "mlp.up_proj"
  int64_t layer = -1;              // -1 outside the layers
  std::vector<Section> sections;
  Axis split_axis = Axis::kNone;
  bool may_quantize = false;
  bool nests_scales = true;  // if it is quantized here
  bool may_adapt = false;
  bool is_router = false;  // it stays frozen unless it is asked for by name
  bool is_bare = false;    // Transformers has no Linear module for it, so PEFT names it in target_parameters
  bool is_of_tower = false;  // see list_tower_parameters
  bool is_buffer = false;    // Transformers does not count it as a parameter
  float offset = 0;          // the model computes with the stored values plus this
  float factor = 1;          // and then times this

  // Projections that share an input run as one Linear. These two place a projection, or its bias.
  size_t linear = 0;      // among all the model's Linears
  size_t projection = 0;  // among that Linear's projections

  // How the checkpoint stores it; or without a checkpoint, how the config says that it does.
  DType stored_type = DType::kBf16;
  std::optional<Nf4Blocks> stored_blocks;  // if that is in NF4

  ExpertLayout stored_layout = ExpertLayout::kStacked;
  std::vector<std::string_view> names_apart;  // of a stack's sections, if its family may store them so

  // The layer whose weights it is held with. What the decoder uses before its layers is held with the first.
  size_t home() const { return layer < 0 ? 0 : layer; }
  int64_t size() const { return count_elements(shape); }
  bool is_table() const { return role == Role::kEmbedding || role == Role::kHead; }
  size_t table_index() const { return role == Role::kHead ? kHeadTable : kEmbeddingTable; }
  bool is_stack() const { return role == Role::kExperts; }
  // Whether `module` is the tensor's own name, so that PEFT wraps the module above it.
  bool is_held_by_parent() const { return is_bare && !is_router; }
  // Of a projection, or of each one in a stack. A vector's first axis counts as its outputs.
  int64_t experts() const { return role == Role::kExperts || role == Role::kExpertBiases ? shape[0] : 1; }
  int64_t outputs() const { return shape[role == Role::kExperts || role == Role::kExpertBiases ? 1 : 0]; }
  int64_t inputs() const { return size() / experts() / outputs(); }
  // Its blocks if the model computes with it in NF4: as it is stored, or because `quantize` asks for that.
  std::optional<Nf4Blocks> blocks_in_use(const ModelSpec& spec, bool quantize) const;
};

using ParameterTable = std::vector<Parameter>;

// In the order in which the model uses them: the embedding, the layers, the final norm, and the head unless
// it is tied. Checkpoint::parameters() is the same table, with one checkpoint's own names and types.
ParameterTable list_parameters(const ModelSpec& spec);

// The embedding and the head, whether or not the model ties them.
std::array<Parameter, 2> list_tables(const ModelSpec& spec);

// What a block declares its tensors to. Names are relative to the layer, and must be string literals.
struct ParameterLister {
  // An empty name declares nothing. LayerNorm has a `bias`, which is that tensor's own name.
  void add_norm(std::string_view name, std::string_view gguf_name, int64_t size, std::string_view bias = {});
  // Declares one Linear: a projection for each section, or with a single name, one fused projection for all.
  // The axis that is not split has the model's hidden size.
  void add_linear(const std::vector<std::string_view>& names, const std::vector<Section>& sections,
                  Axis split_axis, bool has_bias);
  // The same, with each projection's own sections.
  void add_projections(const std::vector<std::string_view>& names,
                       const std::vector<std::vector<Section>>& sections, Axis split_axis, bool has_bias);
  // A Linear of one projection, of any shape.
  Parameter& add_matrix(std::string_view name, std::string_view gguf_name, Shape shape, bool has_bias);
  // Declares a Linear of each expert's. A stack's `name` is that of its tensor.
  Parameter& add_experts(std::string_view name, int64_t experts, std::vector<Section> sections,
                         Axis split_axis);
  // Here `name` is the tensor's own, with any ".weight". Only its first axis can be split.
  Parameter& add_vector(std::string_view name, Shape shape, std::vector<Section> sections, Axis split_axis);
  Parameter& add(Parameter::Role role, std::string_view name, Shape shape, std::vector<Section> sections);

  const ModelSpec& spec;
  int64_t layer = -1;
  size_t linears = 0;
  ParameterTable table;
  std::string scope;  // what comes before the names: "layers.3."
  // Each projection is then a Linear of its own, and is followed by the bounds of its input and its output.
  bool clips = false;
};

}  // namespace burnish
