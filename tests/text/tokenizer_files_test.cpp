#include "support/support.h"
#include "text/tokenizer.h"

namespace burnish {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Pair;

// Folders around a model of seven tokens.
class TokenizerFiles : public testing::Test {
 protected:
  static constexpr const char* kVocabulary =
      R"("vocab": {"a": 0, "b": 1, "c": 2, " ": 3, "ab": 4, "bc": 5, "?": 6})";

  // `members` and `model` are the insides of two objects.
  void write(const std::string& members,
             const std::string& model = std::string(kVocabulary) + R"(, "merges": ["a b"])") {
    folder.write("tokenizer.json",
                 "{" + members + (members.empty() ? "" : ",") + R"("model": {)" + model + "}}");
  }

  void write_model(const std::string& members) { write("", kVocabulary + ("," + members)); }
  Tokenizer load() const { return Tokenizer::load(folder.path()); }
  std::vector<TokenId> ids(const std::string& text) const { return load().encode(text, true).ids; }
  std::string error() const {
    return test::input_error([&] { load(); });
  }

  std::string error_with(const std::string& members) {
    write(members);
    return error();
  }

  std::string error_with_model(const std::string& model) {
    write("", model);
    return error();
  }

  static std::string split_on(const std::string& regex) {
    return R"("pre_tokenizer": {"type": "Split", "behavior": "Isolated", "pattern": {"Regex": ")" + regex +
           R"("}})";
  }

  test::TemporaryFolder folder;
};

TEST_F(TokenizerFiles, TheEarliestMergeWinsInEitherSpelling) {
  write_model(R"("merges": ["a b", "b c"])");
  EXPECT_THAT(ids("abc"), ElementsAre(4, 2));
  write("", std::string(R"("merges": [["b", "c"], ["a", "b"]], )") + kVocabulary);
  EXPECT_THAT(ids("abc"), ElementsAre(0, 5));
}

TEST_F(TokenizerFiles, ThePatternThatTheConfigDeclaresWins) {
  write(R"("pre_tokenizer": {"type": "Sequence", "pretokenizers": [
      {"type": "Split", "behavior": "Isolated", "pattern": {"Regex": "."}}]})");
  EXPECT_THAT(ids("ab"), ElementsAre(0, 1));
  folder.write("tokenizer_config.json", R"({"pretokenize_regex": ".+"})");
  EXPECT_THAT(ids("ab"), ElementsAre(4));
}

TEST_F(TokenizerFiles, IgnoreMergesTakesKnownWordsWhole) {
  write_model(R"("merges": [], "ignore_merges": true)");
  EXPECT_THAT(ids("bc"), ElementsAre(5));
  EXPECT_THAT(ids("bcc"), ElementsAre(1, 2, 2));
}

TEST_F(TokenizerFiles, UnknownCharactersAreDroppedReplacedOrFused) {
  write_model(R"("merges": [])");
  EXPECT_THAT(ids("axyb"), ElementsAre(0, 1));
  write_model(R"("merges": [], "unk_token": "?")");
  EXPECT_THAT(ids("axyb"), ElementsAre(0, 6, 6, 1));
  write_model(R"("merges": [], "unk_token": "?", "fuse_unk": true, "byte_fallback": true)");
  EXPECT_THAT(ids("axyb"), ElementsAre(0, 6, 1));
  EXPECT_EQ(load().encode("axyb", false).spans[1], (ByteSpan{1, 3}));
}

TEST_F(TokenizerFiles, AddedTokensFollowTheirFlags) {
  write(R"("normalizer": {"type": "Replace", "pattern": {"String": "X"}, "content": "c"}, "added_tokens": [
    {"id": 7, "content": "<l>", "lstrip": true}, {"id": 8, "content": "<r>", "rstrip": true},
    {"id": 9, "content": "aa", "single_word": true}, {"id": 10, "content": "cX", "normalized": true},
    {"id": 11, "content": "<l><l>"}])");
  EXPECT_THAT(ids("a  <l> b"), ElementsAre(0, 7, 3, 1));
  EXPECT_THAT(ids("a <r>  b"), ElementsAre(0, 3, 8, 1));
  EXPECT_THAT(ids("aa aac"), ElementsAre(9, 3, 0, 0, 2));
  EXPECT_THAT(ids("Xc"), ElementsAre(10));
  EXPECT_THAT(ids("<l><l><l>"), ElementsAre(11, 7));
}

TEST_F(TokenizerFiles, TheConfigAddsAndNamesTokens) {
  write(R"("added_tokens": [{"id": 7, "content": "<s>", "special": true}])");
  folder.write("tokenizer_config.json", R"({
    "added_tokens_decoder": {"9": {"content": "<image>"}, "8": {"content": "</s>", "rstrip": true, "special": true}},
    "bos_token": {"content": "<s>"}, "eos_token": "</s>", "pad_token": null, "additional_special_tokens": ["?"],
    "extra_special_tokens": {"image_token": "<image>"}, "add_bos_token": true})");
  EXPECT_THAT(ids("<image></s> a"), ElementsAre(9, 8, 0));
  EXPECT_THAT(load().special_tokens(), ElementsAre(Pair("bos_token", "<s>"), Pair("eos_token", "</s>"),
                                                   Pair("image_token", "<image>")));
  EXPECT_TRUE(load().is_special(6));
  EXPECT_EQ(load().size(), 10);
}

