#include "model/weights.h"

#include <algorithm>
#include <cstring>
#include <numeric>

namespace burnish {
namespace {

// Streams tensors from the checkpoint into the device's memory. A dry run only takes the room for them.
class WeightReader {
 public:
  WeightReader(Device& device, const ModelSpec& spec, const WeightSource& source)
      : device_(device), spec_(spec), source_(source) {}

  // The shape and type of a cut of a matrix, with no address yet.
  Matrix describe(const Parameter& parameter, const MatrixCut& cut) const {
    Matrix format{.rows = cut.outputs.count, .columns = cut.inputs.count, .type = parameter.stored_type};
    format.nf4 = parameter.blocks_in_use(spec_, source_.quantize);
    if (format.nf4 && format.rows * format.columns < parameter.size())
      format.nf4 = blocks_of_cut(*format.nf4, parameter.shape[1], cut);
    return format;
  }

  // A matrix is quantized whole and then cut, so that every mesh computes with the same numbers.
  void fill(const Parameter& parameter, const MatrixCut& cut, const Matrix& matrix) {
    const StoredTensor& stored = source_.checkpoint->tensor(parameter);
    Backend& backend = device_.backend();
    if (matrix.nf4) {
      Nf4Matrix values = source_.checkpoint->read_as_nf4(parameter);
      if (matrix.rows * matrix.columns < parameter.size()) values = cut_nf4(values, cut);
      backend.pack(values, matrix);
    } else {
      fill_dense(stored, cut, matrix);
    }
    // A GPU that shares the host's memory may be refused what the file's cached pages hold.
    if (backend.is_gpu() && backend.shares_host_memory()) stored.file->forget(stored.offset, stored.bytes);
  }

  // Reads some stretches of a small tensor's first axis, which become the columns of an fp32 tensor.
  Tensor read_vector(const Parameter& parameter, const std::vector<MatrixCut>& cuts) const {
    const int64_t depth = parameter.size() / parameter.shape[0];
    int64_t width = 0;
    for (const MatrixCut& cut : cuts) width += cut.outputs.count;
    const Tensor tensor = device_.tensor(depth, width, MemoryUse::kWeights);
    if (device_.is_dry_run()) return tensor;
    const std::vector<float> stored = source_.checkpoint->tensor(parameter).read_floats();
    std::vector<float> values;
    for (int64_t row = 0; row < depth; ++row) {
      for (const MatrixCut& cut : cuts) {
        for (int64_t i = cut.outputs.first; i < cut.outputs.first + cut.outputs.count; ++i)
          values.push_back(stored[i * depth + row] + parameter.offset);
      }
    }
    device_.upload(values, tensor);
    return tensor;
  }

 private:
  // Reads whole rows, some at a time. Before packing, it moves the cut's columns of each row together.
  void fill_dense(const StoredTensor& stored, const MatrixCut& cut, const Matrix& matrix) {
    const int64_t columns = stored.shape[1];
    constexpr int64_t kElementsAtOnce = 1 << 20;
    const int64_t step = round_up(divide_up(kElementsAtOnce, columns), Backend::kPackRows);
    const size_t element = size_of(matrix.type);
    const size_t kept = matrix.columns * element;  // of each row
    for (int64_t first = 0; first < matrix.rows; first += step) {
      const int64_t rows = std::min(step, matrix.rows - first);
      buffer_.resize(std::max(buffer_.size(), rows * columns * element));
      const std::span bytes(buffer_.data(), rows * columns * element);
      stored.read_elements((cut.outputs.first + first) * columns, bytes);
      for (int64_t row = 0; row < rows && matrix.columns < columns; ++row)
        std::memmove(&bytes[row * kept], &bytes[(row * columns + cut.inputs.first) * element], kept);
      device_.backend().pack(bytes.first(rows * kept), first, matrix);
    }
  }

  Device& device_;
  const ModelSpec& spec_;
  const WeightSource& source_;
  std::vector<std::byte> buffer_;
};

// Matrices that lie together in memory, and that fsdp sends as one: a layer's, or a slice of the embedding or
// the head. A Linear's matrices lie side by side, so that a backend may multiply by them as one.
struct MatrixBundle {
  struct Member {
    const Parameter* parameter;
    MatrixCut cut;
    Matrix matrix;          // its address counts from the bundle's, until the bundle has one
    LinearWeights* linear;  // null in a slice
  };

