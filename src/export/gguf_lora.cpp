#include "export/gguf_lora.h"

#include <algorithm>

#include "base/error.h"
#include "export/gguf_architecture.h"
#include "export/gguf_layout.h"

namespace burnish {
namespace {

// One of llama.cpp's matrices, out of one weight's rows. A is [experts, rank, inputs], and B, which takes in
// the scale, is [experts, outputs, rank].
struct LoraPart {
  std::vector<float> read_a() const {
    std::vector<float> a = adapter.read_factors(weight).down;
    if (order.column_order.empty()) return a;
    const std::vector<float> stored = a;
    for (int64_t i = 0; i < std::ssize(a); ++i)
      a[i] = stored[i - i % weight.inputs() + order.column_order[i % weight.inputs()]];
    return a;
  }

  std::vector<float> read_b() const {
    const std::vector<float> up = adapter.read_factors(weight).up;
    const float scale = adapter.spec().scale_of(weight.module) * order.factor;
    std::vector<float> b;
    for (int64_t expert = 0; expert < weight.experts(); ++expert) {
      for (int64_t row = order.rows->first; row < order.rows->first + order.rows->count; ++row) {
        const int64_t stored = order.row_order.empty() ? row : order.row_order[row];
        for (int64_t k = 0; k < rank; ++k)
          b.push_back(scale * up[(expert * rank + k) * weight.outputs() + stored]);
      }
    }
    return b;
  }

  const PeftAdapter& adapter;
  const Parameter& weight;
  Adjustment order;
  int64_t rank = adapter.spec().size_of(weight.module).rank;
};

// PEFT also matches `q_proj` and the like in the tower. Trained on text alone, their B stays zero.
bool changes_tower(const MergedModel& model) {
  return std::ranges::any_of(model.weights, [&](const Parameter& weight) {
    return weight.is_of_tower && model.adapter->spec().adapts(weight) &&
           std::ranges::any_of(model.adapter->read_factors(weight).up, [](float b) { return b != 0; });
  });
}

void refuse_more_than_lora(const MergedModel& model) {
  if (model.adapter == nullptr)
    throw InputError("format=gguf_lora needs an adapter, and this is a whole model. Use format=gguf");
  const AdapterSpec& spec = model.adapter->spec();
  const auto is_trained = [&](const Parameter& table) { return spec.trains(table); };
  const char* what =
      spec.is_full         ? "tunes the whole model"
      : spec.is_decomposed ? "is DoRA"
      : model.spec.stored_vocabulary || std::ranges::any_of(list_tables(model.spec), is_trained)
          ? "changes the embedding or the head"
      : !spec.whole.empty()  ? "has modules_to_save"
      : changes_tower(model) ? "tunes the vision tower"
                             : nullptr;
  if (what != nullptr)
    throw InputError(
        "format=gguf_lora holds only LoRA on projections, and this adapter {}. format=gguf merges it", what);
}

}  // namespace

GgufFile gguf_of_adapter(const MergedModel& model, GgmlType type) {
  refuse_more_than_lora(model);
  check_architecture(model.spec, model.has_own_head());
  GgufFile file;
  file.metadata.add_text("general.architecture", model.spec.gguf.name);
  file.metadata.add_text("general.type", "adapter");
  file.metadata.add_text("adapter.type", "lora");
  file.metadata.add_number("adapter.lora.alpha", 0);  // llama.cpp then applies no scale of its own
  const auto add = [&](const std::string& name, const Shape& shape,
                       const std::function<std::vector<float>()>& read) {
    if (!file.tensors.empty() && std::ranges::count(file.tensors, name, &GgufTensor::name) > 0)
      throw InputError(
          "llama.cpp joins several projections into {}, whose LoRA this would lose. format=gguf merges it",
          name);
    file.tensors.push_back({name, type, shape, [read, type](const ByteSink& sink) {
                              const std::vector<float> values = read();
                              std::vector<std::byte> bytes(layout_of(type).bytes(std::ssize(values)));
                              layout_of(type).encode(values, bytes);
                              sink(bytes);
                            }});
  };
  for (const Parameter& weight : model.weights) {
    if (weight.is_of_tower || !model.adapter->spec().adapts(weight)) continue;
    if (weight.layer < 0)
      throw InputError("llama.cpp applies no LoRA to {}. format=gguf merges it", weight.module);
    for (const auto& [part, rows] : gguf_parts(weight, model.spec.gguf)) {
      const LoraPart own{*model.adapter, weight, adjustment_of(weight, part, rows, model.spec)};
      const auto shape = [&](int64_t outer, int64_t inner) {
        return weight.is_stack() ? Shape{weight.experts(), outer, inner} : Shape{outer, inner};
      };
      add(gguf_name(weight, part) + ".lora_a", shape(own.rank, weight.inputs()),
          [own] { return own.read_a(); });
      add(gguf_name(weight, part) + ".lora_b", shape(rows.count, own.rank), [own] { return own.read_b(); });
    }
  }
  return file;
}

}  // namespace burnish
