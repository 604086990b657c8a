#include "base/strings.h"
#include "text/jinja/expression_parser.h"

namespace burnish::jinja {
namespace {

class Parser : ExpressionParser {
 public:
  Parser(std::string_view source, Program& program, int& line)
      : ExpressionParser(read_tokens(source, line), program, line) {}

  void run() {
    while (peek().kind != TokenKind::kEnd) program_.body.push_back(parse_statement());
    if (unsupported_.empty()) return;
    const Expression& first = *unsupported_.front();
    line_ = first.line;
    if (first.kind == ExpressionKind::kFilter) refuse_filter(first.name);
    refuse_predicate(first.name);
  }

 private:
  Statement parse_statement() {
    const Token& token = advance();
    Statement statement{StatementKind::kPrint, line_};
    if (token.kind == TokenKind::kText) {
      statement.value = make_constant(keep(token.text));
    } else if (token.kind == TokenKind::kPrintOpen) {
      statement.value = parse_bare_tuple();
      expect(TokenKind::kPrintClose, "'}}'");
    } else {
      parse_tag(statement);
      expect(TokenKind::kTagClose, "'%}'");
    }
    return statement;
  }

  void parse_tag(Statement& statement) {
    const std::string& tag = expect(TokenKind::kName, "the name of a tag").text;
    if (tag == "if") return parse_if(statement);
    if (tag == "for") return parse_for(statement);
    if (tag == "set") return parse_set(statement);
    if (tag == "filter") return parse_filter_block(statement);
    if (tag == "with") return parse_with(statement);
    if (tag == "macro") return parse_macro(statement);
    if (tag == "call") return parse_call(statement);
    if (tag == "generation") return parse_generation(statement);
    if (tag != "break" && tag != "continue") refuse_tag(tag);
    if (!in_loop_) throw Fault("'{}' is outside a loop", tag);
    statement.kind = tag == "break" ? StatementKind::kBreak : StatementKind::kContinue;
  }

  [[noreturn]] void refuse_tag(std::string_view tag) const {
    if (tag == "include" || tag == "import" || tag == "from" || tag == "extends") {
      throw Fault("'{}' is refused, because a chat template cannot read files; put it all in one template",
                  tag);
    }
    if (tag.starts_with("end") || tag == "else" || tag == "elif") {
      if (open_.end.empty()) throw Fault("'{}' belongs to no open block; remove it", excerpt(tag));
      throw Fault("found '{}', but the block from line {} needs '{}'", excerpt(tag), open_.line, open_.end);
    }
    throw Fault(
        "the tag '{}' is not supported; the tags are break, call, continue, filter, for, generation, if, "
        "macro, "
        "raw, set, with",
        excerpt(tag));
  }

  // Finishes the tag that opens a block and reads up to the name of one of `ends`, the last of which closes
  // it.
  Block parse_block(std::initializer_list<std::string_view> ends) {
    const Level level(*this);
    const OpenBlock open{line_, *std::prev(ends.end())};
    const OpenBlock outer = std::exchange(open_, open);
    accept(":");  // Jinja allows it, for those who are used to Python
    expect(TokenKind::kTagClose, "'%}'");
    Block block;
    const auto comes_next = [&](std::string_view end) { return sees(end, 1); };
    while (peek().kind != TokenKind::kTagOpen || std::none_of(ends.begin(), ends.end(), comes_next)) {
      if (peek().kind == TokenKind::kEnd) {
        line_ = open.line;
        throw Fault("this block is never closed; add '{{% {} %}}'", open.end);
      }
      block.push_back(parse_statement());
    }
    advance();
    open_ = outer;
    return block;
  }

  Block parse_body(std::string_view end) {
    Block body = parse_block({end});
    expect(end);
    return body;
  }

  // The body of something that is called, which a `break` cannot leave.
  void parse_called_body(Statement& statement, std::string_view end) {
    const auto before = mentions_;
    const bool was_in_loop = std::exchange(in_loop_, false);
    statement.body = parse_body(end);
    in_loop_ = was_in_loop;
    statement.takes_caller = mentions_[kCallerSymbol] > before[kCallerSymbol];
    statement.takes_varargs = mentions_[kVarargsSymbol] > before[kVarargsSymbol];
    statement.takes_kwargs = mentions_[kKwargsSymbol] > before[kKwargsSymbol];
  }

  void parse_if(Statement& statement) {
    statement.kind = StatementKind::kIf;
    const size_t outside = unsupported_.size();
    do {
      Statement& branch = statement.body.emplace_back(Statement{StatementKind::kBranch, line_});
      branch.condition = parse_bare_tuple();
      branch.body = parse_block({"elif", "else", "endif"});
    } while (accept("elif"));
    if (accept("else")) {
      statement.body.emplace_back(Statement{StatementKind::kBranch, line_}).body = parse_block({"endif"});
    }
    expect("endif");
    unsupported_.resize(outside);
  }

