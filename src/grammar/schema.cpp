#include "grammar/schema.h"

#include <algorithm>
#include <deque>
#include <set>

#include "base/error.h"
#include "base/strings.h"
#include "grammar/json_numbers.h"
#include "grammar/json_strings.h"
#include "grammar/patterns.h"

namespace burnish::grammar {
namespace {

using Words = std::set<std::string, std::less<>>;

const Words kAnnotations = {"$comment",   "$defs",       "$id",      "$schema",  "default", "definitions",
                            "deprecated", "description", "examples", "readOnly", "title",   "writeOnly"};
const Words kKeywordsOfTypes = {"additionalProperties",
                                "exclusiveMaximum",
                                "exclusiveMinimum",
                                "format",
                                "items",
                                "maxItems",
                                "maxLength",
                                "maximum",
                                "minItems",
                                "minLength",
                                "minimum",
                                "multipleOf",
                                "pattern",
                                "properties",
                                "required",
                                "type"};
const Words kLoneKeywords = {"$ref", "anyOf", "const", "enum"};
const std::vector<std::string> kTypes = {"object", "array", "string", "number", "integer", "boolean", "null"};

// A larger bound acts as this one, which only leaves out answers that no model would write.
constexpr int64_t kLongestBoundedString = 8192;
constexpr int64_t kLongestBoundedArray = 1024;

// One that already says where in the schema it is.
class SchemaError : public InputError {
 public:
  using InputError::InputError;
};

bool is_of_type(const Json& value, const std::string& type) {
  if (type == "integer") return value.is_number() && std::fmod(value.get<double>(), 1) == 0;
  return type == value.type_name();
}

std::vector<std::string> types_of(const Json& schema) {
  if (!schema.contains("type")) {
    if (schema.contains("properties")) return {"object"};
    return schema.contains("items") ? std::vector<std::string>{"array"} : kTypes;
  }
  std::vector<std::string> types;
  for (const Json& type : schema["type"].is_array() ? schema["type"] : Json::array({schema["type"]})) {
    if (!type.is_string() || std::ranges::count(kTypes, as_text(type)) == 0)
      throw InputError("type is {}: expected some of {}", excerpt(dump_json(type)), join(kTypes));
    if (std::ranges::count(types, as_text(type)) == 0) types.push_back(type);
  }
  return types;
}

// Null if it is absent.
const Json* find_keyword(const Json& schema, const char* keyword, bool (Json::*is_right)() const,
                         std::string_view expected) {
  const auto found = schema.find(keyword);
  if (found == schema.end()) return nullptr;
  if (!((*found).*is_right)())
    throw InputError("{} is {}: expected {}", keyword, excerpt(dump_json(*found)), expected);
  return &*found;
}

std::optional<int64_t> find_count(const Json& schema, const char* keyword,
                                  int64_t most = Automaton::kMostEdges) {
  const Json* count = find_keyword(schema, keyword, &Json::is_number, "a count");
  if (count == nullptr) return std::nullopt;
  if (*count < 0 || !is_of_type(*count, "integer"))
    throw InputError("{} is {}: expected a count", keyword, dump_json(*count));
  return static_cast<int64_t>(std::min(count->get<double>(), static_cast<double>(most)));
}

void check_keywords(const Json& schema) {
  std::string lone;
  std::string other;
  for (const auto& [keyword, value] : schema.items()) {
    if (kAnnotations.contains(keyword) || keyword == "type") continue;
    if (!kKeywordsOfTypes.contains(keyword) && !kLoneKeywords.contains(keyword))
      throw InputError("the keyword \"{}\" is not supported. Remove it{}", excerpt(keyword),
                       keyword == "oneOf" ? ", or write anyOf" : "");
    (kLoneKeywords.contains(keyword) && lone.empty() ? lone : other) = keyword;
  }
  if (other.empty() && schema.contains("type") && (lone == "$ref" || lone == "anyOf")) other = "type";
  if (!lone.empty() && !other.empty())
    throw InputError("the keyword \"{}\" is not supported beside \"{}\". Remove it, or move it inside", other,
                     lone);
}

class SchemaCompiler {
 public:
  explicit SchemaCompiler(const Json& root) : root_(root) {}

  // References wait in a queue, so that a chain of them does not deepen the stack.
  Automaton compile() && {
    automaton_.start = spaced(rule_for(root_, "#"));
    for (; !waiting_.empty(); waiting_.pop_front()) {
      const Waiting& next = waiting_.front();
      automaton_.add_empty(rules_.at(next.schema), value(*next.schema, next.path, Automaton::kEnd));
    }
    const State whole = rules_.at(&root_);
    automaton_.prune();
    if (automaton_.edges(whole).empty())
      throw InputError(
          "no value satisfies it. Check its bounds, and that no reference always leads to itself");
    return std::move(automaton_);
  }

