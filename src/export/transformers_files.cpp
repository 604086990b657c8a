#include "export/transformers_files.h"

#include <algorithm>

#include "formats/nf4_files.h"

namespace burnish {
namespace {

// In the layout that it came in. Transformers has no stacks in NF4, and rounding to MXFP4 again would lose
// the adapter, so experts are written wide.
std::vector<StreamedTensor> tensors_of_stack(const Encoder& encoder, const Parameter& stack, DType type) {
  if (stack.stored_layout != ExpertLayout::kApart) {
    const bool transposes = stack.stored_layout != ExpertLayout::kStacked;
    const Shape shape = transposes ? Shape{stack.experts(), stack.inputs(), stack.outputs()} : stack.shape;
    return {{stack.name, type, shape, [&encoder, &stack, type, transposes](const ByteSink& sink) {
               encoder.write(stack, ggml_type_of(type), sink, {.transposes = transposes});
             }}};
  }
  // The tensors are written in order, and share the open weight.
  const auto open = std::make_shared<std::optional<MergedWeight>>();
  const std::vector<MatrixCut> pieces = cuts_of(stack, 0, 1);
  std::vector<StreamedTensor> tensors;
  for (int64_t expert = 0; expert < stack.experts(); ++expert) {
    for (size_t section = 0; section < pieces.size(); ++section) {
      const Extent rows = pieces[section].outputs;
      const bool is_last = expert + 1 == stack.experts() && section + 1 == pieces.size();
      const auto write = [=, &encoder, &stack](const ByteSink& sink) {
        MergedWeight& source = *open ? **open : open->emplace(encoder.model, stack);
        if (section == 0) source.open_expert(expert, false);
        encoder.write(source, ggml_type_of(type), sink, {.rows = rows});
        if (is_last) open->reset();
      };
      tensors.push_back({name_apart(stack, expert, section), type, {rows.count, stack.inputs()}, write});
    }
  }
  return tensors;
}

std::vector<StreamedTensor> tensors_of(const Encoder& encoder, const Parameter& weight,
                                       const TransformersFormat& format) {
  const MergedModel& model = encoder.model;
  if (weight.is_stack()) return tensors_of_stack(encoder, weight, format.type);
  if (weight.shape.empty()) {  // a tower's bound on its activations, which may be infinite
    return {{weight.name, weight.stored_type, {}, [&model, &weight](const ByteSink& sink) {
               sink(model.checkpoint->tensor(weight).read());
             }}};
  }
  if (!is_written_in_nf4(model, weight, format)) {
    // A delta net's rates are published in fp32, since an error in one grows with every token.
    const bool stays_wide = weight.role == Parameter::Role::kVector && weight.stored_type == DType::kF32;
    const DType type = stays_wide ? DType::kF32 : format.type;
    return {{weight.name, type, weight.shape, [&encoder, &weight, type](const ByteSink& sink) {
               encoder.write(weight, ggml_type_of(type), sink);
             }}};
  }
  // A 4-bit weight that the adapter does not touch is copied, and keeps its blocks.
  const Nf4Blocks blocks = model.changes(weight) ? Nf4Blocks{} : weight.stored_blocks.value_or(Nf4Blocks{});
  return nf4_tensors(weight.name, weight.shape, blocks, format.type,
                     [&encoder, &weight] { return encoder.quantize(weight); });
}

uint64_t total_bytes(std::span<const StreamedTensor> tensors) {
  uint64_t bytes = 0;
  for (const StreamedTensor& tensor : tensors) bytes += tensor.bytes();
  return bytes;
}

Json bitsandbytes_config(const Json& stored, const MergedModel& model, DType type) {
  Json skipped = {"lm_head"};
  for (const std::string_view part : model.other_parts())  // as old and new versions of Transformers name it
    skipped.insert(skipped.end(), {std::string(part), fmt::format("model.{}", part)});
  for (const std::string& module : model.spec.idle_modules)
    skipped.push_back(model.spec.module_prefix + module);
  for (const Parameter& weight : model.weights) {
    if (weight.is_router && !weight.is_bare) skipped.push_back(model.spec.module_prefix + weight.module);
  }
  return {{"quant_method", "bitsandbytes"},
          {"load_in_4bit", true},
          {"load_in_8bit", false},
          {"bnb_4bit_quant_type", "nf4"},
          {"bnb_4bit_use_double_quant", true},
          {"bnb_4bit_compute_dtype", torch_name(type)},
          {"bnb_4bit_quant_storage", "uint8"},
          {"llm_int8_skip_modules",
           stored.is_object() ? stored.value("llm_int8_skip_modules", Json()) : skipped}};
}

// Transformers would take Unsloth's mistaken attention_factor at its word. See model/rope.cpp.
void state_rope_scale(Json& config, const RopeSpec& rope) {
  for (const char* key : {"rope_scaling", "rope_parameters"}) {
    const Json::json_pointer factor(fmt::format("/{}/attention_factor", key));
    if (config.contains(factor) && config[factor].is_number() && config[factor].get<float>() != rope.scale)
      config[factor] = rope.scale;
  }
}

}  // namespace

bool is_written_in_nf4(const MergedModel& model, const Parameter& weight, const TransformersFormat& format) {
  if (!format.nf4 || weight.is_stack()) return false;
  return model.spec.storage.nf4 ? weight.stored_blocks.has_value() : weight.may_quantize;
}

Shards::Shards(const Encoder& encoder, const TransformersFormat& format) {
  uint64_t filled = 0;
  for (const Parameter& weight : encoder.model.weights) {
    // The parts of an NF4 weight stay together, as loaders expect.
    const std::vector<StreamedTensor> parts = tensors_of(encoder, weight, format);
    if (shards_.empty() || filled + total_bytes(parts) > format.shard_bytes) {
      shards_.emplace_back();
      filled = 0;
    }
    shards_.back().insert(shards_.back().end(), parts.begin(), parts.end());
    filled += total_bytes(parts);
  }
}

uint64_t Shards::bytes() const {
  uint64_t bytes = 0;
  for (const std::vector<StreamedTensor>& shard : shards_) bytes += total_bytes(shard);
  return bytes;
}

void Shards::write(const fs::path& folder) const {
  if (shards_.size() == 1) return stream_safetensors(folder / "model.safetensors", shards_.front());
  Json places = Json::object();
  for (size_t shard = 0; shard < shards_.size(); ++shard) {
    const std::string name = fmt::format("model-{:05}-of-{:05}.safetensors", shard + 1, shards_.size());
    stream_safetensors(folder / name, shards_[shard]);
    for (const StreamedTensor& tensor : shards_[shard]) places[tensor.name] = name;
  }
  const Json index = {{"metadata", {{"total_size", bytes()}}}, {"weight_map", places}};
  write_file(folder / "model.safetensors.index.json", dump_json(index, 2) + "\n");
}

Json exported_config(Json config, const MergedModel& model, const TransformersFormat& format) {
  Json stored_quantization;
  // auto_map points at Python files beside the base, and Transformers has every family built in.
  for (const char* key : {"auto_map", "_name_or_path"}) config.erase(key);
  if (!config.contains("dtype")) config["torch_dtype"] = nullptr;

  const auto update = [&](Json& section) {
    if (stored_quantization.is_null()) stored_quantization = section.value("quantization_config", Json());
    section.erase("quantization_config");
    for (const char* key : {"dtype", "torch_dtype"}) {
      if (section.contains(key)) section[key] = torch_name(format.type);
    }
    if ((model.spec.tied_head || model.spec.ties_if_headless) && model.has_own_head())
      section["tie_word_embeddings"] = false;
    state_rope_scale(section, model.spec.ropes.front());
  };
  update(config);
  for (const char* key : {"text_config", "vision_config", "audio_config"}) {
    if (config.value(key, Json()).is_object()) update(config[key]);
  }
  if (Json& text = config.contains("text_config") ? config["text_config"] : config;
      model.spec.stored_vocabulary)
    text["vocab_size"] = model.spec.vocabulary;
  if (format.nf4)
    config["quantization_config"] = bitsandbytes_config(stored_quantization, model, format.type);
  return config;
}

Json exported_generation_config(Json generation, const Json& config, std::span<const TokenId> stop_tokens) {
  for (const char* key : {"bos_token_id", "pad_token_id"}) {
    if (!generation.contains(key) && config.value(key, Json()).is_number_unsigned())
      generation[key] = config[key];
  }
  generation.erase("_from_model_config");  // with it, Transformers may prefer config.json's stop tokens
  if (stop_tokens.size() == 1) generation["eos_token_id"] = stop_tokens.front();
  if (stop_tokens.size() > 1) generation["eos_token_id"] = stop_tokens;
  return generation;
}

}  // namespace burnish
