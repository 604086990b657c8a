#include "commands/export.h"

#include <algorithm>

#include "base/machine.h"
#include "base/stopwatch.h"
#include "base/strings.h"
#include "export/destination.h"
#include "export/gguf_lora.h"
#include "export/gguf_projector.h"
#include "export/gguf_tokenizer.h"
#include "export/gguf_weights.h"
#include "export/modelfile.h"
#include "export/sampling.h"
#include "export/transformers_files.h"
#include "loading/transformers_export.h"
#include "model/vision/spec.h"

namespace burnish {
namespace {

const GgufMix& choose_mix(const ExportOptions& options, const ModelSpec& spec) {
  // fp16 keeps three more bits of an adapter. Transformers computes in the stored type, where some models
  // overflow fp16, but llama.cpp does not.
  const bool half = options.is_gguf() || spec.storage.type == DType::kF16;
  const std::string name = options.quantization != "auto" ? options.quantization : half ? "f16" : "bf16";
  const GgufMix* mix = std::ranges::find(kGgufMixes, name, &GgufMix::name);
  if (mix == std::end(kGgufMixes)) throw InputError("quantization={} is not a type that export writes", name);
  return *mix;
}

DType float_type_of(const GgufMix& mix) {
  return mix.usual == GgmlType::kBf16  ? DType::kBf16
         : mix.usual == GgmlType::kF16 ? DType::kF16
                                       : DType::kF32;
}

void say_what_is_merged(const MergedModel& model, const ExportOptions& options, const ExportResult& result,
                        const Log& log) {
  if (model.adapter == nullptr || model.adapter->spec().is_full || options.format == ExportFormat::kGgufLora)
    return;
  if (model.spec.storage.nf4) {
    log.info("Merging into the 4-bit weights of {}, widened. @model=NAME would use a 16-bit copy",
             result.base);
  } else if (model.quantize) {
    log.info("Merging into {} as QLoRA sees it: rounded to NF4, then widened", result.base);
  } else {
    log.info("Merging into the original weights of {}", result.base);
  }
  if (options.format == ExportFormat::kNf4) {
    log.warn(
        "rounding to NF4 adds noise that may be as large as the adapter's effect. format=merged keeps the "
        "model as it was trained");
  }
}

// Null for a model that takes no images.
std::shared_ptr<GgufFile> plan_projector(const ExportSource& source, const Encoder& encoder,
                                         const GgufMix& mix, const Log& log) {
  const MergedModel& model = encoder.model;
  if (!source.text->images.processor || std::ranges::none_of(model.weights, &Parameter::is_of_tower)) {
    if (!model.other_parts().empty())
      log.info("The GGUF holds the text model only. format=merged keeps the other parts too");
    return nullptr;
  }
  const ImageProcessor processor = source.text->images.processor->bounded(source.text->images.trained_bound);
  if (source.text->images.trained_bound && !std::holds_alternative<TileGrid>(processor.sizing) &&
      !std::holds_alternative<FixedSize>(processor.sizing)) {
    log.info(
        "llama.cpp sizes this model's images by its own options. For the size of training, give it "
        "--image-max-tokens {}",
        processor.tokens_of(processor.largest_tiling()));
  }
  return std::make_shared<GgufFile>(
      gguf_of_tower(encoder, processor, layout_of(mix.usual).block_values == 1 ? mix.usual : GgmlType::kF16));
}

// Sets the result's paths, and that of the Modelfile again when it is written.
ExportPlan plan_gguf(const ExportSource& source, const Encoder& encoder, const GgufMix& mix,
                     const Destination& destination, ExportResult& result, const Log& log) {
  check_architecture(source.spec, encoder.model.has_own_head());
  const bool named = destination.kind == Destination::Kind::kFile;
  const std::string name = named ? destination.path.filename() : "model.gguf";
  result.gguf = destination.folder() / name;

  const auto file = std::make_shared<GgufFile>();
  file->metadata.add_text("general.architecture", source.spec.gguf.name);
  file->metadata.add_text("general.type", "model");
  file->metadata.add_count("general.file_type", mix.file_type);
  file->metadata.add_count("general.quantization_version", 2);  // of the blocks' layouts
  describe_architecture(source.spec, *file, log);
  add_gguf_weights(encoder, mix, *file, log);
  if (!source.text) {
    const std::string lack =
        phrase("{} has no tokenizer, and a GGUF needs one. Give it as @model.tokenizer", result.base);
    if (!result.dry_run) throw InputError("{}", lack);
    log.warn("{}", lack);
    return {file->bytes()};
  }
  const ChatFormat chat{source.text->folder, source.text->tokenizer, source.text->chat_template,
                        source.stop_tokens(), !source.text->has_idle_template()};
  const fs::path base = fs::weakly_canonical(fs::absolute(result.base));
  file->metadata.add_text("general.name", gguf_model_name(base.filename(), chat, log));
  describe_sampling(source.generation_fields(), file->metadata);
  describe_tokenizer(chat, source.spec.vocabulary, file->metadata, log);

  const std::shared_ptr<GgufFile> projector = plan_projector(source, encoder, mix, log);
  if (projector) result.mmproj = check_destination(destination.folder() / ("mmproj-" + name), true).path;
  std::vector<std::string> names = {name};
  if (projector && ollama_takes_projector(*source.spec.vision, log))
    names.push_back(result.mmproj->filename());
  const std::string modelfile = ollama_modelfile(names, chat, source.generation_fields(), log);
  return {file->bytes() + (projector ? projector->bytes() : 0), 2 * file->metadata.bytes().size(),
          [=, &result](const fs::path& folder) {
            file->write(folder / name);
            if (projector) projector->write(folder / result.mmproj->filename());
            // Chosen last, because another export into this folder may have finished meanwhile.
            result.modelfile =
                destination.folder() / choose_modelfile_name(destination.folder(), name, modelfile);
            if (!fs::exists(*result.modelfile)) write_file(folder / result.modelfile->filename(), modelfile);
          }};
}

ExportPlan plan_gguf_lora(const MergedModel& model, const GgufMix& mix, const Destination& destination,
                          ExportResult& result) {
  const std::string name =
      destination.kind == Destination::Kind::kFile ? destination.path.filename() : "adapter.gguf";
  result.gguf = destination.folder() / name;
  const auto file = std::make_shared<GgufFile>(gguf_of_adapter(model, mix.usual));
  return {file->bytes(), 0, [=](const fs::path& folder) { file->write(folder / name); }};
}

// A GGUF may go into a folder that has a README.md of its own.
void write_gguf_card(const std::string& card, const fs::path& gguf, const fs::path& staging) {
  for (const std::string& name : {std::string(kModelCardFile), gguf.stem().string() + "." + kModelCardFile}) {
    const fs::path place = gguf.parent_path() / name;
    if (!is_taken(place)) return write_file(staging / name, card);
    if (fs::is_regular_file(place) && read_file(place) == card) return;
  }
}

// Takes fewer threads if their buffers would not fit. Returns the process's peak.
uint64_t fit_to_memory(Encoder& encoder, const ExportPlan& plan, std::optional<uint64_t> limit,
                       bool dry_run) {
  constexpr uint64_t kCodeToCome = 8 << 20;
  return_freed_memory();
  const uint64_t free = resident_memory() + available_memory();
  const uint64_t budget = limit && dry_run ? *limit : std::min(free, limit.value_or(free));
  const uint64_t fixed = resident_memory() + kCodeToCome + encoder.model.held_bytes() + plan.memory_bytes;
  while (encoder.threads > 1 && fixed + encoder.buffer_bytes() > budget) --encoder.threads;
  const uint64_t needed = fixed + encoder.buffer_bytes();
  if (needed <= budget) return needed;
  throw ResourceError("the export needs {}, and {} {}. Give it more memory", format_bytes(needed),
                      limit == budget ? "memory_limit is" : "this machine has free", format_bytes(budget));
}

// The share of the values that are written. It also stops the export when that is asked for.
std::function<void(int64_t)> progress_over(const MergedModel& model, ExportFormat format,
                                           const JobCallbacks& callbacks) {
  int64_t total = 0;
  for (const Parameter& weight : model.weights)
    total += format == ExportFormat::kGguf && weight.role == Parameter::Role::kIdle && !weight.is_of_tower
                 ? 0
                 : weight.size();
  return [total, done = int64_t{0}, report = callbacks.phase("Exporting")](int64_t values) mutable {
    done += values;
    report(static_cast<double>(done) / total);
  };
}

}  // namespace

Json ExportResult::to_json() const {
  const auto text_or_null = [](const std::optional<fs::path>& path) {
    return path ? Json(path->string()) : Json();
  };
  return {{"format", format},
          {"quantization", quantization},
          {"base", base},
          {"base_quantization", four_bit_base ? "nf4" : "none"},
          {"adapter", text_or_null(adapter)},
          {"output", output.string()},
          {"gguf", text_or_null(gguf)},
          {"mmproj", text_or_null(mmproj)},
          {"modelfile", text_or_null(modelfile)},
          {"parameters", parameters},
          {"bytes", bytes},
          {"memory", {{"total_bytes", memory_bytes}}},
          {"seconds", seconds}};
}

ExportResult run_export(const ModelOptions& model, const ExportOptions& options,
                        const JobCallbacks& callbacks) {
  const Stopwatch stopwatch;
  const Log& log = callbacks.log;
  const bool is_gguf = options.is_gguf();
  const bool is_lora = options.format == ExportFormat::kGgufLora;
  const bool is_nf4 = options.format == ExportFormat::kNf4;
  const Destination destination = check_destination(
      options.output, is_gguf && ascii_lower(options.output.extension().string()) == ".gguf");

  ExportSource source(model, callbacks);
  source.generation.update(options.generation_changes);
  if (!options.dry_run || (source.repository.is_local() && has_weights(source.repository)))
    source.open_weights();
  const MergedModel merged{source.spec, source.checkpoint ? &*source.checkpoint : nullptr,
                           source.adapter ? &*source.adapter : nullptr, model.quantize};
  if (source.checkpoint) source.checkpoint->warn_of_unused(log);
  if (source.adapter && !source.adapter->spec().unread_of_tower.empty())
    log.warn(
        "the export lacks what the adapter learned of images, since {} is not LoRA on one of the tower's "
        "projections",
        source.adapter->spec().unread_of_tower);
  if (model.check_base && source.checkpoint)
    check_adapter_base(model.source, source.repository.folder(), source.spec, *source.checkpoint, log);

  const GgufMix& mix = choose_mix(options, source.spec);
  ExportResult result{.format = is_lora   ? "gguf_lora"
                                : is_gguf ? "gguf"
                                : is_nf4  ? "nf4"
                                          : "merged",
                      .quantization = std::string(mix.name),
                      .base = source.repository.name(),
                      .four_bit_base = model.quantize || source.spec.storage.nf4,
                      .adapter = model.source.adapter,
                      .output = destination.path,
                      .parameters = source.spec.parameters(),
                      .dry_run = options.dry_run};
  say_what_is_merged(merged, options, result, log);

  Encoder encoder{merged, model.backend.threads > 0 ? model.backend.threads : usable_cores(),
                  progress_over(merged, options.format, callbacks),
                  Random(options.seed, Random::Stream::kSampling)};
  const TransformersFormat format{float_type_of(mix), is_nf4, options.shard_bytes};
  const ExportPlan plan = is_lora   ? plan_gguf_lora(merged, mix, destination, result)
                          : is_gguf ? plan_gguf(source, encoder, mix, destination, result, log)
                                    : plan_transformers_folder(source, encoder, format, log);
  result.bytes = plan.bytes;
  result.memory_bytes = fit_to_memory(encoder, plan, model.memory_limit, options.dry_run);
  if (options.dry_run) return result;

  Staging staging(destination);
  check_space(destination, plan.bytes);
  plan.write(staging.folder());
  if (result.gguf) {
    write_gguf_card(source.card(is_lora ? CardSubject::Form::kGgufAdapter : CardSubject::Form::kGguf),
                    *result.gguf, staging.folder());
  }
  staging.publish();
  result.memory_bytes = peak_resident_memory();
  result.seconds = stopwatch.seconds();
  return result;
}

}  // namespace burnish
