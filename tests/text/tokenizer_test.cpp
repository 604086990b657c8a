#include "text/tokenizer.h"

#include <algorithm>
#include <sstream>
#include <thread>

#include "base/files.h"
#include "base/json.h"
#include "base/random.h"
#include "support/support.h"

namespace burnish {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::Pair;

Tokenizer load_family(const std::string& family) {
  return Tokenizer::load(test::fixture("tokenizers/" + family));
}

// The part of `text` that each token came from.
std::vector<std::string> token_sources(const Tokenizer& tokenizer, const std::string& text) {
  std::vector<std::string> sources;
  for (const auto [begin, end] : tokenizer.encode(text, true).spans)
    sources.push_back(text.substr(begin, end - begin));
  return sources;
}

class TokenizerFamily : public testing::TestWithParam<std::string> {
 protected:
  const Tokenizer tokenizer = load_family(GetParam());
};

INSTANTIATE_TEST_SUITE_P(Each, TokenizerFamily,
                         testing::Values("gpt2", "smollm2", "llama2", "llama3", "mistral", "nemo", "qwen",
                                         "phi3", "gemma", "gemma4", "qwen35", "lfm2", "olmo", "phi4mini",
                                         "ministral"),
                         [](const auto& family) { return family.param; });

TEST_P(TokenizerFamily, AgreesWithTokenizers) {
  std::istringstream lines(read_file(test::fixture("tokenizers/" + GetParam() + "/cases.jsonl")));
  int count = 0;
  for (std::string line; std::getline(lines, line); ++count) {
    SCOPED_TRACE(line);
    const Json expected = parse_json(line, "cases.jsonl");
    const std::vector<TokenId> ids = expected["ids"];
    if (expected.contains("text")) {
      EXPECT_EQ(tokenizer.encode(expected["text"].get<std::string>(), true).ids, ids);
    }
    EXPECT_EQ(tokenizer.decode(ids), expected["decoded"].get<std::string>());
    EXPECT_EQ(tokenizer.decode(ids, true), expected["without_special"].get<std::string>());
  }
  EXPECT_GT(count, 20);
}

TEST_P(TokenizerFamily, SpansCoverTheTextInOrder) {
  const std::string eos = tokenizer.special_tokens().at("eos_token");
  const std::string text = " It's 12 cafe\u0301s" + eos + " \n 日本語😀  a\u0301\u0323</s>\t the end" + eos;
  const Encoding encoding = tokenizer.encode(text, false);
  ASSERT_EQ(encoding.spans.size(), encoding.ids.size());
  ByteSpan last;
  for (const ByteSpan span : encoding.spans) {
    EXPECT_TRUE(last.begin <= span.begin && span.begin <= last.end && last.end <= span.end) << span.begin;
    EXPECT_LT(span.begin, span.end);
    EXPECT_NE(text[span.begin] & 0xc0, 0x80);
    last = span;
  }
  EXPECT_EQ(last, (ByteSpan{text.size() - eos.size(), text.size()}));
}

TEST_P(TokenizerFamily, StreamsWholeCharactersWhateverTheIds) {
  const Random random(1, Random::Stream::kData);
  StreamDecoder stream(tokenizer, false);
  std::vector<TokenId> ids;
  std::string text;
  for (int i = 0; i < 2000; ++i) {
    ids.push_back(static_cast<TokenId>(random.below(i, tokenizer.size() + 8)));
    const std::string piece = stream.push(ids.back());
    EXPECT_NO_THROW(tokenizer.encode(piece, false));  // which takes only UTF-8
    text += piece;
  }
  EXPECT_EQ(text + stream.finish(), tokenizer.decode(ids));
}

TEST(Tokenizer, StreamsACharacterOnceItIsSettled) {
  const auto pieces = [](const Tokenizer& tokenizer) {
    StreamDecoder stream(tokenizer, false);
    std::vector<std::string> result;
    for (const TokenId id : tokenizer.encode("Hello€ world€", false).ids) result.push_back(stream.push(id));
    result.push_back(stream.finish());
    return result;
  };
  EXPECT_THAT(pieces(load_family("qwen")), ElementsAre("Hello", "", "", "€", " world", "", "", "€", ""));
  EXPECT_THAT(pieces(load_family("mistral")), ElementsAre("Hello", "", "", "", "€ world", "", "", "", "€"));
}

TEST(Tokenizer, SpansFollowMarksAndByteFallback) {
  EXPECT_THAT(token_sources(load_family("mistral"), "Hello world€"),
              ElementsAre("", "Hello", " world", "€", "€", "€"));
}

TEST(Tokenizer, SpansIncludeStrippedSpace) {
  EXPECT_THAT(token_sources(load_family("phi3"), "<|user|>\n Hello<|end|>\n"),
              ElementsAre("<|user|>\n ", "Hello", "<|end|>\n"));
}

TEST(Tokenizer, SpansFollowComposedCharacters) {
  EXPECT_THAT(token_sources(load_family("qwen"), "o\u0308 world"),
              ElementsAre("o\u0308", "o\u0308", " world"));
}

// Quadratic work in these two tests would take hours.
TEST(Tokenizer, EncodesAMegabyteWithoutABreak) {
  const std::pair<std::string, std::string> cases[] = {
      {"llama3", " "}, {"nemo", "A"}, {"smollm2", "the"}, {"phi3", " "}};
  for (const auto& [family, unit] : cases) {
    const Tokenizer tokenizer = load_family(family);
    std::string text;
    while (text.size() < 1 << 20) text += unit;
    text += "!";
    EXPECT_TRUE(tokenizer.decode(tokenizer.encode(text, false).ids) == text) << family;
  }
}

TEST(Tokenizer, SortsAMegabyteOfMarks) {
  std::string text = "q";
  std::string below;
  std::string above;
  while (text.size() < 1 << 20) {
    text += "\u0301\u0323";
    above += "\u0301";
    below += "\u0323";
  }
  const Tokenizer tokenizer = load_family("qwen");
  EXPECT_TRUE(tokenizer.decode(tokenizer.encode(text, false).ids) == "q" + below + above);
}

TEST(Tokenizer, AddsBosOnlyWhenAsked) {
  const Tokenizer tokenizer = load_family("llama3");
  EXPECT_THAT(tokenizer.encode("Hello", true).ids, ElementsAre(tokenizer.bos(), tokenizer.find("Hello")));
  EXPECT_THAT(tokenizer.encode("Hello", false).ids, ElementsAre(tokenizer.find("Hello")));
}

TEST(Tokenizer, DescribesItsTokens) {
  const Tokenizer tokenizer = load_family("qwen");
  EXPECT_EQ(tokenizer.size(), 512);
  EXPECT_THAT(tokenizer.special_tokens(),
              ElementsAre(Pair("eos_token", "<|im_end|>"), Pair("pad_token", "<|endoftext|>")));
  EXPECT_EQ(tokenizer.bos(), std::nullopt);
  EXPECT_EQ(tokenizer.pad(), 503);
  EXPECT_EQ(tokenizer.eos(), 505);
  EXPECT_EQ(tokenizer.token(511), "</think>");
  EXPECT_TRUE(tokenizer.is_special(505) && tokenizer.is_added(505));
  EXPECT_TRUE(!tokenizer.is_special(511) && tokenizer.is_added(511));
  EXPECT_FALSE(tokenizer.is_special(0) || tokenizer.is_added(0));
  EXPECT_EQ(tokenizer.find("<|eot_id|>"), std::nullopt);
  EXPECT_THAT(tokenizer.memory_bytes(), testing::AllOf(testing::Gt(10'000U), testing::Lt(100'000U)));
}

TEST(Tokenizer, IdsWithoutATokenDecodeToNothing) {
  const Tokenizer tokenizer = load_family("gemma");
  EXPECT_EQ(tokenizer.decode(std::vector<TokenId>{kIgnoredLabel, 512, INT32_MAX}), "");
  EXPECT_EQ(tokenizer.token(512), "");
}

TEST(Tokenizer, RefusesTextThatIsNotUtf8) {
  const Tokenizer tokenizer = load_family("smollm2");
  // A stray byte, an overlong form, a surrogate, a value past U+10FFFF, and a character cut short.
  for (const std::string bad : {"\x80", "\xe0\x80\x80", "\xed\xa0\x80", "\xf4\x90\x80\x80", "\xe2\x82"}) {
    EXPECT_THAT(test::input_error([&] { tokenizer.encode("ab" + bad, false); }),
                HasSubstr("not valid UTF-8: byte 2"));
  }
}

TEST(Tokenizer, ServesSeveralThreads) {
  const Tokenizer tokenizer = load_family("llama3");
  std::string text;
  for (int i = 0; i < 2000; ++i) text += "the " + std::to_string(i) + " cafés\n";
  std::vector<std::vector<TokenId>> results(4);
  {
    std::vector<std::jthread> threads;
    threads.reserve(results.size());
    for (auto& ids : results) threads.emplace_back([&] { ids = tokenizer.encode(text, true).ids; });
  }
  EXPECT_EQ(std::ranges::count(results, tokenizer.encode(text, true).ids), 4);
}

}  // namespace
}  // namespace burnish
