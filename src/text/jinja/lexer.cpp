#include "text/jinja/lexer.h"

#include <algorithm>

#include "base/strings.h"
#include "text/jinja/sandbox.h"
#include "text/jinja/unicode.h"

namespace burnish::jinja {
namespace {

// Jinja reads every kind of line end as "\n", and drops one from the end of the template.
std::string normalize_line_ends(std::string_view source) {
  std::string text = replace_all(source, "\r\n", "\n");
  std::ranges::replace(text, '\r', '\n');
  if (text.ends_with('\n')) text.pop_back();
  return text;
}

// The size of a whole `{% name` tag up to its closing marker, if `text` starts with one; else 0.
size_t match_bare_tag(std::string_view text, std::string_view name) {
  if (!text.starts_with("{%")) return 0;
  std::string_view rest = text.substr(2);
  rest = strip_leading_space(rest.substr(rest.starts_with('-') || rest.starts_with('+') ? 1 : 0));
  if (!rest.starts_with(name)) return 0;
  rest = strip_leading_space(rest.substr(name.size()));
  const bool closed = rest.starts_with("%}") || rest.starts_with("-%}") || rest.starts_with("+%}");
  return closed ? text.size() - rest.size() : 0;
}

class Lexer {
 public:
  Lexer(std::string_view source, int& line) : source_(source), rest_(source), line_(line) {}

  std::vector<Token> run() {
    for (size_t open = 0; (open = find_opening()) != std::string_view::npos;) {
      read_text(open);
      if (const size_t size = match_bare_tag(rest_, "raw")) {
        read_raw(size);
      } else if (rest_.starts_with("{#")) {
        skip_comment();
      } else {
        read_code();
      }
    }
    if (!rest_.empty()) take(TokenKind::kText, rest_.size());
    take(TokenKind::kEnd, 0);
    return std::move(tokens_);
  }

 private:
  char peek(size_t at) const { return at < rest_.size() ? rest_[at] : '\0'; }
  bool has_digit(size_t at) const { return peek(at) >= '0' && peek(at) <= '9'; }
  char previous() const { return rest_.size() == source_.size() ? '\n' : rest_.data()[-1]; }
  size_t opening_size() const { return peek(2) == '-' || peek(2) == '+' ? 3 : 2; }

  void skip(size_t size) {
    line_ += std::count(rest_.begin(), rest_.begin() + size, '\n');
    rest_.remove_prefix(size);
  }

  void skip_space() { skip(rest_.size() - strip_leading_space(rest_).size()); }

  void take(TokenKind kind, size_t size) {
    tokens_.push_back({kind, line_, std::string(rest_.substr(0, size))});
    skip(size);
  }

  size_t find_opening() const {
    size_t at = rest_.find('{');
    while (at != std::string_view::npos && peek(at + 1) != '{' && peek(at + 1) != '%' &&
           peek(at + 1) != '#') {
      at = rest_.find('{', at + 1);
    }
    return at;
  }

  // Reads the text before the opening marker at `open`, less what that marker trims.
  void read_text(size_t open) {
    std::string_view text = rest_.substr(0, open);
    if (peek(open + 2) == '-') {
      text = strip_trailing_space(text);
    } else if (peek(open + 2) != '+' && peek(open + 1) != '{') {
      const size_t line_start = text.rfind('\n') + 1;
      const bool whole_line = line_start > 0 || previous() == '\n';
      if (whole_line && strip_leading_space(text.substr(line_start)).empty())
        text = text.substr(0, line_start);
    }
    if (!text.empty()) take(TokenKind::kText, text.size());
    skip(open - text.size());
  }

  // Skips the closing marker `close` and what it trims, if that comes next.
  bool skip_closing(std::string_view close, bool trims_line_end) {
    const char sign = peek(0) == '-' || (peek(0) == '+' && close != "}}") ? peek(0) : '\0';
    const size_t sign_size = sign != '\0' ? 1 : 0;
    if (!rest_.substr(sign_size).starts_with(close)) return false;
    skip(sign_size + close.size());
    if (sign == '-') skip_space();
    if (sign == '\0' && trims_line_end && peek(0) == '\n') skip(1);
    return true;
  }

  void skip_comment() {
    skip(opening_size());
    const size_t end = rest_.find("#}");
    if (end == std::string_view::npos) throw Fault("a comment is never closed; add '#}}'");
    skip(end > 0 && (peek(end - 1) == '-' || peek(end - 1) == '+') ? end - 1 : end);
    skip_closing("#}", true);
  }

  void read_raw(size_t tag_size) {
    skip(tag_size);
    skip_closing("%}", false);
    size_t end = rest_.find("{%");
    while (end != std::string_view::npos && match_bare_tag(rest_.substr(end), "endraw") == 0) {
      end = rest_.find("{%", end + 1);
    }
    if (end == std::string_view::npos) throw Fault("'raw' is never closed; add '{{% endraw %}}'");
    read_text(end);
    skip(match_bare_tag(rest_, "endraw"));
    skip_closing("%}", true);
  }

