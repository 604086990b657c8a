#pragma once

#include <cstdint>
#include <deque>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "text/jinja/builtins.h"
#include "text/jinja/operators.h"

namespace burnish::jinja {

// Variables are numbered when they are parsed. The interpreter itself sets the first few.
using Symbol = uint32_t;
enum : Symbol { kLoopSymbol, kCallerSymbol, kVarargsSymbol, kKwargsSymbol, kCapturedSymbol };
using Symbols = std::unordered_map<std::string_view, Symbol>;

// The comments give the operands.
enum class ExpressionKind : uint8_t {
  kConstant,
  kVariable,
  kList,            // items
  kTuple,           // items
  kDict,            // key, value, key, value, ...
  kAttribute,       // owner
  kItem,            // owner, key
  kSlice,           // owner, start, stop, step
  kCall,            // callee, arguments
  kFilter,          // input, arguments
  kTest,            // input, arguments
  kNot,             // operand
  kNegate,          // operand
  kAnd,             // left, right
  kOr,              // left, right
  kBinary,          // left, right
  kComparison,      // the first term, then a kLink for each further one
  kLink,            // the term to the right of `operation`
  kConditional,     // condition, value if true, value if false
  kKeyword,         // the value of the argument `name`
  kSpread,          // *arguments
  kSpreadKeywords,  // **arguments
};

struct Expression {
  ExpressionKind kind;
  int line;
  std::vector<const Expression*> operands;
  Value constant;
  std::string_view name;
  Symbol symbol = 0;
  Operator operation = Operator::kAdd;
  const Builtin* builtin = nullptr;  // null for a filter or a test that is not supported
};

enum class StatementKind : uint8_t {
  kPrint,       // value
  kIf,          // body: a kBranch for `if`, each `elif` and `else`
  kBranch,      // condition (null for `else`), body
  kFor,         // target, value, condition, body, otherwise
  kBreak,       //
  kContinue,    //
  kSet,         // target, value
  kCapture,     // body; value filters kCapturedSymbol, and goes to target or, without one, to the output
  kWith,        // parameters, body
  kMacro,       // target, parameters, body
  kCall,        // value, and the parameters and body of its caller
  kGeneration,  // body
};

struct Statement;
using Block = std::vector<Statement>;

// A name with its default, or null, in a macro; a target with its value in `with`.
struct Assignment {
  const Expression* target;
  const Expression* value;
};

struct Statement {
  StatementKind kind;
  int line;
  const Expression* target = nullptr;
  const Expression* value = nullptr;
  const Expression* condition = nullptr;
  std::vector<Assignment> parameters;
  Block body;
  Block otherwise;
  bool recursive = false;
  // A macro accepts these only if its body mentions them.
  bool takes_caller = false;
  bool takes_varargs = false;
  bool takes_kwargs = false;
};

struct Program {
  std::string name;
  Block body;
  Symbols symbols;
  // The variables that can be given from outside. Jinja never looks up one that the top level sets before it
  // reads it, so an earlier loop or macro finds that one undefined.
  Symbols inputs;
  bool has_generation_blocks = false;
  // What the tree points to. Held flat, a chain of any length is destroyed without recursion.
  std::deque<Expression> expressions;
  std::deque<std::string> strings;
};

// Fills `program`. `line` follows the work, so that it locates a Fault.
void parse_program(std::string_view source, Program& program, int& line);

}  // namespace burnish::jinja
