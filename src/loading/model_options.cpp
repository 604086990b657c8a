#include "loading/model_options.h"

#include "data/sources/source_reader.h"
#include "loading/adapter_base.h"
#include "model/adapter/size_patterns.h"

namespace burnish {
namespace {

std::optional<Mesh> read_mesh(const Settings& settings, std::string_view key) {
  const std::optional<Mesh> mesh = parse_mesh(settings.json(key));
  if (!mesh)
    settings.refuse(
        key, "null, or sizes and as many different axes out of dp, fsdp and tp, as in [[4,2],[fsdp,tp]]");
  if (mesh->size() > 1 && !settings.has("distributed"))
    settings.refuse(key, "null: this command runs as one process");
  return mesh;
}

Field size_pattern(Json& pattern, bool is_of_ranks) {
  return parsed(pattern, pattern, [=](const Settings& settings, std::string_view key) {
    if (const std::optional<std::string_view> fault = SizePatterns::fault_in(settings.json(key), is_of_ranks))
      settings.refuse(key, std::string(*fault));
    return settings.json(key);
  });
}

}  // namespace

void declare_backend_keys(Keys& key, BackendOptions& backend) {
  std::optional<int> threads;
  key("device", backend.device, "`cpu`, `cuda` or `cuda:N`; `auto`: the first GPU, or else the CPU",
      kOwnToRank);
  key("threads", whole(threads, 1, 1024), "CPU threads; `null`: one for each core that this process may use",
      kOwnToRank);
  key("simd", choice(backend.simd, {"auto", "avx512", "avx2", "sse4", "neon"}),
      "CPU instruction set: `avx512`, `avx2`, `sse4` or `neon`; `auto`: the best that the processor has",
      kOwnToRank);
  key("precision", choice(backend.precision, {"auto", "fp32", "bf16", "fp16", "int8"}),
      "`fp32`, `bf16`, `fp16` (GPU only) or `int8` (CPU only); `auto`: bf16 where it is fast, fp16 on a T4, "
      "else fp32");
  backend.threads = threads.value_or(0);
}

void declare_model_keys(Keys& key, ModelOptions& model) {
  ModelSource& source = model.source;
  declare_backend_keys(key, model.backend);
  key("memory_limit", parsed(model.memory_limit, nullptr, &Settings::bytes),
      "memory budget, such as `6GiB`; `null`: all that is free", kOwnToRank);
  key("plan_for", choice(model.backend.plan_for, planned_machine_names()),
      "with `--dry-run`, plan for `jetson_orin_nano`, `jetson_agx_orin`, `t4`, `rtx5090` or `h100`");
  key("adapter", path(source.adapter), "a PEFT adapter's folder, to use or to train further");
  key("check_base", model.check_base, "refuse a base model that the adapter was not trained on");
  key("model.name", path(source.name, "a folder, or a name on the hub"),
      "the base model: a folder, or a name on the Hugging Face hub");
  key("model.revision", or_null(source.revision), "the model's branch, tag or commit on the hub");
  key("model.tokenizer", path(source.tokenizer),
      "folder or hub name of a tokenizer; `null`: the adapter's, or else the model's");
  key("model.chat_template", path(source.chat_template),
      "a Jinja file, or a built-in name such as `chatml`; `null`: the tokenizer's template");
  key("model.quantization", or_null(one_of(model.quantize, {{"none", false}, {"nf4", true}})),
      "`none`, or `nf4` to keep the base in 4 bits (QLoRA)");
  key("model.double_quantization", model.nests_scales,
      "also quantize NF4's scales, as bitsandbytes' `bnb_4bit_use_double_quant` does");
  key("model.new_tokens", or_null(source.new_tokens), "tokens to add to the tokenizer and train");
  key("model.mesh_shape", parsed(model.cluster.mesh, nullptr, read_mesh),
      "how ranks share the job: sizes, then axes out of `dp`, `fsdp` and `tp`, as in `[[4,2],[fsdp,tp]]`; "
      "`null`: all `dp`");
}

void declare_lora_keys(Keys& key, LoraOptions& lora) {
  key("model.tuning", one_of(lora.is_full, {{"lora", false}, {"full", true}}),
      "`lora`, or `full` to train every parameter", kFixedInRun);
  key("model.lora_rank", whole(lora.rank, 1, 1 << 16), "rank of the LoRA matrices", kFixedInRun);
  key("model.lora_alpha", shown_whole(above_zero(lora.alpha, 1e9)), "LoRA's update is scaled by alpha / rank",
      kFixedInRun);
  key("model.lora_dropout", fraction(lora.dropout), "dropout on LoRA's input");
  key("model.lora_targets", parsed(lora.targets, value_or_null(lora.targets), &Settings::text_list),
      "modules to adapt, as in `[q_proj,v_proj]`; `null`: every projection of the layers", kFixedInRun);
  key("model.lora_target_parameters",
      parsed(lora.parameters, value_or_null(lora.parameters), &Settings::text_list),
      "expert stacks to adapt (PEFT's `target_parameters`), as in `[mlp.experts.down_proj]`", kFixedInRun);
  key("model.lora_rank_pattern", size_pattern(lora.rank_pattern, true),
      "other ranks for some modules (PEFT's `rank_pattern`), as in `{q_proj: 4}`", kFixedInRun | kOpenMap);
  key("model.lora_alpha_pattern", size_pattern(lora.alpha_pattern, false),
      "other alphas for some modules (PEFT's `alpha_pattern`), as in `{q_proj: 8}`", kFixedInRun | kOpenMap);
  key("model.use_rslora", lora.rank_stabilized, "scale LoRA's update by alpha / sqrt(rank) (rsLoRA)",
      kFixedInRun);
  key("model.use_dora", lora.is_decomposed, "also train the magnitude of each adapted row (DoRA)",
      kFixedInRun);
  key("model.tune_vision", lora.tunes_vision, "also put LoRA on the vision tower and its projector",
      kFixedInRun);
  key("model.lora_vision_targets", or_null(lora.vision_targets),
      "the vision tower's modules to adapt, as in `[mlp]`; `null`: all", kFixedInRun);
  key("model.modules_to_save", or_null(lora.saved_names),
      "modules to train in full, without LoRA, as in `[embed_tokens,lm_head]`", kFixedInRun);
  key("model.ensure_weight_tying", lora.keeps_tie,
      "keep a tied head tied when the embedding is trained in full", kFixedInRun);
  key("model.trainable_token_indices", lora.token_indices,
      "ids of the tokens whose embeddings are trained; `null`: new tokens, and chat tokens that the base "
      "never learned",
      kFixedInRun | kOpenMap);
}

void declare_timeout_key(Keys& key, ClusterOptions& cluster) {
  key("distributed.timeout_seconds", shown_whole(number(cluster.timeout_seconds, 1, 1e9)),
      "a rank that dies, hangs or is cut off ends the job within this time");
}

ModelOptions read_model_options(const Settings& settings, const Log& log) {
  ModelOptions options = read_keys(settings, declare_model_keys);
  if (settings.has("distributed"))
    options.cluster = read_keys(settings, declare_timeout_key, options.cluster);
  if (options.source.revision.empty()) settings.refuse("model.revision", "a name, or null");
  options.source.adapter_is_settled = settings.was_set("adapter");
  options.source.has_own_system = settings.has("system") && !settings.is_null("system");
  if (!options.source.adapter) return options;

  const AdapterBase base = read_adapter_base(*options.source.adapter);
  if (!settings.was_set("model.name")) {
    if (base.model.name.empty())
      throw InputError("{} does not name its base model. Give it as @model=NAME",
                       options.source.adapter->string());
    options.source.name = base.model.name;
    options.source.named_by_adapter = true;
    if (base.model.revision && !settings.was_set("model.revision"))
      options.source.revision = *base.model.revision;
  }
  if (!settings.was_set("model.quantization") && base.quantized) {
    log.info(
        "The adapter was trained on an NF4 base, so this uses one too. @model.quantization=none would not");
    options.quantize = true;
  }
  if (!settings.was_set("model.double_quantization")) options.nests_scales = base.nests_scales;
  return options;
}

std::optional<Mesh> parse_mesh(const Json& shape) {
  constexpr int64_t kMostRanks = 1 << 16;
  if (!shape.is_array() || shape.size() != 2 || !shape[0].is_array() || !shape[1].is_array() ||
      shape[0].size() != shape[1].size() || shape[0].empty())
    return std::nullopt;
  Mesh mesh;
  for (size_t i = 0; i < shape[0].size(); ++i) {
    const Json& size = shape[0][i];
    const Json& name = shape[1][i];
    int* axis = name == "dp" ? &mesh.dp : name == "fsdp" ? &mesh.fsdp : name == "tp" ? &mesh.tp : nullptr;
    if (axis == nullptr || std::count(shape[1].begin(), shape[1].end(), name) > 1 ||
        !size.is_number_integer() || size < 1 || size > kMostRanks / mesh.size())
      return std::nullopt;
    *axis = size;
  }
  return mesh;
}

Json repeatable_config(const Settings& settings, const ModelOptions& model) {
  Json config = settings.config().resolved_for_saving();
  config["model"].update({{"name", model.source.name},
                          {"revision", model.source.revision},
                          {"quantization", model.quantize ? "nf4" : "none"},
                          {"double_quantization", model.nests_scales}});
  config["precision"] = model.backend.precision;
  if (config.contains("resume")) config["resume"] = false;
  for (const char* key : {"/adapter", "/model/name", "/model/tokenizer", "/model/chat_template"}) {
    Json& value = config[Json::json_pointer(key)];
    if (!value.is_string()) continue;
    const fs::path path = expand_home(value.get<std::string>());
    if (is_there(path)) value = fs::absolute(path).lexically_normal().string();
  }
  for (const char* key : {"dataset", "eval_dataset"})
    config["data"][key] = with_absolute_sources(config["data"][key]);
  return config;
}

}  // namespace burnish
