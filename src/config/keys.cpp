#include "config/keys.h"

#include <algorithm>
#include <cmath>

namespace burnish {

Field::Field(bool& field) : Field(parsed(field, field, &Settings::boolean)) {}

Field::Field(std::optional<bool>& field)
    : Field(
          [&field](const Settings& settings, std::string_view key) {
            const std::string word = settings.choice(key, {"auto", "true", "false"});
            field = word == "auto" ? std::nullopt : std::optional(word == "true");
          },
          field ? Json(*field) : Json("auto")) {}

Field::Field(std::string& field) : Field(parsed(field, field, &Settings::text)) {}
Field::Field(std::optional<std::string>& field) : Field(parsed(field, value_or_null(field), optional_text)) {}
Field::Field(std::vector<std::string>& field) : Field(parsed(field, field, &Settings::text_list)) {}
Field::Field(Json& field) : Field(parsed(field, field, &Settings::json)) {}

Field fraction(double& field) {
  return parsed(field, field, [](const Settings& settings, std::string_view key) {
    const double value = settings.number(key);
    if (value < 0 || value >= 1) settings.refuse(key, "a number from 0 up to, but not, 1");
    return value;
  });
}

std::string required_path(const Settings& settings, std::string_view key, std::string_view expected) {
  if (settings.is_null(key) || settings.text(key).empty()) settings.refuse(key, expected);
  return expand_home(settings.text(key));
}

std::optional<std::string> optional_path(const Settings& settings, std::string_view key) {
  const std::optional<std::string> text = optional_text(settings, key);
  return text ? std::optional(expand_home(*text).string()) : std::nullopt;
}

std::optional<std::string> optional_text(const Settings& settings, std::string_view key) {
  if (!settings.has(key) || settings.is_null(key)) return std::nullopt;
  if (settings.text(key).empty()) settings.refuse(key, "a name, or null");
  return settings.text(key);
}

Field or_null(Field field) {
  return {[read = std::move(field.read)](const Settings& settings, std::string_view key) {
            if (!settings.is_null(key)) read(settings, key);
          },
          std::move(field.value)};
}

Field or_auto(Field field) {
  return or_null({[read = std::move(field.read)](const Settings& settings, std::string_view key) {
                    if (settings.json(key) != "auto") read(settings, key);
                  },
                  field.value.is_null() ? Json("auto") : field.value});
}

Field shown_whole(Field field) {
  const double value = field.value.is_number() ? field.value.get<double>() : NAN;
  if (value == std::round(value)) field.value = std::llround(value);
  return field;
}

Field read_apart(Json usual) { return {nullptr, std::move(usual)}; }

void Keys::operator()(std::string_view name, const Field& field, std::string_view help, unsigned traits) {
  if (settings_ != nullptr && field.read) field.read(*settings_, name);
  if (settings_ == nullptr && find(name) == nullptr)
    keys_.push_back({std::string(name), field.value, help, traits});
}

Keys& Keys::accept(const Keys& others, std::string_view section) {
  for (const Key& key : others.keys_) {
    if (is_within(key.name, section) && find(key.name) == nullptr) keys_.emplace_back(key).is_shown = false;
  }
  return *this;
}

Keys& Keys::set_shown(bool is_shown, std::initializer_list<std::string_view> names) {
  for (Key& key : keys_) {
    if (std::ranges::any_of(names, [&](std::string_view name) { return is_within(key.name, name); }))
      key.is_shown = is_shown;
  }
  return *this;
}

const Keys::Key* Keys::find(std::string_view name) const {
  const auto found = std::ranges::find(keys_, name, &Key::name);
  return found == keys_.end() ? nullptr : &*found;
}

std::set<std::string> Keys::names(unsigned traits) const {
  std::set<std::string> found;
  for (const Key& key : keys_) {
    if ((key.traits & traits) != 0) found.insert(key.name);
  }
  return found;
}

Json Keys::values(unsigned traits) const {
  Json found = Json::object();
  for (const std::string& name : names(traits)) found[name] = find(name)->value;
  return found;
}

std::string Keys::yaml() const {
  Json tree = Json::object();
  for (const Key& key : keys_) {
    Json* place = &tree;
    for (const std::string& name : split_key(key.name)) place = &(*place)[name];
    *place = key.value;
  }
  return to_yaml(tree);
}

}  // namespace burnish
