#include "model/weights.h"

#include <algorithm>
#include <numeric>

#include "model/weight_reader.h"

namespace burnish {
namespace {

// Matrices that lie together, and travel so.
struct MatrixBundle {
  std::vector<MatrixRequest> requests;
  std::vector<Matrix> matrices;  // their addresses count from the bundle's
  uint64_t bytes = 0;
};

// Lists the model's matrices in bundles. Norms and biases are small, so every rank reads them at once.
class BundleList {
 public:
  BundleList(Device& device, const ModelSpec& spec, const Ranks& ranks, WeightReader& reader)
      : backend_(device.backend()), spec_(spec), ranks_(ranks), reader_(reader) {}

  std::vector<MatrixBundle> bundles;

  // Without its matrices.
  LayerWeights add_layer(const std::string& prefix) {
    const auto norm = [&](const char* name, int64_t size) {
      return reader_.row(prefix + name + ".weight", size, {0, size}, spec_.norm_offset);
    };
    bundles.emplace_back();
    LayerWeights layer;
    for (const Site site : kSites) layer.linears[static_cast<size_t>(site)] = add_linear(prefix, site);
    layer.attention_norm = norm("input_layernorm", spec_.hidden);
    layer.mlp_norm =
        norm(spec_.branch_norms ? "pre_feedforward_layernorm" : "post_attention_layernorm", spec_.hidden);
    if (spec_.branch_norms) {
      layer.attention_branch_norm = norm("post_attention_layernorm", spec_.hidden);
      layer.mlp_branch_norm = norm("post_feedforward_layernorm", spec_.hidden);
    }
    if (spec_.head_norms) {
      layer.query_norm = norm("self_attn.q_norm", spec_.head_size);
      layer.key_norm = norm("self_attn.k_norm", spec_.head_size);
    }
    return layer;
  }

  // Returns its bundles. A table may be most of a small model, so a sharded one goes in slices of about a
  // layer's size, which fit the same windows.
  std::vector<size_t> add_table(const std::string& name) {
    MatrixRequest request{
        name, spec_.vocabulary, spec_.hidden, {0, {0, Backend::kPackRows}, {0, spec_.hidden}}};
    const int64_t fitting = bundles.front().bytes / backend_.packed_bytes(reader_.describe(request));
    const int64_t step =
        ranks_.mesh().fsdp > 1 ? std::max<int64_t>(1, fitting) * Backend::kPackRows : spec_.vocabulary;
    std::vector<size_t> route;
    for (int64_t first = 0; first < spec_.vocabulary; first += step) {
      route.push_back(bundles.size());
      bundles.emplace_back();
      request.cut.outputs = {first, std::min(step, spec_.vocabulary - first)};
      add_matrix(request);
    }
    return route;
  }

 private:
  // A site's matrices lie side by side, where a backend may take them as one.
  void add_matrix(const MatrixRequest& request) {
    MatrixBundle& bundle = bundles.back();
    bundle.requests.push_back(request);
    Matrix& matrix = bundle.matrices.emplace_back(reader_.describe(request));
    matrix.address = bundle.bytes;
    bundle.bytes += round_up(backend_.packed_bytes(matrix), Arena::kAlignment);
  }

  LinearWeights add_linear(const std::string& prefix, Site site) {
    const std::vector<ProjectionSpec> projections = spec_.projections(site);
    LinearWeights linear{cuts_of(spec_, site, ranks_.part(), ranks_.mesh().tp)};
    for (const MatrixCut& cut : linear.cuts) {
      const auto& [name, outputs, inputs, bias] = projections[cut.projection];
      add_matrix({prefix + name + ".weight", outputs, inputs, cut, true});
      const bool adds_bias = bias && (!is_cut_by_inputs(site) || ranks_.part() == 0);
      linear.biases.push_back(adds_bias ? reader_.row(prefix + name + ".bias", outputs, cut.outputs, 0)
                                        : Tensor{});
    }
    return linear;
  }

