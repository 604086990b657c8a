#pragma once

// Sets of strings, by their characters, before JSON spells those as bytes.

#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "grammar/automaton.h"

namespace burnish::grammar {

inline constexpr char32_t kLastCharacter = 0x10ffff;

// Inclusive ranges that ascend, and do not touch.
using CharacterSet = std::vector<std::pair<char32_t, char32_t>>;

// Of ranges in any order.
CharacterSet united(CharacterSet ranges);
CharacterSet complement(const CharacterSet& set);
CharacterSet intersection(const CharacterSet& first, const CharacterSet& second);

// A nondeterministic automaton that ends at Automaton::kEnd.
struct Strings {
  struct Edge {
    std::shared_ptr<const CharacterSet> characters;  // null for an edge that takes none
    State next = 0;
  };

  // Past Automaton::kMostEdges states, it throws an InputError.
  State add_state(std::vector<Edge> own = {});

  std::vector<std::vector<Edge>> edges = {{}};
  State start = Automaton::kEnd;
};

std::shared_ptr<const CharacterSet> any_character();
Strings strings_of_length(int64_t least, std::optional<int64_t> most);
Strings intersection(const Strings& first, const Strings& second);

}  // namespace burnish::grammar
