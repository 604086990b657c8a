#include "model/fingerprint.h"

#include <algorithm>
#include <cmath>

#include "base/random.h"
#include "base/strings.h"

namespace burnish {
namespace {

constexpr int64_t kSamplesPerTensor = 12;

struct Sample {
  const StoredTensor* tensor;
  int64_t element;
  float value;
};

std::vector<Sample> take_samples(const ModelSpec& spec, const Checkpoint& checkpoint) {
  std::vector<Sample> samples;
  const auto take = [&](const StoredTensor& tensor, int64_t extent) {
    for (int64_t i = 1; i <= kSamplesPerTensor; ++i) {
      Sample sample{&tensor, i * extent / (kSamplesPerTensor + 1), 0};
      tensor.read_floats(sample.element, {&sample.value, 1});
      samples.push_back(sample);
    }
  };
  const ParameterTable& table = checkpoint.parameters();
  const Parameter& final_norm = *std::ranges::find(table, spec.final_norm, &Parameter::module);
  take(checkpoint.tensor(final_norm), spec.hidden);
  // Only the early rows: copies of a model differ in the padding and the reserved tokens at the end.
  constexpr int64_t kEarlyRows = 16384;
  const StoredTensor& embedding = *checkpoint.files().find(table.front().stored_name);
  take(embedding, std::min(embedding.shape[0], kEarlyRows) * spec.hidden);
  return samples;
}

// Within bf16's rounding, or that of fp16's smallest numbers.
bool are_copies(double a, double b) { return std::abs(a - b) <= 0x1p-7 * std::abs(a) + 0x1p-24; }

// Hashes of the start of every projection, rounded to bf16 and to fp16: a copy in another type shares one of
// them, and a model with an adapter merged in shares neither. Null for a quantized model.
Json hash_projections(const ModelSpec& spec, const Checkpoint& checkpoint) {
  constexpr int64_t kValues = 1024;
  constexpr float kLeastInBothTypes = 0x1p-13F;
  if (spec.storage.nf4) return nullptr;
  std::array<Random, 2> hashes;
  int64_t count = 0;
  ParameterTable table = checkpoint.parameters();
  std::ranges::sort(table, {}, &Parameter::name);  // the order that stored hashes were made in
  for (const Parameter& parameter : table) {
    // An expert's matrix is read whole, so those of the last layer stand for all.
    const bool is_stack = parameter.is_stack() && parameter.home() + 1 == spec.layers.size();
    if (parameter.role != Parameter::Role::kProjection && !is_stack) continue;
    ++count;
    const StoredExperts stack = checkpoint.experts(parameter);
    std::vector<float> values(
        std::min(is_stack ? stack.rows_of(0).count * parameter.inputs() : parameter.size(), kValues));
    is_stack ? stack.read_floats(0, 0, values) : checkpoint.tensor(parameter).read_floats(0, values);
    for (const float value : values) {
      const std::array rounded = {from_bf16(to_bf16(value)), from_f16(to_f16(value))};
      for (size_t i = 0; i < hashes.size(); ++i)
        hashes[i] = hashes[i].fork(
            std::abs(rounded[i]) < kLeastInBothTypes ? 0 : std::bit_cast<uint32_t>(rounded[i]));
    }
  }
  return {{"count", count},
          {"bf16", fmt::format("{:016x}", hashes[0].bits(0))},
          {"f16", fmt::format("{:016x}", hashes[1].bits(0))}};
}

}  // namespace

Json fingerprint(const ModelSpec& spec, const Checkpoint& checkpoint) {
  Json values = Json::array();
  for (const Sample& sample : take_samples(spec, checkpoint)) values.push_back(sample.value);
  return {{"model_type", spec.family},
          {"num_hidden_layers", spec.layers.size()},
          {"samples", values},
          {"projections", hash_projections(spec, checkpoint)}};
}

std::string sample_digest(const Checkpoint& checkpoint) {
  constexpr uint64_t kPieces = 4;
  std::vector<std::byte> piece;
  Random hash;
  for (const auto& [name, tensor] : checkpoint.files().tensors()) {
    piece.resize(std::min<uint64_t>(tensor.bytes, 1024));
    for (uint64_t i = 0; i < kPieces; ++i) {
      tensor.read((tensor.bytes - piece.size()) * i / (kPieces - 1), piece);
      for (const std::byte byte : piece) hash = hash.fork(static_cast<uint64_t>(byte));
    }
  }
  return fmt::format("{:016x}", hash.bits(0));
}

std::optional<std::string> find_mismatch(const JsonFields& expected, const ModelSpec& spec,
                                         const Checkpoint& checkpoint) {
  if (const std::string family = expected.text("model_type"); family != spec.family)
    return fmt::format("its model_type is {}, not {}", spec.family, excerpt(family));
  if (const int64_t layers = expected.size("num_hidden_layers"); layers != std::ssize(spec.layers))
    return fmt::format("it has {}, not {}", counted(std::ssize(spec.layers), "layer"), layers);

  const std::vector<Sample> samples = take_samples(spec, checkpoint);
  const Json values = expected.raw("samples");
  if (!values.is_array() || values.size() != samples.size())
    expected.refuse("samples", fmt::format("expected {} numbers", samples.size()));
  for (size_t i = 0; i < samples.size(); ++i) {
    if (!values[i].is_number() || are_copies(values[i].get<double>(), samples[i].value)) continue;
    return fmt::format("it has other weights: element {} of {} is {:.4g}, not {:.4g}", samples[i].element,
                       samples[i].tensor->name, samples[i].value, values[i].get<double>());
  }
  const JsonFields theirs = expected.section("projections");
  const Json ours = hash_projections(spec, checkpoint);
  if (!ours.is_null() && theirs.raw("count") == ours["count"] && theirs.raw("bf16") != ours["bf16"] &&
      theirs.raw("f16") != ours["f16"])
    return "its layers have other weights, as they do once an adapter is merged in";
  return std::nullopt;
}

}  // namespace burnish
