// How an Adapter's values get to the device and back, and what they are at first.

#include <numbers>

#include "model/adapter/adapter.h"
#include "model/adapter/peft.h"

namespace burnish {
namespace {

void fill_uniformly(Device& device, Random random, const Tensor& down) {
  const float bound = 1 / std::sqrt(static_cast<float>(down.columns));
  std::vector<float> values(down.size());
  for (size_t i = 0; i < values.size(); ++i) values[i] = (2 * random.uniform(i) - 1) * bound;
  device.upload(values, down);
}

// By Box and Muller's method.
void fill_normally(Device& device, Random random, const Tensor& tensor) {
  std::vector<float> values(tensor.size());
  for (size_t i = 0; i < values.size(); ++i)
    values[i] = std::sqrt(-2 * std::log(1 - random.uniform(2 * i))) *
                std::cos(2 * std::numbers::pi_v<float> * random.uniform(2 * i + 1));
  device.upload(values, tensor);
}

}  // namespace

void Adapter::upload(Device& device, const WholeParameter& whole, int64_t first,
                     std::span<const float> piece) const {
  if (whole.has_taps()) return device.upload(transposed(piece, whole.values.columns), whole.values);
  set_.upload(device.backend(), parameters(), {whole.first + first, std::ssize(piece)},
              [&](int64_t within, std::span<std::byte> bytes) {
                std::ranges::copy(std::as_bytes(piece.subspan(within)).first(bytes.size()), bytes.begin());
              });
}

void Adapter::download(const Device& device, const WholeParameter& whole, const ByteSink& sink) const {
  if (!whole.has_taps())
    return set_.download(device.backend(), parameters(), {whole.first, whole.values.size()}, sink);
  const std::vector<float> by_channel = transposed(device.download(whole.values), whole.values.rows);
  sink(std::as_bytes(std::span(by_channel)));
}

void Adapter::measure_base(Device& device, const ModelSpec& model, const Checkpoint& base,
                           bool quantize) const {
  if (!base_squares_) return;
  device.run(op::Zero{base_squares_});
  for (const Parameter& projection : adapted_parameters(model, spec_)) {
    const int64_t inputs = projection.inputs();
    std::vector<float> squares;
    base.read_rows(projection, model, quantize, [&](int64_t /*first*/, std::span<const float> values) {
      for (; !values.empty(); values = values.subspan(inputs)) {
        double sum = 0;
        for (const float value : values.first(inputs)) sum += double{value} * value;
        squares.push_back(static_cast<float>(sum));
      }
    });
    const std::vector<LoraPair>& pairs = linears_.at(projection.linear).pairs;
    device.upload(squares, std::ranges::find(pairs, projection.module, &LoraPair::module)->base_squares);
  }
}

void Adapter::initialize(Device& device, Random random, const ModelSpec& model, const Checkpoint& base,
                         bool quantize) const {
  device.run(op::Zero{parameters()});
  for (const auto& [index, linear] : linears_) {
    for (const LoraPair& pair : linear.pairs) {
      fill_uniformly(device, random.fork(index).fork(pair.projection), pair.down);
      if (!pair.magnitudes) continue;
      std::vector<float> norms = device.download(pair.base_squares);
      for (float& norm : norms) norm = std::sqrt(norm);
      device.upload(norms, pair.magnitudes);
    }
  }
  for (const WholeParameter& whole : whole_) {
    base.read_rows(whole.parameter, model, quantize,
                   [&](int64_t first, std::span<const float> piece) { upload(device, whole, first, piece); });
  }
  const std::array<Parameter, 2> of_model = list_tables(model);
  for (size_t i = 0; i < tables_.size(); ++i) {
    if (tables_[i].by_hidden)
      (i == kEmbeddingTable ? fill_normally : fill_uniformly)(device, random.fork(~i), tables_[i].by_hidden);
    if (!tables_[i].tokens || (i == kHeadTable && spec_.shares_table(model))) continue;
    std::vector<float> row(model.hidden);
    for (int64_t place = 0; const TokenId token : spec_.tables[i].rows) {
      base.tensor(base.own(of_model[i])).read_floats(token * model.hidden, row);
      device.upload(row, tables_[i].values.slice_rows(place++, 1));
    }
  }
}

}  // namespace burnish
