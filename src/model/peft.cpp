#include "model/peft.h"

#include <algorithm>

#include "base/error.h"
#include "base/strings.h"
#include "model/checkpoint.h"
#include "model/module_pattern.h"

namespace burnish {
namespace {

constexpr const char* kPeftConfig = "adapter_config.json";
constexpr const char* kRankStabilized = "use_rslora";

JsonFields read_peft_config(const fs::path& folder) {
  if (fs::exists(folder / kPeftConfig)) return JsonFields(folder / kPeftConfig);
  if (fs::exists(folder / "adapter" / kPeftConfig)) {
    throw InputError("@adapter={0} is a run's folder. Use @adapter={1}", folder.string(),
                     (folder / "adapter").string());
  }
  throw InputError("@adapter={}: {}. Give the folder that holds {} and {}", folder.string(),
                   fs::is_directory(folder) ? "no adapter is there" : "there is no such folder", kPeftConfig,
                   kPeftWeights);
}

void refuse_lora_variants(const JsonFields& config) {
  constexpr std::string_view kRemedy = "only plain LoRA and rsLoRA adapters are supported";
  if (config.text("peft_type", "LORA") != "LORA") config.refuse("peft_type", kRemedy);
  if (config.text("bias", "none") != "none") config.refuse("bias", kRemedy);
  for (const char* key : {"use_dora", "use_qalora", "lora_bias"}) {
    if (config.flag(key, false)) config.refuse(key, kRemedy);
  }
  for (const char* key : {"rank_pattern", "alpha_pattern", "modules_to_save", "layer_replication",
                          "target_parameters", "trainable_token_indices", "alora_invocation_tokens"}) {
    if (!config.raw(key).empty()) config.refuse(key, kRemedy);
  }
  // Others, such as PiSSA, move part of the base weights into the adapter, which PEFT repeats on loading.
  constexpr std::array kLeaveTheBase = {"gaussian", "eva", "orthogonal", "mica", "nora"};
  const Json start = config.raw("init_lora_weights");
  if (start.is_string() && std::ranges::count(kLeaveTheBase, ascii_lower(start.get<std::string>())) == 0) {
    config.refuse("init_lora_weights",
                  "it may change the base model. Convert the adapter to plain LoRA in PEFT");
  }
}

// Tensors of the right shapes may still be those of a model with fewer layers. That shows where the config
// asks for every layer: its targets are bare names, and it leaves nothing out.
void refuse_shallower_base(const JsonFields& config, const AdapterSpec& adapter, const ModelSpec& model) {
  if (!config.raw("target_modules").is_array() || config.has("layers_to_transform") ||
      !config.raw("exclude_modules").empty() ||
      join(config.texts("target_modules")).find_first_of("0123456789") != std::string::npos) {
    return;
  }
  // In a hybrid model, the last layers may have no projection of those names.
  const ParameterTable table = list_parameters(model);
  std::set<std::string_view> adapted;
  int64_t layers = 0;
  int64_t wanted = 0;
  for (const Parameter& parameter : table) {
    if (!adapter.adapts(parameter)) continue;
    adapted.insert(parameter.local_name);
    layers = parameter.layer + 1;
  }
  for (const Parameter& parameter : table)
    wanted = adapted.contains(parameter.local_name) ? parameter.layer + 1 : wanted;
  if (layers == wanted) return;
  config.refuse("target_modules",
                fmt::format("this adapts every layer, but the adapter has {} and the model has {}. It was "
                            "made for {}: use that as the model",
                            counted(layers, "layer"), model.layers.size(),
                            excerpt(config.text("base_model_name_or_path", "another model"), 200)));
}

// The modules that a key of an adapter's config names: by the ends of their paths, or by a pattern for a
// whole path.
struct ModuleNames {
  ModuleNames(const JsonFields& config, const std::string& key) {
    if (!config.raw(key).is_string()) {
      ends = config.texts(key);
    } else if (const std::string text = config.text(key); text != "all-linear") {
      pattern = read_module_pattern(text);
      if (!pattern) config.refuse(key, "the pattern is too long, or cannot be read. Give a list of names");
    }
  }

  bool match(const std::string& path) const {
    if (pattern) return std::regex_match(path, *pattern);
    return std::ranges::any_of(ends,
                               [&](const std::string& end) { return ("." + path).ends_with("." + end); });
  }

