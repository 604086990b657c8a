#pragma once

#include <optional>

#include "grammar/automaton.h"

namespace burnish::grammar {

struct NumberBound {
  long double value = 0;
  bool is_upper = false;
  bool is_exclusive = false;
};

struct NumberRange {
  bool is_integer = false;
  std::vector<NumberBound> bounds;
  std::optional<long double> step;  // multipleOf
};

// A rule for JSON's numbers in that range. An integer has up to 18 digits. A number with a bound or a step
// has no exponent, and up to 15 digits, so that a double keeps it apart from its bounds.
State add_number_rule(Automaton& automaton, const NumberRange& range);

}  // namespace burnish::grammar
