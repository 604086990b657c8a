#include "text/jinja/formatting.h"

#include <cmath>

#include "base/strings.h"
#include "text/jinja/access.h"
#include "text/jinja/builtins.h"
#include "text/jinja/operators.h"
#include "text/jinja/printing.h"
#include "text/jinja/unicode.h"

namespace burnish::jinja {
namespace {

// How to write one value. Both of Python's notations come down to this.
struct Layout {
  std::string_view fill = " ";
  char alignment = 0;  // one of "<>^=", or 0 for the type's own
  char sign = 0;
  bool alternate = false;
  int64_t width = 0;
  char grouping = 0;
  int64_t precision = -1;
  char type = 0;
};

int64_t take_count(std::string_view& text) {
  int64_t count = 0;
  while (const char digit = take_one_of(text, "0123456789"))
    check_text_size(count = count * 10 + (digit - '0'));
  return count;
}

std::string_view take_until(std::string_view& text, std::string_view stops) {
  const std::string_view taken = text.substr(0, text.find_first_of(stops));
  text.remove_prefix(taken.size());
  return taken;
}

void write_aligned(Text& text, std::string_view prefix, std::string_view body, const Layout& layout,
                   char usual_alignment) {
  const int64_t missing = std::max<int64_t>(0, layout.width - std::ssize(prefix) - count_characters(body));
  const char alignment = layout.alignment != 0 ? layout.alignment : usual_alignment;
  const int64_t before = alignment == '>' ? missing : alignment == '^' ? missing / 2 : 0;
  const int64_t between = alignment == '=' ? missing : 0;
  text.repeat(layout.fill, before) << prefix;
  text.repeat(layout.fill, between) << body;
  text.repeat(layout.fill, missing - before - between);
}

std::string integer_digits(uint64_t magnitude, char type) {
  return fmt::format(fmt::runtime(fmt::format("{{:{}}}", type == 0 ? 'd' : type)), magnitude);
}

std::string float_digits(double magnitude, const Layout& layout) {
  constexpr int64_t kMaxPrecision = 700;  // older releases of fmt cut longer ones short
  if (layout.precision > kMaxPrecision) throw Fault("a precision above {} is not supported", kMaxPrecision);
  const int64_t precision = layout.precision < 0 ? 6 : layout.precision;
  const int64_t significant = std::max<int64_t>(precision, 1);
  if (layout.type == '%') return fmt::format("{:.{}f}%", magnitude * 100, precision);
  if (std::string_view("eEfFgG").find(layout.type) != std::string_view::npos) {
    const int64_t places = layout.type == 'g' || layout.type == 'G' ? significant : precision;
    return fmt::format(fmt::runtime(fmt::format("{{:.{}{}}}", places, layout.type)), magnitude);
  }
  if (layout.type != 0) throw Fault("the format '{}' is not for a float", layout.type);
  if (layout.precision < 0) return number_repr(magnitude);
  // As 'g', but a whole number shows ".0", and takes an exponent if that leaves no room for the zero.
  std::string digits = fmt::format("{:.{}g}", magnitude, significant);
  if (digits.find_first_of(".en") != std::string::npos) return digits;
  if (std::ssize(digits) < significant || magnitude == 0) return digits + ".0";
  const std::string decimals = digits.substr(1, digits.find_last_not_of('0'));
  return fmt::format("{}{}{}e+{:02}", digits[0], decimals.empty() ? "" : ".", decimals, digits.size() - 1);
}

void write_number(Text& text, const Value& number, const Layout& layout) {
  if (!number.is_number()) refuse_value(number, "a number to format");
  const bool other_base = std::string_view("boxX").find(layout.type) != std::string_view::npos;
  const bool whole = !number.is(Kind::kFloat) && (other_base || layout.type == 'd' || layout.type == 0);
  const bool negative = std::signbit(number.real()) && !std::isnan(number.real());
  std::string prefix = negative ? "-" : layout.sign == '+' ? "+" : layout.sign == ' ' ? " " : "";
  std::string digits;
  if (whole) {
    const auto bits = static_cast<uint64_t>(number.integer());
    digits = integer_digits(negative ? -bits : bits, layout.type);
    if (layout.precision > std::ssize(digits)) digits.insert(0, layout.precision - digits.size(), '0');
    if (layout.alternate && other_base) prefix += {'0', layout.type};
  } else {
    digits = float_digits(std::abs(number.real()), layout);
  }
  text.sandbox().spend(digits.size());
  if (layout.grouping != 0) {
    const size_t group = other_base ? 4 : 3;
    size_t at = whole ? digits.size() : std::min(digits.find_first_not_of("0123456789"), digits.size());
    while (at > group) digits.insert(at -= group, 1, layout.grouping);
  }
  write_aligned(text, prefix, digits, layout, '>');
}

void write_formatted(Text& text, const Value& value, const Layout& layout) {
  if (layout.type == 'c' && !value.is_string()) {
    if (!is_scalar_value(require_integer(value))) throw Fault("{} is not a code point", value.integer());
    write_aligned(text, "", to_utf8(value.integer()), layout, '>');
  } else if (value.is_string() && (layout.type == 0 || layout.type == 's' || layout.type == 'c')) {
    const std::string_view all = value.text();
    const size_t size = layout.precision < 0 ? all.size() : character_offset(all, layout.precision);
    write_aligned(text, "", all.substr(0, size), layout, '<');
  } else {
    write_number(text, value, layout);
  }
}

// The conversions 's' and 'r'.
Value convert_to_string(Sandbox& sandbox, const Value& value, char conversion) {
  if (conversion == 's') return to_text(sandbox, value);
  Text text(sandbox);
  write_repr(text, value);
  return text.view();
}

// [flags][width][.precision]type, after a '%'.
Layout take_percent_layout(std::string_view& pattern) {
  Layout layout{.alignment = '>'};
  bool zeros = false;
  while (const char flag = take_one_of(pattern, "-+ #0")) {
    if (flag == '-') layout.alignment = '<';
    if (flag == '+' || (flag == ' ' && layout.sign == 0)) layout.sign = flag;
    layout.alternate |= flag == '#';
    zeros |= flag == '0';
  }
  layout.width = take_count(pattern);
  if (take_one_of(pattern, ".")) layout.precision = take_count(pattern);
  constexpr std::string_view kTypes = "srcdiuoxXeEfFgG";
  layout.type = take_one_of(pattern, kTypes);
  if (layout.type == 0) {
    throw Fault("the % format '{}' is not supported; use one of {}", excerpt(pattern, 1), kTypes);
  }
  if (layout.type == 'i' || layout.type == 'u') layout.type = 'd';
  if (zeros && layout.alignment == '>' && kTypes.find(layout.type) >= kTypes.find('d')) {
    layout.fill = "0";
    layout.alignment = '=';
  }
  return layout;
}

// [[fill]alignment][sign][#][0][width][grouping][.precision][type], after a ':'.
Layout parse_brace_layout(const std::string_view whole, const Value& value) {
  Layout layout;
  const std::string_view fill = first_character(whole);
  std::string_view rest = whole.substr(fill.size());
  layout.alignment = take_one_of(rest, "<>^=");
  const bool has_fill = layout.alignment != 0;
  if (has_fill) layout.fill = fill;
  if (!has_fill) layout.alignment = take_one_of(rest = whole, "<>^=");
  layout.sign = take_one_of(rest, "+- ");
  layout.alternate = take_one_of(rest, "#") != 0;
  if (!has_fill && take_one_of(rest, "0")) {
    layout.fill = "0";
    if (layout.alignment == 0 && value.is_number()) layout.alignment = '=';
  }
  layout.width = take_count(rest);
  layout.grouping = take_one_of(rest, ",_");
  if (take_one_of(rest, ".")) layout.precision = take_count(rest);
  layout.type = take_one_of(rest, "scdboxXeEfFgG%");
  const bool whole_with_precision = !value.is(Kind::kFloat) && value.is_number() && layout.precision >= 0 &&
                                    std::string_view("eEfFgG%").find(layout.type) == std::string_view::npos;
  const bool grouped_zeros = layout.grouping != 0 && layout.fill == "0" && layout.alignment == '=';
  if (!rest.empty() || whole_with_precision || grouped_zeros) {
    throw Fault("the format '{}' is not supported for {}", excerpt(whole), value.description());
  }
  return layout;
}

class BraceFormatter {
 public:
  explicit BraceFormatter(const Call& call) : call_(call), sandbox_(call.sandbox) {}

