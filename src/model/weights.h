#pragma once

#include <array>
#include <functional>
#include <memory>
#include <vector>

#include "base/log.h"
#include "model/checkpoint.h"
#include "model/shards.h"
#include "model/split.h"

namespace burnish {

// This rank's part of one Site, with an element for each cut. A bias is absent where the model has none.
struct LinearWeights {
  std::vector<MatrixCut> cuts;
  std::vector<Matrix> matrices;
  std::vector<Tensor> biases;
};

struct LayerWeights {
  std::array<LinearWeights, kSites.size()> linears;
  Tensor attention_norm;
  Tensor mlp_norm;
  Tensor query_norm;  // with head_norms
  Tensor key_norm;
  Tensor attention_branch_norm;  // with branch_norms
  Tensor mlp_branch_norm;
};

// Some rows of the embedding or of the head: all of them, unless the weights are sharded.
struct VocabularySlice {
  int64_t first = 0;
  Matrix matrix;
};

struct WeightSource {
  const Checkpoint* checkpoint = nullptr;  // a dry run can do without
  bool quantize = false;                   // the layers' matrices, to NF4
  Log log;
  std::function<void(double)> progress;  // the share loaded; may be empty, and may throw to cancel
  Ranks ranks;
};

// The frozen model, in device memory; or as much of it as falls to one rank.
class Weights {
 public:
  // In a dry run this checks the checkpoint's names, types and shapes, and reads none of its data.
  Weights(Device& device, const ModelSpec& whole, const WeightSource& source);

  Ranks ranks;
  ModelSpec spec;  // of the part that this rank computes
  Tensor final_norm;
  std::vector<Tensor> rope_frequencies;  // for each RopeSpec, as op::RotaryAngles takes them

  // A forward or a backward walk acquires every layer in turn. Each is valid until the next.
  void begin(Walk walk) const { shards_->begin(walk); }
  const LayerWeights& acquire(size_t layer) const;

  // `table` is Walk::kEmbedding or Walk::kHead.
  void for_each_slice(Walk table, const std::function<void(const VocabularySlice&)>& visit) const;
  // One token's row of a table, with no walk. Every rank must ask for the same.
  std::vector<float> read_row(Device& device, Walk table, TokenId token) const;

 private:
  void place(size_t bundle, std::span<Matrix> matrices, const MatrixCut& first_cut);

  std::vector<LayerWeights> layers_;     // these are the first bundles,
  std::vector<VocabularySlice> slices_;  // and these the rest
  std::unique_ptr<WeightShards> shards_;
};

}  // namespace burnish
