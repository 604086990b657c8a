#include "data/rows_fixture.h"

namespace burnish {
namespace {

class Pairs : public test::Rows {
 protected:
  Pairs() { options.use = RowUse::kPairs; }
};

TEST_F(Pairs, EveryFormOfOnePairGivesTheSameTokens) {
  const std::string question = R"({"role": "user", "content": "a"})";
  const std::string better = R"({"role": "assistant", "content": "b"})";
  const std::string worse = R"({"role": "assistant", "content": "c"})";
  const std::string whole =
      fmt::format(R"("chosen": [{0}, {1}], "rejected": [{0}, {2}])", question, better, worse);
  for (const std::string& columns : std::vector<std::string>{
           R"("prompt": "a", "chosen": "b", "rejected": "c")",
           R"("Question": "a", "Chosen ": "b", "Rejected": "c", "label": false)",
           R"("instruction": "a", "input": "", "output": "x", "chosen": "b", "rejected": "c")",
           R"("query": "a", "response": "b", "rejected_response": "c")",
           R"("conversations": [{"from": "human", "value": "a"}], "chosen": {"from": "gpt", "value": "b"},
              "rejected": {"from": "gpt", "value": "c"})",
           fmt::format(R"("prompt": [{}], "chosen": [{}], "rejected": [{}])", question, better, worse),
           fmt::format(R"("messages": [{}, {}], "rejected_response": "c")", question, better),
           fmt::format(R"("messages": [{0}, {1}], "rejected_messages": [{0}, {2}])", question, better, worse),
           whole, fmt::format(R"("prompt": "a", "messages": [{}, {}], {})", question, better, whole),
           fmt::format(R"("chosen": {}, "rejected": {})",
                       dump_json(fmt::format("[{}, {}]", question, better)),
                       dump_json(fmt::format("[{}, {}]", question, worse)))}) {
    EXPECT_EQ(shown("{" + columns + "}"),
              "user:a<|im_end|>assistant:«b<|im_end|>» | user:a<|im_end|>assistant:«c<|im_end|>»")
        << columns;
  }
}

TEST_F(Pairs, WhatTheTwoSidesShareIsThePrompt) {
  EXPECT_EQ(shown(R"({"chosen": "The sky is blue.", "rejected": "The sky is green."})"),
            "The sky is« blue.<|im_end|>» | The sky is« green.<|im_end|>»");
  const auto conversation = [](const char* last) {
    return Json::array({make_message("user", "a"), make_message("assistant", "b"), make_message("user", "c"),
                        make_message("assistant", last)});
  };
  EXPECT_THAT(
      shown(dump_json({{"chosen", conversation("d")}, {"rejected", conversation("e")}})),
      testing::StartsWith("user:a<|im_end|>assistant:b<|im_end|>user:c<|im_end|>assistant:«d<|im_end|>» | "));
  const RowExamples ids = read(R"({"prompt_ids": [5, 6], "chosen_ids": [7], "rejected_ids": [8, 9]})");
  EXPECT_THAT(ids.examples.at(1).labels, testing::ElementsAre(kIgnoredLabel, kIgnoredLabel, 8, 9));
}

TEST_F(Pairs, BothSidesKeepOnePromptWhateverItsHistoryItsRecordOrItsCut) {
  EXPECT_THAT(shown(R"({"history": [["a", "b"]], "prompt": "c", "chosen": "d", "rejected": "e"})"),
              testing::StartsWith("user:a<|im_end|>assistant:b<|im_end|>user:c<|im_end|>assistant:«d"));
  options.prompt_template = "Q: {{ prompt }}";
  options.prompt_is_recorded = true;
  EXPECT_THAT(shown(R"({"prompt": "a", "chosen": "b", "rejected": "c"})"), testing::StartsWith("user:Q: a<"));
  EXPECT_THAT(shown(R"({"chosen": [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}],
                        "rejected": [{"role": "user", "content": "a"}, {"role": "assistant", "content": "c"}]})"),
              testing::StartsWith("user:a<"));

  const char* row = R"({"prompt_ids": [4, 5, 6], "chosen_ids": [7], "rejected_ids": [8, 9, 10]})";
  options.truncation = Truncation::kKeepEnd;
  options.max_length = 4;
  EXPECT_THAT(encode(row).ids, testing::ElementsAre(6, 7));
  options.max_length = 3;
  EXPECT_FALSE(encode(row).has_targets());
}

TEST_F(Pairs, EqualAnswersAreLeftOutWhetherGivenOrCutSo) {
  const auto remark = [&](std::string_view row) {
    const RowExamples found = read(row);
    EXPECT_TRUE(found.examples.empty());
    return found.remarks.at(0);
  };
  EXPECT_THAT(remark(R"({"prompt": "a", "chosen": "b", "rejected": "b"})"),
              testing::HasSubstr("are the same"));
  const char* row = R"({"prompt_ids": [5, 6], "chosen_ids": [7, 8], "rejected_ids": [7, 9]})";
  options.max_length = 3;
  EXPECT_THAT(remark(row), testing::HasSubstr("data.max_length"));
  options.max_length = 2;
  EXPECT_FALSE(std::ranges::any_of(read(row).examples, &Example::has_targets));
}

TEST_F(Pairs, WhatIsNoPairIsNamed) {
  using testing::HasSubstr;
  EXPECT_THAT(refusal(R"({"prompt": "a", "completion": "b"})"), HasSubstr("no rejected answer"));
  EXPECT_THAT(refusal(R"({"prompt": "a", "chosen": null, "rejected": "b"})"), HasSubstr("no chosen answer"));
  EXPECT_THAT(refusal(R"({"ask": "a", "chosen": "yes", "rejected": "no"})"), HasSubstr("data.prompt_column"));
  EXPECT_THAT(refusal(R"({"ask": "a", "chosen": "It is so.", "rejected": "It is not."})"),
              HasSubstr("data.prompt_column"));
  EXPECT_THAT(refusal(R"({"prompt_ids": [5], "chosen_ids": [7]})"), HasSubstr("no rejected_ids"));
  const auto exchange = [](const char* question) {
    return Json::array({make_message("user", question), make_message("assistant", "b")});
  };
  EXPECT_THAT(refusal(dump_json({{"chosen", exchange("a")}, {"rejected", exchange("c")}})),
              HasSubstr("part at message 1"));
  options.use = RowUse::kAnswers;
  EXPECT_THAT(refusal(R"({"prompt": "a", "chosen": "b", "rejected": "c"})"), HasSubstr("burnish dpo"));
}

}  // namespace
}  // namespace burnish
