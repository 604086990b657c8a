#include "config/library.h"

#include <algorithm>
#include <sstream>
#include <utility>

#include "base/error.h"
#include "base/files.h"
#include "base/strings.h"
#include "config/yaml.h"

namespace burnish {
namespace {

constexpr std::string_view kYamlSuffix = ".yaml";

bool has_yaml_suffix(const fs::path& path) {
  return path.extension() == kYamlSuffix || path.extension() == ".yml";
}

// Looks for `# @package NAME` among the comments that open the file.
std::optional<std::string> package_header(const std::string& text) {
  for (const std::string& line :
       split_at(text.starts_with(kByteOrderMark) ? text.substr(kByteOrderMark.size()) : text, "\n")) {
    const std::string_view comment = trim(line);
    if (comment.empty()) continue;
    if (!comment.starts_with('#')) break;
    std::istringstream words(std::string(comment.substr(1)));
    std::string keyword;
    std::string package;
    if (!(words >> keyword >> package) || keyword != "@package" || package == "_group_") continue;
    std::vector<std::string> parts = split_key(package);
    std::erase(parts, "_global_");
    return join(parts, ".");
  }
  return std::nullopt;
}

DefaultsEntry parse_defaults_entry(const ConfigValue& item) {
  const auto malformed = [&] {
    return InputError("{}: an item of defaults must be _self_, a file's name, or `[override] group: option`",
                      item.where);
  };
  DefaultsEntry entry{.kind = DefaultsEntry::Kind::kFile, .where = item.where};
  if (item.is_text()) {
    if (item.text == "_self_") entry.kind = DefaultsEntry::Kind::kSelf;
    entry.path = item.text;
  } else if (item.is_map() && item.items.size() == 1) {
    const auto options = option_names(item.items[0]);
    if (!options) throw malformed();
    entry.kind = DefaultsEntry::Kind::kGroup;
    entry.options = *options;
    std::istringstream words(item.items[0].name);
    for (std::string word; words >> word; entry.path = word) {
      if (!entry.path.empty() && entry.path != "optional" && entry.path != "override") throw malformed();
      entry.is_optional |= entry.path == "optional";
      entry.is_override |= entry.path == "override";
    }
  }
  if (const size_t at = entry.path.find('@'); at != std::string::npos) {
    entry.package = entry.path.substr(at + 1);
    entry.path.resize(at);
  }
  if (entry.path.empty()) throw malformed();
  return entry;
}

std::vector<DefaultsEntry> parse_defaults(const ConfigValue* list) {
  std::vector<DefaultsEntry> entries;
  if (list != nullptr && list->kind != ConfigValue::Kind::kNull) {
    if (!list->is_list())
      throw InputError("{}: defaults must be a list. Start each item with -", list->where);
    for (const ConfigValue& item : list->items) entries.push_back(parse_defaults_entry(item));
    if (std::ranges::count(entries, DefaultsEntry::Kind::kSelf, &DefaultsEntry::kind) > 1) {
      throw InputError("{}: defaults lists _self_ twice. Keep one", list->where);
    }
  }
  if (std::ranges::count(entries, DefaultsEntry::Kind::kSelf, &DefaultsEntry::kind) == 0)
    entries.emplace_back();
  return entries;
}

ConfigFile parse_config_file(const std::string& name, const std::string& label, const std::string& text) {
  ConfigValue content = parse_yaml(text, label);
  if (content.kind == ConfigValue::Kind::kNull) content = {.kind = ConfigValue::Kind::kMap, .where = label};
  if (!content.is_map()) throw InputError("{}: a config must consist of `key: value` lines", label);
  std::vector<DefaultsEntry> defaults = parse_defaults(content.child("defaults"));
  std::erase_if(content.items, [](const ConfigValue& item) { return item.name == "defaults"; });
  return {name, label, false, package_header(text), std::move(defaults), std::move(content)};
}

// What lies in a folder, which may be absent or unreadable.
std::vector<fs::path> visible_entries(const fs::path& folder) {
  std::vector<fs::path> entries;
  std::error_code error;
  for (fs::directory_iterator next(folder, error), end; !error && next != end; next.increment(error)) {
    if (!next->path().filename().string().starts_with('.')) entries.push_back(next->path());
  }
  return entries;
}

}  // namespace

std::string ConfigFile::group() const { return fs::path(name).parent_path(); }

ConfigLibrary::ConfigLibrary(const ConfigRequest& request) : builtin_(request.builtin) {
  if (!request.user_folder && !request.looks_in_working_folder) return;
  const fs::path folder = request.user_folder.value_or("conf");
  if (is_folder(folder)) {
    user_folder_ = folder;
  } else if (request.user_folder) {
    throw InputError("--config-dir {}: there is no such folder. Name the folder that holds the YAML files",
                     printable(folder.string()));
  }
}

const ConfigFile* ConfigLibrary::find_builtin(const std::string& name) {
  if (const auto parsed = builtin_files_.find(name); parsed != builtin_files_.end()) return &parsed->second;
  const auto source = builtin_.find(name + std::string(kYamlSuffix));
  if (source == builtin_.end()) return nullptr;
  return &(builtin_files_[name] = parse_config_file(name, "built-in " + source->first, source->second));
}

const ConfigFile* ConfigLibrary::find_user(const std::string& name) {
  if (const auto parsed = user_files_.find(name); parsed != user_files_.end()) return &parsed->second;
  if (!user_folder_) return nullptr;
  fs::path path = *user_folder_ / (name + std::string(kYamlSuffix));
  if (!is_there(path)) path.replace_extension(".yml");
  if (!is_there(path)) return nullptr;
  if (InputFile(path).size() > kMaxConfigBytes) {
    throw InputError("{}: a config may be {} at most", path.string(), format_bytes(kMaxConfigBytes));
  }
  const std::string text = read_file(path);

  // In Burnish's own source folder, conf/ holds the built-in files themselves.
  const auto builtin = builtin_.find(name + std::string(kYamlSuffix));
  if (builtin != builtin_.end() && builtin->second == text) return find_builtin(name);

  ConfigFile file = parse_config_file(name, printable(path.string()), text);
  file.by_user = true;
  return &(user_files_[name] = std::move(file));
}

const ConfigFile* ConfigLibrary::find(const std::string& name) {
  const ConfigFile* file = find_user(name);
  return file != nullptr ? file : find_builtin(name);
}

bool ConfigLibrary::is_builtin_group(const std::string& group) const {
  const auto next = builtin_.lower_bound(group + '/');
  return next != builtin_.end() && next->first.starts_with(group + '/');
}

bool ConfigLibrary::is_group(const std::string& group) const {
  return is_builtin_group(group) || !user_options(group).empty();
}

std::vector<std::string> ConfigLibrary::user_options(const std::string& group) const {
  std::vector<std::string> names;
  if (!user_folder_) return names;
  for (const fs::path& path : visible_entries(*user_folder_ / group)) {
    if (has_yaml_suffix(path) && !path.stem().string().starts_with('_')) names.push_back(path.stem());
  }
  std::ranges::sort(names);
  return names;
}

std::vector<std::string> ConfigLibrary::options(const std::string& group) const {
  const std::vector<std::string> users = user_options(group);
  std::set<std::string> names(users.begin(), users.end());
  for (const auto& source : builtin_) {
    const fs::path path = source.first;
    if (path.parent_path() == group && !path.stem().string().starts_with('_')) names.insert(path.stem());
  }
  return {names.begin(), names.end()};
}

std::vector<std::string> ConfigLibrary::groups() const {
  constexpr int kDeepestGroup = 4;  // --config-dir may name a folder that holds much else
  std::set<std::string> folders;
  for (const auto& source : builtin_) folders.insert(fs::path(source.first).parent_path());
  std::vector<fs::path> level(user_folder_ ? 1 : 0);
  for (int depth = 0; depth < kDeepestGroup && user_folder_; ++depth) {
    for (const fs::path& group : std::exchange(level, {})) {
      for (const fs::path& path : visible_entries(*user_folder_ / group)) {
        if (is_folder(path)) level.push_back(group / path.filename());
      }
    }
    folders.insert(level.begin(), level.end());
  }
  std::erase_if(folders, [&](const std::string& group) { return group.empty() || options(group).empty(); });
  return {folders.begin(), folders.end()};
}

std::set<std::string> ConfigLibrary::builtin_keys() {
  std::set<std::string> keys;
  for (const auto& source : builtin_) {
    const ConfigFile* file = find_builtin(config_name("", source.first));
    if (file == nullptr) continue;
    const auto leaves = leaf_keys(file->content, file->package.value_or(group_package(file->group())));
    keys.insert(leaves.begin(), leaves.end());
  }
  return keys;
}

std::string config_name(const std::string& group, const std::string& path) {
  fs::path name = (fs::path(group) / path).relative_path().lexically_normal();
  if (has_yaml_suffix(name)) name.replace_extension();
  return name;
}

std::string group_package(std::string group) {
  std::ranges::replace(group, '/', '.');
  return join(split_key(group), ".");
}

std::optional<std::vector<std::string>> option_names(const ConfigValue& value) {
  std::vector<std::string> names;
  if (value.kind == ConfigValue::Kind::kNull) return names;
  for (const ConfigValue& item : value.is_list() ? value.items : std::vector{value}) {
    if (item.is_list() || item.is_map()) return std::nullopt;
    names.push_back(item.text);
  }
  return names;
}

}  // namespace burnish
