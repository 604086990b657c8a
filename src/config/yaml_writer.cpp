#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "base/strings.h"
#include "config/interpolation.h"
#include "config/yaml.h"

namespace burnish {
namespace {

// Errs towards quotes: the forms of YAML 1.1's numbers and dates are many, and none starts with a letter.
bool is_safe_unquoted(const std::string& text) {
  const auto is_harmless = [](char c) {
    return is_name_letter(c) || std::string_view("-./${}%:,+@= ").find(c) != std::string_view::npos;
  };
  if (text.empty() || text.find_first_of("0123456789-.{}%:,+@= ") == 0) return false;
  return std::ranges::all_of(text, is_harmless) && text.find(": ") == std::string::npos &&
         !text.ends_with(':') && !text.ends_with(' ') && plain_yaml_scalar(text).is_text();
}

struct Unprintable {
  size_t bytes = 0;
  unsigned code_point = 0;
};

// The character that starts `text`, if YAML forbids it or takes it for a line break.
Unprintable unprintable_start(std::string_view text) {
  const auto byte = [&](size_t i) -> unsigned { return i < text.size() ? text[i] & 0xff : 0; };
  if (byte(0) < 0x20 || byte(0) == 0x7f) return {1, byte(0)};
  if (byte(0) == 0xc2 && byte(1) >= 0x80 && byte(1) < 0xa0) return {2, byte(1)};
  if ((byte(0) & 0xf0) != 0xe0 || (byte(1) & 0xc0) != 0x80 || (byte(2) & 0xc0) != 0x80) return {};
  const unsigned code = (byte(0) & 0x0f) << 12 | (byte(1) & 0x3f) << 6 | (byte(2) & 0x3f);
  const bool special = code == 0x2028 || code == 0x2029 || code == 0xfeff || code >= 0xfffe;
  return special ? Unprintable{3, code} : Unprintable{};
}

std::string yaml_text(const std::string& text) {
  if (is_safe_unquoted(text)) return text;
  std::string result = "\"";
  for (size_t i = 0; i < text.size();) {
    const Unprintable special = unprintable_start(std::string_view(text).substr(i));
    if (text[i] == '\n' || text[i] == '\t') {
      result += text[i] == '\n' ? "\\n" : "\\t";
    } else if (special.bytes > 0) {
      result += fmt::format("\\u{:04x}", special.code_point);
    } else {
      if (text[i] == '"' || text[i] == '\\') result += '\\';
      result += text[i];
    }
    i += std::max<size_t>(special.bytes, 1);
  }
  return result + '"';
}

std::string yaml_number(const ConfigValue& value) {
  if (std::isnan(value.number)) return ".nan";
  if (std::isinf(value.number)) return value.number > 0 ? ".inf" : "-.inf";
  std::string text = python_text(value);
  // PyYAML takes 3e-06 for text.
  if (text.find('.') == std::string::npos) text.insert(text.find('e'), ".0");
  // A revision or a folder named 1.10 is not 1.1.
  const bool only_more_zeros =
      value.text.starts_with(text) && value.text.find_first_not_of('0', text.size()) == std::string::npos;
  return only_more_zeros ? value.text : text;
}

std::string yaml_leaf(const ConfigValue& value) {
  switch (value.kind) {
    case ConfigValue::Kind::kNull: break;
    case ConfigValue::Kind::kBoolean: return value.boolean ? "true" : "false";
    case ConfigValue::Kind::kInteger: return std::to_string(value.integer);
    case ConfigValue::Kind::kNumber: return yaml_number(value);
    case ConfigValue::Kind::kText:
      return yaml_text(value.literal ? escape_interpolations(value.text) : value.text);
    case ConfigValue::Kind::kList: return "[]";
    case ConfigValue::Kind::kMap: return "{}";
  }
  return "null";
}

// The line on which `value` starts is already begun.
void append_yaml(std::string& yaml, const ConfigValue& value, size_t indent) {
  if (value.items.empty()) yaml += yaml_leaf(value) + '\n';
  for (const ConfigValue& item : value.items) {
    if (&item != &value.items.front()) yaml.append(indent, ' ');
    const size_t inner = value.is_map() && item.is_list() ? indent : indent + 2;
    if (value.is_list()) {
      yaml += "- ";
    } else {
      yaml += yaml_text(item.name) + (item.items.empty() ? ": " : ":\n" + std::string(inner, ' '));
    }
    append_yaml(yaml, item, inner);
  }
}

}  // namespace

std::string write_yaml(const ConfigValue& root) {
  std::string yaml;
  append_yaml(yaml, root, 0);
  return yaml;
}

}  // namespace burnish
