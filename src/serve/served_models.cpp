#include "serve/served_models.h"

#include "answering/trained_prompt.h"
#include "base/strings.h"
#include "hub/digest.h"
#include "serve/request.h"

namespace burnish::serve {
namespace {

AnswerRules rules_to_serve(LoadedModel& model, const ServedModel& served, const Log& log) {
  const AnswerRules checked(model, served.text, served.usual, log);
  AnswerOptions options = served.usual;
  options.choices.clear();
  options.json_schema = nullptr;
  AnswerRules rules(model, served.text, options, {});
  // OpenAI's API has no top_k, so Transformers' default of 50 would surprise.
  if (!options.top_k && !model.generation_config().has("top_k")) rules.generation.sampling.top_k = 0;
  return rules;
}

}  // namespace

ServedModels::ServedModels(LoadedModel& model, const std::vector<ModelToServe>& wanted, const Log& log)
    : model_(model), log_(log) {
  std::map<std::string, std::shared_ptr<const grammar::Spellings>> spellings;  // by the tokenizer's digest
  for (const auto& [name, source, shaping, answer] : wanted) {
    const bool is_own = source.adapter == model.options().source.adapter;
    if (!is_own && model.is_fully_tuned() && !source.adapter) continue;  // it keeps no base
    ServedModel& served = served_.emplace_back(ServedModel{name, model.text_of(source), {}, {}, answer});
    if (!served.text)
      throw InputError("serve needs a tokenizer, and the model has none. Set @model.tokenizer");
    served.encoder.emplace(row_encoder(served.text, vocabulary(), shaping));
    served.folders = {served.text->folder};
    if (source.chat_template && source.chat_template->has_parent_path())
      served.folders.push_back(source.chat_template->parent_path());
    as_trained_prompt("", shaping, log);  // to warn of a template that a message cannot fill
    served.rules = rules_to_serve(model, served, log);
    auto& shared = spellings[sha256_of_file(served.text->folder / "tokenizer.json", {})];
    if (!shared) shared = std::make_shared<grammar::Spellings>(served.text->tokenizer);
    served.spellings = shared;
    if (is_own) continue;
    // The rows that the model's own adapter has added are no tokens of the others'.
    for (int64_t row = model.spec().stored_vocabulary.value_or(vocabulary()); row < vocabulary(); ++row) {
      if (row >= served.text->tokenizer.size())
        served.rules->generation.steering.logit_bias.emplace_back(row, Steering::kForbidden);
    }
    served.rules->generation.adapter = nullptr;
    if (source.adapter) add_other(served, source);
  }
}

void ServedModels::add_other(ServedModel& served, const ModelSource& source) {
  const PeftAdapter& stored = others_.emplace_back(OtherAdapter{&served, source})
                                  .stored.emplace(*source.adapter, model_.spec(), log_);
  const auto refuse = [&](std::string_view cause) {
    throw InputError(
        "@serve.adapters.{}: {} {}, which only the first adapter may. List it first, or serve it by itself",
        served.name, source.adapter->string(), cause);
  };
  if (stored.spec().is_full || model_.is_fully_tuned())
    throw InputError("@serve.adapters.{}: full tuning keeps no base to share. Serve that model by itself",
                     served.name);
  const auto is_trained = [&](const Parameter& table) { return stored.spec().trains(table); };
  const bool has_tables = std::ranges::any_of(list_tables(model_.spec()), is_trained) ||
                          stored.vocabulary() != model_.spec().stored_vocabulary.value_or(vocabulary());
  if ((has_tables && stored.vocabulary() != vocabulary()) || served.text->tokenizer.size() > vocabulary())
    refuse("changes the number of tokens");
  if (!stored.spec().unread_of_tower.empty() && model_.takes_images())
    refuse("has more of the vision tower than LoRA");
  if (stored.base_tables()[kEmbeddingTable] || stored.base_tables()[kHeadTable])
    refuse("brings its own embedding");
}

const ServedModel& ServedModels::find(const std::optional<std::string>& name) const {
  std::vector<std::string> names;
  for (const ServedModel& served : served_) {
    if (!name || served.name == *name) return served;
    names.push_back(served.name);
  }
  throw ApiError(404, "model", "model_not_found",
                 fmt::format("there is no model \"{}\". The models are {}", excerpt(*name), join(names)));
}

std::vector<AdapterSpec> ServedModels::other_adapters() const {
  std::vector<AdapterSpec> specs;
  for (const OtherAdapter& other : others_) specs.push_back(other.stored->spec());
  return specs;
}

std::vector<const Adapter*> ServedModels::load(int64_t context) {
  const ModelSpec& spec = model_.spec();
  std::vector<const Adapter*> adapters = {model_.model().adapter};
  for (auto& [served, source, stored, memory, adapter] : others_) {
    if (model_.options().check_base)
      check_adapter_base(source, model_.folder(), spec, model_.checkpoint(), log_);
    stored->require_finite();
    const AdapterSpec& own = stored->spec();
    const MemoryTally needed =
        dry_run(model_.backend(), [&](Device& device) { const Adapter counted(device, spec, own); });
    memory = std::make_unique<Device>(model_.backend(), needed.total());
    adapter.emplace(*memory, spec, own)
        .measure_base(*memory, spec, model_.checkpoint(), model_.options().quantize);
    stored->load_into(*memory, spec, *adapter);
    stored.reset();
    adapters.push_back(&*adapter);
    served->rules->generation.adapter = adapters.back();
  }
  for (ServedModel& served : served_) {
    served.rules->context = context;
    served.rules->longest_prompt = std::min(served.rules->longest_prompt, context - 1);
  }
  return adapters;
}

}  // namespace burnish::serve