  std::vector<std::string> ends;
  std::optional<std::regex> pattern;
};

std::vector<float> transposed(const std::vector<float>& values, int64_t rows, int64_t columns) {
  std::vector<float> result(values.size());
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t column = 0; column < columns; ++column)
      result[column * rows + row] = values[row * columns + column];
  }
  return result;
}

}  // namespace

PeftBase read_peft_base(const fs::path& folder) {
  const JsonFields config = read_peft_config(folder);
  return {config.text("base_model_name_or_path", ""),
          config.has("revision") ? std::optional(config.text("revision")) : std::nullopt};
}

PeftAdapter::PeftAdapter(const fs::path& folder, const ModelSpec& model, const Log& log) {
  const JsonFields config = read_peft_config(folder);
  refuse_lora_variants(config);
  spec_.rank = config.size("r", 8, 1, 1 << 16);
  spec_.alpha = config.positive("lora_alpha", 8);
  spec_.rank_stabilized = config.flag(kRankStabilized, false);
  spec_.freezes_up =
      config.raw("init_lora_weights").is_string() && ascii_lower(config.text("init_lora_weights")) == "mica";
  spec_.dropout = config.raw("lora_dropout") == 0 ? 0 : config.positive("lora_dropout", 0);
  if (spec_.dropout >= 1) config.refuse("lora_dropout", "expected a number below 1");

  const fs::path path = folder / kPeftWeights;
  if (!fs::exists(path) && fs::exists(folder / "adapter_model.bin")) {
    throw InputError(
        "{} has only adapter_model.bin, a pickle, which Burnish does not read. Load it in PEFT and save it "
        "again",
        folder.string());
  }
  const Safetensors file({&path, 1});
  const int64_t unasked = find_tensors(file, model, config);
  if (unasked > 0)
    log.info("{} of the adapter lie outside its config's targets, and are left out, as in PEFT",
             counted(unasked, "tensor"));
  if (spec_.modules.empty())
    throw InputError("{} holds no LoRA weights. Save the adapter again", path.string());
  refuse_shallower_base(config, spec_, model);
  if (const int64_t others = std::ssize(file.tensors()) - std::ssize(tensors_) - unasked; others > 0) {
    log.info(
        "{} of the adapter belong to the model's vision half, or to another part that text never reaches, "
        "and are left out",
        counted(others, "tensor"));
  }
}

int64_t PeftAdapter::find_tensors(const Safetensors& file, const ModelSpec& model, const JsonFields& config) {
  constexpr std::string_view kWrapper = "base_model.model.";
  const std::string base = config.text("base_model_name_or_path", "another model");
  const ModuleNames targets(config, "target_modules");
  const ModuleNames excluded(config, "exclude_modules");
  const Json layers = config.raw("layers_to_transform");
  // PEFT passes over the tensors of a module that the config does not ask for.
  const auto is_asked = [&](const std::string& path, int64_t layer) {
    const bool names_none = targets.ends.empty() && !targets.pattern;
    const bool has_layer = layers.empty() || std::find(layers.begin(), layers.end(), layer) != layers.end();
    return (names_none || targets.match(path)) && !excluded.match(path) && has_layer;
  };
  int64_t unasked = 0;
  std::map<std::string, Shape> shapes;
  std::map<std::string, int64_t> layer_of;
  for (const Parameter& parameter : list_parameters(model)) {
    if (!parameter.may_adapt) continue;
    layer_of[parameter.module] = parameter.layer;
    shapes[parameter.module + ".lora_A"] = {spec_.rank, parameter.shape[1]};
    shapes[parameter.module + ".lora_B"] = {parameter.shape[0], spec_.rank};
  }
  const std::string remedy =
      fmt::format("The adapter was made for {}: use that as the model", excerpt(base, 200));
  for (const auto& [name, tensor] : file.tensors()) {
    if (is_idle_tensor(model, name)) continue;
    // What precedes the module differs between versions of Transformers.
    const size_t lora = std::min(name.find(".lora_A."), name.find(".lora_B."));
    const size_t start = std::min(name.find("layers."), name.rfind('.', lora - 1) + 1);
    const std::string module = name.substr(start, lora - start);
    if (lora == std::string::npos || (!module.starts_with("layers.") && !layer_of.contains(module))) {
      throw InputError(
          "{} is not plain LoRA on a projection of the decoder's layers, and only that is supported",
          tensor.where());
    }
    const std::string key = name.substr(start, lora + 7 - start);
    if (!shapes.contains(key)) throw InputError("{} has no place in this model. {}", tensor.where(), remedy);
    if (tensor.shape != shapes[key]) {
      throw InputError("{} has shape {}, but this model at rank {} needs {}. {}", tensor.where(),
                       format_shape(tensor.shape), spec_.rank, format_shape(shapes[key]), remedy);
    }
    const size_t path = name.starts_with(kWrapper) ? kWrapper.size() : 0;
    if (!is_asked(name.substr(path, lora - path), layer_of[module])) {
      ++unasked;
      continue;
    }
    tensor.float_type();
    tensors_.emplace(key, tensor);
    spec_.modules.insert(module);
    spec_.is_of_text_model = name.substr(path, start - path) == "model.";
  }
  for (const auto& [key, tensor] : tensors_) {
    const std::string other = key.substr(0, key.size() - 1) + (key.ends_with('A') ? "B" : "A");
    if (!tensors_.contains(other))
      throw InputError("{} lacks its other half, {}. Save the adapter again", tensor.where(), other);
  }
  return unasked;
}

