#include "text/jinja/expression_parser.h"

#include "base/strings.h"
#include "text/jinja/numbers.h"

namespace burnish::jinja {
namespace {

struct OperatorSpelling {
  std::string_view symbol;
  Operator operation;
  int precedence;
};

constexpr int kComparisonPrecedence = 0;
constexpr int kHighestPrecedence = 4;

// Unlike Python's, all of these group to the left, and a sign binds tighter than any of them.
constexpr OperatorSpelling kOperators[] = {
    {"==", Operator::kEqual, 0},  {"!=", Operator::kNotEqual, 0},
    {"<", Operator::kLess, 0},    {"<=", Operator::kLessOrEqual, 0},
    {">", Operator::kGreater, 0}, {">=", Operator::kGreaterOrEqual, 0},
    {"in", Operator::kIn, 0},     {"not", Operator::kNotIn, 0},
    {"+", Operator::kAdd, 1},     {"-", Operator::kSubtract, 1},
    {"~", Operator::kJoin, 2},    {"*", Operator::kMultiply, 3},
    {"/", Operator::kDivide, 3},  {"//", Operator::kFloorDivide, 3},
    {"%", Operator::kModulo, 3},  {"**", Operator::kPower, 4},
};

const OperatorSpelling* find_operator(const Token& token, int precedence) {
  if (token.kind != TokenKind::kSymbol && token.kind != TokenKind::kName) return nullptr;
  for (const OperatorSpelling& spelling : kOperators) {
    if (spelling.precedence == precedence && spelling.symbol == token.text) return &spelling;
  }
  return nullptr;
}

std::optional<Value> named_constant(std::string_view name) {
  if (name == "true" || name == "True") return true;
  if (name == "false" || name == "False") return false;
  if (name == "none" || name == "None") return Value();
  return std::nullopt;
}

}  // namespace

ExpressionParser::ExpressionParser(std::vector<Token> tokens, Program& program, int& line)
    : program_(program), line_(line), tokens_(std::move(tokens)) {
  program_.symbols = {{"loop", kLoopSymbol},
                      {"caller", kCallerSymbol},
                      {"varargs", kVarargsSymbol},
                      {"kwargs", kKwargsSymbol},
                      {"(captured)", kCapturedSymbol}};
}

ExpressionParser::Level::Level(ExpressionParser& parser) : parser_(parser) {
  if (++parser.depth_ > kMaxSyntaxDepth) {
    throw Fault("blocks and expressions nest more than {} deep; flatten them", kMaxSyntaxDepth);
  }
}

const Token& ExpressionParser::peek(size_t ahead) const {
  return tokens_[std::min(next_ + ahead, tokens_.size() - 1)];
}

const Token& ExpressionParser::advance() {
  const Token& token = peek();
  ++next_;
  line_ = token.line;
  return token;
}

bool ExpressionParser::sees(std::string_view word, size_t ahead) const {
  const Token& token = peek(ahead);
  return (token.kind == TokenKind::kName || token.kind == TokenKind::kSymbol) && token.text == word;
}

bool ExpressionParser::accept(std::string_view word) {
  if (!sees(word)) return false;
  advance();
  return true;
}

void ExpressionParser::expect(std::string_view word) {
  if (!accept(word)) refuse_token(fmt::format("'{}'", word));
}

const Token& ExpressionParser::expect(TokenKind kind, std::string_view description) {
  if (peek().kind != kind) refuse_token(description);
  return advance();
}

void ExpressionParser::refuse_token(std::string_view wanted) {
  throw Fault("expected {}, found '{}'", wanted, excerpt(advance().text));
}

Expression* ExpressionParser::make(ExpressionKind kind, std::vector<const Expression*> operands) {
  return &program_.expressions.emplace_back(Expression{kind, line_, std::move(operands)});
}

Expression* ExpressionParser::parse_named(ExpressionKind kind, const Expression* operand,
                                          std::string_view description) {
  Expression* named = make(kind, {operand});
  named->name = keep(expect(TokenKind::kName, description).text);
  return named;
}

const Expression* ExpressionParser::make_constant(const Value& value) {
  Expression* constant = make(ExpressionKind::kConstant);
  constant->constant = value;
  return constant;
}

std::string_view ExpressionParser::keep(std::string text) {
  return program_.strings.emplace_back(std::move(text));
}

bool ExpressionParser::sees_end_of_tuple() const {
  return peek().kind == TokenKind::kTagClose || peek().kind == TokenKind::kPrintClose || sees(")");
}

const Expression* ExpressionParser::parse_bare_tuple(bool with_conditional) {
  const auto parse_item = [&] { return with_conditional ? parse_expression() : parse_or(); };
  const Expression* first = parse_item();
  if (!sees(",")) return first;
  Expression* tuple = make(ExpressionKind::kTuple, {first});
  while (accept(",") && !sees_end_of_tuple()) tuple->operands.push_back(parse_item());
  return tuple;
}

const Expression* ExpressionParser::parse_target() {
  const Level level(*this);
  const Expression* first = parse_single_target();
  if (!sees(",")) return first;
  Expression* tuple = make(ExpressionKind::kTuple, {first});
  while (accept(",") && !sees(")") && !sees("in") && !sees("="))
    tuple->operands.push_back(parse_single_target());
  return tuple;
}

const Expression* ExpressionParser::parse_single_target() {
  if (accept("(")) {
    const Expression* target = parse_target();
    expect(")");
    return target;
  }
  const Expression* variable = parse_variable();
  return accept(".") ? parse_named(ExpressionKind::kAttribute, variable, "a name") : variable;
}

const Expression* ExpressionParser::parse_variable() {
  if (named_constant(peek().text)) refuse_token("the name of a variable");
  const std::string& name = expect(TokenKind::kName, "the name of a variable").text;
  auto known = program_.symbols.find(name);
  if (known == program_.symbols.end())
    known = program_.symbols.emplace(keep(name), program_.symbols.size()).first;
  Expression* variable = make(ExpressionKind::kVariable);
  variable->name = known->first;
  variable->symbol = known->second;
  if (variable->symbol < mentions_.size()) ++mentions_[variable->symbol];
  return variable;
}

const Expression* ExpressionParser::parse_expression() {
  const Level level(*this);
  const size_t outside = unsupported_.size();
  const Expression* value = parse_or();
  while (accept("if")) {
    const Expression* condition = parse_or();
    const Expression* otherwise =
        accept("else") ? parse_expression() : make_constant(Value::undefined("else"));
    value = make(ExpressionKind::kConditional, {condition, value, otherwise});
    unsupported_.resize(outside);
  }
  return value;
}

const Expression* ExpressionParser::parse_or() {
  const Expression* left = parse_and();
  while (accept("or")) left = make(ExpressionKind::kOr, {left, parse_and()});
  return left;
}

const Expression* ExpressionParser::parse_and() {
  const Expression* left = parse_not();
  while (accept("and")) left = make(ExpressionKind::kAnd, {left, parse_not()});
  return left;
}

const Expression* ExpressionParser::parse_not() {
  if (!accept("not")) return parse_comparison();
  const Level level(*this);
  return make(ExpressionKind::kNot, {parse_not()});
}

const Expression* ExpressionParser::parse_comparison() {
  const Expression* first = parse_binary(kComparisonPrecedence + 1);
  if (find_operator(peek(), kComparisonPrecedence) == nullptr) return first;
  Expression* chain = make(ExpressionKind::kComparison, {first});
  while (const OperatorSpelling* spelling = find_operator(peek(), kComparisonPrecedence)) {
    advance();
    if (spelling->operation == Operator::kNotIn) expect("in");
    Expression* link = make(ExpressionKind::kLink, {parse_binary(kComparisonPrecedence + 1)});
    link->operation = spelling->operation;
    chain->operands.push_back(link);
  }
  return chain;
}

const Expression* ExpressionParser::parse_binary(int precedence) {
  if (precedence > kHighestPrecedence) return parse_filters(parse_signed());
  const Expression* left = parse_binary(precedence + 1);
  while (const OperatorSpelling* spelling = find_operator(peek(), precedence)) {
    advance();
    Expression* binary = make(ExpressionKind::kBinary, {left, parse_binary(precedence + 1)});
    binary->operation = spelling->operation;
    left = binary;
  }
  return left;
}

const Expression* ExpressionParser::parse_signed() {
  if (!sees("-") && !sees("+")) return parse_postfix(parse_primary());
  const Level level(*this);
  const bool plus = advance().text == "+";
  const Expression* negated = make(ExpressionKind::kNegate, {parse_signed()});
  return plus ? make(ExpressionKind::kNegate, {negated}) : negated;
}

const Expression* ExpressionParser::parse_filters(const Expression* input) {
  while (true) {
    if (accept("|")) {
      input = parse_filter(input);
    } else if (accept("is")) {
      input = accept("not") ? make(ExpressionKind::kNot, {parse_test(input)}) : parse_test(input);
    } else if (sees("(")) {
      input = parse_arguments(make(ExpressionKind::kCall, {input}));
    } else {
      return input;
    }
  }
}

const Expression* ExpressionParser::parse_filter(const Expression* input) {
  Expression* filter = parse_named(ExpressionKind::kFilter, input, "the name of a filter");
  filter->builtin = find_filter(filter->name);
  if (filter->builtin == nullptr) unsupported_.push_back(filter);
  return sees("(") ? parse_arguments(filter) : filter;
}

const Expression* ExpressionParser::parse_test(const Expression* input) {
  Expression* test = parse_named(ExpressionKind::kTest, input, "the name of a test");
  test->builtin = find_builtin(predicates(), test->name);
  if (test->builtin == nullptr) unsupported_.push_back(test);
  if (sees("(")) return parse_arguments(test);
  // One argument needs no brackets: `x is divisibleby 3`.
  const TokenKind next = peek().kind;
  const bool is_literal =
      next == TokenKind::kString || next == TokenKind::kInteger || next == TokenKind::kFloat;
  const bool is_name = next == TokenKind::kName && !sees("and") && !sees("or") && !sees("else");
  if (is_literal || is_name || sees("[") || sees("{"))
    test->operands.push_back(parse_postfix(parse_primary()));
  return test;
}

Expression* ExpressionParser::parse_arguments(Expression* call) {
  expect("(");
  parse_list(")", [&] {
    if (accept("*")) {
      call->operands.push_back(make(ExpressionKind::kSpread, {parse_expression()}));
    } else if (accept("**")) {
      call->operands.push_back(make(ExpressionKind::kSpreadKeywords, {parse_expression()}));
    } else if (peek().kind == TokenKind::kName && sees("=", 1)) {
      const std::string_view name = keep(advance().text);
      expect("=");
      Expression* keyword = make(ExpressionKind::kKeyword, {parse_expression()});
      keyword->name = name;
      call->operands.push_back(keyword);
    } else {
      call->operands.push_back(parse_expression());
    }
  });
  return call;
}

const Expression* ExpressionParser::parse_postfix(const Expression* owner) {
  while (true) {
    if (sees("(")) {
      owner = parse_arguments(make(ExpressionKind::kCall, {owner}));
    } else if (accept("[")) {
      owner = parse_subscript(owner);
      expect("]");
    } else if (!accept(".")) {
      return owner;
    } else if (peek().kind == TokenKind::kInteger) {
      owner = make(ExpressionKind::kItem, {owner, parse_literal()});
    } else {
      owner = parse_named(ExpressionKind::kAttribute, owner, "a name after '.'");
    }
  }
}

const Expression* ExpressionParser::parse_subscript(const Expression* owner) {
  const Expression* start = sees(":") ? make_constant({}) : parse_bare_tuple();
  if (!accept(":")) return make(ExpressionKind::kItem, {owner, start});
  const Expression* stop = sees(":") || sees("]") ? make_constant({}) : parse_expression();
  const Expression* step = accept(":") && !sees("]") ? parse_expression() : make_constant({});
  return make(ExpressionKind::kSlice, {owner, start, stop, step});
}

const Expression* ExpressionParser::parse_primary() {
  if (accept("[")) return parse_collection(ExpressionKind::kList, "]");
  if (accept("{")) return parse_collection(ExpressionKind::kDict, "}");
  if (accept("(")) {
    const Expression* inner = sees(")") ? make(ExpressionKind::kTuple) : parse_bare_tuple();
    expect(")");
    return inner;
  }
  if (peek().kind != TokenKind::kName) return parse_literal();
  const std::optional<Value> constant = named_constant(peek().text);
  if (!constant) return parse_variable();
  advance();
  return make_constant(*constant);
}

const Expression* ExpressionParser::parse_literal() {
  if (peek().kind == TokenKind::kString) {
    std::string text;
    while (peek().kind == TokenKind::kString) text += advance().text;
    return make_constant(keep(std::move(text)));
  }
  if (peek().kind != TokenKind::kInteger && peek().kind != TokenKind::kFloat) refuse_token("an expression");
  const Token& token = advance();
  if (token.kind == TokenKind::kInteger) {
    if (const std::optional<int64_t> number = read_integer(token.text, 0)) return make_constant(*number);
  } else if (const std::optional<double> number = read_float(token.text)) {
    return make_constant(*number);
  }
  throw Fault("'{}' is not a number", excerpt(token.text));
}

const Expression* ExpressionParser::parse_collection(ExpressionKind kind, std::string_view close) {
  Expression* collection = make(kind);
  parse_list(close, [&] {
    collection->operands.push_back(parse_expression());
    if (kind == ExpressionKind::kDict) {
      expect(":");
      collection->operands.push_back(parse_expression());
    }
  });
  return collection;
}

}  // namespace burnish::jinja