  std::vector<Member> members;
  uint64_t bytes = 0;
};

// Sorts the model's matrices into bundles, of which the first are the layers'.
struct BundleList {
  void add_matrix(MatrixBundle& bundle, const Parameter& parameter, const MatrixCut& cut,
                  LinearWeights* linear = nullptr) const {
    Matrix matrix = reader.describe(parameter, cut);
    matrix.address = bundle.bytes;
    bundle.members.push_back({&parameter, cut, matrix, linear});
    bundle.bytes += round_up(backend.packed_bytes(matrix), Arena::kAlignment);
  }

  void add_projection(const Parameter& projection, LinearWeights& linear) {
    linear.index = projection.linear;
    linear.split_axis = projection.split_axis;
    for (const MatrixCut& cut : cuts_of(projection, ranks.part(), ranks.mesh().tp)) {
      add_matrix(bundles[projection.home()], projection, cut, &linear);
      linear.cuts.push_back(cut);
      linear.biases.emplace_back();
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

  // Adds the embedding or the head, and returns its bundles. It may be most of a small model, so under fsdp
  // it goes in slices of about a layer's size, which fit the same receive buffers.
  std::vector<size_t> add_sliced(const Parameter& parameter) {
    const int64_t tokens = parameter.shape[0];
    MatrixCut cut{0, {0, Backend::kPackRows}, {0, parameter.shape[1]}};
    const int64_t fitting = bundles.front().bytes / backend.packed_bytes(reader.describe(parameter, cut));
    const int64_t step = ranks.mesh().fsdp > 1 ? std::max<int64_t>(1, fitting) * Backend::kPackRows : tokens;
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
};

void fill_own_bundles(std::span<const MatrixBundle> bundles, const WeightShards& shards, WeightReader& reader,
                      const std::function<void(double)>& progress) {
  double total = 0;
  for (size_t i = 0; i < bundles.size(); ++i) total += shards.owns(i) ? bundles[i].bytes : 0;
  double loaded = 0;
  for (size_t i = 0; i < bundles.size(); ++i) {
    if (!shards.owns(i)) continue;
    for (double done = 0; const MatrixBundle::Member& member : bundles[i].members) {
      reader.fill(*member.parameter, member.cut, member.matrix);
      if (progress) progress((loaded + bundles[i].bytes * ++done / bundles[i].members.size()) / total);
    }
    loaded += bundles[i].bytes;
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
  WeightReader reader(device, whole, source);
  BundleList list{device.backend(), ranks, reader, std::vector<MatrixBundle>(layers_.size())};
  // Norms and biases are small, so every rank reads them at once. Matrices wait for their bundles' addresses.
  for (LinearWeights* linear = nullptr; const Parameter& parameter : table) {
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
    }
  }
  std::vector<size_t> forward(layers_.size());
  std::iota(forward.begin(), forward.end(), 0);
  const std::vector<size_t> embedding = list.add_sliced(table.front());
  const std::vector<size_t> head = table.back().role == kHead ? list.add_sliced(table.back()) : embedding;

  std::vector<uint64_t> sizes(list.bundles.size());
  std::ranges::transform(list.bundles, sizes.begin(), &MatrixBundle::bytes);
  shards_ = std::make_unique<WeightShards>(
      device, ranks, sizes,
      WeightShards::Routes{head, {forward.rbegin(), forward.rend()}, forward, embedding});
  for (size_t i = 0; i < list.bundles.size(); ++i) {
    for (auto& [parameter, cut, matrix, linear] : list.bundles[i].members) {
      matrix.address += shards_->address(i);
      linear != nullptr ? linear->matrices.push_back(matrix) : slices_.push_back({cut.outputs.first, matrix});
    }
  }
  if (!device.is_dry_run()) fill_own_bundles(list.bundles, *shards_, reader, source.progress);

  if (std::ranges::any_of(spec.mixers<AttentionSpec>(), &AttentionSpec::norms_values))
    ones = device.copy_of(std::vector<float>(op::kMaxHeadSize, 1), MemoryUse::kWeights)
               .view(0, 1, op::kMaxHeadSize);
  for (const RopeSpec& rope : spec.ropes) {
    std::vector<double> both = rope.frequencies;
    both.insert(both.end(), rope.long_frequencies.begin(), rope.long_frequencies.end());
    rope_frequencies.push_back(
        device.copy_of(both, MemoryUse::kWeights).view(0, 2, std::ssize(rope.frequencies)));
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
