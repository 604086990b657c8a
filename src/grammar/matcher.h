#pragma once

#include <array>
#include <deque>
#include <map>
#include <memory>
#include <optional>

#include "grammar/automaton.h"
#include "grammar/spellings.h"

namespace burnish::grammar {

// Says which tokens may come next. It makes the automaton deterministic as texts explore it, and keeps each
// place's tokens, so that an answer mostly finds them ready. Any number of answers may share it, on one
// thread.
class Matcher {
 public:
  struct Path {
    State state = Automaton::kEnd;
    std::vector<State> returns;

    auto operator<=>(const Path&) const = default;
  };
  // Every way to have read a text, sorted. None if the text can begin no match.
  using Place = std::vector<Path>;

  struct Tokens {
    bool has(TokenId token) const { return (words[token / 64] >> token % 64 & 1) != 0; }

    std::vector<uint64_t> words;  // a bit for each id
    int64_t count = 0;
  };

  Matcher(Automaton automaton, std::shared_ptr<const Spellings> spellings);

  Place start() const { return closure({{automaton_.start}}); }
  Place after(Place place, std::string_view bytes) const;
  // The token must have been allowed.
  Place after(Place place, TokenId token) const;
  static bool is_match(const Place& place) { return !place.empty() && place.front() == Path(); }
  // Valid until the next call.
  const Tokens& tokens_at(const Place& place);

 private:
  using NodeId = int32_t;
  static constexpr NodeId kDead = -1;
  static constexpr NodeId kUnknown = -2;

  struct Node {
    const Place* place = nullptr;
    std::vector<NodeId> next;  // by the class of a byte
    std::optional<Tokens> tokens;
  };

  Place closure(Place paths) const;
  Place moved_by(const Place& place, uint8_t byte) const;
  NodeId node_after(Place moved, size_t& work);
  NodeId node_of(Place place);
  void count_bytes(const Place& place);
  Tokens find_tokens(NodeId start);

  Automaton automaton_;
  std::shared_ptr<const Spellings> spellings_;
  std::array<uint8_t, 256> classes_{};  // bytes of one class take the same edges everywhere
  std::map<Place, NodeId> ids_;
  std::map<Place, NodeId> closures_;  // many bytes move a place alike
  std::deque<Node> nodes_;
  size_t cached_bytes_ = 0;
};

}  // namespace burnish::grammar
