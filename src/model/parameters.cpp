#include "model/parameters.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/error.h"
#include "formats/mxfp4.h"
#include "model/spec.h"

namespace burnish {
namespace {

std::optional<Nf4Blocks> expected_blocks(const StorageSpec& storage, const Parameter& parameter) {
  if (parameter.is_stack() && parameter.stored_layout != ExpertLayout::kApart)
    return storage.experts_in_mxfp4 ? std::optional(kMxfp4Blocks) : std::nullopt;
  const auto covers = [&](const std::string& module) {
    return parameter.name.find(module + ".") != std::string::npos;
  };
  const bool is_quantized =
      parameter.may_quantize && std::ranges::none_of(storage.unquantized_modules, covers);
  return is_quantized ? storage.nf4 : std::nullopt;
}

}  // namespace

std::optional<Nf4Blocks> Parameter::blocks_in_use(const ModelSpec& spec, bool quantize) const {
  // What a 4-bit checkpoint left in 16 bits, it left so on purpose, but for stacks: bitsandbytes has no form
  // for those.
  const bool was_left_wide = spec.storage.nf4 && !is_stack();
  if (stored_blocks || !quantize || !may_quantize || was_left_wide) return stored_blocks;
  return nests_scales ? Nf4Blocks{} : Nf4Blocks{.nested_size = 0};
}

Parameter& ParameterLister::add(Parameter::Role role, std::string_view name, Shape shape,
                                std::vector<Section> sections) {
  const std::string module = scope + std::string(name);
  return table.emplace_back(
      Parameter{.role = role,
                .name = spec.module_prefix + module + (role == Parameter::Role::kBias ? ".bias" : ".weight"),
                .shape = std::move(shape),
                .module = module,
                .local_name = name,
                .layer = layer,
                .sections = std::move(sections),
                .nests_scales = spec.nests_scales,
                .stored_type = spec.storage.type});
}

void ParameterLister::add_norm(std::string_view name, std::string_view gguf_name, int64_t size,
                               std::string_view bias) {
  if (!name.empty()) add(Parameter::Role::kNorm, name, {size}, {{gguf_name}}).offset = spec.norm_offset;
  if (!bias.empty()) add_vector(bias, {size}, {{gguf_name}}, Axis::kNone);
}

Parameter& ParameterLister::add_matrix(std::string_view name, std::string_view gguf_name, Shape shape,
                                       bool has_bias) {
  const size_t place = table.size();
  add_linear({name}, {{.gguf_name = gguf_name, .size = shape.front()}}, Axis::kNone, has_bias);
  table[place].shape = std::move(shape);
  return table[place];
}

Parameter& ParameterLister::add_vector(std::string_view name, Shape shape, std::vector<Section> sections,
                                       Axis split_axis) {
  Parameter& vector = add(Parameter::Role::kVector, name, std::move(shape), std::move(sections));
  vector.name = vector.stored_name = spec.module_prefix + vector.module;
  vector.split_axis = split_axis;
  return vector;
}

void ParameterLister::add_linear(const std::vector<std::string_view>& names,
                                 const std::vector<Section>& sections, Axis split_axis, bool has_bias) {
  std::vector<std::vector<Section>> of_each(names.size());
  for (size_t i = 0; i < names.size(); ++i)
    of_each[i] = names.size() == 1 ? sections : std::vector{sections[i]};
  add_projections(names, of_each, split_axis, has_bias);
}

void ParameterLister::add_projections(const std::vector<std::string_view>& names,
                                      const std::vector<std::vector<Section>>& sections, Axis split_axis,
                                      bool has_bias) {
  for (size_t i = 0; i < names.size(); ++i) {
    const std::vector<Section>& own = sections[i];
    int64_t width = 0;
    for (const Section& section : own) width += section.size;
    const Shape shape = split_axis == Axis::kInputs ? Shape{spec.hidden, width} : Shape{width, spec.hidden};
    const auto add_placed = [&](Parameter::Role role, Shape own_shape) {
      Parameter& parameter = add(role, names[i], std::move(own_shape), own);
      parameter.split_axis = split_axis;
      parameter.may_quantize = parameter.may_adapt = role == Parameter::Role::kProjection;
      parameter.linear = linears;
      parameter.projection = clips ? 0 : i;
    };
    add_placed(Parameter::Role::kProjection, shape);
    if (has_bias) add_placed(Parameter::Role::kBias, {shape[0]});
    if (!clips) continue;
    for (const char* bound : {"input_min", "input_max", "output_min", "output_max"}) {
      Parameter& scalar = add(Parameter::Role::kScalar, names[i], {}, own);
      scalar.module.replace(scalar.module.rfind('.') + 1, std::string::npos, bound);
      scalar.name = scalar.stored_name = spec.module_prefix + scalar.module;
    }
    if (i + 1 < names.size()) ++linears;
  }
  ++linears;
}

Parameter& ParameterLister::add_experts(std::string_view name, int64_t experts, std::vector<Section> sections,
                                        Axis split_axis) {
  int64_t width = 0;
  for (const Section& section : sections) width += section.size;
  Parameter& stack = add_vector(
      name,
      split_axis == Axis::kInputs ? Shape{experts, spec.hidden, width} : Shape{experts, width, spec.hidden},
      std::move(sections), split_axis);
  stack.role = Parameter::Role::kExperts;
  stack.may_quantize = stack.may_adapt = stack.is_bare = true;
  stack.linear = linears++;
  return stack;
}

std::array<Parameter, 2> list_tables(const ModelSpec& spec) {
  ParameterLister list{spec};
  const Shape by_token = {spec.vocabulary, spec.hidden};
  list.add(Parameter::Role::kEmbedding, "embed_tokens", by_token, {{"token_embd"}});
  Parameter& head = list.add(Parameter::Role::kHead, "lm_head", by_token, {{"output"}});
  head.name = head.stored_name = "lm_head.weight";  // it lies outside the decoder's prefix
  return {list.table[0], head};
}

ParameterTable list_parameters(const ModelSpec& spec) {
  const auto [embedding, head] = list_tables(spec);
  ParameterLister list{.spec = spec, .table = {embedding}};
  if (spec.input_table) spec.input_table->list_parameters(list);
  for (list.layer = 0; list.layer < std::ssize(spec.layers); ++list.layer) {
    const LayerSpec& layer = spec.layers[list.layer];
    list.scope = fmt::format("layers.{}.", list.layer);
    layer.for_each_block([&](const auto& block) { block.list_parameters(list); });
    if (layer.scalar.empty()) continue;
    Parameter& scalar = list.add_vector(layer.scalar, {1}, {{"layer_output_scale"}}, Axis::kNone);
    scalar.role = Parameter::Role::kScalar;
    scalar.is_buffer = true;
  }
  list.layer = -1;
  list.scope.clear();
  list.add_norm(spec.final_norm, "output_norm", spec.hidden);
  if (!spec.tied_head) list.table.push_back(head);
  for (Parameter& parameter : list.table) parameter.stored_blocks = expected_blocks(spec.storage, parameter);
  return std::move(list.table);
}

void ModelSpec::resize_tables(int64_t rows) {
  if (rows == vocabulary) return;
  if (input_table && rows > input_table->vocabulary)
    throw InputError(
        "this model's per-layer inputs have room for {} tokens, and it would have {}. Use some of its unused "
        "tokens in place of new ones",
        input_table->vocabulary, rows);
  stored_vocabulary = stored_vocabulary.value_or(vocabulary);
  vocabulary = rows;
}

int64_t ModelSpec::parameters() const {
  int64_t count = 0;
  for (const Parameter& parameter : list_parameters(*this))
    count += parameter.is_buffer ? 0 : parameter.size();
  return count;
}

}  // namespace burnish
