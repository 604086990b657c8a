#include "config/settings.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/strings.h"
#include "config/interpolation.h"

namespace burnish {
namespace {

std::string show_setting(const ConfigValue& value) {
  if (value.kind == ConfigValue::Kind::kNull) return "null";
  if (value.is_text()) return fmt::format("'{}'", excerpt(value.text));
  return excerpt(value.is_list() || value.is_map() ? python_text(value) : value.text);
}

template <typename Number>
std::string describe_range(Number min, Number max, Number lowest, Number highest) {
  if (min == lowest) return max == highest ? "" : fmt::format(" of at most {}", max);
  return max == highest ? fmt::format(" of at least {}", min) : fmt::format(" from {} to {}", min, max);
}

// Text counts too, because that is all that ${oc.env:NAME} gives.
std::optional<ConfigValue> as_numeric(const ConfigValue& value) {
  if (value.is_text()) return parse_decimal(value.text);
  return value.is_numeric() ? std::optional(value) : std::nullopt;
}

std::optional<int64_t> as_integer(const ConfigValue& value, int64_t min, int64_t max) {
  const std::optional<ConfigValue> numeric = as_numeric(value);
  if (!numeric) return std::nullopt;
  int64_t integer = numeric->integer;
  if (numeric->kind == ConfigValue::Kind::kNumber) {  // such as 1e3
    if (std::abs(numeric->number) > 0x1p53 || numeric->number != std::trunc(numeric->number))
      return std::nullopt;
    integer = static_cast<int64_t>(numeric->number);
  }
  return integer >= min && integer <= max ? std::optional(integer) : std::nullopt;
}

bool is_text_like(const ConfigValue& value) {
  return value.kind != ConfigValue::Kind::kNull && !value.is_list() && !value.is_map();
}

// 0 for what is not a unit. A bare G is binary, as it is for Docker and Slurm.
double bytes_per_unit(std::string_view unit) {
  if (unit.empty() || unit == "b") return 1;
  const size_t prefix = std::string_view("kmgt").find(unit[0]);
  const std::string_view rest = unit.substr(1);
  if (prefix == std::string_view::npos || !(rest.empty() || rest == "b" || rest == "i" || rest == "ib"))
    return 0;
  return std::pow(rest == "b" ? 1000 : 1024, prefix + 1);
}

std::vector<ConfigValue> as_list(const ConfigValue& value) {
  return value.is_list() ? value.items : std::vector{value};
}

}  // namespace

Settings::Settings(ComposedConfig config) : config_(std::move(config)) {}

ConfigValue Settings::read(std::string_view key) const {
  Interpolator interpolator(config_.root, config_.time);
  std::optional<ConfigValue> value = interpolator.resolve(key);
  read_keys_.insert(interpolator.used_keys().begin(), interpolator.used_keys().end());
  if (value && value->is_missing()) throw InputError("{0} has no value yet. Give one with {0}=VALUE", key);
  if (value) return std::move(*value);

  const size_t dot = key.rfind('.');
  if (dot != std::string_view::npos && has(key.substr(0, dot)) && !read(key.substr(0, dot)).is_map()) {
    refuse(key.substr(0, dot), fmt::format("a section with keys such as {}. A file chooses an option in its "
                                           "defaults list, and not by a key",
                                           key));
  }
  throw InputError("{0} is needed, but the config lacks it. Do not delete it, or add it with +{0}=VALUE",
                   key);
}

void Settings::refuse(std::string_view key, std::string_view expected) const {
  const ConfigValue value = read(key);
  throw InputError(Message{fmt::format("{} is {} (from {}): expected {}", spelled(key), show_setting(value),
                                       value.where, expected),
                           std::string(key)});
}

int64_t Settings::integer(std::string_view key, int64_t min, int64_t max) const {
  if (const auto value = as_integer(read(key), min, max)) return *value;
  refuse(key, "a whole number" + describe_range(min, max, kLowest, kHighest));
}

double Settings::number(std::string_view key, double min, double max) const {
  const std::optional<ConfigValue> value = as_numeric(read(key));
  if (value && std::isfinite(value->number) && value->number >= min && value->number <= max)
    return value->number;
  refuse(key, "a finite number" + describe_range(min, max, -kInfinity, kInfinity));
}

bool Settings::boolean(std::string_view key) const {
  const ConfigValue value = read(key);
  if (value.kind == ConfigValue::Kind::kBoolean) return value.boolean;
  const std::string word = ascii_lower(value.text);
  if (word != "true" && word != "false") refuse(key, "true or false");
  return word == "true";
}

std::string Settings::text(std::string_view key) const {
  ConfigValue value = read(key);
  if (!is_text_like(value)) refuse(key, "text");
  return std::move(value.text);
}

std::string Settings::choice(std::string_view key, const std::vector<std::string>& names) const {
  const ConfigValue value = read(key);
  std::string word = value.kind == ConfigValue::Kind::kBoolean ? ascii_lower(python_text(value)) : value.text;
  if (is_text_like(value) && std::ranges::count(names, word) > 0) return word;
  std::vector<std::string> nearest = nearest_names(word, names);
  if (!value.is_text()) nearest.clear();
  refuse(key, fmt::format("one of {}{}{}", join(names), nearest.empty() ? "" : ".", did_you_mean(nearest)));
}

std::vector<std::string> Settings::text_list(std::string_view key) const {
  std::vector<std::string> texts;
  for (const ConfigValue& item : as_list(read(key))) {
    if (!is_text_like(item)) refuse(key, "a list of text, such as [a,b] or []");
    texts.push_back(item.text);
  }
  return texts;
}

std::vector<int64_t> Settings::integer_list(std::string_view key, int64_t min, int64_t max) const {
  std::vector<int64_t> integers;
  for (const ConfigValue& item : as_list(read(key))) {
    const std::optional<int64_t> value = as_integer(item, min, max);
    if (!value) refuse(key, "a list of whole numbers" + describe_range(min, max, kLowest, kHighest));
    integers.push_back(*value);
  }
  return integers;
}

uint64_t Settings::bytes(std::string_view key) const {
  const ConfigValue value = read(key);
  const std::string text = ascii_lower(trim(value.text));
  const size_t unit = text.find_last_of("0123456789.") + 1;
  const auto count = value.is_numeric() ? value : parse_decimal(text.substr(0, unit));
  const double size = count ? count->number * bytes_per_unit(trim(text.substr(unit))) : 0;
  if (size >= 1 && size < 0x1p63) return static_cast<uint64_t>(size);
  refuse(key, "a size such as 6GiB or 500MB");
}

bool Settings::has(std::string_view key) const {
  return config_.root.find(key) != nullptr ||
         Interpolator(config_.root, config_.time).resolve(key).has_value();
}

bool Settings::is_null(std::string_view key) const {
  const ConfigValue* value = config_.root.find(key);
  if (value != nullptr && value->is_map()) return false;  // without counting its keys as read
  return read(key).kind == ConfigValue::Kind::kNull;
}

bool Settings::was_set(std::string_view key) const {
  return std::ranges::any_of(config_.set_keys, [&](const std::string& set) { return is_within(set, key); });
}

std::vector<std::string> Settings::unread_additions() const {
  std::vector<std::string> warnings;
  for (const AddedKey& added : config_.added_keys) {
    const auto covers = [&](const std::string& key) {
      return is_within(added.key, key) || is_within(key, added.key);
    };
    if (std::ranges::any_of(read_keys_, covers)) continue;
    warnings.push_back(fmt::format("{} (from {}) has no effect: nothing reads this key.{}",
                                   excerpt(added.key, 120), added.where, did_you_mean(added.nearest)));
  }
  return warnings;
}

}  // namespace burnish
