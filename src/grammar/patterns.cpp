#include "grammar/patterns.h"

#include <map>

#include "base/error.h"
#include "base/strings.h"
#include "text/tokenizer/utf8.h"

namespace burnish::grammar {
namespace {

struct Expression {
  enum class Kind { kCharacters, kSequence, kAlternatives, kRepeat };

  Kind kind = Kind::kSequence;
  std::shared_ptr<const CharacterSet> characters;
  std::vector<Expression> parts;
  int64_t least = 0;
  std::optional<int64_t> most;
};

Expression of_set(CharacterSet set) {
  return {Expression::Kind::kCharacters, std::make_shared<CharacterSet>(std::move(set))};
}

Expression any_text() {
  return {.kind = Expression::Kind::kRepeat, .parts = {{Expression::Kind::kCharacters, any_character()}}};
}

class PatternParser {
 public:
  explicit PatternParser(std::string_view pattern) : rest_(pattern) {}

  Expression parse() {
    Expression whole = alternatives(0);
    if (!rest_.empty()) throw InputError("it has a ) that nothing opened");
    return whole;
  }

 private:
  bool take(std::string_view text) {
    if (!rest_.starts_with(text)) return false;
    rest_.remove_prefix(text.size());
    return true;
  }
  bool is_at_branch_end() const { return rest_.empty() || rest_[0] == '|' || rest_[0] == ')'; }

  char32_t take_character() {
    if (rest_.empty()) throw InputError("it ends inside an escape or a class");
    const auto [code, length] = tokenizing::first_character(rest_);
    rest_.remove_prefix(length);
    return code;
  }

  // At the top, a branch with no anchor at one end may have any text there.
  Expression alternatives(int depth) {
    constexpr int kDeepest = 64;
    if (depth > kDeepest) throw InputError("its groups nest more than {} deep", kDeepest);
    Expression all{Expression::Kind::kAlternatives};
    do {
      Expression& branch = all.parts.emplace_back();
      if (depth == 0 && !take("^")) branch.parts.push_back(any_text());
      while (!is_at_branch_end() && rest_[0] != '$') branch.parts.push_back(repeated(atom(depth)));
      if (depth == 0 && !take("$")) branch.parts.push_back(any_text());
      if (!is_at_branch_end()) refuse_inner_anchor();
    } while (take("|"));
    return all;
  }

  [[noreturn]] static void refuse_inner_anchor() {
    throw InputError("^ and $ are supported only at its ends, outside any group");
  }

  Expression atom(int depth) {
    if (take("(")) return group(depth);
    if (take("[")) return of_set(character_class());
    if (take(".")) return of_set(complement({{'\n', '\n'}, {'\r', '\r'}, {0x2028, 0x2029}}));
    if (rest_[0] == '^') refuse_inner_anchor();
    if (const char mark = take_one_of(rest_, "*+?"))
      throw InputError("it has a {} with nothing to repeat", mark);
    return of_set(character_or_escape());
  }

  Expression group(int depth) {
    for (const std::string_view mark : {"?=", "?!", "?<=", "?<!"}) {
      if (take(mark)) throw InputError("looking ahead or behind, as in ({}...), is not supported", mark);
    }
    if (take("?<") || take("?P<")) {
      while (take_character() != '>') {
      }
    } else if (!take("?:") && take("?")) {
      throw InputError("flags, as in (?i), are not supported");
    }
    Expression inner = alternatives(depth + 1);
    if (!take(")")) throw InputError("it has a ( that is not closed");
    return inner;
  }

  // A brace that begins no count is a character.
  bool take_counts(Expression& repeat) {
    const size_t end = rest_.substr(0, 24).find('}');
    if (!rest_.starts_with('{') || end == std::string_view::npos) return false;
    const std::vector<std::string> counts = split_at(rest_.substr(1, end - 1), ",");
    const std::optional<uint32_t> least = parse_number<uint32_t>(counts.front());
    repeat.most = parse_number<uint32_t>(counts.back());
    if (!least || counts.size() > 2 || (!repeat.most && !counts.back().empty())) return false;
    repeat.least = *least;
    if (repeat.most && repeat.most < repeat.least)
      throw InputError("it has a count whose ends are out of order");
    rest_.remove_prefix(end + 1);
    return true;
  }

  Expression repeated(Expression inner) {
    Expression repeat{Expression::Kind::kRepeat};
    if (const char mark = take_one_of(rest_, "*+?")) {
      repeat.least = mark == '+' ? 1 : 0;
      if (mark == '?') repeat.most = 1;
    } else if (!take_counts(repeat)) {
      return inner;
    }
    take("?");  // a lazy repeat matches the same strings
    repeat.parts.push_back(std::move(inner));
    return repeat;
  }

  CharacterSet character_class() {
    const auto is_one = [](const CharacterSet& set) {
      return set.size() == 1 && set[0].first == set[0].second;
    };
    const bool is_negated = take("^");
    CharacterSet ranges;
    while (!take("]")) {
      CharacterSet next = character_or_escape();
      if (is_one(next) && !rest_.starts_with("-]") && take("-")) {
        const CharacterSet last = character_or_escape();
        if (!is_one(last) || last < next) throw InputError("it has a range whose ends are out of order");
        next[0].second = last[0].second;
      }
      ranges.insert(ranges.end(), next.begin(), next.end());
    }
    return is_negated ? complement(united(ranges)) : united(ranges);
  }

  char32_t take_hexadecimal(size_t digits) {
    const std::optional<uint32_t> code = parse_number<uint32_t>(rest_.substr(0, digits), 16);
    if (!code || rest_.size() < digits) throw InputError("it has an escape without its {} digits", digits);
    rest_.remove_prefix(digits);
    return *code;
  }

