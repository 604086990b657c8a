#include "model/weights.h"

#include <algorithm>

#include "model/weight_reader.h"

namespace burnish {
namespace {

// Matrices that lie together in memory, and that fsdp sends as one: a layer's, or a slice of the embedding or
// the head. A Linear's matrices lie side by side, so that a backend may multiply by them as one.
struct MatrixBundle {
  struct Member {
    const Parameter* parameter;
    MatrixCut cut;
    MatrixStack matrices;  // one, but for experts. Its address counts from the bundle's, until that has one
    LinearWeights* linear = nullptr;
    ExpertWeights* experts = nullptr;
    size_t section = 0;  // of the experts
  };

  std::vector<Member> members;
  uint64_t bytes = 0;
};

// Sorts the model's matrices into bundles, of which the first are the layers'.
struct BundleList {
  MatrixBundle::Member& add_matrix(MatrixBundle& bundle, const Parameter& parameter,
                                   const MatrixCut& cut) const {
    Matrix matrix = reader.describe(parameter, cut);
    matrix.address = bundle.bytes;
    const uint64_t step = has_matrices ? round_up(backend.packed_bytes(matrix), Arena::kAlignment) : 0;
    bundle.bytes += step * parameter.experts();
    return bundle.members.emplace_back(MatrixBundle::Member{&parameter, cut, {matrix, step}});
  }

  void add_projection(const Parameter& projection, LinearWeights& linear) {
    linear.index = projection.linear;
    linear.split_axis = projection.split_axis;
    for (const MatrixCut& cut : cuts_of(projection, ranks.part(), ranks.mesh().tp)) {
      add_matrix(bundles[projection.home()], projection, cut).linear = &linear;
      linear.cuts.push_back(cut);
      linear.biases.emplace_back();
    }
  }

  void add_experts(const Parameter& stack, ExpertWeights& experts) {
    experts.index = stack.linear;
    experts.cuts = cuts_of(stack, ranks.part(), ranks.mesh().tp);
    for (size_t section = 0; section < experts.cuts.size(); ++section) {
      MatrixBundle::Member& member = add_matrix(bundles[stack.home()], stack, experts.cuts[section]);
      member.experts = &experts;
      member.section = section;
    }
  }

  // Where the parts' results are summed, only the first part adds the bias.
  void read_bias(const Parameter& bias, LinearWeights& linear) const {
    if (bias.split_axis == Axis::kInputs && ranks.part() > 0) return;
    for (size_t i = 0; i < linear.cuts.size(); ++i) {
      if (linear.cuts[i].projection == bias.projection)
        linear.biases[i] = reader.read_vector(bias, {linear.cuts[i]});
    }
  }

  void read_biases(const Parameter& biases, ExpertWeights& experts) const {
    if (biases.split_axis != Axis::kInputs || ranks.part() == 0)
      experts.biases = reader.read_vector(biases, experts.cuts);
  }

  // Adds the embedding or the head, and returns its bundles. It may be most of a small model, so under fsdp
  // it goes in slices of about a layer's size, which fit the same receive buffers.
  std::vector<size_t> add_sliced(const Parameter& parameter) {
    const int64_t tokens = parameter.shape[0];
    MatrixCut cut{0, {0, Backend::kPackRows}, {0, parameter.shape[1]}};
    const int64_t fitting = bundles.front().bytes / backend.packed_bytes(reader.describe(parameter, cut));
    const int64_t step =
        ranks.mesh().fsdp > 1 && has_matrices ? std::max<int64_t>(1, fitting) * Backend::kPackRows : tokens;
    std::vector<size_t> route;
    for (int64_t first = 0; first < tokens; first += step) {
      route.push_back(bundles.size());
      cut.outputs = {first, std::min(step, tokens - first)};
      add_matrix(bundles.emplace_back(), parameter, cut);
    }
    return route;
  }