  void parse_for(Statement& statement) {
    statement.kind = StatementKind::kFor;
    statement.target = parse_target();
    expect("in");
    statement.value = parse_bare_tuple(false);
    if (accept("if")) statement.condition = parse_expression();
    statement.recursive = accept("recursive");
    const bool was_in_loop = std::exchange(in_loop_, true);
    statement.body = parse_block({"else", "endfor"});
    in_loop_ = was_in_loop && !statement.recursive;
    if (accept("else")) statement.otherwise = parse_block({"endfor"});
    in_loop_ = was_in_loop;
    expect("endfor");
  }

  const Expression* make_captured() {
    Expression* captured = make(ExpressionKind::kVariable);
    captured->symbol = kCapturedSymbol;
    return captured;
  }

  void parse_capture(Statement& statement, const Expression* value, std::string_view end) {
    statement.kind = StatementKind::kCapture;
    while (accept("|")) value = parse_filter(value);
    statement.value = value;
    statement.body = parse_body(end);
  }

  void parse_filter_block(Statement& statement) {
    parse_capture(statement, parse_filter(make_captured()), "endfilter");
  }

  void parse_set(Statement& statement) {
    statement.target = parse_target();
    if (!accept("=")) return parse_capture(statement, make_captured(), "endset");
    statement.kind = StatementKind::kSet;
    statement.value = parse_bare_tuple();
  }

  void parse_with(Statement& statement) {
    statement.kind = StatementKind::kWith;
    while (peek().kind != TokenKind::kTagClose) {
      if (!statement.parameters.empty()) expect(",");
      const Expression* target = parse_target();
      expect("=");
      statement.parameters.push_back({target, parse_expression()});
    }
    statement.body = parse_body("endwith");
  }

  void parse_parameters(Statement& statement) {
    expect("(");
    parse_list(")", [&] {
      const Expression* name = parse_variable();
      statement.parameters.push_back({name, accept("=") ? parse_expression() : nullptr});
    });
  }

  void parse_macro(Statement& statement) {
    statement.kind = StatementKind::kMacro;
    statement.target = parse_variable();
    parse_parameters(statement);
    parse_called_body(statement, "endmacro");
  }

  void parse_call(Statement& statement) {
    statement.kind = StatementKind::kCall;
    if (sees("(")) parse_parameters(statement);
    statement.value = parse_expression();
    if (statement.value->kind != ExpressionKind::kCall)
      throw Fault("'call' must be followed by a macro's call");
    parse_called_body(statement, "endcall");
  }

  void parse_generation(Statement& statement) {
    statement.kind = StatementKind::kGeneration;
    program_.has_generation_blocks = true;
    parse_called_body(statement, "endgeneration");
  }

  struct OpenBlock {
    int line;
    std::string_view end;
  };

  OpenBlock open_{};  // the innermost
  bool in_loop_ = false;
};

enum class FirstUse : uint8_t { kNone, kRead, kSet };

// Visits what runs in the top-level scope. Loops, macros and other blocks have scopes of their own.
class FirstUses {
 public:
  explicit FirstUses(const Program& program) : uses_(program.symbols.size()) {
    visit(program.body, FirstUse::kSet);
  }

  FirstUse of(Symbol symbol) const { return uses_[symbol]; }

 private:
  // Under a condition, an assignment counts as a read: the old value stays if it is passed over.
  void visit(const Block& block, FirstUse assignment) {
    for (const Statement& statement : block) {
      if (statement.kind == StatementKind::kIf || statement.kind == StatementKind::kBranch) {
        note(statement.condition, FirstUse::kRead);
        visit(statement.body, FirstUse::kRead);
      }
      if (statement.kind == StatementKind::kWith) {
        for (const Assignment& parameter : statement.parameters) note(parameter.value, FirstUse::kRead);
      }
      note(statement.value, FirstUse::kRead);
      if (statement.kind != StatementKind::kFor) note(statement.target, assignment);
    }
  }

  // Without recursion, because nothing bounds the length of a chain such as a + b + c.
  void note(const Expression* root, FirstUse use) {
    if (root == nullptr) return;
    for (std::vector<const Expression*> pending{root}; !pending.empty();) {
      const Expression& expression = *pending.back();
      pending.pop_back();
      if (expression.kind == ExpressionKind::kAttribute) use = FirstUse::kRead;  // `set ns.a` reads `ns`
      if (expression.kind == ExpressionKind::kVariable && uses_[expression.symbol] == FirstUse::kNone) {
        uses_[expression.symbol] = use;
      }
      pending.insert(pending.end(), expression.operands.begin(), expression.operands.end());
    }
  }

  std::vector<FirstUse> uses_;
};

}  // namespace

void parse_program(std::string_view source, Program& program, int& line) {
  Parser(source, program, line).run();
  const FirstUses uses(program);
  program.inputs = program.symbols;
  std::erase_if(program.inputs, [&](const auto& entry) { return uses.of(entry.second) == FirstUse::kSet; });
}

}  // namespace burnish::jinja
