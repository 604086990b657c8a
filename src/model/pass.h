#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "device/batch.h"
#include "device/device.h"
#include "model/adapter/adapter.h"
#include "model/weights.h"

namespace burnish {

struct Teaching;

// The same weights with no adapter are the base model.
struct Model {
  const ModelSpec& spec;  // the weights' own
  const Weights& weights;
  const Adapter* adapter = nullptr;  // whole on every rank, unless it is full tuning's under fsdp
  const Teaching* teaching = nullptr;

  // What training changes.
  const ParameterSet& trained() const { return adapter->parameter_set(); }
  // LoRA's pairs, which a pass rounds to operands. Whatever else is trained, it takes in fp32.
  Tensor pair_parameters() const { return adapter != nullptr ? adapter->pair_parameters() : Tensor{}; }
  // The tokens' rows of the table of per-layer inputs. Absent if there is no table.
  Tensor look_up_inputs(Device& device, const Tensor& tokens) const;
  TableAdapter table(size_t which) const {
    return adapter != nullptr ? adapter->tables()[which] : TableAdapter();
  }
  const Ranks& ranks() const { return weights.ranks; }
  DeviceBatch upload(Device& device, const Batch& batch) const;

  // Of the matrices that it computes with. A walk over the layers acquires each in turn, until the next.
  WeightShards& shards() const;
  const LayerWeights& acquire(size_t layer) const;
  // Returns once every shard has been through its own rows, and meanwhile serves those that have not. That
  // must happen between the walks of two adapters, since each may have shards of its own.
  void finish_walks() const { shards().begin(Walk::kNone); }
  // After that, gathers a result from each data-parallel rank, in order.
  std::vector<Json> pool(const Json& own) const;
};

// See op::DivergenceInputs.
struct DivergenceOptions {
  float beta = 0;
  float temperature = 1;
};

// With this, a target's score is minus the divergence from a teacher's distribution, in place of its token's
// log-probability.
struct Teaching {
  Model teacher;  // whole, on every rank
  DivergenceOptions divergence;
};

// What one layer keeps while decoding, if anything: keys and values, or states. A row is a slot.
struct LayerCache {
  Tensor keys;
  Tensor values;
  size_t pool = 0;  // which of the batch's places are this layer's
  Tensor states;    // fp32
};

// What training asks of the routers.
struct RouterTally {
  // [layers, 2 * experts]. The forward pass adds how often each expert is chosen, and then its probabilities.
  Tensor sums;
  Tensor token_counts;  // [rows, 1]: how many sequences hold each of the batch's rows
  Tensor balance;       // with a balancing loss: see op::RouteBackward. It is needed by the backward pass
};

// The rows of a batch that have one adapter, where other rows have others.
struct AdapterRows {
  const Adapter* adapter = nullptr;  // with only pairs
  Extent rows;
  Extent targets;
};

// One batch's trip through the model.
struct Pass {
  Device& device;
  Model model;
  DeviceBatch batch;
  std::span<const LayerCache> cache;           // in generation
  const RoundedParameters* rounded = nullptr;  // if null, the pass rounds the adapter for itself
  std::span<const AdapterRows> mixed;          // in generation, in place of the model's adapter
  bool knows_row_norms = false;   // DoRA's: an earlier pass has found them, and the adapter is still the same
  std::optional<Random> dropout;  // in training
  float noise_alpha = 0;          // NEFTune's, which takes its numbers from that too
  Gradient gradient;              // in training
  float temperature = 1;          // of the targets' log-probabilities
  bool has_fp32_logits = false;   // as decoding has. Else they are operands, as in training
  int64_t mlp_tile = 0;  // if not 0, a feed-forward takes this many rows at a time, and saves only its input
  Tensor spill;          // on the host; with Keep::kLayerInputs, where they wait for the backward pass
  RouterTally routers;   // optional
  std::function<void(size_t layer, const Tensor& output)> probe;  // optional
  // The tokens' rows of the table of per-layer inputs, if the model has one. They come from disk, which a
  // replayed pass could not do, so they are fetched here.
  Tensor table_rows = model.look_up_inputs(device, batch.tokens);