  void read_code() {
    const bool is_tag = peek(1) == '%';
    const std::string_view close = is_tag ? "%}" : "}}";
    const int first_line = line_;
    take(is_tag ? TokenKind::kTagOpen : TokenKind::kPrintOpen, opening_size());
    open_braces_ = 0;
    for (skip_space(); !rest_.empty(); skip_space()) {
      const int line = line_;
      if (open_braces_ <= 0 && skip_closing(close, is_tag)) {
        tokens_.push_back({is_tag ? TokenKind::kTagClose : TokenKind::kPrintClose, line, std::string(close)});
        return;
      }
      read_token();
    }
    line_ = first_line;
    throw Fault("'{}' is never closed; add '{}'", is_tag ? "{%" : "{{", close);
  }

  void read_token() {
    if (has_digit(0)) return read_number();
    if (peek(0) == '"' || peek(0) == '\'') return read_string();
    if (const size_t size = word_size()) return take(TokenKind::kName, size);
    for (const std::string_view pair : {"//", "**", "==", "!=", "<=", ">="}) {
      if (rest_.starts_with(pair)) return take(TokenKind::kSymbol, 2);
    }
    if (std::string_view("+-*/%~<>=.,:|()[]{}").find(peek(0)) == std::string_view::npos) {
      throw Fault("unexpected character '{}'", printable(first_character(rest_)));
    }
    open_braces_ += peek(0) == '{' ? 1 : peek(0) == '}' ? -1 : 0;
    take(TokenKind::kSymbol, 1);
  }

  size_t word_size() const {
    size_t size = 0;
    for (const std::string_view character : Characters(rest_)) {
      if (character != "_" && !is_alphanumeric(code_point(character))) break;
      size += character.size();
    }
    return size;
  }

  size_t end_of_digits(size_t at) const {
    while (has_digit(at) || (peek(at) == '_' && has_digit(at + 1))) ++at;
    return at;
  }

  void read_number() {
    if (peek(0) == '0' && std::string_view("bBoOxX").find(peek(1)) != std::string_view::npos) {
      return take(TokenKind::kInteger, word_size());
    }
    const size_t whole = end_of_digits(0);
    if (previous() == '.') return take(TokenKind::kInteger, whole);  // rows.0.1 is two indices
    size_t end = peek(whole) == '.' && has_digit(whole + 1) ? end_of_digits(whole + 1) : whole;
    const size_t exponent = end + (peek(end + 1) == '-' || peek(end + 1) == '+' ? 2 : 1);
    if ((peek(end) == 'e' || peek(end) == 'E') && has_digit(exponent)) end = end_of_digits(exponent);
    take(end == whole ? TokenKind::kInteger : TokenKind::kFloat, end);
  }

  void read_string() {
    const char quote = peek(0);
    Token token{TokenKind::kString, line_, ""};
    for (skip(1); peek(0) != quote;) {
      if (rest_.size() < 2) {
        line_ = token.line;
        throw Fault("a string is never closed; add {}", quote);
      }
      const char c = peek(0);
      skip(1);
      token.text += c == '\\' ? read_escape() : std::string(1, c);
    }
    skip(1);
    tokens_.push_back(std::move(token));
  }

  // Python's escapes, after the backslash.
  std::string read_escape() {
    const char c = peek(0);
    if (c >= '0' && c <= '7')
      return read_code_point(std::min<size_t>(3, rest_.find_first_not_of("01234567")), 8);
    if (c == 'N') throw Fault("the escape '\\N' is not supported; write the character itself");
    const size_t named = std::string_view("\\'\"abfnrtv").find(c);
    const size_t digits = c == 'x' ? 2 : c == 'u' ? 4 : c == 'U' ? 8 : 0;
    if (named == std::string_view::npos && digits == 0 && c != '\n') return "\\";
    skip(1);
    if (digits > 0) return read_code_point(digits, 16);
    return c == '\n' ? "" : std::string(1, "\\'\"\a\b\f\n\r\t\v"[named]);
  }

  std::string read_code_point(size_t size, int base) {
    const std::string_view digits = rest_.substr(0, size);
    const std::optional<uint32_t> code = parse_number<uint32_t>(digits, base);
    if (digits.size() != size || !code || !is_scalar_value(*code)) {
      throw Fault("'{}' in an escape is not the number of a character", excerpt(digits));
    }
    skip(size);
    return to_utf8(*code);
  }

  std::string_view source_;
  std::string_view rest_;
  int& line_;
  int open_braces_ = 0;  // inside a dict, "}}" closes dicts and not the expression
  std::vector<Token> tokens_;
};

}  // namespace

std::vector<Token> read_tokens(std::string_view source, int& line) {
  line = 1;
  if (source.size() > kMaxSourceBytes) {
    throw Fault("the template is longer than {}; check that it is a chat template",
                format_bytes(kMaxSourceBytes));
  }
  const std::string text = normalize_line_ends(source);
  for (const std::string_view character : Characters(text)) {
    if (to_utf8(code_point(character)) != character) throw Fault("not valid UTF-8; save it as UTF-8");
    if (character == "\n") ++line;
  }
  line = 1;
  return Lexer(text, line).run();
}

}  // namespace burnish::jinja
