#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/exceptions.h>
#include <yaml-cpp/parser.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <sstream>

#include "base/error.h"
#include "base/strings.h"
#include "config/yaml.h"

namespace burnish {
namespace {

bool spelled_as(std::string_view text, std::initializer_list<std::string_view> spellings) {
  return std::ranges::find(spellings, text) != spellings.end();
}

// YAML 1.1's 0x1f, 0b101 and 017.
std::optional<int64_t> parse_prefixed_integer(std::string text) {
  const bool negative = text.starts_with('-');
  if (negative || text.starts_with('+')) text.erase(0, 1);
  if (!text.starts_with('0') || text.find('-') != std::string::npos) return std::nullopt;
  const int base = text.starts_with("0x") ? 16 : text.starts_with("0b") ? 2 : 8;
  text.erase(0, base == 8 ? 1 : 2);
  std::erase(text, '_');
  const std::optional<int64_t> value = parse_number<int64_t>(text, base);
  return value && negative ? -*value : value;
}

// Works from the parser's events, and not from YAML::Node, so that an alias is counted before it is copied.
class YamlTreeBuilder : public YAML::EventHandler {
 public:
  explicit YamlTreeBuilder(std::string_view label) : label_(label) {}

  ConfigValue take_root() { return std::move(root_); }

  void OnDocumentStart(const YAML::Mark& mark) override {
    if (++documents_ > 1) throw InputError("{}: a second YAML document starts here. Keep one", where(mark));
  }
  void OnDocumentEnd() override {}

  void OnNull(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    add_scalar({.text = "null"}, mark, anchor);
  }

  void OnScalar(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                const std::string& text) override {
    check_tag(tag, mark);
    const bool quoted = tag == "!" || tag.ends_with(":str");
    ConfigValue value = quoted ? ConfigValue::of_text(text) : plain_yaml_scalar(text);
    if (tag.ends_with(":float") && value.is_numeric()) value.kind = ConfigValue::Kind::kNumber;
    add_scalar(std::move(value), mark, anchor);
  }

  void OnAlias(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    const auto found = anchors_.find(anchor);
    if (found == anchors_.end()) throw InputError("{}: an alias lies inside its own anchor", where(mark));
    budget_.spend(found->second, open_.size(), where(mark));
    attach(found->second, YAML::NullAnchor);
  }

  void OnSequenceStart(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                       YAML::EmitterStyle::value /*style*/) override {
    open(ConfigValue::Kind::kList, mark, tag, anchor);
  }
  void OnMapStart(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                  YAML::EmitterStyle::value /*style*/) override {
    open(ConfigValue::Kind::kMap, mark, tag, anchor);
  }
  void OnSequenceEnd() override { close(); }
  void OnMapEnd() override { close(); }

 private:
  struct Container {
    ConfigValue value;
    YAML::anchor_t anchor = YAML::NullAnchor;
    std::optional<ConfigValue> key;      // of a map's entry whose value is still to come
    std::vector<ConfigValue> inherited;  // the entries that << brings
  };

  std::string where(const YAML::Mark& mark) const { return fmt::format("{}:{}", label_, mark.line + 1); }

  void check_tag(std::string_view tag, const YAML::Mark& mark) const {
    constexpr std::string_view kStandard = "tag:yaml.org,2002:";
    if (spelled_as(tag, {"", "?", "!"})) return;
    if (tag.starts_with(kStandard) &&
        spelled_as(tag.substr(kStandard.size()), {"str", "int", "float", "bool", "null", "seq", "map"})) {
      return;
    }
    throw InputError("{}: the YAML tag {} is not supported. Write a plain value", where(mark), excerpt(tag));
  }

  void add_scalar(ConfigValue value, const YAML::Mark& mark, YAML::anchor_t anchor) {
    value.where = where(mark);
    budget_.spend(value, open_.size(), value.where);
    attach(std::move(value), anchor);
  }

