#pragma once

#include <map>

#include "grammar/characters.h"

namespace burnish::grammar {

// Adds JSON's strings to an automaton, which must outlive it. A character may be UTF-8 or an escape.
class JsonStrings {
 public:
  explicit JsonStrings(Automaton& automaton) : automaton_(automaton) {}

  // A rule for one of the strings, with its quotes.
  State rule_of(const Strings& strings);

 private:
  State character_rule(const CharacterSet& set);
  void add_utf8(State from, char32_t low, char32_t high);
  void add_escapes(State from, const CharacterSet& set);
  State hexadecimal(const CharacterSet& set, State next);

  Automaton& automaton_;
  std::map<CharacterSet, State> characters_;
};

}  // namespace burnish::grammar
