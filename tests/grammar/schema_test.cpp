// What a schema admits. tests/python/test_restricting.py holds sampled answers to a validator.

#include "grammar/schema.h"

#include <fmt/core.h>

#include "grammar/matcher.h"
#include "support/support.h"

namespace burnish::grammar {
namespace {

using Texts = std::vector<std::string>;

Matcher matcher_of(std::string_view schema, Texts tokens = {}) {
  return {compile_schema(Json::parse(schema), "schema"), std::make_shared<Spellings>(std::move(tokens))};
}

bool matches(const Matcher& matcher, std::string_view text) {
  return Matcher::is_match(matcher.after(matcher.start(), text));
}

void expect_only(std::string_view schema, const Texts& valid, const Texts& invalid) {
  const Matcher matcher = matcher_of(schema);
  for (const std::string& text : valid) EXPECT_TRUE(matches(matcher, text)) << schema << " and " << text;
  for (const std::string& text : invalid) EXPECT_FALSE(matches(matcher, text)) << schema << " and " << text;
}

TEST(Schema, AnyValueIsCompactJson) {
  expect_only("{}", {R"({"a": [1, -0.5e+3,null],"":{}})", " true", R"("\u00e9\ud83d\ude00\n\/é😀")"},
              {"", "01", "1.", "[1,]", "[1,  2]", "{\n}", R"("\ud83d")", "\"\n\"", "\"\xc3\"",
               "\"\xed\xa0\x80\"", "1 "});
}

TEST(Schema, PropertiesComeInOrderAndOptionalOnesMayBeLeftOut) {
  expect_only(
      R"({"properties": {"a": {"const": 1}, "é": {"const": 2}, "c": {"const": 3}}, "required": ["é"]})",
      {R"({"é":2})", R"({"a":1,"\u00e9":2})", R"({"é": 2, "c": 3})"},
      {"{}", R"({"c":3,"é":2})", R"({,"é":2})", R"({"é":2,"d":3})"});
  expect_only(R"({"type": "object", "additionalProperties": false})", {"{}"}, {R"({"a":1})"});
  expect_only(R"({"type": "object", "additionalProperties": {"type": "null"}})", {R"({"a":null,"b":null})"},
              {R"({"a":1})"});
}

TEST(Schema, CountsOfItemsAndCharacters) {
  expect_only(R"({"items": {"const": 1}, "minItems": 2, "maxItems": 3})", {"[1,1]", "[1,1,1]"},
              {"[1]", "[1,1,1,1]"});
  expect_only(R"({"items": {"const": 1}, "minItems": 2})", {"[1,1]", "[1,1,1,1]"}, {"[]", "[1]"});
  expect_only(R"({"type": "string", "minLength": 1, "maxLength": 2})", {R"("😀\n")", R"("a")"},
              {R"("")", R"("abc")"});
}

TEST(Schema, ANumberMatchesJustWhereItIsInRange) {
  const Matcher whole =
      matcher_of(R"({"type": "integer", "exclusiveMinimum": -105, "maximum": 1010.5, "multipleOf": 3.5})");
  const Matcher cents = matcher_of(R"({"type": "number", "minimum": -0.07, "exclusiveMaximum": 10.1})");
  for (int i = -1200; i < 1200; ++i) {
    EXPECT_EQ(matches(whole, std::to_string(i)), i > -105 && i <= 1010 && i % 7 == 0) << i;
    EXPECT_EQ(matches(cents, fmt::format("{}", i / 100.0)), i >= -7 && i < 1010) << i;
  }
}

TEST(Schema, APatternIsSearchedForUnlessItIsAnchored) {
  expect_only(R"({"type": "string", "pattern": "^a+|b[\\d-]{2}$"})", {R"("aax")", R"("xb1-")"},
              {R"("xa")", R"("b12x")"});
  expect_only(R"({"type": "string", "format": "date"})", {R"("2000-02-29")", R"("2023-12-31")"},
              {R"("1900-02-29")", R"("2023-04-31")"});
  expect_only(R"({"type": "string", "format": "ipv6"})", {R"("::1")", R"("a:b::c:d")"}, {R"("1::2::3")"});
}

TEST(Schema, AFormatMayHaveItsUsualLength) {
  expect_only(R"({"type": "string", "format": "email", "maxLength": 254})", {R"("a.b@c-d.org")"},
              {R"("a@b")"});
}

TEST(Schema, ReferencesMayRecur) {
  expect_only(R"({"anyOf": [{"$ref": "#"}, {"type": "null"}, {"items": {"$ref": "#"}}]})", {"[[null],[]]"},
              {"[[1]]"});
}

TEST(Schema, ARefusalNamesTheKeywordAndItsPlace) {
  const std::pair<const char*, const char*> cases[] = {
      {R"({"items": {"uniqueItems": true}})", R"(at #/items: the keyword "uniqueItems")"},
      {R"({"anyOf": [{}], "maxLength": 1})", R"("maxLength" is not supported beside "anyOf")"},
      {R"({"$ref": "https://example.org/a.json"})", "a place in this schema"},
      {R"({"$ref": "#/$defs/a"})", "nothing there"},
      {R"({"$ref": "#"})", "no value satisfies it"},
      {R"({"type": "integer", "minimum": 2, "maximum": 1})", "no value satisfies it"},
      {R"({"type": "object", "required": ["a"]})", "not among its properties"},
      {R"({"type": "string", "format": "uri"})", R"(format: "uri" is not supported)"},
      {R"x({"type": "string", "pattern": "(?=a)"})x", "pattern: looking ahead"},
      {R"({"type": "string", "pattern": "(a{999}){999}"})", "too large"},
      {R"({"type": "text"})", "expected some of object"}};
  for (const auto& one : cases)
    EXPECT_THAT(test::input_error([&] { matcher_of(one.first); }), testing::HasSubstr(one.second));
}

TEST(Matcher, ATokenIsAllowedJustWhereItsBytesCanGoOn) {
  const Texts tokens = {"{\"", "{",  "\"", "a", "a\":", "\":",  "\":1", " ",
                        "1",   "12", "1}", "}", "",     "a\"x", "\xc3", "\xa9\"}"};
  Matcher matcher = matcher_of(R"({"type": "object"})", tokens);
  for (const char* text : {"", "{", "{\"a", "{\"a\":", "{\"a\":1", "{\"a\":\"\xc3", "{}"}) {
    const Matcher::Place place = matcher.after(matcher.start(), text);
    const Matcher::Tokens allowed = matcher.tokens_at(place);
    for (size_t i = 0; i < tokens.size(); ++i)
      EXPECT_EQ(allowed.has(i), !tokens[i].empty() && !matcher.after(place, tokens[i]).empty())
          << text << " and " << tokens[i];
  }
}

}  // namespace
}  // namespace burnish::grammar
