#include "model/adapter/peft.h"

#include <algorithm>

#include "base/error.h"
#include "base/strings.h"
#include "model/adapter/beyond_lora.h"
#include "model/adapter/lora_options.h"
#include "model/adapter/module_pattern.h"
#include "model/adapter/size_patterns.h"

namespace burnish {
namespace {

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
  constexpr std::string_view kRemedy = "only LoRA, rsLoRA and DoRA adapters are supported";
  if (config.text("peft_type", "LORA") != "LORA") config.refuse("peft_type", kRemedy);
  if (config.text("bias", "none") != "none") config.refuse("bias", kRemedy);
  for (const char* key : {"use_qalora", "lora_bias"}) {
    if (config.flag(key, false)) config.refuse(key, kRemedy);
  }
  for (const char* key : {"layer_replication", "alora_invocation_tokens"}) {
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
      (join(config.texts("target_modules")) + join(config.texts("target_parameters")))
              .find_first_of("0123456789") != std::string::npos) {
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
    return std::ranges::any_of(ends, [&](const std::string& end) { return ends_in(path, end); });
  }

  std::vector<std::string> ends;
  std::optional<std::regex> pattern;
};

SizePatterns read_size_patterns(const JsonFields& config) {
  for (const bool is_of_ranks : {true, false}) {
    const char* key = is_of_ranks ? "rank_pattern" : "alpha_pattern";
    if (const std::optional<std::string_view> fault = SizePatterns::fault_in(config.raw(key), is_of_ranks))
      config.refuse(key, fmt::format("expected {}", *fault));
  }
  return {config.raw("rank_pattern"), config.raw("alpha_pattern")};
}

[[noreturn]] void refuse_placeless(const StoredTensor& tensor, const std::string& module,
                                   const ModelSpec& model, std::string_view remedy) {
  if (model.experts() != nullptr && std::regex_search(module, std::regex(R"(\.experts\.\d+\.)"))) {
    throw InputError(
        "{} adapts one expert as a module of its own, as with Transformers 4. Load the adapter in a newer "
        "PEFT, which "
        "stacks them, and save it again",
        tensor.where());
  }
  throw InputError("{} has no place in this model. {}", tensor.where(), remedy);
}

}  // namespace

std::map<std::string, const Parameter*> by_peft_key(const std::vector<const Parameter*>& projections) {
  std::map<std::string, const Parameter*> keys;
  for (const Parameter* projection : projections) {
    const std::string& module = projection->module;
    const std::string key = projection->is_held_by_parent() ? module.substr(0, module.rfind('.')) : module;
    if (keys.contains(key)) keys[key + ".base_layer"] = keys[key];
    keys[key] = projection;
  }
  return keys;
}

PeftBase read_peft_base(const fs::path& folder) {
  const JsonFields config = read_peft_config(folder);
  return {config.text("base_model_name_or_path", ""),
          config.has("revision") ? std::optional(config.text("revision")) : std::nullopt};
}