TEST_F(TokenizerFiles, TheSpecialTokensMapCountsOnlyInOldFolders) {
  write("");
  folder.write("special_tokens_map.json", R"({"eos_token": {"content": "b"}})");
  folder.write("tokenizer_config.json", R"({"eos_token": "a"})");
  EXPECT_EQ(load().eos(), 1);
  folder.write("tokenizer_config.json", R"({"eos_token": "a", "added_tokens_decoder": {}})");
  EXPECT_EQ(load().eos(), 0);
}

TEST_F(TokenizerFiles, TheModelTypeSuppliesTokensThatNoFileNames) {
  write(R"("added_tokens": [{"id": 7, "content": "<|endoftext|>", "special": true}])");
  EXPECT_EQ(load().eos(), std::nullopt);
  folder.write("config.json", R"({"model_type": "gpt2"})");
  EXPECT_EQ(load().eos(), 7);
}

TEST_F(TokenizerFiles, TheTemplateFramesTheText) {
  const std::string start = R"("post_processor": {"type": "TemplateProcessing", "single": [
    {"SpecialToken": {"id": "x"}}, {"Sequence": {"id": "A"}}, {"SpecialToken": {"id": "x"}}], "special_tokens": )";
  write(start + R"({"x": {"ids": [6]}}})");
  EXPECT_THAT(ids("ab"), ElementsAre(6, 4, 6));
  EXPECT_THAT(load().encode("ab", true).spans, ElementsAre(ByteSpan{0, 0}, ByteSpan{0, 2}, ByteSpan{2, 2}));
  EXPECT_THAT(error_with(start + "{}}"), HasSubstr("post_processor.special_tokens.x.ids: the template uses"));
  EXPECT_THAT(error_with(start + R"({"x": {"ids": [7]}}})"), HasSubstr("a whole number below 7, found 7"));
}

TEST_F(TokenizerFiles, SaysWhatToDoWithoutTokenizerJson) {
  EXPECT_THAT(error(), HasSubstr("tokenizer.json does not exist"));
  folder.write("vocab.json", "{}");
  EXPECT_THAT(error(),
              AllOf(HasSubstr("has vocab.json but no tokenizer.json"), HasSubstr("save_pretrained")));
  folder.write("tokenizer.model", "");
  EXPECT_THAT(error(), HasSubstr("has tokenizer.model but no tokenizer.json"));
  folder.write("tokenizer.json", "version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n");
  EXPECT_THAT(error(), HasSubstr("Git LFS pointer"));
}