  const Backend& backend_;
  const ModelSpec& spec_;
  const Ranks& ranks_;
  WeightReader& reader_;
};

void fill_own_bundles(std::span<const MatrixBundle> bundles, const WeightShards& shards, WeightReader& reader,
                      const std::function<void(double)>& progress) {
  double total = 0;
  for (size_t i = 0; i < bundles.size(); ++i) total += shards.owns(i) ? bundles[i].bytes : 0;
  double loaded = 0;
  for (size_t i = 0; i < bundles.size(); ++i) {
    if (!shards.owns(i)) continue;
    for (size_t k = 0; k < bundles[i].matrices.size(); ++k) {
      reader.fill(bundles[i].requests[k], bundles[i].matrices[k]);
      if (progress) progress((loaded + bundles[i].bytes * (k + 1.0) / bundles[i].matrices.size()) / total);
    }
    loaded += bundles[i].bytes;
  }
}

}  // namespace

Weights::Weights(Device& device, const ModelSpec& whole, const WeightSource& source)
    : ranks(device.is_dry_run() ? source.ranks.unlinked() : source.ranks),
      spec(spec_of_part(whole, ranks.part(), ranks.mesh().tp)) {
  const Checkpoint* checkpoint = source.checkpoint;
  const std::string prefix = checkpoint != nullptr ? checkpoint->prefix() : spec.module_prefix;
  const std::string embedding_name =
      checkpoint != nullptr ? checkpoint->embedding_name() : "embed_tokens.weight";
  const std::string head_name = checkpoint != nullptr ? checkpoint->head_name()
                                : spec.tied_head      ? embedding_name
                                                      : "lm_head.weight";
  WeightReader reader(device, whole, source);
  BundleList list(device, whole, ranks, reader);
  for (size_t layer = 0; layer < spec.layers.size(); ++layer)
    layers_.push_back(list.add_layer(fmt::format("{}layers.{}.", prefix, layer)));
  final_norm = reader.row(prefix + "norm.weight", spec.hidden, {0, spec.hidden}, spec.norm_offset);
  std::vector<size_t> forward(layers_.size());
  std::iota(forward.begin(), forward.end(), 0);
  const std::vector<size_t> embedding = list.add_table(embedding_name);
  const std::vector<size_t> head = head_name == embedding_name ? embedding : list.add_table(head_name);

  std::vector<uint64_t> sizes(list.bundles.size());
  std::ranges::transform(list.bundles, sizes.begin(), &MatrixBundle::bytes);
  shards_ = std::make_unique<WeightShards>(
      device, ranks, sizes,
      WeightShards::Routes{head, {forward.rbegin(), forward.rend()}, forward, embedding});
  for (size_t i = 0; i < list.bundles.size(); ++i)
    place(i, list.bundles[i].matrices, list.bundles[i].requests[0].cut);
  if (!device.is_dry_run()) fill_own_bundles(list.bundles, *shards_, reader, source.progress);

  for (const RopeSpec& rope : spec.ropes) {
    std::vector<double> both = rope.frequencies;
    both.insert(both.end(), rope.long_frequencies.begin(), rope.long_frequencies.end());
    rope_frequencies.push_back(
        device.copy_of(both, MemoryUse::kWeights).view(0, 2, std::ssize(rope.frequencies)));
  }
  if (checkpoint != nullptr) reader.report_unused();
}

// Gives a bundle's matrices their addresses, and hands them to its layer or its slice.
void Weights::place(size_t bundle, std::span<Matrix> matrices, const MatrixCut& first_cut) {
  for (Matrix& matrix : matrices) matrix.address += shards_->address(bundle);
  if (bundle >= layers_.size()) return slices_.push_back({first_cut.outputs.first, matrices.front()});
  for (LinearWeights& linear : layers_[bundle].linears) {
    linear.matrices.assign(matrices.begin(), matrices.begin() + std::ssize(linear.cuts));
    matrices = matrices.subspan(linear.cuts.size());
  }
}

const LayerWeights& Weights::acquire(size_t layer) const {
  shards_->advance();
  return layers_[layer];
}

void Weights::for_each_slice(Walk table, const std::function<void(const VocabularySlice&)>& visit) const {
  shards_->begin(table);
  for (const size_t bundle : shards_->route(table)) {
    shards_->advance();
    visit(slices_[bundle - layers_.size()]);
  }
}

std::vector<float> Weights::read_row(Device& device, Walk table, TokenId token) const {
  std::vector<float> row(spec.hidden);
  for (const size_t bundle : shards_->route(table)) {
    const auto& [first, matrix] = slices_[bundle - layers_.size()];
    if (!shards_->owns(bundle) || token < first || token >= first + matrix.rows) continue;
    const auto scope = device.scope();
    const Tensor values = device.tensor(1, spec.hidden);
    device.run(
        op::Embed{matrix, device.copy_of(std::vector{static_cast<TokenId>(token - first)}), 1, values});
    row = device.download(values);
  }
  return ranks.sum_shards(std::move(row));
}

}  // namespace burnish
