#include "export/gguf_weights.h"

#include <set>

#include "base/strings.h"
#include "export/gguf_layout.h"

namespace burnish {
namespace {

// Tensors that follow each other under one name are joined, row after row.
void add_or_extend(GgufTensor tensor, std::vector<GgufTensor>& tensors) {
  if (tensors.empty() || tensors.back().name != tensor.name) return tensors.push_back(std::move(tensor));
  GgufTensor& whole = tensors.back();
  whole.shape[0] += tensor.shape[0];
  whole.write = [first = whole.write, second = tensor.write](const ByteSink& sink) {
    first(sink);
    second(sink);
  };
}

// The first and last eighths of the model, and every third layer between them.
bool is_sensitive_layer(int64_t layer, int64_t layers) {
  return layer < layers / 8 || layer >= 7 * layers / 8 || (layer - layers / 8) % 3 == 2;
}

GgmlType wanted_type(const MergedModel& model, const Parameter& weight, std::string_view part,
                     const GgufMix& mix) {
  if (weight.stored_layout == ExpertLayout::kMxfp4 && !model.changes(weight)) return GgmlType::kMxfp4;
  const bool is_matrix = weight.shape.size() == 2 && weight.role != Parameter::Role::kExpertBiases;
  if ((!is_matrix && !weight.is_stack()) || weight.is_router) return GgmlType::kF32;
  if (weight.layer < 0 && weight.role == Parameter::Role::kProjection)  // llama.cpp does not quantize it
    return layout_of(mix.usual).block_values == 1 ? mix.usual : GgmlType::kF16;
  if (weight.layer < 0) return part == "output" || !model.has_own_head() ? mix.sensitive : mix.usual;
  const int64_t layers = std::ssize(model.spec.layers);
  const bool makes_values = part == "attn_v" || part == "attn_qkv";
  if ((makes_values || part.starts_with("ffn_down")) && is_sensitive_layer(weight.layer, layers))
    return mix.sensitive;
  // In the 70B models eight heads share each value head, so a further bit for those costs almost nothing.
  const AttentionSpec* attention = std::get_if<AttentionSpec>(&model.spec.layers[weight.layer].mixer);
  const bool is_70b = layers == 80 && attention != nullptr && attention->key_heads < attention->heads;
  return makes_values && is_70b && mix.usual == GgmlType::kQ4K ? GgmlType::kQ5K : mix.usual;
}

// A row is made of whole blocks. Where 256 does not divide it, a type with blocks of 32 and no fewer bits
// stands in; where 32 does not, fp16 does.
GgmlType type_that_fits(GgmlType wanted, int64_t width) {
  const GgmlType smaller_blocks = wanted == GgmlType::kQ6K   ? GgmlType::kQ8Plain
                                  : wanted == GgmlType::kQ5K ? GgmlType::kQ5Offset
                                                             : GgmlType::kQ5Plain;
  for (const GgmlType type : {wanted, smaller_blocks}) {
    if (width % layout_of(type).block_values == 0) return type;
  }
  return GgmlType::kF16;
}

}  // namespace

void add_gguf_weights(const Encoder& encoder, const GgufMix& mix, GgufFile& file, const Log& log) {
  const MergedModel& model = encoder.model;
  int64_t misfits = 0;
  std::set<std::string> stand_ins;
  const auto add = [&](const Parameter& weight, std::string_view part, Extent rows) {
    const GgmlType wanted = wanted_type(model, weight, part, mix);
    const GgmlType type = type_that_fits(wanted, weight.shape.back());
    if (type != wanted) {
      ++misfits;
      stand_ins.insert(fmt::format("{} for {} at width {}", layout_of(type).name, layout_of(wanted).name,
                                   weight.shape.back()));
    }
    const auto write = [&encoder, &weight, type, part, rows](const ByteSink& sink) {
      encoder.write(weight, type, sink, adjustment_of(weight, part, rows, encoder.model.spec));
    };
    Shape shape = weight.shape.size() == 1 ? Shape{rows.count} : Shape{rows.count, weight.shape.back()};
    if (weight.is_stack()) shape = {weight.experts(), rows.count, weight.inputs()};
    if (weight.role == Parameter::Role::kExpertBiases) shape = {weight.experts(), rows.count};
    add_or_extend({gguf_name(weight, part), type, shape, write}, file.tensors);
  };
  for (const Parameter& weight : model.weights) {
    if (weight.role == Parameter::Role::kInputTable) {  // it may have spare rows
      add(weight, weight.sections.front().gguf_name, {0, model.spec.vocabulary});
    } else if (weight.role != Parameter::Role::kIdle) {
      for (const auto& [part, rows] : gguf_parts(weight, model.spec.gguf)) add(weight, part, rows);
    }
  }
  if (!model.has_own_head() && !model.spec.gguf.tied_head)
    add(model.weights.front(), "output", {0, model.spec.vocabulary});
  if (misfits > 0) {
    log.info("The rows of {} do not divide into {}'s blocks, and take more bits, as in llama.cpp: {}",
             counted(misfits, "tensor"), mix.name, join(std::vector(stand_ins.begin(), stand_ins.end())));
  }
}

}  // namespace burnish