TEST_F(TokenizerFiles, RefusesMalformedJson) {
  const std::pair<std::string, std::string> cases[] = {
      {"", "not valid JSON"},
      {R"({"model": {"vocab": {"a": 0, )", "not valid JSON"},
      {"{\"model\": {\"vocab\": {\"\xff\": 0}}}", "not valid JSON"},
      {std::string(100'000, '['), "nested more than 128 deep"},
      {"[]", "expected an object"},
      {"{}", "model: it is missing"}};
  for (const auto& [content, message] : cases) {
    folder.write("tokenizer.json", content);
    EXPECT_THAT(error(), AllOf(HasSubstr("tokenizer.json"), HasSubstr(message)));
  }
}

TEST_F(TokenizerFiles, RefusesOtherModelsByName) {
  EXPECT_THAT(error_with_model(R"("type": "Unigram", "vocab": [["a", -1.5]])"),
              HasSubstr("Unigram is not supported. Supported: BPE"));
  EXPECT_THAT(error_with_model(R"("type": "WordPiece", "vocab": {"a": 0})"), HasSubstr("WordPiece is not"));
  EXPECT_THAT(error_with_model(R"("vocab": {"a": 0})"), HasSubstr("a model without merges is not"));
  EXPECT_THAT(error_with_model(R"("merges": [], "dropout": 0.1)"), HasSubstr("model.dropout"));
  EXPECT_THAT(error_with_model(R"("merges": [], "end_of_word_suffix": "</w>")"),
              HasSubstr("model.end_of_word_suffix"));
}

TEST_F(TokenizerFiles, RefusesOtherComponentsByName) {
  EXPECT_THAT(
      error_with(
          R"("normalizer": {"type": "Sequence", "normalizers": [{"type": "NFC"}, {"type": "Precompiled"}]})"),
      HasSubstr("normalizer.normalizers[1].type: Precompiled is not supported. Supported: NFC, Prepend"));
  EXPECT_THAT(error_with(R"("pre_tokenizer": {"type": "Whitespace"})"),
              HasSubstr("Whitespace is not supported"));
  EXPECT_THAT(error_with(R"("post_processor": {"type": "BertProcessing"})"),
              HasSubstr("BertProcessing is not"));
  EXPECT_THAT(error_with(R"("decoder": {"type": "CTC"})"), HasSubstr("CTC is not supported"));
  EXPECT_THAT(
      error_with(
          R"("decoder": {"type": "Sequence", "decoders": [{"type": "Fuse"}, {"type": "ByteFallback"}]})"),
      HasSubstr("ByteFallback is not supported at this point"));
  EXPECT_THAT(error_with(R"("normalizer": {"type": "Prepend", "prepend": 3})"),
              HasSubstr("normalizer.prepend: expected a string, found 3"));
}

TEST_F(TokenizerFiles, RefusesAnInconsistentModel) {
  const std::pair<std::string, std::string> cases[] = {
      {R"("vocab": {}, "merges": [])", "model.vocab: expected tokens"},
      {R"("vocab": {"a": 0, "b": 0})", R"("a" and "b" both have the id 0)"},
      {R"("vocab": {"a": 0, "a": 1})", R"("a" is listed twice)"},
      {R"("vocab": {"a": -1})", R"(the id of "a" must be a whole number)"},
      {R"("vocab": {"a": 4000000000})", R"(the id of "a" must be a whole number)"},
      {R"("vocab": {"a": {}})", R"(the id of "a" must be a whole number)"},
      {R"("vocab": {"a": 0}, "type": "BPE")", "model.merges: expected a list"},
      {R"("vocab": {"a": 0}, "merges": ["a a"])", R"(model.merges: "aa" is not in model.vocab)"},
      {R"("vocab": {"a": 0}, "merges": [], "unk_token": "?")", R"(model.unk_token: "?" is not in)"},
      {R"("merges": ["a b", "a b c"])", "model.merges[1]: expected two tokens"},
      {R"("merges": ["a b", ["a"]])", "model.merges[1]: expected two tokens"},
      {R"("merges": [["a", "b", "c"]])", "model.merges[0]: expected two tokens"},
      {R"("merges": [["a", ["b"]]])", "model.merges[0]: expected two tokens"}};
  for (const auto& [model, message] : cases) EXPECT_THAT(error_with_model(model), HasSubstr(message));
}

TEST_F(TokenizerFiles, NumbersANewPadAndFallsBackToTheModelsEos) {
  write(R"("added_tokens": [{"id": 7, "content": "<end>", "special": true}])");
  folder.write("tokenizer_config.json", R"({"pad_token": "[PAD]"})");
  folder.write("config.json", R"({"eos_token_id": [7, 0]})");
  const Tokenizer tokenizer = Tokenizer::load(folder.path());
  EXPECT_EQ(tokenizer.pad(), 8);
  EXPECT_EQ(tokenizer.eos(), 7);
}

TEST_F(TokenizerFiles, RefusesFilesThatDisagree) {
  EXPECT_THAT(error_with(R"("added_tokens": [{"id": 9, "content": "<s>"}])"),
              HasSubstr(R"(added_tokens[0]: "<s>" is given the id 9, but the next free id is 7)"));
  write("");
  folder.write("tokenizer_config.json", R"({"added_tokens_decoder": {"2": {"content": "a"}}})");
  EXPECT_THAT(error(), AllOf(HasSubstr("tokenizer_config.json"), HasSubstr("it already has the id 0")));
  folder.write("tokenizer_config.json", R"({"added_tokens_decoder": {"x": {"content": "a"}}})");
  EXPECT_THAT(error(), HasSubstr("expected a token's id as the key"));
  folder.write("tokenizer_config.json", R"({"eos_token": "</s>"})");
  EXPECT_THAT(error(), HasSubstr(R"(eos_token: "</s>" is not one of the tokenizer's tokens)"));
  folder.write("tokenizer_config.json", R"({"eos_token": 2})");
  EXPECT_THAT(error(), HasSubstr("eos_token: expected"));
}

TEST_F(TokenizerFiles, RefusesPatternsThatPcre2WouldMisread) {
  EXPECT_THAT(error_with(split_on("(a")),
              HasSubstr("pre_tokenizer.pattern.Regex: the regular expression is not"));
  EXPECT_THAT(error_with(split_on(R"(\\h+)")), HasSubstr(R"(`\h`)"));
  EXPECT_THAT(error_with(split_on(R"(\\p{Han})")), HasSubstr(R"(`\p{Han}`)"));
  EXPECT_THAT(error_with(split_on("[a-z&&b]")), HasSubstr("`&&`"));
  EXPECT_THAT(error_with(split_on("a{1,3}+")), HasSubstr("`{1,3}+`"));
}

TEST_F(TokenizerFiles, MatchesPastTheJitStack) {
  write(split_on("(?:a|bb)+"));
  EXPECT_THAT(ids(std::string(50'000, 'a') + "b"),
              AllOf(testing::SizeIs(50'001), testing::Not(testing::Contains(4))));
}

TEST_F(TokenizerFiles, StopsAPatternThatExplodes) {
  write(split_on("(?:a|aa)+$"));
  EXPECT_THAT(test::input_error([&] { ids(std::string(100, 'a') + "b"); }),
              HasSubstr("the regular expression gave up"));
}

}  // namespace
}  // namespace burnish