  void open(ConfigValue::Kind kind, const YAML::Mark& mark, std::string_view tag, YAML::anchor_t anchor) {
    check_tag(tag, mark);
    ConfigValue value{.kind = kind, .where = where(mark)};
    budget_.spend(value, open_.size(), value.where);
    open_.push_back({std::move(value), anchor});
  }

  void close() {
    Container container = std::move(open_.back());
    open_.pop_back();
    for (ConfigValue& entry : container.inherited) {
      if (container.value.child(entry.name) == nullptr) container.value.items.push_back(std::move(entry));
    }
    attach(std::move(container.value), container.anchor);
  }

  void attach(ConfigValue value, YAML::anchor_t anchor) {
    if (anchor != YAML::NullAnchor) anchors_[anchor] = value;
    if (open_.empty()) {
      root_ = std::move(value);
      return;
    }
    Container& parent = open_.back();
    if (parent.value.is_list()) {
      parent.value.items.push_back(std::move(value));
    } else if (parent.key) {
      add_entry(parent, *parent.key, std::move(value));
      parent.key.reset();
    } else if (value.is_list() || value.is_map()) {
      throw InputError("{}: a key must be a single word. Put text with braces in quotes", value.where);
    } else {
      parent.key = std::move(value);
    }
  }

  static void add_entry(Container& map, const ConfigValue& key, ConfigValue value) {
    if (key.text == "<<") {
      for (const ConfigValue& source : value.is_list() ? value.items : std::vector{value}) {
        if (!source.is_map()) throw InputError("{}: << needs a map, or a list of maps", key.where);
        map.inherited.insert(map.inherited.end(), source.items.begin(), source.items.end());
      }
      return;
    }
    if (const ConfigValue* first = map.value.child(key.text)) {
      throw InputError("{}: the key {} is already set at {}. Keep one", key.where, excerpt(key.text),
                       first->where);
    }
    value.name = key.text;
    value.where = key.where;  // an empty value's own mark lies on the next line
    map.value.items.push_back(std::move(value));
  }

  std::string_view label_;
  int documents_ = 0;
  ConfigValue root_;
  std::vector<Container> open_;
  std::map<YAML::anchor_t, ConfigValue> anchors_;
  ConfigBudget budget_;
};

}  // namespace

ConfigValue plain_yaml_scalar(const std::string& text) {
  using Kind = ConfigValue::Kind;
  if (spelled_as(text, {"", "~", "null", "Null", "NULL"})) return {.text = text};
  if (spelled_as(text, {"true", "True", "TRUE", "yes", "Yes", "YES", "on", "On", "ON"})) {
    return {.kind = Kind::kBoolean, .text = text, .boolean = true};
  }
  if (spelled_as(text, {"false", "False", "FALSE", "no", "No", "NO", "off", "Off", "OFF"})) {
    return {.kind = Kind::kBoolean, .text = text};
  }
  if (spelled_as(text, {".nan", ".NaN", ".NAN"})) return {.kind = Kind::kNumber, .text = text, .number = NAN};
  if (spelled_as(text.substr(text[0] == '-' || text[0] == '+' ? 1 : 0), {".inf", ".Inf", ".INF"})) {
    return {.kind = Kind::kNumber, .text = text, .number = text[0] == '-' ? -HUGE_VAL : HUGE_VAL};
  }
  if (const auto integer = parse_prefixed_integer(text)) {
    return {
        .kind = Kind::kInteger, .text = text, .integer = *integer, .number = static_cast<double>(*integer)};
  }
  return parse_decimal(text).value_or(ConfigValue::of_text(text));
}

ConfigValue parse_yaml(const std::string& text, std::string_view label) {
  std::istringstream stream(text);
  YamlTreeBuilder builder(label);
  try {
    YAML::Parser parser(stream);
    while (parser.HandleNextDocument(builder)) {
    }
  } catch (const YAML::Exception& error) {
    throw InputError("{}:{}: not valid YAML: {}. Check the indentation, quotes and brackets", label,
                     std::max(error.mark.line, 0) + 1, excerpt(error.msg, 120));
  }
  return builder.take_root();
}

}  // namespace burnish