PeftAdapter::PeftAdapter(const fs::path& folder, const ModelSpec& model, const Log& log) {
  const JsonFields config = read_peft_config(folder);
  spec_.is_full = config.text("peft_type", "LORA") == kFullTuning;
  if (!spec_.is_full) refuse_lora_variants(config);
  spec_.is_decomposed = config.flag("use_dora", false);
  spec_.keeps_tie = config.flag("ensure_weight_tying", false);
  std::vector<std::string> saved = config.texts("modules_to_save");
  std::erase_if(saved, [](const std::string& name) { return other_part_of(name).has_value(); });
  save_modules(model, saved, (folder / kPeftConfig).string() + ": modules_to_save", spec_);
  spec_.rank = config.size("r", 8, 1, 1 << 16);
  spec_.alpha = config.positive("lora_alpha", 8);
  spec_.rank_stabilized = config.flag("use_rslora", false);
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
  if (tensors_.empty()) throw InputError("{} holds no LoRA weights. Save the adapter again", path.string());
  check_tables(model, config, path);
  check_whole(model, path);
  if (!spec_.is_full) refuse_shallower_base(config, spec_, model);
  if (const int64_t others = std::ssize(file.tensors()) - std::ssize(tensors_) - unasked - redundant_;
      others > 0) {
    log.info("{} of the adapter belong to a part of the model that text never reaches, and are left out",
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
  const SizePatterns sizes = read_size_patterns(config);
  const ModuleNames parameters(config, "target_parameters");
  const ParameterTable table = list_parameters(model);
  std::vector<const Parameter*> candidates;
  for (const Parameter& parameter : table) {
    const std::string path = peft_path(parameter);
    if (parameter.may_adapt && (!parameter.is_bare || parameters.match(model.module_prefix + path) ||
                                parameters.match("model." + path)))
      candidates.push_back(&parameter);
  }
  const std::map<std::string, const Parameter*> places = by_peft_key(candidates);
  const std::string remedy =
      fmt::format("The adapter was made for {}: use that as the model", excerpt(base, 200));
  const ParameterTable whole = whole_parameters(model, spec_);
  int64_t unasked = 0;
  const ParameterTable tower = list_tower_parameters(model);
  for (const auto& [name, tensor] : file.tensors()) {
    if (is_of_vision(name) && !take_of_tower(tensor, tower, sizes)) spec_.unread_of_tower = name;
    if (is_idle_tensor(model.idle_modules, name) || take_of_table(tensor, model, sizes) ||
        take_whole(tensor, model, whole))
      continue;
    // What precedes the module differs between versions of Transformers.
    const size_t lora = std::min({name.find(".lora_A."), name.find(".lora_B."), name.find(kMagnitudes)});
    const size_t start = std::min(name.find("layers."), name.rfind('.', lora - 1) + 1);
    const std::string key = name.substr(start, lora - start);
    if (lora == std::string::npos || (!key.starts_with("layers.") && !places.contains(key))) {
      throw InputError(
          "{} is neither LoRA on a projection or a table, nor of a module in modules_to_save, and only those "
          "are supported",
          tensor.where());
    }
    if (!places.contains(key)) refuse_placeless(tensor, key, model, remedy);
    const Parameter& projection = *places.at(key);
    const size_t path = name.starts_with(kWrapper) ? kWrapper.size() : 0;
    const std::string prefix = name.substr(path, start - path);
    const LoraSize size = sizes.size_of(prefix + peft_path(projection), {spec_.rank, spec_.alpha});
    const bool is_magnitudes = name.find(kMagnitudes) == lora;
    const std::string factor = is_magnitudes ? kMagnitudes : name.substr(lora, 7);
    const int64_t ranks = projection.experts() * size.rank;
    const Shape shape = is_magnitudes         ? Shape{projection.outputs()}
                        : factor == ".lora_A" ? Shape{ranks, projection.inputs()}
                                              : Shape{projection.outputs(), ranks};
    if (tensor.shape != shape) {
      throw InputError("{} has shape {}, but this model at rank {} needs {}. {}", tensor.where(),
                       format_shape(tensor.shape), size.rank, format_shape(shape), remedy);
    }
    if (!projection.is_bare && !is_asked(prefix + key, projection.layer)) {
      ++unasked;
      continue;
    }
    tensor.float_type();
    tensors_.emplace(projection.module + factor, tensor);
    spec_.modules.insert(projection.module);
    spec_.set_size(projection.module, size);
    spec_.is_of_text_model = prefix == "model.";
  }
  for (const auto& [key, tensor] : tensors_) {
    if (key.ends_with(kMagnitudes) && !spec_.is_decomposed)
      config.refuse("use_dora", "the adapter has DoRA's tensors. Set it to true");
    if (key.find(".lora_") == std::string::npos) continue;
    const std::string module = key.substr(0, key.rfind('.'));
    for (const char* part : {".lora_A", ".lora_B", spec_.is_decomposed ? kMagnitudes : ".lora_A"}) {
      if (!tensors_.contains(module + part))
        throw InputError("{} lacks its other half, {}{}. Save the adapter again", tensor.where(), module,
                         part);
    }
  }
  return unasked;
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

}  // namespace burnish
