#include "base/strings.h"
#include "commands/earlier_runs.h"
#include "commands/export.h"
#include "export/gguf_weights.h"

namespace burnish {
namespace {

// Names are taken in either case, because llama.cpp's are usually written in capitals.
std::string read_export_quantization(const Settings& settings, ExportFormat format) {
  std::string name = ascii_lower(settings.text("quantization"));
  std::vector<std::string> names = {"auto"};
  for (const GgufMix& mix : kGgufMixes) {
    const bool fits = format == ExportFormat::kGguf || layout_of(mix.usual).block_values == 1;
    if (fits) names.emplace_back(mix.name);
    if (!fits && name == mix.name) settings.refuse("quantization", "bf16, f16 or f32, unless format=gguf");
  }
  if (name == "nf4") settings.refuse("quantization", join(names) + ". For NF4, set format=nf4");
  if (std::ranges::count(names, name) == 0) settings.choice("quantization", names);
  return name;
}

void declare_export_keys(Keys& key, ExportOptions& options) {
  using enum ExportFormat;
  key("seed", whole(options.seed, 0, Settings::kHighest), "random seed for stochastic rounding");
  key("format",
      one_of(options.format, {{"merged", kMerged}, {"nf4", kNf4}, {"gguf", kGguf}, {"gguf_lora", kGgufLora}}),
      "`merged` or `nf4` for Transformers and vLLM; `gguf` for llama.cpp and Ollama; `gguf_lora` for the "
      "adapter alone");
  key("quantization", read_apart("auto"),
      "weight type: `bf16`, `f16` or `f32`; for GGUF also `q8_0`, `q5_k_m` or `q4_k_m`; `auto`: f16 for GGUF "
      "or an fp16 model, else bf16");
  key("output", path(options.output, "a new folder, or a file that ends in .gguf"),
      "a new or empty folder, or `NAME.gguf`", kDestination);
  key("max_shard_size", parsed(options.shard_bytes, nullptr, &Settings::bytes),
      "largest size of one safetensors file");
}

Keys export_keys() {
  return trained_model_keys()
      .add(declare_export_keys)
      .set_shown(false, {"device", "simd", "precision", "plan_for", "model.mesh_shape"});
}

void take_model_to_export(Settings& settings, const Log& log) { take_trained_model(settings, true, log); }

void warn_of_idle_keys(const Settings& settings, ExportFormat format, const Log& log) {
  const auto warn = [&](const std::set<std::string>& keys, std::string_view reason) {
    for (const std::string& key : keys) {
      if (settings.was_set(key)) log.warn("{} changes nothing in this export: {}", key, reason);
    }
  };
  warn({"plan_for"}, "it runs on the host");
  warn({"simd", "precision"}, "it computes in fp32, and `quantization` sets the type that is written");
  if (settings.text("device") != "cpu") warn({"device"}, "it runs on the host");
  warn(Keys().add(declare_lora_keys).names(kFixedInRun), "an adapter's own settings hold");
  warn({"model.lora_dropout"}, "nothing is trained");
  if (format == ExportFormat::kGguf || format == ExportFormat::kGgufLora)
    warn({"max_shard_size"}, "a GGUF is one file");
}

}  // namespace

ExportOptions read_export_options(const Settings& settings, const Log& log) {
  ExportOptions options = read_keys(settings, declare_export_keys);
  options.quantization = read_export_quantization(settings, options.format);
  if (!options.is_gguf() && ascii_lower(options.output.extension().string()) == ".gguf")
    settings.refuse("output", "a folder, unless format=gguf");
  if (options.output.filename().string().find_first_of("\r\n") != std::string::npos)
    settings.refuse("output", "a name without a line break");
  warn_of_idle_keys(settings, options.format, log);
  return options;
}

constinit const Command kExportCommand = {
    .name = "export",
    .summary = "Merge an adapter into its model, for Transformers, vLLM, llama.cpp or Ollama",
    .examples =
        "  burnish export output=tuned                                   the newest run, in 16 bits\n"
        "  burnish export run=FOLDER format=gguf quantization=q4_k_m output=tuned.gguf\n"
        "  burnish export model=smollm2_135m format=nf4 output=small     a base model, in 4 bits\n",
    .keys = export_keys,
    .can_sweep = true,
    .take_from_run = take_model_to_export};

}  // namespace burnish
