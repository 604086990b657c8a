#include "grammar/automaton.h"

#include <algorithm>
#include <map>

#include "base/error.h"

namespace burnish::grammar {

void refuse_as_too_large() {
  throw InputError(
      "it is too large to follow. Shorten its lists and patterns, or lower its lengths and counts");
}

State Automaton::add_state() {
  if (size() > kMostEdges) refuse_as_too_large();
  edges_.emplace_back();
  return size() - 1;
}

void Automaton::add(State from, const Edge& edge) {
  if (++count_ > kMostEdges) refuse_as_too_large();
  edges_[from].push_back(edge);
}

// A call at a rule's end needs no return. So a rule that begins with itself is only a loop of empty edges.
void Automaton::add_call(State from, State rule, State next) {
  next == kEnd ? add_empty(from, rule) : add(from, {.kind = Edge::Kind::kCall, .next = next, .rule = rule});
}

State Automaton::text(std::string_view bytes, State next) {
  for (size_t i = bytes.size(); i-- > 0;) {
    const State before = add_state();
    add_bytes(before, bytes[i], bytes[i], next);
    next = before;
  }
  return next;
}

State Automaton::call(State rule, State next) {
  const State before = add_state();
  add_call(before, rule, next);
  return before;
}

State Automaton::either(std::span<const State> starts) {
  const State before = add_state();
  for (const State one : starts) add_empty(before, one);
  return before;
}

State Automaton::one_of(std::span<const std::string> texts, State next) {
  const State root = add_state();
  std::map<std::pair<State, char>, State> children;
  for (const std::string& one : texts) {
    State state = root;
    for (const char byte : one) {
      const auto [child, is_new] = children.try_emplace({state, byte});
      if (is_new) add_bytes(state, byte, byte, child->second = add_state());
      state = child->second;
    }
    add_empty(state, next);
  }
  return root;
}

void Automaton::prune() {
  std::vector<std::vector<std::pair<State, const Edge*>>> users(size());
  for (State from = 0; from < size(); ++from) {
    for (const Edge& edge : edges_[from]) {
      users[edge.next].emplace_back(from, &edge);
      if (edge.kind == Edge::Kind::kCall) users[edge.rule].emplace_back(from, &edge);
    }
  }
  std::vector<bool> can_end(size());
  can_end[kEnd] = true;
  const auto is_dead = [&](const Edge& edge) { return !can_end[edge.next] || !can_end[edge.rule]; };
  for (std::vector<State> found = {kEnd}; !found.empty();) {
    const State state = found.back();
    found.pop_back();
    for (const auto& [from, edge] : users[state]) {
      if (can_end[from] || is_dead(*edge)) continue;
      can_end[from] = true;
      found.push_back(from);
    }
  }
  for (std::vector<Edge>& own : edges_) std::erase_if(own, is_dead);
}

}  // namespace burnish::grammar
