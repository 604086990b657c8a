#include "config/overrides.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/strings.h"

namespace burnish {
namespace {

bool is_one_of(char c, std::string_view characters) { return characters.find(c) != std::string_view::npos; }

// Hydra's letters and digits; and, beyond Hydra, all of Unicode.
bool is_word_character(char c) { return is_name_letter(c) || (c & 0x80) != 0; }

bool is_valid_key(std::string_view key) {
  const auto allowed = [](char c) { return is_word_character(c) || is_one_of(c, "-$./"); };
  return !key.empty() && std::ranges::all_of(key, allowed) && !is_one_of(key.front(), "-./") &&
         !is_one_of(key.back(), "./") && key.find("..") == std::string_view::npos;
}

ConfigValue typed_word(const std::string& word) {
  using Kind = ConfigValue::Kind;
  const std::string lower = ascii_lower(word);
  if (lower == "null") return {.text = word};
  if (lower == "true" || lower == "false") {
    return {.kind = Kind::kBoolean, .text = word, .boolean = lower == "true"};
  }
  const std::string magnitude = lower.substr(is_one_of(lower[0], "+-") ? 1 : 0);
  if (magnitude == "nan") return {.kind = Kind::kNumber, .text = word, .number = NAN};
  if (magnitude == "inf") {
    return {.kind = Kind::kNumber, .text = word, .number = word[0] == '-' ? -HUGE_VAL : HUGE_VAL};
  }
  return parse_decimal(word).value_or(ConfigValue::of_text(word));
}

// Each function consumes what it reads, and returns nothing if the text breaks the grammar.
class OverrideValueParser {
 public:
  explicit OverrideValueParser(std::string_view text) : rest_(text) {}

  bool at_end() {
    skip_spaces();
    return rest_.empty();
  }

  std::optional<ConfigValue> element(size_t depth) {
    if (at_end() || depth > kMaxConfigDepth) return std::nullopt;
    if (accept('[')) return container(ConfigValue::Kind::kList, ']', depth);
    if (accept('{')) return container(ConfigValue::Kind::kMap, '}', depth);
    if (is_one_of(rest_[0], "'\"")) return quoted();
    const std::string word = unquoted(/*with_colons=*/true);
    return word.empty() ? std::nullopt : std::optional(typed_word(word));
  }

 private:
  void skip_spaces() { rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t"), rest_.size())); }

  bool accept(char c) { return !at_end() && take_one_of(rest_, {&c, 1}) != 0; }

  std::optional<ConfigValue> container(ConfigValue::Kind kind, char closing, size_t depth) {
    ConfigValue result{.kind = kind};
    if (accept(closing)) return result;
    do {
      skip_spaces();
      const std::string name = result.is_map() ? unquoted(/*with_colons=*/false) : "";
      if (result.is_map() && (name.empty() || result.child(name) != nullptr || !accept(':'))) {
        return std::nullopt;
      }
      std::optional<ConfigValue> item = element(depth + 1);
      if (!item) return std::nullopt;
      item->name = name;
      result.items.push_back(std::move(*item));
    } while (accept(','));
    return accept(closing) ? std::optional(std::move(result)) : std::nullopt;
  }

  // Backslashes are special only before the quote, where each pair stands for one.
  std::optional<ConfigValue> quoted() {
    const char quote = rest_[0];
    std::string text;
    size_t backslashes = 0;
    for (size_t i = 1; i < rest_.size(); ++i) {
      if (rest_[i] == quote) {
        text.resize(text.size() - (backslashes + 1) / 2);
        if (backslashes % 2 == 0) {
          rest_.remove_prefix(i + 1);
          return ConfigValue::of_text(std::move(text));
        }
      }
      backslashes = rest_[i] == '\\' ? backslashes + 1 : 0;
      text += rest_[i];
    }
    return std::nullopt;
  }

  // The length of the ${...} that starts the text, or 0.
  size_t interpolation_length() const {
    if (!rest_.starts_with("${")) return 0;
    int depth = 0;
    for (size_t i = 1; i < rest_.size(); ++i) {
      if (rest_[i] == '{') ++depth;
      if (rest_[i] == '}' && --depth == 0) return i + 1;
    }
    return 0;
  }

  std::string unquoted(bool with_colons) {
    std::string word;
    size_t kept = 0;  // without trailing spaces
    while (!rest_.empty()) {
      const char c = rest_[0];
      const bool escape = c == '\\' && rest_.size() > 1 && is_one_of(rest_[1], "\\()[]{}:=, \t");
      if (!is_word_character(c) && !is_one_of(c, "/-\\+.$%*@?|~ \t") && !(with_colons && c == ':')) break;
      if (escape) rest_.remove_prefix(1);
      const size_t length = std::max<size_t>(interpolation_length(), 1);
      word += rest_.substr(0, length);
      rest_.remove_prefix(length);
      if (!is_one_of(c, " \t")) kept = word.size();
    }
    return word.substr(0, kept);
  }

  std::string_view rest_;
};

}  // namespace

Override parse_override(std::string_view argument) {
  Override result{.shown = excerpt(argument, 100)};
  if (argument.starts_with('+')) result.action = Override::Action::kAdd;
  if (argument.starts_with("++")) result.action = Override::Action::kForce;
  if (argument.starts_with('~')) result.action = Override::Action::kDelete;
  if (result.action != Override::Action::kSet) argument.remove_prefix(argument.starts_with("++") ? 2 : 1);

  const size_t equals = argument.find('=');
  const std::string_view target = argument.substr(0, equals);
  const size_t at = target.find('@');
  result.key = target.substr(0, at);
  if (at != std::string_view::npos) result.package = target.substr(at + 1);
  if (equals != std::string_view::npos) result.value = argument.substr(equals + 1);

  const bool valid_package = !result.package || result.package->empty() || is_valid_key(*result.package);
  if (!is_valid_key(result.key) || !valid_package ||
      (!result.value && result.action != Override::Action::kDelete)) {
    throw InputError(
        "'{}' is not an override. Write key=value with no space around the =, and put a value that has "
        "spaces in quotes",
        result.shown);
  }
  return result;
}

std::optional<ConfigValue> parse_override_value(std::string_view text) {
  OverrideValueParser parser(text);
  if (parser.at_end()) return ConfigValue::of_text("");
  std::optional<ConfigValue> value = parser.element(0);
  return parser.at_end() ? value : std::nullopt;
}

std::string whole_text(std::string_view text) {
  if (text.size() >= 2 && is_one_of(text.front(), "'\"") && text.back() == text.front()) {
    if (const auto inside = parse_override_value(text)) return inside->text;
  }
  return std::string(text);
}

}  // namespace burnish
