#include "grammar/matcher.h"

#include <algorithm>
#include <set>

namespace burnish::grammar {
namespace {

// These bound the time and memory of a schema that is ambiguous beyond reason. Past them some valid tokens
// are left out, and no invalid one is let in.
constexpr size_t kMostPathsTried = 4096;
constexpr size_t kMostWorkForTokens = 1 << 15;

constexpr size_t kMostCachedBytes = 4 << 20;

}  // namespace

Matcher::Matcher(Automaton automaton, std::shared_ptr<const Spellings> spellings)
    : automaton_(std::move(automaton)), spellings_(std::move(spellings)) {
  std::array<bool, 257> starts_class{};
  for (State state = 0; state < automaton_.size(); ++state) {
    for (const Automaton::Edge& edge : automaton_.edges(state)) {
      if (edge.kind == Automaton::Edge::Kind::kByte)
        starts_class[edge.low] = starts_class[edge.high + 1] = true;
    }
  }
  for (size_t byte = 1; byte < classes_.size(); ++byte)
    classes_[byte] = classes_[byte - 1] + (starts_class[byte] ? 1 : 0);
}

// Follows empty edges, calls and returns. It keeps the paths that can take a byte, and the one that has
// ended.
Matcher::Place Matcher::closure(Place paths) const {
  using enum Automaton::Edge::Kind;
  std::set<Path> tried;
  Place place;
  while (!paths.empty() && tried.size() < kMostPathsTried) {
    const auto [found, is_new] = tried.insert(std::move(paths.back()));
    paths.pop_back();
    if (!is_new) continue;
    const auto& [state, returns] = *found;
    if (state == Automaton::kEnd && !returns.empty())
      paths.push_back({returns.back(), {returns.begin(), returns.end() - 1}});
    bool is_kept = *found == Path();
    for (const Automaton::Edge& edge : automaton_.edges(state)) {
      is_kept = is_kept || edge.kind == kByte;
      if (edge.kind != kByte) paths.push_back({edge.kind == kCall ? edge.rule : edge.next, returns});
      if (edge.kind == kCall) paths.back().returns.push_back(edge.next);
    }
    if (is_kept) place.push_back(*found);
  }
  std::ranges::sort(place);
  return place;
}

Matcher::Place Matcher::moved_by(const Place& place, uint8_t byte) const {
  Place moved;
  for (const Path& path : place) {
    for (const Automaton::Edge& edge : automaton_.edges(path.state)) {
      if (edge.kind == Automaton::Edge::Kind::kByte && edge.low <= byte && byte <= edge.high)
        moved.push_back({edge.next, path.returns});
    }
  }
  return moved;
}

Matcher::Place Matcher::after(Place place, std::string_view bytes) const {
  for (const char byte : bytes) place = closure(moved_by(place, byte));
  return place;
}

Matcher::Place Matcher::after(Place place, TokenId token) const {
  return after(std::move(place), spellings_->sorted[spellings_->places[token]].bytes);
}

Matcher::NodeId Matcher::node_of(Place place) {
  if (place.empty()) return kDead;
  const auto [found, is_new] = ids_.try_emplace(std::move(place), nodes_.size());
  if (!is_new) return found->second;
  nodes_.push_back({&found->first, std::vector<NodeId>(classes_.back() + 1, kUnknown)});
  cached_bytes_ += sizeof(Node) + sizeof(NodeId) * nodes_.back().next.size();
  count_bytes(found->first);
  return found->second;
}

void Matcher::count_bytes(const Place& place) {
  for (const Path& path : place) cached_bytes_ += 2 * sizeof(Path) + sizeof(State) * path.returns.size();
}

Matcher::NodeId Matcher::node_after(Place moved, size_t& work) {
  if (moved.empty()) return kDead;
  const auto [found, is_new] = closures_.try_emplace(std::move(moved));
  if (!is_new) return found->second;
  count_bytes(found->first);
  Place place = closure(found->first);
  work += found->first.size() + place.size();
  return found->second = node_of(std::move(place));
}

// Each token starts from the node that the one before had reached where they part.
Matcher::Tokens Matcher::find_tokens(NodeId start) {
  Tokens tokens{std::vector<uint64_t>((spellings_->places.size() + 63) / 64)};
  std::vector<NodeId> reached(spellings_->longest + 1, start);
  size_t depth = 0;  // of the bytes that were accepted
  size_t work = 0;
  for (const auto& [token, shared, bytes] : spellings_->sorted) {
    if (shared > depth) continue;
    for (depth = shared; depth < bytes.size(); ++depth) {
      Node& node = nodes_[reached[depth]];
      NodeId& next = node.next[classes_[static_cast<uint8_t>(bytes[depth])]];
      if (next == kUnknown && (work < kMostWorkForTokens || depth == 0))
        next = node_after(moved_by(*node.place, bytes[depth]), work);
      if (next < 0) break;
      reached[depth + 1] = next;
    }
    if (depth < bytes.size()) continue;
    tokens.words[token / 64] |= uint64_t{1} << token % 64;
    ++tokens.count;
  }
  return tokens;
}

const Matcher::Tokens& Matcher::tokens_at(const Place& place) {
  static const Tokens kNone;
  if (place.empty()) return kNone;
  if (const auto known = ids_.find(place); known != ids_.end() && nodes_[known->second].tokens)
    return *nodes_[known->second].tokens;
  if (cached_bytes_ > kMostCachedBytes) {
    ids_.clear();
    closures_.clear();
    nodes_.clear();
    cached_bytes_ = 0;
  }
  const NodeId node = node_of(place);
  cached_bytes_ += spellings_->places.size() / 8;
  return nodes_[node].tokens.emplace(find_tokens(node));
}

}  // namespace burnish::grammar
