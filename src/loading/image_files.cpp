#include "loading/image_files.h"

#include "model/families.h"
#include "model/vision/spec.h"

namespace burnish {
namespace {

constexpr const char* kProcessorConfig = "processor_config.json";
constexpr const char* kOwnImageConfig = "preprocessor_config.json";
constexpr const char* kNestedImageConfig = "image_processor";  // in the former, where newer files have it

// Without either file, the sizes are those that the family was published with.
JsonFields image_config(const Repository& model, const Json& configs) {
  const auto fields = [&](const char* file) {
    return JsonFields(configs.value(file, Json::object()), (model.folder() / file).string() + ": ");
  };
  return fields(kProcessorConfig).has(kNestedImageConfig)
             ? fields(kProcessorConfig).section(kNestedImageConfig)
             : fields(kOwnImageConfig);
}

}  // namespace

ImageFiles read_image_files(Repository& model, const Tokenizer& tokenizer) {
  ImageFiles files;
  files.why_none = ModelSpec().why_blind;
  try {
    const std::optional<fs::path> config = model.find("config.json");
    if (!config || !JsonFields(*config).has("vision_config")) return files;
    const ModelSpec spec = read_model_spec(JsonFields(*config), {});
    if (!spec.vision) throw InputError("{}", spec.why_blind);
    for (const char* name : {kProcessorConfig, kOwnImageConfig}) {
      if (const std::optional<fs::path> file = model.find(name))
        files.configs[name] = read_json_object(*file);
    }
    const auto spell = [&](TokenId id) {
      if (id < tokenizer.size() && tokenizer.is_added(id)) return std::string(tokenizer.token(id));
      throw InputError(
          "the model's config marks images with the token {}, which its tokenizer lacks. Check "
          "@model.tokenizer",
          id);
    };
    ImageProcessor processor = read_image_processor(*spec.vision, image_config(model, files.configs));
    processor.placeholder = processor.marker = processor.part = spell(processor.placeholder_id);
    spec.vision->spell_tokens(processor, spell);
    files.processor = std::move(processor);
  } catch (const InputError& error) {
    files.why_none = error.what();
  }
  return files;
}

void ImageFiles::save(const fs::path& folder) const {
  if (!processor) return;
  const Sizing sizing = processor->bounded(trained_bound).sizing;
  for (const auto& [name, stored] : configs.items()) {
    Json config = stored;
    Json& own = config.contains(kNestedImageConfig) ? config[kNestedImageConfig] : config;
    if (sizing != processor->sizing && (name == kOwnImageConfig || &own != &config))
      std::visit([&](const auto& rule) { rule.describe(own); }, sizing);
    write_file(folder / name, dump_json(config, 2) + "\n");
  }
}

}  // namespace burnish
