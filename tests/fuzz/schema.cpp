// The input is a JSON schema. One that compiles is followed at random, a byte at a time.

#include "grammar/schema.h"

#include "base/random.h"
#include "fuzz.h"
#include "grammar/matcher.h"

void burnish::fuzz::try_input(std::string_view input) {
  static const auto kBytes = [] {
    std::vector<std::string> bytes;
    bytes.reserve(256);
    for (int byte = 0; byte < 256; ++byte) bytes.emplace_back(1, static_cast<char>(byte));
    return std::make_shared<grammar::Spellings>(bytes);
  }();
  grammar::Matcher matcher(grammar::compile_schema(parse_json(input, "input"), "input"), kBytes);
  const Random random(input.size(), Random::Stream::kSampling);
  std::string text;
  for (grammar::Matcher::Place place = matcher.start(); text.size() < 64;) {
    require(!grammar::Matcher::is_match(place) || Json::accept(text), "a match is JSON");
    const grammar::Matcher::Tokens& next = matcher.tokens_at(place);
    if (next.count == 0) return;
    auto token = static_cast<TokenId>(random.below(text.size(), 256));
    while (!next.has(token)) token = (token + 1) % 256;
    text += static_cast<char>(token);
    place = matcher.after(place, token);
  }
}
