#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace burnish::grammar {

using State = int32_t;

// A nondeterministic automaton over bytes, whose edges may also call rules. A rule is any state, and ends at
// kEnd. It is built from the end backwards: each piece is given what follows it, and returns its own start.
class Automaton {
 public:
  static constexpr State kEnd = 0;
  static constexpr int64_t kMostEdges = 100'000;

  struct Edge {
    enum class Kind : uint8_t { kEmpty, kByte, kCall };

    Kind kind = Kind::kEmpty;
    uint8_t low = 0;  // a range of bytes
    uint8_t high = 0;
    State next = kEnd;
    State rule = kEnd;  // that a call goes through first
  };

  // Past kMostEdges, these throw an InputError.
  State add_state();
  void add_empty(State from, State next) { add(from, {.next = next}); }
  void add_bytes(State from, uint8_t low, uint8_t high, State next) {
    add(from, {Edge::Kind::kByte, low, high, next});
  }
  void add_call(State from, State rule, State next);

  State text(std::string_view bytes, State next);
  State call(State rule, State next);
  State either(std::span<const State> starts);
  State either(std::initializer_list<State> starts) { return either({starts.begin(), starts.size()}); }
  // As a trie, so that a long list costs the matcher no more than one text.
  State one_of(std::span<const std::string> texts, State next);

  // Removes every edge from which no end can be reached, so that any text that has been begun can be ended.
  void prune();

  State size() const { return static_cast<State>(edges_.size()); }
  const std::vector<Edge>& edges(State state) const { return edges_[state]; }

  State start = kEnd;

 private:
  void add(State from, const Edge& edge);

  std::vector<std::vector<Edge>> edges_ = {{}};
  int64_t count_ = 0;
};

[[noreturn]] void refuse_as_too_large();

}  // namespace burnish::grammar
