#include "loading/model_files.h"

#include <algorithm>
#include <set>

#include "base/files.h"
#include "loading/new_tokens.h"
#include "model/json_fields.h"

namespace burnish {
namespace {

constexpr const char* kWholeWeights = "model.safetensors";
constexpr const char* kWeightsIndex = "model.safetensors.index.json";
constexpr std::array kTokenizerFiles = {"tokenizer.json", "tokenizer_config.json", "special_tokens_map.json"};

TextFiles load_text_from(Repository& repository, Repository& model, const ModelSource& source,
                         const Log& log) {
  if (!repository.is_local()) repository.require("tokenizer.json");
  repository.find("config.json");  // some tokenizers take their BOS and EOS from it
  for (const char* file : kTokenizerFiles) repository.find(file);
  const bool has_file = repository.find("chat_template.jinja") || repository.find("chat_template.json");
  if (has_file) repository.find("additional_chat_templates/tool_use.jinja");
  // With new tokens it is read again, and what there is to say of it may be different.
  TextFiles text = read_text_files(repository.folder(), source, source.new_tokens.empty() ? log : Log());
  if (text.chat_template.is_fallback()) repository.require_known_absence("chat_template.jinja");
  text = with_new_tokens(std::move(text), source, log);
  if (source.reads_model) text.images = read_image_files(model, text.tokenizer);
  if (const std::optional<ImageProcessor>& processor = text.images.processor)
    text.chat_template =
        text.chat_template.showing_images(processor->marker, processor->part, text.tokenizer);
  return text;
}

// A tokenizer_config.json that gives the same tokens and template wherever it is put.
Json config_in_use(Json config, const TextFiles& text) {
  // These may have come from the model's config.json, which an adapter's folder lacks.
  const auto& tokens = text.tokenizer.special_tokens();
  for (const char* role : {"bos_token", "eos_token", "unk_token", "pad_token"}) {
    if (tokens.contains(role) && config.value(role, Json()).is_null()) config[role] = tokens.at(role);
  }
  // With a model's own class, Transformers rebuilds the pipeline, and for some text gives other ids.
  config["tokenizer_class"] = "PreTrainedTokenizerFast";
  // Older readers look for the template only here.
  if (!config.value("chat_template", Json()).is_null() && !text.chat_template.tool_use_source())
    config["chat_template"] = text.chat_template.source();
  return config;
}

std::vector<fs::path> local_files(Repository& model, std::string_view extension) {
  std::vector<fs::path> files;
  if (!model.is_local()) return files;
  for (const fs::directory_entry& entry : fs::directory_iterator(model.folder())) {
    const fs::path& file = entry.path();
    if (file.extension() == extension && file.filename().string().find("model") != std::string::npos &&
        file.stem() != "adapter_model")
      files.push_back(file);
  }
  std::sort(files.begin(), files.end());
  return files;
}

bool has_pickles(Repository& model) {
  return model.has("pytorch_model.bin") || model.has("pytorch_model.bin.index.json") ||
         !local_files(model, ".bin").empty();
}

std::vector<fs::path> fetch_shards(Repository& model, const fs::path& index) {
  const JsonFields fields(index);
  const Json places = fields.raw("weight_map");
  std::set<std::string> names;
  for (const Json& name : places) {
    if (!name.is_string()) fields.refuse("weight_map", "expected a file's name for each tensor");
    names.insert(name.get<std::string>());
  }
  if (names.empty()) fields.refuse("weight_map", "expected a file's name for each tensor");
  std::vector<fs::path> shards;
  shards.reserve(names.size());
  for (const std::string& name : names) shards.push_back(model.require(name));
  return shards;
}

}  // namespace

TextFiles read_text_files(const fs::path& folder, const ModelSource& source, const Log& log) {
  Tokenizer tokenizer = Tokenizer::load(folder);
  ChatTemplate chat_template = ChatTemplate::load(folder, source.chat_template, tokenizer, log);
  if (chat_template.is_fallback() && !source.chat_template && source.announces_plain_template)
    log.info(
        "The model has no chat template, so conversations are written with \"### User:\" and \"### "
        "Assistant:\". model.chat_template takes another template");
  if (source.has_own_system) chat_template = chat_template.with_no_default_system(tokenizer);
  return {folder, std::move(tokenizer), std::move(chat_template)};
}

void TextFiles::keep_template_as_trained(const TemplateNeeds& needs, const Json& prompting) {
  const Json system = prompting.value("system", Json());
  was_trained_on_template = was_trained_on_template || needs.used;
  chat_template = chat_template.as_trained(
      needs,
      checked_template_variables(prompting.value("data.template_variables", Json()),
                                 "data.template_variables"),
      system.is_string() ? std::optional(system.get<std::string>()) : std::nullopt, tokenizer);
}

void TextFiles::keep_images_as_trained(const Json& prompting) {
  const Json bound = prompting.value("data.max_image_tokens", Json());
  images.trained_bound = bound.is_number_integer() ? std::optional(bound.get<int64_t>()) : std::nullopt;
}

void TextFiles::save(const fs::path& target) const {
  images.save(target);
  for (const char* file : kTokenizerFiles) {
    if (fs::exists(folder / file)) write_copy(target / file, folder / file);
  }
  const fs::path path = target / "tokenizer_config.json";
  const Json stored = fs::exists(path) ? read_json_object(path) : Json::object();
  if (const Json config = config_in_use(stored, *this); config != stored)
    write_file(path, dump_json(config, 2) + "\n");
  if (has_idle_template()) return;
  write_file(target / "chat_template.jinja", chat_template.source());
  if (const std::optional<std::string> source = chat_template.tool_use_source()) {
    fs::create_directory(target / "additional_chat_templates");
    write_file(target / "additional_chat_templates/tool_use.jinja", *source);
  }
}

Repository open_repository(const std::string& name, const std::string& revision,
                           const JobCallbacks& callbacks) {
  return {name, revision, HubSettings::from_environment(), callbacks.for_hub()};
}

Repository open_model(const ModelSource& source, const JobCallbacks& callbacks) try {
  Repository repository = open_repository(source.name, source.revision, callbacks);
  if (repository.is_local() && !repository.has("config.json") && repository.has("adapter_config.json")) {
    throw InputError("model={0} is an adapter, not a model. Use @adapter={0}", repository.name());
  }
  if (repository.is_local() && !repository.has("config.json") &&
      is_there(repository.folder() / "model/config.json"))
    throw InputError("model={0} holds its model in a folder. Use model={0}/model", repository.name());
  repository.require("config.json");
  if (!source.adapter_is_settled && repository.has("adapter_config.json")) {
    throw InputError(
        "model={0} holds an adapter beside its weights, which may or may not have it merged in. Add "
        "@adapter=null for the weights alone, or @adapter={1} for both",
        repository.name(), repository.is_local() ? repository.name() : "FOLDER");
  }
  return repository;
} catch (const InputError& error) {
  if (!source.named_by_adapter) throw;
  throw InputError("{}. The adapter in {} names this as its base; @model=NAME says where else it is",
                   error.what(), source.adapter->string());
}

std::optional<TextFiles> load_text_files(const ModelSource& source, Repository& model,
                                         const JobCallbacks& callbacks) {
  if (source.tokenizer || (source.adapter && fs::exists(*source.adapter / "tokenizer.json"))) {
    Repository other =
        open_repository(source.tokenizer ? *source.tokenizer : source.adapter->string(), "main", callbacks);
    return load_text_from(other, model, source, callbacks.log);
  }
  // A tokenizer in a form that is not read gets the tokenizer's own explanation.
  if (model.is_local() && !model.has("tokenizer.json") && !model.has("tokenizer.model") &&
      !model.has("vocab.json")) {
    if (!source.new_tokens.empty())
      throw InputError("@model.new_tokens needs a tokenizer, and the model has none. Set @model.tokenizer");
    return std::nullopt;
  }
  return load_text_from(model, model, source, callbacks.log);
}

RowEncoder row_encoder(const std::optional<TextFiles>& text, int64_t vocabulary, const DataOptions& options) {
  if (!text) return {vocabulary, options};
  std::vector<fs::path> files;
  for (const char* file : kTokenizerFiles) {
    if (fs::exists(text->folder / file)) files.push_back(text->folder / file);
  }
  return {text->tokenizer, text->chat_template, vocabulary, options, files, text->images};
}

std::vector<RowEncoder> row_encoders(const std::optional<TextFiles>& text, int64_t vocabulary,
                                     const DataSources& sources) {
  std::vector<RowEncoder> encoders;
  for (const DataOptions& source : sources) encoders.push_back(row_encoder(text, vocabulary, source));
  return encoders;
}

bool has_weights(Repository& model) {
  if (const std::optional<fs::path> config = model.find("config.json");
      config && JsonFields(*config).has("transformers_weights"))
    return true;
  if (!model.is_local()) return model.has(kWholeWeights) || model.has(kWeightsIndex) || has_pickles(model);
  // An index with none of its shards is what a download of the small files leaves.
  const auto is_shard = [](const fs::directory_entry& entry) {
    return entry.path().extension() == ".safetensors";
  };
  return !local_files(model, ".safetensors").empty() || !local_files(model, ".bin").empty() ||
         (model.has(kWeightsIndex) && std::any_of(fs::directory_iterator(model.folder()), {}, is_shard));
}

std::vector<fs::path> fetch_weights(Repository& model) {
  if (const std::string named = JsonFields(model.require("config.json")).text("transformers_weights", "");
      !named.empty())
    return named.ends_with(".index.json") ? fetch_shards(model, model.require(named))
                                          : std::vector{model.require(named)};
  if (const std::optional<fs::path> whole = model.find(kWholeWeights)) return {*whole};
  if (const std::optional<fs::path> index = model.find(kWeightsIndex)) return fetch_shards(model, *index);
  if (std::vector<fs::path> unlisted = local_files(model, ".safetensors"); !unlisted.empty()) return unlisted;
  if (has_pickles(model)) {
    throw InputError(
        "{} has only .bin weights, which are Python pickles. Burnish reads safetensors. Convert them once "
        "with Transformers: AutoModelForCausalLM.from_pretrained(MODEL).save_pretrained(FOLDER)",
        model.name());
  }
  if (!model.is_local()) return {model.require(kWholeWeights)};
  throw InputError("{} has no weights: neither {} nor {}. Add them, or use --dry-run to plan without",
                   model.name(), kWholeWeights, kWeightsIndex);
}

}  // namespace burnish