  const Backend& backend;
  const Ranks& ranks;
  WeightReader& reader;
  std::vector<MatrixBundle> bundles;
  bool has_matrices;
};

void fill_own_bundles(std::span<const MatrixBundle> bundles, const WeightShards& shards, WeightReader& reader,
                      const std::function<void(double)>& progress) {
  double total = 0;
  for (size_t i = 0; i < bundles.size(); ++i) total += shards.owns(i) ? bundles[i].bytes : 0;
  double loaded = 0;
  for (size_t i = 0; i < bundles.size(); ++i) {
    if (!shards.owns(i)) continue;
    for (const MatrixBundle::Member& member : bundles[i].members) {
      const auto count_matrix = [&] {
        loaded += member.matrices.step;
        if (progress) progress(loaded / total);
      };
      if (member.experts != nullptr) {
        reader.fill(*member.parameter, member.section, member.cut, member.matrices, count_matrix);
      } else {
        reader.fill(*member.parameter, member.cut, member.matrices.first);
        count_matrix();
      }
    }
  }
}

}  // namespace

Weights::Weights(Device& device, const ModelSpec& whole, const WeightSource& source)
    : ranks(device.is_dry_run() ? source.ranks.unlinked() : source.ranks),
      spec(spec_of_part(whole, ranks.part(), ranks.mesh().tp)),
      layers_(spec.layers.size()) {
  using enum Parameter::Role;
  const ParameterTable table =
      source.checkpoint != nullptr ? source.checkpoint->parameters() : list_parameters(whole);
  WeightReader reader(device, whole, source.checkpoint, source.quantize, source.threads);
  BundleList list{device.backend(), ranks, reader, std::vector<MatrixBundle>(layers_.size()),
                  source.has_matrices};
  // Norms and biases are small, so every rank reads them at once. Matrices wait for their bundles' addresses.
  LinearWeights* linear = nullptr;
  ExpertWeights* experts = nullptr;
  for (const Parameter& parameter : table) {
    LayerWeights& layer = layers_[parameter.home()];
    if (parameter.role == kNorm || parameter.role == kVector) {
      (parameter.module == spec.final_norm ? final_norm : layer.vectors[parameter.local_name]) =
          reader.read_vector(parameter, cuts_of(parameter, ranks.part(), ranks.mesh().tp));
    } else if (parameter.role == kScalar && !device.is_dry_run()) {
      layer.scalar = source.checkpoint->tensor(parameter).read_floats().front();
    } else if (parameter.role == kInputTable && !device.is_dry_run()) {
      input_table_ = source.checkpoint->tensor(parameter);
    } else if (parameter.role == kProjection) {
      if (parameter.projection == 0) linear = &layer.linears[parameter.local_name];
      list.add_projection(parameter, *linear);
    } else if (parameter.role == kBias) {
      list.read_bias(parameter, *linear);
    } else if (parameter.role == kExperts) {
      experts = &layer.experts[parameter.local_name];
      list.add_experts(parameter, *experts);
    } else if (parameter.role == kExpertBiases) {
      list.read_biases(parameter, *experts);
    }
  }
  WeightShards::Routes routes = WeightShards::routes_of_layers(layers_.size());
  routes[Walk::kEmbedding] = list.add_sliced(table.front());
  routes[Walk::kHead] = table.back().role == kHead ? list.add_sliced(table.back()) : routes[Walk::kEmbedding];

  std::vector<uint64_t> sizes(list.bundles.size());
  std::ranges::transform(list.bundles, sizes.begin(), &MatrixBundle::bytes);
  shards_ = std::make_unique<WeightShards>(ranks, sizes, std::move(routes));
  shards_->place_at(device.tensor(1, shards_->bytes(), MemoryUse::kWeights, DType::kU8).address);
  for (size_t i = 0; i < list.bundles.size(); ++i) {
    for (MatrixBundle::Member& member : list.bundles[i].members) {
      member.matrices.first.address += shards_->address(i);
      if (member.experts != nullptr) {
        member.experts->stacks.push_back(member.matrices);
      } else if (member.linear != nullptr) {
        member.linear->matrices.push_back(member.matrices.first);
      } else {
        slices_.push_back({member.cut.outputs.first, member.matrices.first});
      }
    }
  }
  if (!device.is_dry_run() && source.has_matrices)
    fill_own_bundles(list.bundles, *shards_, reader, source.progress);

  int64_t widest = op::kMaxHeadSize;
  for (const Parameter& parameter : table)
    widest = std::max(widest, parameter.role == kNorm ? parameter.size() : 0);
  ones = device.copy_of(std::vector<float>(widest, 1), MemoryUse::kWeights).view(0, 1, widest);
  for (const RopeSpec& rope : spec.ropes) ropes.emplace_back(device, rope);
}

void Weights::for_each_slice(Walk table, const std::function<void(const VocabularySlice&)>& visit) const {
  shards_->begin(table);
  for (const size_t bundle : shards_->route(table)) {
    shards_->advance();
    visit(slices_[bundle - layers_.size()]);
  }
}

Tensor Weights::look_up(Device& device, const Tensor& tokens) const {
  if (!spec.input_table) return {};
  const Tensor rows = device.tensor(tokens.rows, std::ssize(layers_) * spec.input_table->width);
  if (device.is_dry_run()) return rows;
  constexpr int64_t kRowsAtOnce = 32;
  const std::vector<TokenId> ids = device.download<TokenId>(tokens);
  std::vector<float> values;
  for (int64_t first = 0; first < rows.rows; first += kRowsAtOnce) {
    const Tensor piece = rows.slice_rows(first, std::min(kRowsAtOnce, rows.rows - first));
    values.resize(piece.size());
    for (int64_t i = 0; i < piece.rows; ++i)
      input_table_->read_floats(ids[first + i] * rows.columns,
                                std::span(values).subspan(i * rows.columns, rows.columns));
    device.upload(values, piece);
  }
  return rows;
}

}  // namespace burnish
