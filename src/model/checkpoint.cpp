#include "model/checkpoint.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/strings.h"
#include "formats/nf4_files.h"

namespace burnish {
namespace {

bool have_same_bytes(const StoredTensor& a, const StoredTensor& b) {
  if (a.bytes != b.bytes) return false;
  std::vector<std::byte> from_a;
  std::vector<std::byte> from_b;
  for (uint64_t at = 0; at < a.bytes && from_a == from_b; at += from_a.size()) {
    from_a.resize(std::min<uint64_t>(1 << 20, a.bytes - at));
    from_b.resize(from_a.size());
    a.read(at, from_a);
    b.read(at, from_b);
  }
  return from_a == from_b;
}

}  // namespace

Checkpoint::Checkpoint(std::span<const fs::path> files, std::string name, const ModelSpec& spec)
    : files_(files), name_(std::move(name)), prefix_(spec.module_prefix) {
  const ParameterTable table = list_parameters(spec);  // the embedding, and then a tensor of the first layer
  for (const std::string prefix : {"model.", "language_model.model.", "model.language_model.", ""}) {
    if (files_.find(prefix + table[1].module + ".weight") != nullptr) prefix_ = prefix;
  }
  embedding_name_ = prefix_ + table[0].module + ".weight";
  head_name_ = files_.find("language_model.lm_head.weight") != nullptr ? "language_model.lm_head.weight"
                                                                       : "lm_head.weight";
  if (!spec.tied_head) return;

  // A tied checkpoint may keep either name, or both. If both differ, Transformers leaves them untied.
  const StoredTensor* embedding = files_.find(embedding_name_);
  const StoredTensor* head = files_.find(head_name_);
  if (embedding == nullptr && head != nullptr) {
    embedding_name_ = head_name_;
  } else if (head == nullptr || have_same_bytes(*embedding, *head)) {
    head_name_ = embedding_name_;
  }
}

void Checkpoint::find_storage(Parameter& parameter) const {
  const std::string& name = parameter.stored_name;
  const StoredTensor* found = files_.find(name);
  if (found == nullptr) {
    throw InputError(
        "{}: tensor {} is missing; the config implies it, with shape {}. Check that every shard is there, "
        "and that the config came with these weights",
        name_, name, format_shape(parameter.shape));
  }
  if (parameter.shape.size() == 2 && is_quantized(files_, name)) {
    parameter.stored_blocks = read_nf4_blocks(files_, name);
  } else {
    parameter.stored_type = found->float_type();
    found->expect_shape(parameter.shape);
  }
}

Nf4Matrix Checkpoint::read_as_nf4(const Parameter& parameter) const {
  const Shape& shape = parameter.shape;
  if (parameter.stored_blocks) return read_nf4(files_, parameter.stored_name, shape[0], shape[1]);
  const StoredTensor& stored = tensor(parameter);
  return quantize_nf4(shape[0], shape[1],
                      [&](int64_t first, std::span<float> into) { stored.read_floats(first, into); });
}

void Checkpoint::warn_of_unused(const ParameterTable& table, const Log& log) const {
  std::set<std::string_view> used;
  for (const Parameter& parameter : table) used.insert(parameter.stored_name);
  std::vector<std::string> unused;
  for (const auto& [name, tensor] : files_.tensors()) {
    const size_t nf4_part = name.find(".weight.");  // such as NAME.weight.absmax
    const std::string owner = nf4_part == std::string::npos ? name : name.substr(0, nf4_part) + ".weight";
    const bool is_redundant =
        owner.ends_with("lm_head.weight") || name.find("rotary_emb.") != std::string::npos;
    if (!used.contains(owner) && !is_redundant && !is_of_vision_half(name)) unused.push_back(name);
  }
  if (unused.empty()) return;
  log.warn(
      "{}: the config has no place for {} in the checkpoint, such as {}. Check that it came with these "
      "weights",
      name_, counted(std::ssize(unused), "tensor"), excerpt(unused.front(), 200));
}

}  // namespace burnish