 private:
  struct Waiting {
    const Json* schema;
    std::string path;
  };

  State rule_for(const Json& schema, std::string path) {
    const auto [found, is_new] = rules_.try_emplace(&schema);
    if (!is_new) return found->second;
    waiting_.push_back({&schema, std::move(path)});
    return found->second = automaton_.add_state();
  }

  // That of a keyword's schema, or without the keyword that of any value.
  State rule_at(const Json& schema, const char* keyword, const std::string& path) {
    return rule_for(schema.contains(keyword) ? schema[keyword] : anything_,
                    fmt::format("{}/{}", path, keyword));
  }

  State spaced(State next) { return automaton_.either({next, automaton_.text(" ", next)}); }
  State after_mark(std::string_view mark, State next) { return automaton_.text(mark, spaced(next)); }

  State value(const Json& schema, const std::string& path, State next) try {
    if (schema.is_boolean()) return schema == true ? value(anything_, path, next) : automaton_.add_state();
    if (!schema.is_object()) throw InputError("expected a schema, found {}", excerpt(dump_json(schema)));
    check_keywords(schema);
    if (const Json* target = find_keyword(schema, "$ref", &Json::is_string, "text"))
      return automaton_.call(rule_for(referred_to(*target), excerpt(as_text(*target), 200)), next);
    if (schema.contains("enum") || schema.contains("const")) return listed(schema, next);
    std::vector<State> starts;
    if (const Json* branches = find_keyword(schema, "anyOf", &Json::is_array, "a list of schemas")) {
      for (const Json& branch : *branches)
        starts.push_back(value(branch, fmt::format("{}/anyOf/{}", path, starts.size()), next));
    } else {
      for (const std::string& type : types_of(schema)) starts.push_back(of_type(type, schema, path, next));
    }
    return automaton_.either(starts);
  } catch (const SchemaError&) {
    throw;
  } catch (const InputError& error) {
    throw SchemaError("at {}: {}", excerpt(path, 300), error.what());
  }

  const Json& referred_to(const std::string& reference) const {
    try {
      if (reference.starts_with('#')) return root_.at(Json::json_pointer(reference.substr(1)));
    } catch (const Json::exception&) {
      throw InputError("$ref is \"{}\", and the schema has nothing there", excerpt(reference));
    }
    throw InputError("$ref is \"{}\": expected a place in this schema, such as #/$defs/name",
                     excerpt(reference));
  }

  State listed(const Json& schema, State next) {
    const Json* list = find_keyword(schema, "enum", &Json::is_array, "a list");
    const std::vector<std::string> types = types_of(schema);
    std::vector<std::string> texts;
    for (const Json& one : list != nullptr ? *list : Json::array({schema["const"]})) {
      if (std::ranges::any_of(types, [&](const std::string& type) { return is_of_type(one, type); }))
        add_spellings(one, texts);
    }
    return automaton_.one_of(texts, next);
  }

  // A model writes what it was trained on, which may have had its characters escaped.
  static void add_spellings(const Json& value, std::vector<std::string>& texts) {
    texts.push_back(dump_json(value));
    if (std::string escaped = value.dump(-1, ' ', true, Json::error_handler_t::replace);
        escaped != texts.back())
      texts.push_back(std::move(escaped));
  }

  State of_type(const std::string& type, const Json& schema, const std::string& path, State next) {
    if (type == "null") return automaton_.text("null", next);
    if (type == "boolean")
      return automaton_.either({automaton_.text("true", next), automaton_.text("false", next)});
    if (type == "array") return array(schema, path, next);
    if (type == "object") return object(schema, path, next);
    return automaton_.call(scalar_rule(type, schema), next);
  }

  // Schemas that differ only in their annotations share one.
  State scalar_rule(const std::string& type, const Json& schema) {
    std::string key = type;
    for (const std::string& keyword : kKeywordsOfTypes) {
      if (schema.contains(keyword) && !schema[keyword].is_structured() && keyword != "type")
        key += fmt::format(" {}={}", keyword, dump_json(schema[keyword]));
    }
    const NumberRange range = number_range(schema, type == "integer");
    if (const auto found = scalars_.find(key); found != scalars_.end()) return found->second;
    return scalars_[key] =
               type == "string" ? strings_.rule_of(strings(schema)) : add_number_rule(automaton_, range);
  }

