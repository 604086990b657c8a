// A config as Json and as YAML.

#include "base/files.h"
#include "base/json.h"
#include "config/compose.h"
#include "config/interpolation.h"
#include "config/settings.h"
#include "config/yaml.h"

namespace burnish {
namespace {

// Begins a text in JSON whose interpolations are still to be resolved.
constexpr char kUnresolvedMark = '\x1f';

Json config_to_json(const ConfigValue& value) {
  switch (value.kind) {
    case ConfigValue::Kind::kNull: return nullptr;
    case ConfigValue::Kind::kBoolean: return value.boolean;
    case ConfigValue::Kind::kInteger: return value.integer;
    case ConfigValue::Kind::kNumber: return value.number;
    case ConfigValue::Kind::kText: return value.text;
    case ConfigValue::Kind::kList:
    case ConfigValue::Kind::kMap: break;
  }
  Json json = value.is_map() ? Json::object() : Json::array();
  for (const ConfigValue& item : value.items) {
    (value.is_map() ? json[item.name] : json.emplace_back()) = config_to_json(item);
  }
  return json;
}

ConfigValue config_from_json(const Json& json) {
  using Kind = ConfigValue::Kind;
  if (json.is_null()) return {};
  if (json.is_boolean()) return {.kind = Kind::kBoolean, .text = json.dump(), .boolean = json.get<bool>()};
  if (json.is_string()) {
    const auto& text = json.get_ref<const std::string&>();
    const bool is_unresolved = text.starts_with(kUnresolvedMark);
    return {.kind = Kind::kText, .text = text.substr(is_unresolved ? 1 : 0), .literal = !is_unresolved};
  }
  if (json.is_number()) {
    const bool too_large = json.is_number_unsigned() && json.get<uint64_t>() > uint64_t{Settings::kHighest};
    if (json.is_number_float() || too_large)
      return {.kind = Kind::kNumber, .text = json.dump(), .number = json.get<double>()};
    return {.kind = Kind::kInteger,
            .text = json.dump(),
            .integer = json.get<int64_t>(),
            .number = json.get<double>()};
  }
  ConfigValue value{.kind = json.is_object() ? Kind::kMap : Kind::kList};
  for (auto item = json.begin(); item != json.end(); ++item) {
    value.items.push_back(config_from_json(*item));
    if (value.is_map()) value.items.back().name = item.key();
  }
  return value;
}

ConfigValue resolved_root(const ComposedConfig& config) {
  return Interpolator(config.root, config.time).resolve("").value_or(ConfigValue());
}

void hide_variables(Json& value, const std::map<std::string, std::string>& variables) {
  if (value.is_structured()) {
    for (Json& item : value) hide_variables(item, variables);
  }
  if (!value.is_string()) return;
  const std::string plain = value;
  std::string hidden;
  size_t done = 0;
  for (size_t at = 0; at < plain.size(); ++at) {
    for (const auto& [name, secret] : variables) {
      if (at < done || secret.empty() || plain.compare(at, secret.size(), secret) != 0) continue;
      hidden += escape_interpolations(plain.substr(done, at - done) + "${");
      hidden.erase(hidden.size() - 3,
                   1);  // the backslashes before it are doubled, and it is not escaped itself
      hidden += "oc.env:" + name + "}";
      done = at + secret.size();
    }
  }
  if (done > 0) value = kUnresolvedMark + hidden + escape_interpolations(plain.substr(done));
}

void mark_variables(ConfigValue& value) {
  for (ConfigValue& item : value.items) mark_variables(item);
  const size_t at = value.text.find("${oc.env:");
  if (!value.is_text() || at == std::string::npos || (at > 0 && value.text[at - 1] == '\\')) return;
  value.text.insert(0, 1, kUnresolvedMark);
  value.literal = true;
}

}  // namespace

Json ComposedConfig::resolved_for_saving() const {
  Json values = resolved();
  std::vector<std::string> keys(private_keys.begin(), private_keys.end());
  for (const AddedKey& added : added_keys) keys.push_back(added.key);
  for (const std::string& key : keys) {
    Interpolator interpolator(root, time);
    if (!interpolator.resolve(key)) continue;
    Json* value = &values;
    for (const std::string& name : split_key(key)) value = &(*value)[name];
    hide_variables(*value, interpolator.used_variables());
  }
  for (const std::string& key : other_commands_keys) {
    const std::vector<std::string> names = split_key(key);
    if (names.size() > 1) values[names.front()].erase(names.back());
    if (names.size() == 1 || values[names.front()].empty()) values.erase(names.front());
  }
  return values;
}

Json ComposedConfig::tree() const { return config_to_json(root); }

Json ComposedConfig::resolved() const { return config_to_json(resolved_root(*this)); }

std::string ComposedConfig::yaml(bool resolve) const {
  return write_yaml(resolve ? resolved_root(*this) : root);
}

Json Settings::json(std::string_view key) const { return config_to_json(read(key)); }

void Settings::set(const std::string& key, const Json& value, std::string_view where) {
  inherit(key, value, where);
  config_.set_keys.insert(key);
}

void Settings::inherit(const std::string& key, const Json& value, std::string_view where,
                       bool counts_as_set) {
  ConfigValue* current = config_.root.find(key);
  if (current == nullptr || json(key) == value) return;
  ConfigValue inherited = config_from_json(value);
  inherited.name = current->name;
  mark_by_user(inherited, where);
  *current = std::move(inherited);
  if (counts_as_set) config_.set_keys.insert(key);
}

Json read_saved_config(const std::filesystem::path& file) {
  ComposedConfig config{.root = parse_yaml(read_file(file), file.string())};
  mark_variables(config.root);
  return config.resolved();
}

std::string to_yaml(const Json& values) { return write_yaml(config_from_json(values)); }

}  // namespace burnish
