#include "config/value.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <set>
#include <utility>

#include "base/error.h"
#include "base/strings.h"

namespace burnish {
namespace {

bool is_decimal_digit(char c) { return c >= '0' && c <= '9'; }

// Removes digits, which single underscores may separate, from the front of `text`, and counts them.
size_t skip_digits(std::string_view& text) {
  size_t count = 0;
  while (!text.empty()) {
    if (count > 0 && text.size() > 1 && text[0] == '_' && is_decimal_digit(text[1])) text.remove_prefix(1);
    if (!is_decimal_digit(text[0])) break;
    text.remove_prefix(1);
    ++count;
  }
  return count;
}

std::string_view last_key_part(std::string_view key) { return key.substr(key.rfind('.') + 1); }

// "lr" for learning_rate.
std::string initials(std::string_view name) {
  std::string letters;
  for (size_t i = 0; i < name.size(); ++i) {
    if (i == 0 || name[i - 1] == '_') letters += name[i];
  }
  return letters;
}

std::string python_repr(const ConfigValue& value) {
  return value.is_text() ? fmt::format("'{}'", value.text) : python_text(value);
}

}  // namespace

ConfigValue ConfigValue::of_text(std::string text) { return {.kind = Kind::kText, .text = std::move(text)}; }

const ConfigValue* ConfigValue::child(std::string_view key) const {
  if (is_list()) {
    const size_t index = parse_number<size_t>(key).value_or(items.size());
    return index < items.size() ? &items[index] : nullptr;
  }
  const auto found = std::ranges::find(items, key, &ConfigValue::name);
  return found == items.end() ? nullptr : &*found;
}

ConfigValue* ConfigValue::child(std::string_view key) {
  return const_cast<ConfigValue*>(std::as_const(*this).child(key));
}

const ConfigValue* ConfigValue::find(std::string_view key) const {
  const ConfigValue* node = this;
  for (const std::string& part : split_key(key)) {
    node = node->child(part);
    if (node == nullptr) break;
  }
  return node;
}

ConfigValue* ConfigValue::find(std::string_view key) {
  return const_cast<ConfigValue*>(std::as_const(*this).find(key));
}

std::vector<std::string> split_key(std::string_view key) {
  std::vector<std::string> parts = split_at(key, ".[]");
  std::erase(parts, "");
  return parts;
}

std::string join_key(std::string_view parent, std::string_view name) {
  return fmt::format("{}{}{}", parent, parent.empty() || name.empty() ? "" : ".", name);
}

bool is_within(std::string_view key, std::string_view section) {
  return section.empty() || (key.starts_with(section) && (key == section || key[section.size()] == '.'));
}

void visit_leaves(const ConfigValue& root, std::string_view prefix, const LeafVisitor& visit) {
  for (const ConfigValue& item : root.items) {
    const std::string key = join_key(prefix, item.name);
    if (item.is_map() && !item.items.empty()) {
      visit_leaves(item, key, visit);
    } else {
      visit(key, item);
    }
  }
}

std::vector<std::string> leaf_keys(const ConfigValue& root, std::string_view prefix) {
  std::vector<std::string> keys;
  visit_leaves(root, prefix, [&](const std::string& key, const ConfigValue&) { keys.push_back(key); });
  return keys;
}

std::vector<std::string> nearest_keys(std::string_view key, const std::vector<std::string>& leaves) {
  constexpr size_t kMostSuggestions = 3;
  constexpr size_t kShortestFragment = 4;  // "rank" finds lora_rank, and "a" does not find everything
  constexpr size_t kLongestKey = 200;
  if (key.size() > kLongestKey) return {};
  std::set<std::string> keys(leaves.begin(), leaves.end());
  for (const std::string& leaf : leaves) keys.insert(leaf.substr(0, leaf.rfind('.')));
  keys.erase(std::string(key));

  std::vector<std::string> found;
  const auto add_if = [&](const auto& matches) {
    for (const std::string& candidate : keys) {
      if (found.size() < kMostSuggestions && matches(candidate)) found.push_back(candidate);
    }
  };
  // The right name in the wrong section; then a misspelling or a part of a name, in place or anywhere; then
  // initials.
  const std::string_view name = last_key_part(key);
  const std::string_view section = key.substr(0, key.size() - name.size());
  add_if([&](const std::string& candidate) { return last_key_part(candidate) == name; });
  if (found.size() > 1) {
    std::vector<std::string> closest = nearest_names(key, found);
    if (!closest.empty()) return closest;
  }
  for (const std::string_view within : {section, std::string_view()}) {
    if (!found.empty()) return found;
    std::set<std::string> names;
    for (const std::string& candidate : keys) {
      if (candidate.starts_with(within)) names.emplace(last_key_part(candidate));
    }
    for (const std::string& near : nearest_names(name, std::vector(names.begin(), names.end()))) {
      add_if([&](const std::string& one) { return one.starts_with(within) && last_key_part(one) == near; });
    }
    if (!found.empty() || name.size() < kShortestFragment) continue;
    add_if([&](const std::string& one) {
      return one.starts_with(within) && last_key_part(one).find(name) != std::string_view::npos;
    });
  }
  if (found.empty() && name.size() > 1) {
    add_if([&](const std::string& one) {
      return one.starts_with(section) && initials(last_key_part(one)) == name;
    });
  }
  return found;
}

std::string did_you_mean(const std::vector<std::string>& names) {
  return names.empty() ? "" : fmt::format(" Did you mean {}?", join(names, " or "));
}

void merge_config(ConfigValue& base, ConfigValue layer) {
  if (layer.is_missing()) return;
  if (!base.is_map() || !layer.is_map()) {
    layer.name = std::move(base.name);
    base = std::move(layer);
    return;
  }
  for (ConfigValue& item : layer.items) {
    if (ConfigValue* existing = base.child(item.name)) {
      merge_config(*existing, std::move(item));
    } else {
      base.items.push_back(std::move(item));
    }
  }
}

ConfigValue nest_config(std::string_view key, ConfigValue value) {
  std::vector<std::string> parts = split_key(key);
  for (; !parts.empty(); parts.pop_back()) {
    ConfigValue parent{.kind = ConfigValue::Kind::kMap, .where = value.where, .by_user = value.by_user};
    value.name = std::move(parts.back());
    parent.items.push_back(std::move(value));
    value = std::move(parent);
  }
  return value;
}

void mark_by_user(ConfigValue& value, std::string_view where) {
  value.by_user = true;
  if (!where.empty()) value.where = where;
  for (ConfigValue& item : value.items) mark_by_user(item, where);
}

bool same_value(const ConfigValue& a, const ConfigValue& b) {
  if (a.is_numeric() && b.is_numeric()) return a.number == b.number;
  if (a.kind != b.kind || a.boolean != b.boolean || a.items.size() != b.items.size()) return false;
  if (a.is_text()) return a.text == b.text;
  if (a.is_list())
    return std::ranges::equal(a.items, b.items, [](const ConfigValue& one, const ConfigValue& other) {
      return same_value(one, other);
    });
  return std::ranges::all_of(a.items, [&](const ConfigValue& item) {
    const ConfigValue* other = b.child(item.name);
    return other != nullptr && same_value(item, *other);
  });
}

std::optional<ConfigValue> parse_decimal(std::string_view text) {
  std::string_view rest = text;
  take_one_of(rest, "+-");
  const bool starts_with_zero = rest.starts_with('0');
  const size_t whole_digits = skip_digits(rest);
  const bool has_point = take_one_of(rest, ".") != 0;
  const size_t fraction_digits = has_point ? skip_digits(rest) : 0;
  const bool has_exponent = take_one_of(rest, "eE") != 0;
  const bool tiny = has_exponent && rest.starts_with('-');
  if (has_exponent) take_one_of(rest, "+-");
  if (has_exponent && skip_digits(rest) == 0) return std::nullopt;
  if (!rest.empty() || whole_digits + fraction_digits == 0) return std::nullopt;
  if (starts_with_zero && whole_digits > 1) return std::nullopt;

  std::string digits(text.substr(text.starts_with('+') ? 1 : 0));
  std::erase(digits, '_');
  const char* end = digits.data() + digits.size();
  ConfigValue value{.kind = ConfigValue::Kind::kNumber, .text = std::string(text)};
  if (std::from_chars(digits.data(), end, value.number).ec != std::errc()) {
    value.number = std::copysign(tiny ? 0.0 : HUGE_VAL, text.starts_with('-') ? -1.0 : 1.0);
  }
  if (!has_point && !has_exponent && std::from_chars(digits.data(), end, value.integer).ec == std::errc()) {
    value.kind = ConfigValue::Kind::kInteger;
  }
  return value;
}

std::string python_text(const ConfigValue& value) {
  switch (value.kind) {
    case ConfigValue::Kind::kNull: return "None";
    case ConfigValue::Kind::kBoolean: return value.boolean ? "True" : "False";
    case ConfigValue::Kind::kInteger: return std::to_string(value.integer);
    case ConfigValue::Kind::kText: return value.text;
    case ConfigValue::Kind::kNumber: {
      const std::string text = fmt::format("{}", value.number);
      return text.find_first_not_of("-0123456789") == std::string::npos ? text + ".0" : text;
    }
    case ConfigValue::Kind::kList:
    case ConfigValue::Kind::kMap: break;
  }
  std::vector<std::string> items;
  items.reserve(value.items.size());
  for (const ConfigValue& item : value.items) {
    items.push_back(value.is_map() ? fmt::format("'{}': {}", item.name, python_repr(item))
                                   : python_repr(item));
  }
  return value.is_map() ? fmt::format("{{{}}}", join(items)) : fmt::format("[{}]", join(items));
}

void ConfigBudget::spend(const ConfigValue& value, size_t depth, std::string_view where) {
  // Keys are found by a linear search, which stays quick up to about this many.
  constexpr size_t kMostValues = 20'000;
  values_ += 1;
  bytes_ += value.name.size() + value.text.size();
  if (depth > kMaxConfigDepth) {
    throw InputError("{}: the config is nested more than {} deep. Flatten it", where, kMaxConfigDepth);
  }
  if (values_ > kMostValues || bytes_ > kMaxConfigBytes) {
    throw InputError(
        "{}: the config grows past {} values or {} of text. Look for aliases, defaults or interpolations "
        "that repeat each other",
        where, format_count(kMostValues), format_bytes(kMaxConfigBytes));
  }
  for (const ConfigValue& item : value.items) spend(item, depth + 1, where);
}

}  // namespace burnish
