#include "grammar/characters.h"

#include <algorithm>
#include <map>

namespace burnish::grammar {

CharacterSet united(CharacterSet ranges) {
  std::ranges::sort(ranges);
  CharacterSet set;
  for (const auto& [low, high] : ranges) {
    if (set.empty() || low > set.back().second + 1) set.emplace_back(low, high);
    set.back().second = std::max(set.back().second, high);
  }
  return set;
}

CharacterSet complement(const CharacterSet& set) {
  CharacterSet others;
  char32_t next = 0;
  for (const auto& [low, high] : set) {
    if (low > next) others.emplace_back(next, low - 1);
    next = high + 1;
  }
  if (next <= kLastCharacter) others.emplace_back(next, kLastCharacter);
  return others;
}

CharacterSet intersection(const CharacterSet& first, const CharacterSet& second) {
  CharacterSet outside = complement(first);
  std::ranges::copy(complement(second), std::back_inserter(outside));
  return complement(united(std::move(outside)));
}

State Strings::add_state(std::vector<Edge> own) {
  if (std::ssize(edges) > Automaton::kMostEdges) refuse_as_too_large();
  edges.push_back(std::move(own));
  return static_cast<State>(edges.size()) - 1;
}

std::shared_ptr<const CharacterSet> any_character() {
  static const auto kAll = std::make_shared<const CharacterSet>(complement({}));
  return kAll;
}

Strings strings_of_length(int64_t least, std::optional<int64_t> most) {
  Strings strings;
  if (!most) strings.start = strings.add_state({{any_character(), 1}, {nullptr, Automaton::kEnd}});
  for (int64_t length = most.value_or(least); length-- > 0;) {
    strings.start = strings.add_state({{any_character(), strings.start}});
    if (length >= least) strings.edges.back().push_back({nullptr, Automaton::kEnd});
  }
  if (most && *most < least) strings.start = strings.add_state();
  return strings;
}

Strings intersection(const Strings& first, const Strings& second) {
  using Shared = std::shared_ptr<const CharacterSet>;
  Strings both;
  std::vector<std::pair<State, State>> pairs = {{Automaton::kEnd, Automaton::kEnd}};
  std::map<std::pair<State, State>, State> states = {{pairs.front(), Automaton::kEnd}};
  std::map<std::pair<Shared, Shared>, Shared> sets;
  const auto state_of = [&](State one, State other) {
    const auto [found, is_new] = states.try_emplace({one, other});
    if (is_new) {
      found->second = both.add_state();
      pairs.push_back(found->first);
    }
    return found->second;
  };
  int64_t work = 0;
  both.start = state_of(first.start, second.start);
  for (size_t state = 1; state < pairs.size(); ++state) {
    const auto [one, other] = pairs[state];
    work += std::ssize(first.edges[one]) * (1 + std::ssize(second.edges[other])) +
            std::ssize(second.edges[other]);
    if (work > 10 * Automaton::kMostEdges) refuse_as_too_large();
    std::vector<Strings::Edge> edges;
    for (const Strings::Edge& theirs : second.edges[other]) {
      if (!theirs.characters) edges.push_back({nullptr, state_of(one, theirs.next)});
    }
    for (const Strings::Edge& own : first.edges[one]) {
      if (!own.characters) edges.push_back({nullptr, state_of(own.next, other)});
      for (const Strings::Edge& theirs : second.edges[other]) {
        if (!own.characters || !theirs.characters) continue;
        Shared& common = sets[{own.characters, theirs.characters}];
        if (!common)
          common = std::make_shared<CharacterSet>(intersection(*own.characters, *theirs.characters));
        if (!common->empty()) edges.push_back({common, state_of(own.next, theirs.next)});
      }
    }
    both.edges[state] = std::move(edges);
  }
  return both;
}

}  // namespace burnish::grammar
