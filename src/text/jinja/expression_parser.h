#pragma once

#include <array>
#include <string_view>
#include <vector>

#include "text/jinja/lexer.h"
#include "text/jinja/syntax.h"

namespace burnish::jinja {

// Reads tokens, and the expressions that they form. The parser of statements is built on it.
class ExpressionParser {
 protected:
  ExpressionParser(std::vector<Token> tokens, Program& program, int& line);

  // Held by each function that can recurse.
  class Level {
   public:
    explicit Level(ExpressionParser& parser);
    ~Level() { --parser_.depth_; }
    Level(const Level&) = delete;
    Level& operator=(const Level&) = delete;

   private:
    ExpressionParser& parser_;
  };

  const Token& peek(size_t ahead = 0) const;
  const Token& advance();
  // Whether the next token, or one further ahead, is this name or symbol.
  bool sees(std::string_view word, size_t ahead = 0) const;
  bool accept(std::string_view word);
  void expect(std::string_view word);
  const Token& expect(TokenKind kind, std::string_view description);
  [[noreturn]] void refuse_token(std::string_view wanted);

  const Expression* parse_expression();
  // One expression, or several with commas between them. In `for`, an `if` is not theirs to take.
  const Expression* parse_bare_tuple(bool with_conditional = true);
  // What can be assigned to: a name, an attribute of a namespace, or several of them.
  const Expression* parse_target();
  const Expression* parse_variable();
  // The name and the arguments that follow a '|'.
  const Expression* parse_filter(const Expression* input);

  // Parses items with commas between them, and then `close`. A comma may follow the last item too.
  void parse_list(std::string_view close, const auto& parse_item) {
    for (bool goes_on = true; goes_on && !sees(close); goes_on = accept(",")) parse_item();
    expect(close);
  }

  Expression* make(ExpressionKind kind, std::vector<const Expression*> operands = {});
  const Expression* make_constant(const Value& value);
  std::string_view keep(std::string text);

  // As in Jinja, an unknown filter or test under a condition is only refused if it is reached. So those
  // that are met are collected here, and each conditional forgets the ones that it covers.
  std::vector<const Expression*> unsupported_;
  // How often the variables that the interpreter sets have been mentioned.
  std::array<int, kCapturedSymbol> mentions_{};
  Program& program_;
  int& line_;

 private:
  const Expression* parse_or();
  const Expression* parse_and();
  const Expression* parse_not();
  const Expression* parse_comparison();
  const Expression* parse_binary(int precedence);
  const Expression* parse_signed();
  const Expression* parse_filters(const Expression* input);
  const Expression* parse_test(const Expression* input);
  const Expression* parse_postfix(const Expression* owner);
  const Expression* parse_subscript(const Expression* owner);
  const Expression* parse_primary();
  const Expression* parse_literal();
  const Expression* parse_collection(ExpressionKind kind, std::string_view close);
  const Expression* parse_single_target();
  // An expression on `operand` whose name comes next.
  Expression* parse_named(ExpressionKind kind, const Expression* operand, std::string_view description);
  Expression* parse_arguments(Expression* call);
  bool sees_end_of_tuple() const;

  std::vector<Token> tokens_;
  size_t next_ = 0;
  int depth_ = 0;
};

}  // namespace burnish::jinja
