#include "model/checkpoint.h"

#include <algorithm>
#include <cstring>
#include <set>
#include <utility>

#include "base/error.h"
#include "base/strings.h"
#include "formats/nf4_files.h"
#include "model/vision/spec.h"

namespace burnish {
namespace {

bool have_same_bytes(const StoredTensor& a, const StoredTensor& b) {
  if (a.bytes != b.bytes) return false;
  constexpr uint64_t kPieceBytes = 1 << 20;
  for (uint64_t at = 0; at < a.bytes; at += kPieceBytes) {
    const uint64_t count = std::min(kPieceBytes, a.bytes - at);
    if (a.file->read(a.offset + at, count) != b.file->read(b.offset + at, count)) return false;
  }
  return true;
}

constexpr int64_t kValuesAtOnce = 1 << 18;

std::vector<std::byte> mean_row(const StoredTensor& table) {
  const int64_t width = table.shape[1];
  std::vector<double> sums(width);
  std::vector<float> row(width);
  for (int64_t i = 0; i < table.shape[0]; ++i) {
    table.read_floats(i * width, row);
    for (int64_t j = 0; j < width; ++j) sums[j] += row[j];
  }
  const DType type = table.float_type();
  std::vector<std::byte> bytes(width * size_of(type));
  for (int64_t j = 0; j < width; ++j) {
    const auto mean = static_cast<float>(sums[j] / table.shape[0]);
    const uint16_t rounded = type == DType::kBf16 ? to_bf16(mean) : to_f16(mean);
    type == DType::kF32 ? std::memcpy(&bytes[4 * j], &mean, 4) : std::memcpy(&bytes[2 * j], &rounded, 2);
  }
  return bytes;
}

}  // namespace

bool lies_in(std::string_view name, std::string_view module) {
  return fmt::format(".{}.", name).find(fmt::format(".{}.", module)) != std::string::npos;
}

std::optional<std::string_view> other_part_of(std::string_view name) {
  for (const std::string_view part :
       {"vision_tower", "multi_modal_projector", "visual", "embed_vision", "vision_embedder", "vision_model",
        "connector", "audio_tower", "embed_audio", "mtp"}) {
    if (lies_in(name, part)) return part;
  }
  return std::nullopt;
}

bool is_of_vision(std::string_view name) {
  const std::optional<std::string_view> part = other_part_of(name);
  return part && part != "mtp" && part->find("audio") == std::string_view::npos;
}

bool is_idle_tensor(std::span<const std::string> idle_modules, std::string_view name) {
  return other_part_of(name) ||
         std::ranges::any_of(idle_modules, [&](const std::string& module) { return lies_in(name, module); });
}

Checkpoint::Checkpoint(std::span<const fs::path> files, std::string name, ModelSpec spec)
    : files_(files), name_(std::move(name)), idle_modules_(spec.idle_modules) {
  files_.widen_fp8(spec.storage.type, spec.storage.fp8_block);
  spec.vocabulary = spec.stored_vocabulary.value_or(spec.vocabulary);
  // Versions of Transformers differ in the decoder's prefix. The tensor after the embedding shows which.
  const std::string first = list_parameters(spec)[1].module + ".weight";
  for (const std::string prefix : {"model.", "language_model.model.", "model.language_model.",
                                   "model.text_model.", "language_model.", ""}) {
    if (files_.find(prefix + first) != nullptr) spec.module_prefix = prefix;
  }
  const bool tied = std::exchange(spec.tied_head, false) || spec.ties_if_headless;
  parameters_ = list_parameters(spec);
  Parameter& head = parameters_.back();
  if (files_.find("language_model." + head.name) != nullptr)
    head.name = head.stored_name = "language_model." + head.name;

  // A tied checkpoint may keep either name, or both. If the two differ, Transformers leaves them untied.
  const StoredTensor* stored_embedding = files_.find(parameters_.front().name);
  const StoredTensor* stored_head = files_.find(head.name);
  if (tied && stored_embedding == nullptr && stored_head != nullptr)
    parameters_.front().stored_name = head.name;
  if (tied && (stored_embedding == nullptr || stored_head == nullptr ||
               have_same_bytes(*stored_embedding, *stored_head)))
    parameters_.pop_back();
  for (Parameter& parameter : parameters_) find_storage(parameter);
  find_tower(list_tower_parameters(spec));
}

void Checkpoint::find_tower(ParameterTable tower) try {
  std::map<std::string, std::string> stored_names;
  for (const auto& [name, tensor] : files_.tensors()) {
    if (!tower.empty() && is_of_vision(name)) stored_names[tower_name(name)] = name;
  }
  for (Parameter& parameter : tower) {
    if (const auto found = stored_names.find(tower_name(parameter.name)); found != stored_names.end())
      parameter.name = parameter.stored_name = found->second;
    find_storage(parameter);
  }
  tower_ = std::move(tower);
} catch (const InputError& error) {
  tower_fault_ = error.what();
}

const ParameterTable& Checkpoint::tower() const {
  if (!has_tower()) throw InputError("{}", tower_fault_);
  return tower_;
}

void Checkpoint::find_storage(Parameter& parameter) const {
  const auto missing = [&](const std::string& name) {
    if (files_.find("model.layers.0.mlp.experts.gate_up_projs.0.weight") != nullptr) {
      return InputError(
          "{}: its experts are in Unsloth's own layout. Use the model as it was published, such as "
          "openai/gpt-oss-20b, whose experts are in 4 bits already",
          name_);
    }
    return InputError(
        "{}: tensor {} is missing; the config implies it, {} shape {}. Check that every shard is there, "
        "and that the config came with these weights",
        name_, name, name == parameter.stored_name ? "with" : "in a stack of", format_shape(parameter.shape));
  };
  if (parameter.is_stack()) {
    if (const std::optional<std::string> name = StoredExperts::find(files_, parameter)) throw missing(*name);
    return;
  }
  const std::string& name = parameter.stored_name;
  const StoredTensor* found = files_.find(name);
  if (found == nullptr) throw missing(name);
  if (parameter.shape.size() == 2 && is_quantized(files_, name)) {
    parameter.stored_blocks = read_nf4_blocks(files_, name);
  } else {
    parameter.stored_blocks.reset();
    parameter.stored_type = found->float_type();
    found->expect_shape(parameter.shape);
  }
}

Nf4Matrix Checkpoint::read_as_nf4(const Parameter& parameter) const {
  const Shape& shape = parameter.shape;
  if (parameter.stored_blocks) return read_nf4(files_, parameter.stored_name, shape[0], shape[1]);
  const StoredTensor& stored = tensor(parameter);
  return quantize_nf4(
      shape[0], shape[1], [&](int64_t first, std::span<float> into) { stored.read_floats(first, into); }, {},
      parameter.nests_scales);
}

const StoredTensor& Checkpoint::tensor(const Parameter& parameter) const {
  const auto resized = resized_.find(parameter.stored_name);
  return resized != resized_.end() ? resized->second : *files_.find(parameter.stored_name);
}

const Parameter& Checkpoint::own(const Parameter& parameter) const {
  const ParameterTable& table = parameter.is_of_tower ? tower() : parameters_;
  const auto found = std::ranges::find_if(table, [&](const Parameter& one) {
    return one.role == parameter.role && one.module == parameter.module;
  });
  return found != table.end() ? *found : parameters_.front();
}

void Checkpoint::resize_tables(int64_t vocabulary, const StoredTables& given) {
  resized_.clear();
  for (Parameter& table : parameters_) {
    if (!table.is_table()) continue;
    const std::optional<StoredTensor>& other = given[table.table_index()];
    if (table.stored_blocks && (other || table.shape[0] != vocabulary))
      throw InputError("{}: {} is stored in 4 bits, and so cannot be changed. Use a 16-bit copy of the model",
                       name_, table.name);
    if (table.stored_blocks) continue;
    StoredTensor stored = other.value_or(*files_.find(table.stored_name));
    if (stored.shape[0] < vocabulary)
      stored.spare_row = std::make_shared<std::vector<std::byte>>(mean_row(stored));
    table.shape[0] = stored.shape[0] = vocabulary;
    table.stored_type = stored.float_type();
    resized_.emplace(table.stored_name, std::move(stored));
  }
}

void Checkpoint::read_rows(const Parameter& parameter, const ModelSpec& spec, bool quantize,
                           const RowVisitor& visit) const {
  const Parameter& stored = own(parameter);
  const bool is_nf4 = stored.blocks_in_use(spec, quantize).has_value();
  std::vector<float> values;
  if (stored.is_stack()) {
    const StoredExperts stack = experts(stored);
    for (int64_t first = 0, expert = 0; expert < stored.experts(); ++expert) {
      for (size_t section = 0; section < stored.sections.size(); ++section, first += std::ssize(values)) {
        values.resize(stack.rows_of(section).count * stored.inputs());
        is_nf4 ? stack.read_as_nf4(expert, section).widen(0, values)
               : stack.read_floats(expert, section, values);
        visit(first, values);
      }
    }
    return;
  }
  const Nf4Matrix codes = is_nf4 ? read_as_nf4(stored) : Nf4Matrix();
  const int64_t step = round_up(kValuesAtOnce, stored.inputs());
  for (int64_t first = 0; first < parameter.size(); first += step) {
    values.resize(std::min(step, parameter.size() - first));
    is_nf4 ? codes.widen(first, values) : tensor(stored).read_floats(first, values);
    visit(first, values);
  }
}

void Checkpoint::warn_of_unused(const Log& log) const {
  std::set<std::string> used;
  for (const Parameter& parameter : parameters_) {
    used.insert(parameter.stored_name);
    if (!parameter.is_stack()) continue;
    std::ranges::move(experts(parameter).tensor_names(), std::inserter(used, used.end()));
  }
  std::vector<std::string> unused;
  for (const auto& [name, tensor] : files_.tensors()) {
    const size_t nf4_part = name.find(".weight.");  // such as NAME.weight.absmax
    const std::string owner = nf4_part == std::string::npos ? name : name.substr(0, nf4_part) + ".weight";
    const bool is_redundant =
        owner.ends_with("lm_head.weight") || name.find("rotary_emb.") != std::string::npos;
    if (!used.contains(owner) && !is_redundant && !is_idle_tensor(idle_modules_, name))
      unused.push_back(name);
  }
  if (unused.empty()) return;
  log.warn(
      "{}: the config has no place for {} in the checkpoint, such as {}. Check that it came with these "
      "weights",
      name_, counted(std::ssize(unused), "tensor"), excerpt(unused.front(), 200));
}

}  // namespace burnish
