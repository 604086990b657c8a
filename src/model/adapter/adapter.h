#pragma once

#include <algorithm>

#include "base/random.h"
#include "model/adapter/adapter_spec.h"
#include "model/adapter/parameter_set.h"
#include "model/checkpoint.h"

namespace burnish {

// LoRA for one projection: y += scale * (x down^T) up. `down` is PEFT's A and `up` is its B transposed, so
// that both are [rank, width] and the same two kernels serve each. A stack has those rows for one
// expert after another.
struct LoraPair {
  std::string module;
  size_t projection = 0;  // among its Linear's
  Tensor down;            // [experts * rank, inputs]
  Tensor up;              // [experts * rank, outputs]
  float scale = 1;
  int64_t experts = 1;

  // Only in DoRA, and each [1, outputs]. An output is scaled by its magnitude over the norm of its row of
  // W + scale * up^T down.
  Tensor magnitudes;
  Tensor base_squares;  // the squared norms of W's rows
  Tensor squares;       // and of the sum's, as a pass last found them

  int64_t rank() const { return down.rows / experts; }
};

struct LinearAdapter {
  std::vector<LoraPair> pairs;
  Tensor downs;  // every pair's, stacked, so that one product serves them all
  bool is_of_tower = false;
};

// The projections of a Linear, stacked, in place of the base's. Experts come one after another.
struct WholeMatrices {
  Tensor weight;  // [experts * outputs, inputs]
  Tensor biases;  // [experts, outputs]; optional
};

// What changes the embedding or the head. Each part may be absent.
struct TableAdapter {
  Tensor values;  // [rows, hidden], in place of the base's rows
  Tensor tokens;  // [rows, 1]: which those are, unless they are all
  Tensor places;  // [vocabulary, 1]: the embedding's inverse of that, with -1 for the other tokens
  // LoRA adds scale * by_token by_hidden to the table.
  Tensor by_token;   // [vocabulary, rank]
  Tensor by_hidden;  // [rank, hidden]
  float scale = 1;

  explicit operator bool() const { return values || by_token; }
  bool is_whole() const { return values && !tokens; }
};

// A parameter that the adapter has in place of the base's. The values are in the checkpoint's order, but that
// a convolution's are [taps, channels].
struct WholeParameter {
  Parameter parameter;
  Tensor values;
  int64_t first = 0;  // its index in the ParameterSet

  bool has_taps() const { return parameter.role == Parameter::Role::kVector && parameter.inputs() > 1; }
};

// All that is trained, as the members of one ParameterSet.
class Adapter {
 public:
  // Under fsdp, full tuning's matrices and tables are sharded.
  Adapter(Device& device, const ModelSpec& model, const AdapterSpec& spec, const Ranks& ranks = {});

  // As PEFT does, so that the model starts unchanged: A uniform within 1 / sqrt(inputs) and B zero, but for
  // the embedding's LoRA, whose A is zero. All else starts as the base has it.
  void initialize(Device& device, Random random, const ModelSpec& model, const Checkpoint& base,
                  bool quantize) const;
  // DoRA needs this, or else `copy_from`, before any pass.
  void measure_base(Device& device, const ModelSpec& model, const Checkpoint& base, bool quantize) const;
  void copy_from(Device& device, const Adapter& other) const;

  const AdapterSpec& spec() const { return spec_; }
  void set_dropout(double probability) { spec_.dropout = probability; }
  const ParameterSet& parameter_set() const { return set_; }
  const Tensor& parameters() const { return set_.values(); }
  // Those of the projections' LoRA pairs, which come first. Absent if there are none.
  Tensor pair_parameters() const {
    return pair_size_ > 0 ? parameters().slice_columns(0, pair_size_) : Tensor{};
  }

  // Whether it is plain LoRA on projections that every token goes through, and nothing else.
  bool has_only_pairs() const;
  bool tunes_tower() const { return std::ranges::any_of(set_.groups(), &ParameterSet::Group::is_of_tower); }

  // By the index of each Linear that has an adapted projection.
  const std::map<size_t, LinearAdapter>& linears() const { return linears_; }
  const LinearAdapter* find(size_t linear) const { return find_in(linears_, linear); }
  const WholeMatrices* find_whole(size_t linear) const { return find_in(matrices_, linear); }
  // Any whole parameter that is no part of a Linear, by its home layer and local name.
  const WholeParameter* find_whole(size_t layer, std::string_view name) const {
    const size_t* index = find_in(by_name_, {layer, name});
    return index != nullptr ? &whole_[*index] : nullptr;
  }
  const std::vector<WholeParameter>& whole() const { return whole_; }
  // Both go by the checkpoint's order, a piece at a time. A convolution is one piece.
  void upload(Device& device, const WholeParameter& whole, int64_t first, std::span<const float> piece) const;
  void download(const Device& device, const WholeParameter& whole, const ByteSink& sink) const;
  const std::array<TableAdapter, 2>& tables() const { return tables_; }

 private:
  friend int64_t adapter_parameters(const ModelSpec& model, const AdapterSpec& spec);

  template <typename Key, typename Value>
  static const Value* find_in(const std::map<Key, Value>& map, const std::type_identity_t<Key>& key) {
    const auto found = map.find(key);
    return found != map.end() ? &found->second : nullptr;
  }

  Adapter(const ModelSpec& model, AdapterSpec spec, ParameterSet set);
  ParameterSet make_room(Device& device, const ModelSpec& model, const Ranks& ranks) const;
  void add_pairs(const ModelSpec& model);
  void add_matrices(const ParameterTable& whole);
  void add_whole(const Parameter& parameter, ParameterSet::Group group);
  void add_table(const ModelSpec& model, const Parameter& table);

  AdapterSpec spec_;
  ParameterSet set_;
  int64_t pair_size_ = 0;
  std::map<size_t, LinearAdapter> linears_;
  std::map<size_t, WholeMatrices> matrices_;
  std::vector<WholeParameter> whole_;
  std::map<std::pair<size_t, std::string_view>, size_t> by_name_;  // indices of `whole_`
  std::array<TableAdapter, 2> tables_;
  Tensor base_squares_;  // every pair's
};

int64_t adapter_parameters(const ModelSpec& model, const AdapterSpec& spec);

}  // namespace burnish
