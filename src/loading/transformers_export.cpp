#include "loading/transformers_export.h"

#include "runs/prompting.h"

namespace burnish {

ExportPlan plan_transformers_folder(ExportSource& source, const Encoder& encoder,
                                    const TransformersFormat& format, const Log& log) {
  const MergedModel& model = encoder.model;
  if (!source.text)
    log.info("The model has no tokenizer, so the export has none. @model.tokenizer names one");
  std::vector<fs::path> copies;
  if (!model.other_parts().empty()) {
    for (const char* name :
         {"preprocessor_config.json", "processor_config.json", "video_preprocessor_config.json"}) {
      if (const std::optional<fs::path> file = source.repository.find(name)) copies.push_back(*file);
    }
  }
  if (model.spec.experts() != nullptr && (format.nf4 || model.spec.storage.experts_in_mxfp4)) {
    log.info(
        "The experts are written in {}, since Transformers loads no 4-bit form that would keep an adapter. "
        "format=gguf is smaller",
        torch_name(format.type));
  }
  int64_t largest_nf4 = 0;
  for (const Parameter& weight : model.weights) {
    if (is_written_in_nf4(model, weight, format)) largest_nf4 = std::max(largest_nf4, weight.size());
  }
  const Shards shards(encoder, format);
  const Json config = exported_config(source.config, model, format);
  const Json generation = exported_generation_config(source.generation, source.config, source.stop_tokens());
  return {shards.bytes(), static_cast<uint64_t>(largest_nf4 * 5 / 8), [=, &source](const fs::path& folder) {
            write_file(folder / "config.json", dump_json(config, 2) + "\n");
            write_file(folder / "generation_config.json", dump_json(generation, 2) + "\n");
            write_file(folder / kAdapterNotes, dump_json(source.notes(), 2) + "\n");
            write_file(folder / kModelCardFile, source.card(CardSubject::Form::kModel));
            for (const fs::path& file : copies) write_file(folder / file.filename(), read_file(file));
            if (source.text) source.text->save(folder);
            shards.write(folder);
          }};
}

void write_tuned_model(const LoadedModel& model, const fs::path& checkpoint, const fs::path& folder) {
  constexpr uint64_t kShardBytes = 5'000'000'000;
  const ModelSource& base = model.options().source;
  ExportSource source({.source = {.name = base.name,
                                  .revision = base.revision,
                                  .adapter = checkpoint,
                                  .adapter_is_settled = true}},
                      {});
  source.open_weights();
  const MergedModel merged{source.spec, &*source.checkpoint, &*source.adapter};
  const Encoder encoder{merged};
  plan_transformers_folder(source, encoder, {model.backend().operand_type(), false, kShardBytes}, {})
      .write(folder);
}

}  // namespace burnish