  // Adds scale * a^T b to the gradient of `parameters`, if they are trained.
  void add_gradient(const Tensor& parameters, const Tensor& a, const Tensor& b, float scale = 1) const {
    if (const Tensor sums = gradient.of(parameters))
      device.run(op::Product{.a = a, .transpose_a = true, .b = b, .scale = scale, .addend = sums, .y = sums});
  }
};

// A norm's weight or another small parameter, as a pass computes with it: the adapter's, or else the base's.
class VectorView {
 public:
  VectorView() = default;
  // It may take room from the current arena scope. `base` is absent if there is no such parameter.
  VectorView(const Pass& pass, size_t layer, std::string_view name, const Tensor& base);

  explicit operator bool() const { return values.address != 0; }
  bool is_trained() const { return gradient.address != 0; }

  // These two add to the gradient, if it is trained. First, the sum of the rows of a * b.
  void add_sum(const Tensor& a, const Tensor& b = {}) const;
  // Then, for the few that are so small that the host works them out.
  void add_from_host(const std::vector<float>& terms) const;

  // As op::NormBackward with this weight, whose gradient it adds to first.
  void norm_backward(const Tensor& x, float epsilon, const Tensor& dy, const Tensor& addend, const Tensor& dx,
                     const Tensor& y = {}) const;

  Tensor values;
  Tensor gradient;  // absent unless the pass trains it
  Tensor bias;      // of a LayerNorm, which is always frozen

 private:
  void add_norm_gradient(const Tensor& x, float epsilon, const Tensor& dy) const;

  const Pass* pass_ = nullptr;
  float factor_ = 1;  // see Parameter
};

// The finished keys and values of a layer that lends them. Absent while decoding, where its cache serves.
struct LentKeys {
  Tensor keys;
  Tensor values;
  Tensor gradient;  // fp32, of both side by side: the sum over the layers that borrow them
};

// What layers have in common besides the residual stream. It lasts for the whole pass.
struct LayerLinks {
  std::vector<RopeAngles> angles;  // for each RopeSpec
  std::vector<LentKeys> lent;      // for each layer
  Tensor inputs;                   // see InputTableSpec
  Tensor d_inputs;                 // absent unless what makes them is trained
};

// What a forward pass leaves in memory for the backward pass.
enum class Keep {
  kNothing,
  kLayerInputs,  // gradient checkpointing: each layer's forward runs again before its backward
  kEverything,
};

// One layer's share of the adapter as operands, in the current arena scope.
RoundedParameters round_layer(const Pass& pass, const LayerWeights& layer);

// What a block sees of the pass and of the layer that it is in.
struct LayerView {
  const Pass& pass;
  size_t index;
  const LayerWeights& weights;
  RoundedParameters rounded;  // at least the layer's
  const LayerLinks& links;
  Tensor origins;         // a RowOrigin for each row that the block is given; dropout is keyed by it
  Tensor rows;            // which of the batch's those are; absent for all
  int64_t first_row = 0;  // of a tile, among the rows that the whole block is given

  LayerView with_rows(const Tensor& their_origins, const Tensor& their_rows) const {
    return {pass, index, weights, rounded, links, their_origins, their_rows};
  }
  LayerView tile(int64_t first, int64_t count) const {
    return {pass, index, weights, rounded, links, origins.slice_rows(first, count), {}, first};
  }
  // Absent for an empty name.
  VectorView vector(std::string_view name) const {
    return name.empty() ? VectorView() : VectorView(pass, index, name, weights.vectors.at(name));
  }
  VectorView norm(std::string_view name, std::string_view bias) const {
    VectorView view = vector(name);
    view.bias = vector(bias).values;
    return view;
  }
  // Absent unless the pass decodes.
  Tensor states() const { return pass.cache.empty() ? Tensor{} : pass.cache[index].states; }
};

}  // namespace burnish
