// PeftAdapter's part for the embedding, the head, the tower, and the parameters that it has whole.

#include <algorithm>

#include "base/error.h"
#include "base/strings.h"
#include "model/adapter/beyond_lora.h"
#include "model/adapter/lora_targets.h"
#include "model/adapter/peft.h"
#include "model/vision/spec.h"

namespace burnish {
namespace {

void expect_adapters_shape(const StoredTensor& tensor, const Shape& shape) {
  tensor.float_type();
  if (tensor.shape == shape) return;
  throw InputError("{} has shape {}, but this model needs {}. Use the model that the adapter was made for",
                   tensor.where(), format_shape(tensor.shape), format_shape(shape));
}

}  // namespace

// PEFT stores a frozen table too, once it has been resized or adapted.
bool PeftAdapter::take_of_table(const StoredTensor& tensor, const ModelSpec& model,
                                const SizePatterns& sizes) {
  const std::array<Parameter, 2> tables = list_tables(model);
  const size_t which = tensor.name.find(".lm_head.") != std::string::npos ? kHeadTable : kEmbeddingTable;
  const Parameter& table = tables[which];
  const size_t start = tensor.name.find("." + table.module + ".");
  if (start == std::string::npos) return false;
  const std::string part = tensor.name.substr(start + 1 + table.module.size());
  // Whichever tensor comes first says how many rows the tables have.
  const auto take = [&](const std::string& key, Shape shape) {
    const auto by_token = std::ranges::find(shape, -1);
    if (by_token != shape.end() && tensor.shape.size() == shape.size() && vocabulary_ == 0)
      vocabulary_ = std::max<int64_t>(1, tensor.shape[by_token - shape.begin()]);
    std::ranges::replace(shape, -1, vocabulary_ > 0 ? vocabulary_ : model.vocabulary);
    expect_adapters_shape(tensor, shape);
    if (key.empty() || !tensors_.emplace(key, tensor).second) ++redundant_;
  };
  const bool is_whole = spec_.has_whole(table) || (which == kHeadTable && spec_.shares_table(model) &&
                                                   spec_.has_whole(tables[kEmbeddingTable]));
  if (part == kTrainedRows) {
    take(table.module + part, {tensor.shape.empty() ? 0 : tensor.shape[0], model.hidden});
  } else if (part == ".lora_A.weight" || part == ".lora_B.weight" || part.starts_with(".lora_embedding_")) {
    const bool is_a = part.find("_A") != std::string::npos;
    const LoraSize size =
        sizes.size_of(tensor.name.substr(0, start + 1) + table.module, {spec_.rank, spec_.alpha});
    const int64_t width = is_a == (which == kEmbeddingTable) ? -1 : model.hidden;
    take(table.module + (is_a ? ".lora_A" : ".lora_B"),
         is_a ? Shape{size.rank, width} : Shape{width, size.rank});
    spec_.tables[which].has_lora = true;
    spec_.set_size(table.module, size);
  } else if (is_whole && (part == ".weight" || part == ".modules_to_save.weight")) {
    take(whole_key(table), {-1, model.hidden});
  } else if (part == ".weight" || part.ends_with(".base_layer.weight") || part == ".original_module.weight") {
    take("", {-1, model.hidden});
    base_tables_[which] = tensor;
  } else {
    throw InputError("{} is not supported on {}. Train that with plain LoRA, or whole", tensor.where(),
                     table.module);
  }
  return true;
}

bool PeftAdapter::take_of_tower(const StoredTensor& tensor, const ParameterTable& tower,
                                const SizePatterns& sizes) {
  const std::string name = tower_name(tensor.name);
  const size_t lora = name.find(".lora_");
  const auto projection = std::ranges::find_if(tower, [&](const Parameter& parameter) {
    const std::string_view module = parameter.module;
    return parameter.may_adapt && std::string_view(name).substr(0, lora) ==
                                      module.substr(0, parameter.is_bare ? module.rfind('.') : module.size());
  });
  if (projection == tower.end() || lora == std::string::npos) return false;
  const LoraSize size = sizes.size_of("model." + projection->module, {spec_.rank, spec_.alpha});
  const std::string factor = name.substr(lora, name.find('.', lora + 1) - lora);
  const std::map<std::string, Shape> shapes = {{".lora_A", {size.rank, projection->inputs()}},
                                               {".lora_B", {projection->outputs(), size.rank}},
                                               {kMagnitudes, {projection->outputs()}}};
  if (!shapes.contains(factor) || tensor.shape != shapes.at(factor)) return false;
  tensor.float_type();
  tensors_.emplace(projection->module + factor, tensor);
  spec_.modules.insert(projection->module);
  spec_.set_size(projection->module, size);
  return true;
}

bool PeftAdapter::take_whole(const StoredTensor& tensor, const ModelSpec& model,
                             const ParameterTable& whole) {
  const auto found = std::ranges::find_if(whole, [&](const Parameter& parameter) {
    if (parameter.is_table()) return false;
    const std::string_view own = std::string_view(parameter.name).substr(model.module_prefix.size());
    // What precedes it differs between versions of Transformers, but is no part of a layer.
    const std::string_view before = std::string_view(tensor.name).substr(0, tensor.name.size() - own.size());
    return tensor.name.ends_with(own) && before.ends_with('.') && before.find("layers.") == std::string::npos;
  });
  if (found == whole.end()) return false;
  expect_adapters_shape(tensor, found->shape);
  tensors_.emplace(whole_key(*found), tensor);
  return true;
}

void PeftAdapter::check_tables(const ModelSpec& model, const JsonFields& config, const fs::path& file) {
  const int64_t of_base = model.stored_vocabulary.value_or(model.vocabulary);
  const std::array<Parameter, 2> tables = list_tables(model);
  int64_t most = vocabulary_ > 0 ? vocabulary_ : of_base;  // without a stored table, each new row is trained
  for (const Parameter& table : tables) {
    if (const StoredTensor* rows = trained_rows(table); rows != nullptr && vocabulary_ == 0)
      most = std::max(most, of_base + rows->shape[0]);
  }
  const auto indices =
      read_token_indices(config.raw("trainable_token_indices"), most,
                         (file.parent_path() / kPeftConfig).string() + ": trainable_token_indices");
  if (vocabulary_ == 0) vocabulary_ = of_base;
  for (size_t i = 0; i < tables.size(); ++i) {
    spec_.tables[i].rows = indices[i];
    for (const TokenId row : indices[i]) vocabulary_ = std::max<int64_t>(vocabulary_, row + 1);
    if (i == kHeadTable && spec_.shares_table(model)) {  // PEFT may have stored the shared rows twice
      redundant_ += static_cast<int64_t>(tensors_.erase(tables[i].module + kTrainedRows));
      continue;
    }
    const StoredTensor* rows = trained_rows(tables[i]);
    if ((rows != nullptr ? rows->shape[0] : 0) != std::ssize(indices[i]) ||
        (rows != nullptr && spec_.has_whole(tables[i])))
      config.refuse("trainable_token_indices",
                    fmt::format("{} has other rows of {}", kPeftWeights, tables[i].module));
  }
  if (spec_.keeps_tie && model.tied_head &&
      (spec_.tables[kEmbeddingTable].has_lora || spec_.tables[kHeadTable].has_lora))
    config.refuse("ensure_weight_tying",
                  "LoRA that the embedding and the head share is not supported. Merge it in PEFT");
}

void PeftAdapter::check_whole(const ModelSpec& model, const fs::path& file) const {
  for (const Parameter& parameter : whole_parameters(model, spec_)) {
    // A checkpoint may turn out to tie a head that its config does not.
    const bool may_be_tied = parameter.role == Parameter::Role::kHead && spec_.is_full;
    if (whole(parameter) == nullptr && !may_be_tied)
      throw InputError("{} lacks {}, which its config says is saved whole. Save the adapter again",
                       file.string(), parameter.name);
  }
}

}  // namespace burnish
