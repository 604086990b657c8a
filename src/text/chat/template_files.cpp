#include "text/chat/template_files.h"

#include <map>

#include "base/error.h"
#include "base/strings.h"
#include "text/chat.h"
#include "text/chat/named.h"

namespace burnish {
namespace {

// A model's templates by their names, of which "default" is the ordinary one.
struct NamedSources {
  std::string file;
  std::map<std::string, std::string> sources;
};

// Line ends become line feeds, as they do when Python reads a text file.
std::string read_template_file(const fs::path& path) {
  std::string source = read_file(path);
  refuse_lfs_pointer(path, source);
  if (source.starts_with(kByteOrderMark)) source.erase(0, kByteOrderMark.size());
  return replace_all(source, "\r\n", "\n");
}

// The "chat_template" of a JSON file is a template, or a list or a map of named ones.
std::optional<NamedSources> read_template_entry(const fs::path& path) {
  if (!fs::exists(path)) return std::nullopt;
  const Json entry = read_json_object(path).value("chat_template", Json());
  if (entry.is_null()) return std::nullopt;
  NamedSources found{path.string()};
  for (const auto& [key, item] : entry.items()) {
    if (item.is_string()) found.sources[entry.is_object() ? key : "default"] = item;
    if (item.is_object()) found.sources[std::string(text_field(item, "name"))] = text_field(item, "template");
  }
  return found;
}

std::optional<NamedSources> read_model_templates(const fs::path& folder) {
  const fs::path path = folder / "chat_template.jinja";
  if (!fs::exists(path)) {
    std::optional<NamedSources> found = read_template_entry(folder / "chat_template.json");
    return found ? found : read_template_entry(folder / "tokenizer_config.json");
  }
  NamedSources found{path.string(), {{"default", read_template_file(path)}}};
  std::error_code missing;
  for (const fs::directory_entry& entry :
       fs::directory_iterator(folder / "additional_chat_templates", missing)) {
    const fs::path& file = entry.path();
    if (file.extension() == ".jinja") found.sources.emplace(file.stem(), read_template_file(file));
  }
  return found;
}

TemplateSources default_sources(const NamedSources& found) {
  const auto& [file, sources] = found;
  if (!sources.contains("default")) {
    throw InputError(
        "{}: chat_template is neither text nor a list with a template named \"default\". Set "
        "@model.chat_template to the name or the file of the one that you want",
        file);
  }
  return {file, sources.at("default"),
          sources.contains("tool_use") ? std::optional(sources.at("tool_use")) : std::nullopt};
}

TemplateSources read_chosen_file(const fs::path& path) {
  if (path.extension() != ".json") return {path.string(), read_template_file(path)};
  if (const std::optional<NamedSources> found = read_template_entry(path)) return default_sources(*found);
  throw InputError("@model.chat_template: {} has no \"chat_template\". Give a Jinja file", path.string());
}

TemplateSources find_by_name(const std::string& name, NamedSources own, const Tokenizer& tokenizer,
                             const Log& log) {
  const std::string label = "the chat template " + name;
  if (own.sources.contains(name)) return {label, own.sources[name]};
  if (!is_template_name(name)) {
    std::vector<std::string> names = template_names();
    for (const auto& entry : own.sources) names.push_back(entry.first);
    throw InputError(
        "@model.chat_template: there is no file {}, and no template has that name. Give the path of a Jinja "
        "template, or one of {}",
        excerpt(name, 200), join(names));
  }
  std::string source = named_template(name, own.sources["default"], tokenizer, log);
  if (source != own.sources["default"]) return {label, std::move(source)};
  log.info("The model's own chat template is of the family {}, so it is kept", name);
  return default_sources(own);
}

}  // namespace

TemplateSources find_template_sources(const fs::path& tokenizer_folder, const std::optional<fs::path>& choice,
                                      const Tokenizer& tokenizer, const Log& log) {
  if (choice && fs::exists(*choice) && !fs::is_directory(*choice)) return read_chosen_file(*choice);
  const std::optional<NamedSources> own = read_model_templates(tokenizer_folder);
  if (choice) return find_by_name(choice->string(), own.value_or(NamedSources()), tokenizer, log);
  if (own) return default_sources(*own);
  return {kFallbackTemplateName, plain_template(tokenizer)};
}

}  // namespace burnish
