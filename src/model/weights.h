#pragma once

#include <functional>
#include <map>
#include <memory>
#include <vector>

#include "device/device.h"
#include "model/checkpoint.h"
#include "model/rope_table.h"
#include "model/shards.h"
#include "model/split.h"

namespace burnish {

class Vision;

// This rank's part of one Linear. The three vectors have an element for each cut.
struct LinearWeights {
  size_t index = 0;  // among all the model's Linears
  Axis split_axis = Axis::kNone;
  std::vector<MatrixCut> cuts;
  std::vector<Matrix> matrices;
  std::vector<Tensor> biases;  // absent where there is none to add
  std::vector<float> bounds;   // if it is clipped: the lowest and the highest input, and then output
};

// This rank's part of a Linear that each expert has: a stack for each section.
struct ExpertWeights {
  size_t index = 0;  // among all the model's Linears
  std::vector<MatrixCut> cuts;
  std::vector<MatrixStack> stacks;
  Tensor biases;  // [experts, outputs]; absent where there are none to add
};

// By their names within the layer. A Linear goes by that of its first projection.
struct LayerWeights {
  std::map<std::string_view, LinearWeights> linears;
  std::map<std::string_view, ExpertWeights> experts;
  std::map<std::string_view, Tensor> vectors;  // norms too. One of [size, 1, taps] is held as [taps, size]
  float scalar = 1;
};

// Some rows of the embedding or of the head: all of them, unless the weights are sharded.
struct VocabularySlice {
  int64_t first = 0;
  Matrix matrix;
};

struct WeightSource {
  const Checkpoint* checkpoint = nullptr;  // a dry run can do without
  bool quantize = false;                   // the layers' matrices, to NF4
  std::function<void(double)> progress;    // the share loaded; may be empty, and may throw to cancel
  Ranks ranks;
  int threads = 1;           // that quantize experts
  bool has_matrices = true;  // full tuning has its own copy of each, and needs only their places
};

// The frozen model, in device memory; or as much of it as falls to one rank.
class Weights {
 public:
  // A dry run only takes the room for them, and reads none of the checkpoint's data.
  Weights(Device& device, const ModelSpec& whole, const WeightSource& source);

  Ranks ranks;
  ModelSpec spec;  // of the part that this rank computes
  Tensor final_norm;
  Tensor ones;  // as wide as the widest norm, for one that has no weight
  std::vector<RopeTable> ropes;
  Vision* vision = nullptr;  // lent by the owner, once a job has images

  WeightShards& shards() const { return *shards_; }
  // Its matrices are there only while a walk is at that layer: see Model::acquire.
  const LayerWeights& layer(size_t index) const { return layers_[index]; }

  // `table` is Walk::kEmbedding or Walk::kHead.
  void for_each_slice(Walk table, const std::function<void(const VocabularySlice&)>& visit) const;
  // The tokens' rows of the table of per-layer inputs, read from the checkpoint. Absent if there is no table.
  Tensor look_up(Device& device, const Tensor& tokens) const;

 private:
  std::vector<LayerWeights> layers_;     // bundle i is layer i
  std::vector<VocabularySlice> slices_;  // the bundles after the layers'
  std::unique_ptr<WeightShards> shards_;
  std::optional<StoredTensor> input_table_;
};

}  // namespace burnish