  CharacterSet character_or_escape() {
    static const std::map<char, CharacterSet> kClasses = {
        {'d', {{'0', '9'}}},
        {'w', {{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}}},
        {'s',
         {{'\t', '\r'},
          {' ', ' '},
          {0xa0, 0xa0},
          {0x1680, 0x1680},
          {0x2000, 0x200a},
          {0x2028, 0x2029},
          {0x202f, 0x202f},
          {0x205f, 0x205f},
          {0x3000, 0x3000},
          {0xfeff, 0xfeff}}}};
    const auto one = [](char32_t code) { return CharacterSet{{code, code}}; };
    if (!take("\\")) return one(take_character());
    if (const char name = take_one_of(rest_, "dws")) return kClasses.at(name);
    if (const char name = take_one_of(rest_, "DWS"))
      return complement(kClasses.at(static_cast<char>(name - 'A' + 'a')));
    if (const char name = take_one_of(rest_, "tnvfr"))
      return one('\t' + std::string_view("tnvfr").find(name));
    if (const char name = take_one_of(rest_, "xu")) return one(take_hexadecimal(name == 'x' ? 2 : 4));
    const char32_t code = take_character();
    if (code < 0x80 && code != '_' && is_name_letter(static_cast<char>(code)))
      throw InputError("\\{} is not supported", static_cast<char>(code));
    return one(code);
  }

  std::string_view rest_;
};

// Each call adds a state, so that the limit on states also bounds the work.
State add_expression(const Expression& expression, State next, Strings& strings) {
  using enum Expression::Kind;
  if (expression.kind == kCharacters) return strings.add_state({{expression.characters, next}});
  const State start = strings.add_state();
  const auto link = [&](State from, State to) { strings.edges[from].push_back({nullptr, to}); };
  if (expression.kind == kAlternatives) {
    for (const Expression& part : expression.parts) link(start, add_expression(part, next, strings));
    return start;
  }
  State rest = next;
  if (expression.kind == kSequence) {
    for (size_t i = expression.parts.size(); i-- > 0;)
      rest = add_expression(expression.parts[i], rest, strings);
  } else {
    const Expression& part = expression.parts.front();
    for (int64_t i = expression.least; i < expression.most.value_or(expression.least + 1); ++i) {
      const State optional = strings.add_state({{nullptr, next}});
      link(optional, add_expression(part, expression.most ? rest : optional, strings));
      rest = optional;
    }
    for (int64_t i = 0; i < expression.least; ++i) rest = add_expression(part, rest, strings);
  }
  link(start, rest);
  return start;
}

}  // namespace

Strings strings_matching(std::string_view pattern) {
  constexpr size_t kLongest = 4096;
  if (pattern.size() > kLongest) throw InputError("it is longer than {} bytes", kLongest);
  if (valid_utf8_prefix(pattern) != pattern.size()) throw InputError("it is not UTF-8");
  Strings strings;
  strings.start = add_expression(PatternParser(pattern).parse(), Automaton::kEnd, strings);
  return strings;
}

std::string pattern_of_format(const std::string& format) {
  static const std::map<std::string, std::string> kPatterns = [] {
    const std::string leap_year = R"([1-9]\d(0[48]|[2468][048]|[13579][26])|([2468][048]|[13579][26])00)";
    const std::string date =
        R"(([1-9]\d{3}-((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)|()" +
        leap_year + ")-02-29)";
    const std::string clock = R"(([01]\d|2[0-3]):[0-5]\d)";
    const std::string time = clock + R"(:[0-5]\d(\.\d{1,6})?(Z|[+-])" + clock + ")";
    const std::string label = "[A-Za-z0-9]([A-Za-z0-9]|-[A-Za-z0-9]){0,20}";
    const std::string host = "(" + label + R"(\.){0,4}[A-Za-z]{2,24})";
    const std::string byte = R"((25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d))";
    const std::string hours = R"(T(\d{1,9}H(\d{1,9}M(\d{1,9}S)?)?|\d{1,9}M(\d{1,9}S)?|\d{1,9}S))";
    const std::string days = R"((\d{1,9}Y(\d{1,9}M(\d{1,9}D)?)?|\d{1,9}M(\d{1,9}D)?|\d{1,9}D))";
    // Eight groups, or at most seven around a pair of colons.
    const std::string group = "[0-9a-fA-F]{1,4}";
    std::string ipv6 = fmt::format("({0}:){{7}}{0}|({0}:){{7}}:", group);
    for (int before = 0; before < 7; ++before)
      ipv6 += fmt::format("|{1}:({0}(:{0}){{0,{2}}})?", group,
                          before == 0 ? ":" : fmt::format("({}:){{{}}}", group, before), 6 - before);
    return std::map<std::string, std::string>{
        {"date", date},
        {"date-time", date + "T" + time},
        {"duration", "P(" + days + "(" + hours + ")?|" + hours + R"(|\d{1,9}W))"},
        {"email", R"([\w%+-]+(\.[\w%+-]+)*@([A-Za-z0-9]+(-[A-Za-z0-9]+)*\.)+[A-Za-z]{2,})"},
        {"hostname", host},
        {"ipv4", byte + R"((\.)" + byte + "){3}"},
        {"ipv6", ipv6},
        {"time", time},
        {"uuid", "[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"}};
  }();
  if (const auto found = kPatterns.find(format); found != kPatterns.end()) return "^(" + found->second + ")$";
  std::vector<std::string> names;
  names.reserve(kPatterns.size());
  for (const auto& known : kPatterns) names.push_back(known.first);
  throw InputError("\"{}\" is not supported. The formats are {}", excerpt(format), join(names));
}

}  // namespace burnish::grammar
