#include "grammar/spellings.h"

#include <algorithm>

namespace burnish::grammar {
namespace {

std::vector<std::string> bytes_of_ordinary_tokens(const Tokenizer& tokenizer) {
  std::vector<std::string> bytes(tokenizer.size());
  for (TokenId token = 0; token < tokenizer.size(); ++token) {
    if (!tokenizer.is_special(token)) bytes[token] = tokenizer.bytes_of(token);
  }
  return bytes;
}

}  // namespace

Spellings::Spellings(const Tokenizer& tokenizer) : Spellings(bytes_of_ordinary_tokens(tokenizer)) {}

Spellings::Spellings(std::vector<std::string> bytes) : places(bytes.size(), -1) {
  for (TokenId token = 0; token < std::ssize(bytes); ++token) {
    if (!bytes[token].empty()) sorted.push_back({token, 0, std::move(bytes[token])});
  }
  std::ranges::sort(sorted, {}, &Entry::bytes);
  std::string_view before;
  for (int32_t place = 0; Entry & entry : sorted) {
    entry.shared = std::ranges::mismatch(before, entry.bytes).in1 - before.begin();
    before = entry.bytes;
    longest = std::max(longest, before.size());
    places[entry.token] = place++;
  }
}

}  // namespace burnish::grammar