  std::string_view expand(std::string_view pattern) {
    const Sandbox::Level level(sandbox_);
    sandbox_.spend_on_bytes(pattern.size());
    Text text(sandbox_);
    while (text << take_until(pattern, "{}"), !pattern.empty()) {
      const bool doubled = pattern.size() > 1 && pattern[1] == pattern[0];
      const size_t last = doubled ? 1 : closing_brace(pattern);
      if (doubled) text << pattern.substr(0, 1);
      if (!doubled) write_field(text, pattern.substr(1, last - 1));
      pattern.remove_prefix(last + 1);
    }
    return text.view();
  }

 private:
  static size_t closing_brace(std::string_view pattern) {
    int depth = 0;
    for (size_t at = 0; at < pattern.size() && depth >= 0; ++at) {
      if (pattern[at] == '{') ++depth;
      if (pattern[at] == '}' && --depth == 0) return at;
    }
    throw Fault("a format has a single '{0}'; write '{0}{0}' to print one", pattern.front());
  }

  static Value index_or_name(std::string_view text) {
    std::string_view rest = text;
    const int64_t index = take_count(rest);
    return rest.empty() ? Value(index) : Value(text);
  }

  Value argument(std::string_view name) {
    const Value key = name.empty() ? Value(next_++) : index_or_name(name);
    if (key.is_string()) {
      if (const Value* value = find_entry(sandbox_, call_.keywords, key)) return *value;
    } else if (key.integer() < std::ssize(call_.positional)) {
      return call_.positional[key.integer()];
    }
    throw Fault("format() has no argument for the field '{}'", excerpt(to_text(sandbox_, key)));
  }

