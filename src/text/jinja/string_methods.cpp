// The methods of Python's strings.

#include "base/strings.h"
#include "text/jinja/access.h"
#include "text/jinja/builtins.h"
#include "text/jinja/formatting.h"
#include "text/jinja/string_operations.h"
#include "text/jinja/unicode.h"

namespace burnish::jinja {
namespace {

constexpr size_t kNotFound = std::string_view::npos;

template <Case Target>
Value string_case(const Call& call) {
  return Value(change_case(call.sandbox, call.bare_self().text(), Target)).mark(call.self.marked());
}

template <Ends Stripped>
Value string_strip(const Call& call) {
  const Value characters = call.only("chars", Value());
  return Value(strip(call.sandbox, call.self.text(), characters, Stripped)).mark(call.self.marked());
}

template <Ends Filled>
Value string_pad(const Call& call) {
  const auto [width, fill] = call.match({{"width"}, {"fillchar", " "}});
  if (count_characters(require_string(fill)) != 1) throw Fault("'{}' fills with one character", call.name);
  return pad(call.sandbox, call.self.text(), require_integer(width), fill.text(), Filled);
}

Value string_zfill(const Call& call) {
  const int64_t width = std::max<int64_t>(require_integer(call.only("width")), 0);
  const std::string_view text = call.self.text();
  const int sign = text.starts_with('-') || text.starts_with('+') ? 1 : 0;
  const std::string_view digits = pad(call.sandbox, text.substr(sign), width - sign, "0", Ends::kLeft);
  return (Text(call.sandbox) << text.substr(0, sign) << digits).view();
}

template <bool (*IsWanted)(char32_t), bool IfEmpty = false>
Value string_is_all(const Call& call) {
  for (const std::string_view character : Characters(call.bare_self().text())) {
    if (!IsWanted(code_point(character))) return false;
  }
  return IfEmpty || !call.self.text().empty();
}

bool is_ascii_code(char32_t code) { return code < 0x80; }

Value string_istitle(const Call& call) {
  const std::string_view text = call.bare_self().text();
  return has_only_case(text, is_cased) && change_case(call.sandbox, text, Case::kTitle) == text;
}

Value string_isidentifier(const Call& call) {
  const std::string_view text = call.bare_self().text();
  for (const std::string_view character : Characters(text)) {
    const char32_t code = code_point(character);
    if (code != '_' && !is_letter(code) && !is_decimal(code)) return false;
  }
  return !text.empty() && !is_decimal(code_point(text));
}

// The part of the string that a search's `start` and `end` leave, or none if they leave no place at all.
Value searched_part(const Call& call, const Value& start, const Value& end) {
  if (start.is_none() && end.is_none()) return call.self;
  const Value head = get_slice(call.sandbox, call.self, {}, end, {});
  if (!start.is_none() && require_integer(start) > length(call.sandbox, head)) return {};
  return get_slice(call.sandbox, call.self, start, end, {});
}

template <Ends Tested>
Value string_has_end(const Call& call) {
  const auto [affixes, start, end] = call.match({{"affix"}, {"start", Value()}, {"end", Value()}});
  const Value part = searched_part(call, start, end);
  if (part.is_none()) return false;
  for (const Value& choice : affixes.is(Kind::kTuple) ? affixes.items() : std::span(&affixes, 1)) {
    const std::string_view affix = require_string(choice);
    call.sandbox.spend_on_bytes(affix.size());
    if (Tested == Ends::kLeft ? part.text().starts_with(affix) : part.text().ends_with(affix)) return true;
  }
  return false;
}

template <Ends From>
Value string_remove_end(const Call& call) {
  const std::string_view affix = require_string(call.only(From == Ends::kLeft ? "prefix" : "suffix"));
  const std::string_view text = call.self.text();
  if (From == Ends::kLeft) return text.starts_with(affix) ? text.substr(affix.size()) : text;
  return text.ends_with(affix) ? text.substr(0, text.size() - affix.size()) : text;
}

size_t find_from(Ends end, Sandbox& sandbox, std::string_view text, std::string_view part) {
  return end == Ends::kLeft ? find_first(sandbox, text, part) : find_last(sandbox, text, part);
}

template <Ends From>
Value string_find(const Call& call) {
  const auto [wanted, start, end] = call.match({{"sub"}, {"start", Value()}, {"end", Value()}});
  const Value part = searched_part(call, start, end);
  const size_t at =
      part.is_none() ? kNotFound : find_from(From, call.sandbox, part.text(), require_string(wanted));
  if (at == kNotFound) return -1;
  return count_characters({call.self.text().data(), part.text().data() + at});
}

template <Ends From>
Value string_index(const Call& call) {
  const Value index = string_find<From>(call);
  if (index.integer() < 0)
    throw Fault("{}() did not find the text in '{}'", call.name, excerpt(call.self.text()));
  return index;
}

Value string_count(const Call& call) {
  const auto [wanted, start, end] = call.match({{"sub"}, {"start", Value()}, {"end", Value()}});
  const Value part = searched_part(call, start, end);
  if (part.is_none()) return 0;
  std::string_view rest = part.text();
  if (require_string(wanted).empty()) return count_characters(rest) + 1;
  for (int64_t count = 0;; ++count) {
    const size_t at = find_first(call.sandbox, rest, wanted.text());
    if (at == kNotFound) return count;
    rest.remove_prefix(at + wanted.text().size());
  }
}

std::string_view require_separator(const Value& separator) {
  if (require_string(separator).empty()) throw Fault("cannot split at an empty separator");
  return separator.text();
}

// The run of characters without white space at one end of `text`.
std::string_view end_word(std::string_view text, Ends end) {
  std::string_view rest = text;
  while (!rest.empty()) {
    const std::string_view character = end == Ends::kLeft ? first_character(rest) : last_character(rest);
    if (is_space(code_point(character))) break;
    rest = rest.substr(end == Ends::kLeft ? character.size() : 0, rest.size() - character.size());
  }
  return text.substr(end == Ends::kLeft ? 0 : rest.size(), text.size() - rest.size());
}

template <Ends From>
Value string_split(const Call& call) {
  const auto [separator, limit] = call.match({{"sep", Value()}, {"maxsplit", -1}});
  const bool at_spaces = separator.is_none();
  const size_t gap = at_spaces ? 0 : require_separator(separator).size();
  std::string_view rest = call.self.text();
  Builder<Value> parts(call.sandbox);
  for (int64_t done = 0;; ++done) {
    if (at_spaces && (rest = strip(call.sandbox, rest, {}, From)).empty()) break;
    std::string_view part = rest;
    if (done != require_integer(limit) && at_spaces) {
      part = end_word(rest, From);
    } else if (done != limit.integer()) {
      const size_t at = find_from(From, call.sandbox, rest, separator.text());
      if (at != kNotFound) part = From == Ends::kLeft ? rest.substr(0, at) : rest.substr(at + gap);
    }
    parts.push(part);
    if (part.size() == rest.size()) break;
    const size_t used = part.size() + gap;
    rest = rest.substr(From == Ends::kLeft ? used : 0, rest.size() - used);
  }
  if (From == Ends::kRight) std::reverse(parts.items().begin(), parts.items().end());
  return Value::list(parts.items());
}

template <Ends From>
Value string_partition(const Call& call) {
  std::string_view separator = require_separator(call.only("sep"));
  const std::string_view text = call.self.text();
  size_t at = find_from(From, call.sandbox, text, separator);
  if (at == kNotFound) {
    at = From == Ends::kLeft ? text.size() : 0;
    separator = {};
  }
  return Value::tuple(call.sandbox, {text.substr(0, at), separator, text.substr(at + separator.size())});
}

Value string_splitlines(const Call& call) {
  return Value::list(split_lines(call.sandbox, call.self.text(), call.only("keepends", false).truthy()));
}

Value string_replace(const Call& call) {
  const auto [old_part, new_part, limit] = call.match({{"old"}, {"new"}, {"count", -1}});
  const std::string_view inserted =
      require_string(call.self.marked() ? escape_html(call.sandbox, new_part) : new_part);
  return Value(replace(call.sandbox, call.self.text(), require_string(old_part), inserted,
                       require_integer(limit)))
      .mark(call.self.marked());
}

Value string_join(const Call& call) {
  Text text(call.sandbox);
  std::string_view separator;
  for (const Value& item : elements(call.sandbox, call.only("iterable"))) {
    text << std::exchange(separator, call.self.text()) << require_string(item);
  }
  return text.view();
}

Value string_expandtabs(const Call& call) {
  const int64_t tab = require_integer(call.only("tabsize", 8));
  Text text(call.sandbox);
  int64_t column = 0;
  for (const std::string_view character : Characters(call.self.text())) {
    const int64_t width = character != "\t" ? 1 : tab > 0 ? tab - column % tab : 0;
    text.repeat(character == "\t" ? " " : character, width);
    column = character == "\n" || character == "\r" ? 0 : column + width;
  }
  return text.view();
}

Value string_format_map(const Call& call) {
  return format_with_braces(call.self.text(),
                            {call.sandbox, call.name, {}, {}, require_dict(call.only("mapping"))});
}

constexpr Builtin kStringMethods[] = {
    {"capitalize", string_case<Case::kCapitalized>},
    {"casefold", string_case<Case::kFolded>},
    {"center", string_pad<Ends::kBoth>},
    {"count", string_count},
    {"endswith", string_has_end<Ends::kRight>},
    {"expandtabs", string_expandtabs},
    {"find", string_find<Ends::kLeft>},
    {"format", [](const Call& call) -> Value { return format_with_braces(call.self.text(), call); }},
    {"format_map", string_format_map},
    {"index", string_index<Ends::kLeft>},
    {"isalnum", string_is_all<is_alphanumeric>},
    {"isalpha", string_is_all<is_letter>},
    {"isascii", string_is_all<is_ascii_code, true>},
    {"isdecimal", string_is_all<is_decimal>},
    {"isdigit", string_is_all<is_digit>},
    {"isidentifier", string_isidentifier},
    {"islower", [](const Call& call) -> Value { return has_only_case(call.bare_self().text(), is_lower); }},
    {"isnumeric", string_is_all<is_numeric>},
    {"isprintable", string_is_all<is_printable, true>},
    {"isspace", string_is_all<is_space>},
    {"istitle", string_istitle},
    {"isupper", [](const Call& call) -> Value { return has_only_case(call.bare_self().text(), is_upper); }},
    {"join", string_join},
    {"ljust", string_pad<Ends::kRight>},
    {"lower", string_case<Case::kLower>},
    {"lstrip", string_strip<Ends::kLeft>},
    {"partition", string_partition<Ends::kLeft>},
    {"removeprefix", string_remove_end<Ends::kLeft>},
    {"removesuffix", string_remove_end<Ends::kRight>},
    {"replace", string_replace},
    {"rfind", string_find<Ends::kRight>},
    {"rindex", string_index<Ends::kRight>},
    {"rjust", string_pad<Ends::kLeft>},
    {"rpartition", string_partition<Ends::kRight>},
    {"rsplit", string_split<Ends::kRight>},
    {"rstrip", string_strip<Ends::kRight>},
    {"split", string_split<Ends::kLeft>},
    {"splitlines", string_splitlines},
    {"startswith", string_has_end<Ends::kLeft>},
    {"strip", string_strip<Ends::kBoth>},
    {"swapcase", string_case<Case::kSwapped>},
    {"title", string_case<Case::kTitle>},
    {"upper", string_case<Case::kUpper>},
    {"zfill", string_zfill},
};

}  // namespace

Builtins string_methods() { return kStringMethods; }

}  // namespace burnish::jinja