void PeftAdapter::load_into(Device& device, const Adapter& adapter) const {
  for (const auto& [index, linear] : adapter.linears()) {
    for (const LoraPair& pair : linear.pairs) {
      device.upload(lora_a(pair.module).read_floats(), pair.down);
      device.upload(transposed(lora_b(pair.module).read_floats(), pair.up.columns, pair.up.rows), pair.up);
    }
  }
}

std::string PeftAdapter::digest() const {
  Random hash;
  for (const auto& [name, tensor] : tensors_) {
    uint64_t start = 0;
    tensor.read(
        0,
        std::as_writable_bytes(std::span(&start, 1)).first(std::min<uint64_t>(sizeof start, tensor.bytes)));
    hash = hash.fork(start);
  }
  return fmt::format("{:016x}", hash.bits(0));
}

Json lora_config(const ModelSpec& model, const AdapterSpec& spec) {
  return {{"r", spec.rank},
          {"lora_alpha",
           spec.alpha == std::floor(spec.alpha) ? Json(std::llround(spec.alpha)) : Json(spec.alpha)},
          {"lora_dropout", spec.dropout},
          {kRankStabilized, spec.rank_stabilized},
          {"target_modules", target_names(model, spec)}};
}

void save_peft_adapter(const fs::path& folder, const Device& device, const ModelSpec& model,
                       const Adapter& adapter, const PeftBase& base) {
  std::vector<StreamedTensor> tensors;
  for (const auto& [index, linear] : adapter.linears()) {
    for (const LoraPair& pair : linear.pairs) {
      const std::string name = "base_model.model." + adapter.spec().module_prefix(model) + pair.module;
      const auto write_a = [&](const ByteSink& sink) { sink(device.download<std::byte>(pair.down)); };
      const auto write_b = [&](const ByteSink& sink) {
        const std::vector<float> values = transposed(device.download(pair.up), pair.up.rows, pair.up.columns);
        sink(std::as_bytes(std::span(values)));
      };
      tensors.push_back({name + ".lora_A.weight", DType::kF32, {pair.down.rows, pair.down.columns}, write_a});
      tensors.push_back({name + ".lora_B.weight", DType::kF32, {pair.up.columns, pair.up.rows}, write_b});
    }
  }
  stream_safetensors(folder / kPeftWeights, tensors);

  Json config = {{"peft_type", "LORA"},
                 {"task_type", "CAUSAL_LM"},
                 {"base_model_name_or_path", base.name},
                 {"revision", value_or_null(base.revision)}};
  config.update(lora_config(model, adapter.spec()));
  config.update({{"bias", "none"},
                 {"fan_in_fan_out", false},
                 {"init_lora_weights", true},
                 {"modules_to_save", nullptr},
                 {"inference_mode", true}});
  write_file(folder / kPeftConfig, dump_json(config, 2) + "\n");
}

}  // namespace burnish