  static NumberRange number_range(const Json& schema, bool is_integer) {
    const auto find = [&](const char* keyword) -> std::optional<long double> {
      const Json* number = find_keyword(schema, keyword, &Json::is_number, "a number");
      if (number == nullptr) return std::nullopt;
      if (!std::isfinite(number->get<double>())) throw InputError("{} is not finite", keyword);
      return number->get<long double>();
    };
    NumberRange range{.is_integer = is_integer, .step = find("multipleOf")};
    if (const auto bound = find("minimum")) range.bounds.push_back({*bound, false, false});
    if (const auto bound = find("maximum")) range.bounds.push_back({*bound, true, false});
    if (const auto bound = find("exclusiveMinimum")) range.bounds.push_back({*bound, false, true});
    if (const auto bound = find("exclusiveMaximum")) range.bounds.push_back({*bound, true, true});
    return range;
  }

  static Strings strings(const Json& schema) {
    const int64_t least = find_count(schema, "minLength").value_or(0);
    const std::optional<int64_t> most =
        find_count(schema, "maxLength", std::max(least, kLongestBoundedString));
    std::optional<Strings> all;
    if (least > 0 || most) all = strings_of_length(least, most);
    for (const std::string keyword : {"format", "pattern"}) {
      const Json* text = find_keyword(schema, keyword.c_str(), &Json::is_string, "text");
      if (text == nullptr) continue;
      try {
        const Strings own = strings_matching(keyword == "format" ? pattern_of_format(*text) : as_text(*text));
        all = all ? intersection(*all, own) : own;
      } catch (const InputError& error) {
        throw InputError("{}: {}", keyword, error.what());
      }
    }
    return all ? *all : strings_of_length(0, std::nullopt);
  }

  // From `least` to `most` items with commas between them, and then `end`.
  State items(State item, int64_t least, std::optional<int64_t> most, State end) {
    if (most && *most < least) return automaton_.add_state();
    if (most == 0) return end;
    State after = automaton_.either({end});  // an item: at first the last, and then each earlier one
    if (!most) automaton_.add_empty(after, after_mark(",", automaton_.call(item, after)));
    for (int64_t count = most.value_or(least) - 1; count > 0; --count) {
      after = after_mark(",", automaton_.call(item, after));
      if (count >= least) automaton_.add_empty(after, end);
    }
    const State first = automaton_.call(item, after);
    if (least == 0) automaton_.add_empty(first, end);
    return first;
  }

  State array(const Json& schema, const std::string& path, State next) {
    const int64_t least = find_count(schema, "minItems").value_or(0);
    const std::optional<int64_t> most = find_count(schema, "maxItems", std::max(least, kLongestBoundedArray));
    return automaton_.text("[",
                           items(rule_at(schema, "items", path), least, most, automaton_.text("]", next)));
  }

  // One that lists properties gets no others, whether or not it would admit them.
  State object(const Json& schema, const std::string& path, State next) {
    const Json* properties = find_keyword(schema, "properties", &Json::is_object, "an object");
    const Json* required = find_keyword(schema, "required", &Json::is_array, "a list of names");
    Words needed;
    for (const Json& name : required != nullptr ? *required : Json::array()) needed.insert(as_text(name));
    const State end = automaton_.text("}", next);
    State as_first = end;  // the properties from some one on, if none has come before them
    State as_later = end;
    if (properties == nullptr ||
        (properties->empty() && schema.value("additionalProperties", Json(false)) != false)) {
      const State of_value = automaton_.call(rule_at(schema, "additionalProperties", path), Automaton::kEnd);
      const State entry = automaton_.call(scalar_rule("string", anything_), after_mark(":", of_value));
      as_first = items(entry, 0, std::nullopt, end);
    } else {
      for (auto entry = properties->rbegin(); entry != properties->rend(); ++entry) {
        std::vector<std::string> names;
        add_spellings(entry.key(), names);
        const std::string inner = fmt::format("{}/properties/{}", path, excerpt(entry.key()));
        const State own = automaton_.one_of(names, after_mark(":", value(entry.value(), inner, as_later)));
        const bool is_needed = needed.erase(entry.key()) > 0;
        as_first = is_needed ? own : automaton_.either({own, as_first});
        as_later = is_needed ? after_mark(",", own) : automaton_.either({after_mark(",", own), as_later});
      }
    }
    if (!needed.empty())
      throw InputError("required names \"{}\", which is not among its properties", excerpt(*needed.begin()));
    return automaton_.text("{", as_first);
  }

  const Json& root_;
  const Json anything_ = Json::object();
  Automaton automaton_;
  JsonStrings strings_{automaton_};
  std::map<const Json*, State> rules_;
  std::map<std::string, State> scalars_;
  std::deque<Waiting> waiting_;
};

}  // namespace

Automaton compile_schema(const Json& schema, std::string_view where) try {
  return SchemaCompiler(schema).compile();
} catch (const InputError& error) {
  throw InputError("{}: {}", where, error.what());
}

}  // namespace burnish::grammar
