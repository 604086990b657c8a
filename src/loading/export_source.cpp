#include "loading/export_source.h"

#include <algorithm>

#include "base/strings.h"
#include "data/problems.h"
#include "model/families.h"
#include "model/vision/spec.h"
#include "runs/prompting.h"

namespace burnish {
namespace {

constexpr const char* kGenerationConfig = "generation_config.json";

}  // namespace

ExportSource::ExportSource(const ModelOptions& model, const JobCallbacks& callbacks)
    : repository(open_model(model.source, callbacks)),
      config(read_json_object(repository.require("config.json"))),
      spec(read_model_spec(JsonFields(repository.require("config.json")), callbacks.log)) {
  const ModelSource& source = model.source;
  spec.nests_scales = model.nests_scales;
  if (const std::optional<fs::path> file = repository.find(kGenerationConfig))
    generation = read_json_object(*file);
  if (source.adapter) adapter.emplace(*source.adapter, spec, callbacks.log);
  text = load_text_files(source, repository, callbacks);
  if (adapter) spec.resize_tables(adapter->vocabulary());
  if (!adapter && !source.new_tokens.empty())
    spec.resize_tables(std::max(spec.vocabulary, text->tokenizer.size()));
  prompting = read_prompting(source.adapter.value_or(repository.folder()));
  trained_rows = read_notes(source.adapter.value_or(repository.folder())).raw("trained_rows");
  training_records = read_training_records(source.adapter.value_or(repository.folder()));
  if (text && !text->chat_template.has_trained_defaults()) text->keep_template_as_trained({}, prompting);
  if (text) text->keep_images_as_trained(prompting);
  if (text && text->images.processor) spec.gguf = spec.vision->gguf.decoder.value_or(spec.gguf);
  if (const Json stops = prompting.value("generation.stop", Json()); !stops.empty()) {
    const auto all = stops.is_array() ? stops : Json::array({stops});
    generation["stop_strings"] = Json::array();
    for (const Json& stop : all)
      generation["stop_strings"].push_back(with_line_breaks(answer_text(stop).value_or("")));
  }
}

Json ExportSource::notes() const {
  Json merged = merged_adapters(repository.folder());
  if (adapter) merged.push_back(adapter->digest());
  return {{"base_model", repository.name()},
          {"merged_adapters", merged},
          {"prompting", prompting},
          {"trained_rows", trained_rows},
          {"training", training_records}};
}

std::string ExportSource::card(CardSubject::Form form) const {
  return model_card(
      {form, public_name(repository.name(), repository.is_local()), adapter.has_value(), training_records});
}

void ExportSource::open_weights() {
  checkpoint.emplace(fetch_weights(repository), repository.name(), spec);
  checkpoint->resize_tables(spec.vocabulary, adapter ? adapter->base_tables() : StoredTables());
  if (adapter) adapter->require_finite();
}

JsonFields ExportSource::generation_fields() const {
  return {generation, fmt::format("{}: {}: ", repository.name(), kGenerationConfig)};
}

std::vector<TokenId> ExportSource::stop_tokens() const {
  std::vector<TokenId> tokens;
  const auto add = [&](const std::vector<TokenId>& ids) {
    for (const TokenId id : ids) {
      if (id >= 0 && id < spec.vocabulary && std::ranges::count(tokens, id) == 0) tokens.push_back(id);
    }
  };
  if (text) add(text->chat_template.end_of_turn_tokens(text->tokenizer));
  add(JsonFields(prompting, "the adapter's burnish.json: ").ids("generation.eos_tokens"));
  add(generation_fields().has("eos_token_id") ? generation_fields().ids("eos_token_id") : spec.stop_tokens);
  return tokens;
}

}  // namespace burnish
