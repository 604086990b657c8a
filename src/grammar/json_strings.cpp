#include "grammar/json_strings.h"

#include <algorithm>
#include <array>

namespace burnish::grammar {
namespace {

const CharacterSet kSurrogates = {{0xd800, 0xdfff}};

// Adds the numbers from `low` to `high`, each written as `digits` digits of `bits` bits.
// link(from, digits left, lowest digit, highest digit, to) adds the edges of one digit.
void add_digit_range(Automaton& automaton, State from, uint32_t low, uint32_t high, int digits, int bits,
                     State next, const auto& link) {
  if (digits == 1) return link(from, digits, low, high, next);
  const int shift = bits * (digits - 1);
  const uint32_t tail = (1U << shift) - 1;
  while (low <= high) {
    // As many first digits as go with every tail; or else one, with some tails.
    const bool is_whole = (low & tail) == 0 && high - low >= tail;
    const uint32_t last = is_whole ? ((high + 1) & ~tail) - 1 : std::min(high, low | tail);
    const State rest = automaton.add_state();
    link(from, digits, low >> shift, last >> shift, rest);
    add_digit_range(automaton, rest, low & tail, last & tail, digits - 1, bits, next, link);
    low = last + 1;
  }
}

}  // namespace

void JsonStrings::add_utf8(State from, char32_t low, char32_t high) {
  constexpr std::array<char32_t, 5> kFirstOfLength = {0, 0x80, 0x800, 0x10000, kLastCharacter + 1};
  constexpr std::array<uint8_t, 4> kLeads = {0, 0xc0, 0xe0, 0xf0};
  for (int length = 1; length <= 4; ++length) {
    const char32_t first = std::max(low, kFirstOfLength[length - 1]);
    const char32_t last = std::min<char32_t>(high, kFirstOfLength[length] - 1);
    if (first > last) continue;
    add_digit_range(automaton_, from, first, last, length, 6, Automaton::kEnd,
                    [&](State state, int left, uint32_t lowest, uint32_t highest, State to) {
                      const uint8_t mark = left == length ? kLeads[length - 1] : 0x80;
                      automaton_.add_bytes(state, mark | lowest, mark | highest, to);
                    });
  }
}

// \uXXXX
State JsonStrings::hexadecimal(const CharacterSet& set, State next) {
  const State digits = automaton_.add_state();
  const auto link = [&](State from, int /*left*/, uint32_t low, uint32_t high, State to) {
    if (low < 10) automaton_.add_bytes(from, '0' + low, '0' + std::min(high, 9U), to);
    for (const char ten : {'a', 'A'}) {
      if (high >= 10) automaton_.add_bytes(from, ten + std::max(low, 10U) - 10, ten + high - 10, to);
    }
  };
  for (const auto& [low, high] : set) add_digit_range(automaton_, digits, low, high, 4, 4, next, link);
  return automaton_.text("\\u", digits);
}

// Printable ASCII has no \u here: no writer gives it one, and a model would only waste tokens.
void JsonStrings::add_escapes(State from, const CharacterSet& set) {
  constexpr std::string_view kEscaped = "\"\\/\b\f\n\r\t";
  constexpr std::string_view kLetters = "\"\\/bfnrt";
  const auto has_all = [&](const CharacterSet& some) { return intersection(set, some) == some; };
  for (size_t i = 0; i < kEscaped.size(); ++i) {
    if (has_all({{kEscaped[i], kEscaped[i]}}))
      automaton_.add_empty(from, automaton_.text(std::string{'\\', kLetters[i]}, Automaton::kEnd));
  }
  if (const CharacterSet short_ones = intersection(set, {{0, 0x1f}, {0x7f, 0xffff}}); !short_ones.empty())
    automaton_.add_empty(from, hexadecimal(short_ones, Automaton::kEnd));
  if (has_all({{0x10000, kLastCharacter}}))
    automaton_.add_empty(from,
                         hexadecimal({{0xd800, 0xdbff}}, hexadecimal({{0xdc00, 0xdfff}}, Automaton::kEnd)));
}

State JsonStrings::character_rule(const CharacterSet& set) {
  if (const auto found = characters_.find(set); found != characters_.end()) return found->second;
  const State rule = characters_[set] = automaton_.add_state();
  const CharacterSet valid = intersection(set, complement(kSurrogates));
  for (const auto& [low, high] : intersection(valid, complement({{0, 0x1f}, {'"', '"'}, {'\\', '\\'}})))
    add_utf8(rule, low, high);
  add_escapes(rule, valid);
  return rule;
}

State JsonStrings::rule_of(const Strings& strings) {
  std::vector<State> states = {automaton_.text("\"", Automaton::kEnd)};
  while (states.size() < strings.edges.size()) states.push_back(automaton_.add_state());
  for (size_t from = 0; from < states.size(); ++from) {
    for (const auto& [characters, next] : strings.edges[from]) {
      characters ? automaton_.add_call(states[from], character_rule(*characters), states[next])
                 : automaton_.add_empty(states[from], states[next]);
    }
  }
  return automaton_.text("\"", states[strings.start]);
}

}  // namespace burnish::grammar