  void write_field(Text& text, std::string_view field) {
    sandbox_.spend();
    Value value = argument(take_until(field, ".[!:"));
    while (const char step = take_one_of(field, ".[")) {
      value = step == '.' ? get_attribute(sandbox_, value, take_until(field, ".[!:"))
                          : get_item(sandbox_, value, index_or_name(take_until(field, "]")));
      take_one_of(field, "]");
    }
    if (field.starts_with("!s") || field.starts_with("!r")) {
      value = convert_to_string(sandbox_, value, field[1]);
      field.remove_prefix(2);
    }
    if (!field.empty() && !take_one_of(field, ":")) {
      throw Fault("the conversion '{}' is not supported; use !s or !r", excerpt(field));
    }
    if (field.empty()) text << to_text(sandbox_, value);
    if (!field.empty()) write_formatted(text, value, parse_brace_layout(expand(field), value));
  }

  const Call& call_;
  Sandbox& sandbox_;
  int64_t next_ = 0;
};

}  // namespace

std::string_view format_with_percent(Sandbox& sandbox, std::string_view pattern, const Value& arguments) {
  sandbox.spend_on_bytes(pattern.size());
  std::span<const Value> unused = arguments.is(Kind::kTuple) ? arguments.items() : std::span(&arguments, 1);
  const auto take_argument = [&] {
    if (take_one_of(pattern, "(")) {
      const std::string_view key = take_until(pattern, ")");
      take_one_of(pattern, ")");
      if (const Value* value = find_entry(sandbox, require_dict(arguments), key)) return *value;
      throw Fault("the % format has no argument named '{}'", excerpt(key));
    }
    if (unused.empty()) throw Fault("the % format has too few arguments");
    return std::exchange(unused, unused.subspan(1)).front();
  };
  Text text(sandbox);
  while (text << take_until(pattern, "%"), take_one_of(pattern, "%")) {
    sandbox.spend();
    if (take_one_of(pattern, "%")) {
      text << "%";
      continue;
    }
    Value value = take_argument();
    Layout layout = take_percent_layout(pattern);
    if (layout.type == 's' || layout.type == 'r') {
      value = convert_to_string(sandbox, value, std::exchange(layout.type, 's'));
    }
    if (layout.type == 'd' && value.is(Kind::kFloat)) value = truncate_to_integer(value.real());
    write_formatted(text, value, layout);
  }
  // Python lets an argument go unused if it could have been looked into by name.
  const bool optional = arguments.is(Kind::kDict) || arguments.is(Kind::kList) || arguments.is_undefined();
  if (!unused.empty() && !optional) throw Fault("the % format has too many arguments");
  return text.view();
}

std::string_view format_with_braces(std::string_view pattern, const Call& call) {
  return BraceFormatter(call).expand(pattern);
}

}  // namespace burnish::jinja
