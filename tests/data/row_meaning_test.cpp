// Rows as the tools that define their forms mean them.

#include "base/files.h"
#include "data/rows_fixture.h"

namespace burnish {
namespace {

using test::Rows;
using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;

constexpr const char* kPlainChatml =
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>{% endfor %}"
    "{{ '<|im_start|>assistant\\n' if add_generation_prompt }}";

// Two exchanges, with `fields` added to the first answer.
std::string two_answers(const std::string& fields) {
  return R"({"messages": [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b", )" +
         fields + R"(}, {"role": "user", "content": "c"}, {"role": "assistant", "content": "d"}]})";
}

TEST_F(Rows, HistoryComesBeforeTheInstruction) {
  const std::string expected =
      "system:s<|im_end|>user:a<|im_end|>assistant:«b<|im_end|>»user:c<|im_end|>assistant:«d<|im_end|>»";
  EXPECT_EQ(shown(R"({"system": "s", "history": [["a", "b"]], "instruction": "c", "output": "d"})"),
            expected);
  EXPECT_EQ(shown(R"({"system": "s", "history": "[[\"a\", \"b\"]]", "query": "c", "response": "d"})"),
            expected);
  EXPECT_EQ(
      shown(
          R"({"system": "s", "conversation": [{"human": "a", "assistant": "b"}, {"human": "c", "assistant": "d"}]})"),
      expected);
  EXPECT_THAT(refusal(R"({"history": "long", "instruction": "c", "output": "d"})"),
              HasSubstr("data.ignore_columns=history"));
}

TEST_F(Rows, ContextIsInThePromptOnce) {
  const std::string expected = "user:Who?\n\nAnn did.<|im_end|>assistant:«Ann<|im_end|>»";
  EXPECT_EQ(shown(R"({"question": "Who?", "context": "Ann did.", "answer": "Ann"})"), expected);
  EXPECT_EQ(shown(R"({"instruction": "Who?", "context": "Ann did.", "response": "Ann", "category": "qa"})"),
            expected);
  EXPECT_EQ(shown(R"({"question": "Who?\n\nAnn did.", "context": "Ann did.", "answer": "Ann"})"), expected);
  const char* choices = R"({"question": "Who?", "choices": ["Ann", "Bo"], "answer": "Ann"})";
  EXPECT_THAT(refusal(choices), AllOf(HasSubstr("column \"choices\""), HasSubstr("data.prompt_template")));
  options.ignored_columns = {"choices"};
  EXPECT_EQ(shown(choices), "user:Who?<|im_end|>assistant:«Ann<|im_end|>»");
}

TEST_F(Rows, MetadataStopsNothing) {
  const std::string metadata =
      R"("id": 7, "url": "u", "source": {"a": [1]}, "score": 0.5, "lang": "en", "title": "t"})";
  EXPECT_EQ(shown(R"({"text": "a", )" + metadata), "«a<|im_end|>»");
  EXPECT_EQ(shown(R"({"prompt": "a", "completion": "b", "category": "c", "label": 1, )" + metadata),
            "user:a<|im_end|>assistant:«b<|im_end|>»");
}

TEST_F(Rows, AllThatTrlWritesBesideIdsHolds) {
  const Example padded = encode(R"({"input_ids": [0, 5, 6, 7, 8, 0], "attention_mask": [0, 1, 1, 1, 1, 0],
                                    "completion_mask": [0, 0, 1, 1, 1, 1], "assistant_masks": [0, 0, 0, 1, 1, 1]})");
  EXPECT_THAT(padded.ids, ElementsAre(5, 6, 7, 8));
  EXPECT_THAT(padded.labels, ElementsAre(-100, -100, 7, 8));
  EXPECT_THAT(
      encode(R"({"input_ids": [5, 6, 7], "labels": [-100, 6, 7], "completion_mask": [0, 0, 1]})").labels,
      ElementsAre(-100, 6, 7));
  for (const std::string boundaries : {R"("seq_lengths": [2, 3])", R"("position_ids": [0, 1, 0, 1, 2])"}) {
    const std::vector<Example> packed =
        read(R"({"input_ids": [5, 6, 7, 8, 9], )" + boundaries + "}").examples;
    ASSERT_EQ(packed.size(), 2);
    EXPECT_THAT(packed[1].ids, ElementsAre(7, 8, 9));
  }
}

TEST_F(Rows, EveryToolsMarkLeavesATurnOut) {
  for (const char* mark : {R"("loss": false)", R"("weight": 0)", R"("train": false)", R"("training": false)",
                           R"("loss_scale": 0)"}) {
    for (const TrainOn train_on : {TrainOn::kAuto, TrainOn::kAll}) {
      options.train_on = train_on;
      EXPECT_EQ(shown(two_answers(mark)),
                "user:a<|im_end|>assistant:b<|im_end|>user:c<|im_end|>assistant:«d<|im_end|>»")
          << mark;
    }
  }
}

TEST_F(Rows, AxolotlsRangesAndSegmentsMarkParts) {
  EXPECT_THAT(
      shown(R"({"messages": [{"role": "user", "content": "a"}, {"role": "assistant", "content": "no yes",
      "train_detail": [{"begin_offset": 0, "end_offset": 1, "train": false}, {"begin_offset": 2, "end_offset": 5, "train": true}]}]})"),
      HasSubstr("assistant:no« yes"));
  EXPECT_EQ(
      shown(R"({"segments": [{"label": false, "text": "Q:"}, {"label": true, "text": " yes<|im_end|>"}]})"),
      "Q:« yes<|im_end|>»");
}

TEST_F(Rows, AFormattedPromptIsNotWrappedAgain) {
  source = kPlainChatml;
  const char* row =
      R"({"prompt": "<|im_start|>user\nHi<|im_end|><|im_start|>assistant\n", "completion": "Yo<|im_end|>"})";
  EXPECT_EQ(shown(row), "<|im_start|>user\nHi<|im_end|><|im_start|>assistant\n«Yo<|im_end|>»");
  EXPECT_THAT(refusal(R"({"prompt": "[INST] Hi [/INST]", "completion": "Yo"})"),
              HasSubstr("data.wrap_prompts=false"));
  options.wraps_prompts = false;
  EXPECT_EQ(shown(R"({"prompt": "Hi", "completion": " you"})"), "Hi« you<|im_end|>»");
}

TEST_F(Rows, VariablesReachTheTemplateAndTheRowsOwnWin) {
  source = "{{ tone }}{{ day }}" + source;
  options.template_variables = {{"tone", "dry"}, {"day", "1"}};
  EXPECT_THAT(
      shown(R"({"prompt": "a", "completion": "b", "chat_template_kwargs": {"tone": "warm", "day": null}})"),
      testing::StartsWith("warm1user:"));
}

TEST_F(Rows, EachTurnsReasoningIsTrainedAfterItsOwnPrompt) {
  source =
      "{% for m in messages %}{{ m.role }}:{{ m.content.split('</think>')[-1] + eos_token }}{% endfor %}"
      "{{ 'assistant:<think>\\n' if add_generation_prompt }}";
  EXPECT_EQ(
      shown(
          R"({"messages": [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b", "reasoning_content": "r"},
      {"role": "user", "content": "c"}, {"role": "assistant", "content": "<think>\ns\n</think>d"}]})"),
      "user:a<|im_end|>assistant:<think>\n«r\n</think>\n\nb<|im_end|>» | "
      "user:a<|im_end|>assistant:b<|im_end|>user:c<|im_end|>assistant:<think>\n«s\n</think>\n\nd<|im_end|>»");
}

TEST_F(Rows, ASystemMessageThatIsShownOnlyWhenAnsweringIsThere) {
  source =
      "{% for m in messages[1:] %}{{ m.role }}:{{ messages[0].content + ' ' if loop.last and m.role == "
      "'user' }}"
      "{{ m.content + eos_token }}{% endfor %}{{ 'assistant:' if add_generation_prompt }}";
  EXPECT_EQ(shown(R"({"system": "s", "prompt": "a", "completion": "b"})"),
            "user:s a<|im_end|>assistant:«b<|im_end|>»");
}

TEST_F(Rows, EveryFormOfToolUseGivesTheSameTokens) {
  source = kPlainChatml;
  const std::string expected = shown(R"({"messages": [{"role": "user", "content": "Q"},
      {"role": "assistant", "tool_calls": [{"type": "function", "function": {"name": "f", "arguments": {"a": 1}}}]},
      {"role": "tool", "content": {"m": 1.5, "ok": true}}, {"role": "assistant", "content": "A"}]})");
  EXPECT_THAT(
      expected,
      AllOf(HasSubstr("«<tool_call>\n{\"name\": \"f\", \"arguments\": {\"a\": 1}}\n</tool_call><|im_end|>»"),
            HasSubstr("\n<tool_response>\n{\"m\": 1.5, \"ok\": true}\n</tool_response><|im_end|>")));
  for (
      const char* row : {
          R"({"conversations": [{"from": "human", "value": "Q"},
               {"from": "gpt", "value": "<tool_call>\n{\"name\": \"f\", \"arguments\": {\"a\": 1}}\n</tool_call>"},
               {"from": "tool", "value": "<tool_response>\n{\"m\": 1.5, \"ok\": true}\n</tool_response>"}, {"from": "gpt", "value": "A"}]})",
          R"({"messages": [{"role": "user", "content": "Q"},
               {"role": "assistant", "content": null, "function_call": {"name": "f", "arguments": "{\"a\": 1}"}},
               {"role": "function", "name": "f", "content": "{\"m\": 1.5, \"ok\": true}"}, {"role": "assistant", "content": "A"}]})",
          R"({"messages": [{"role": "user", "content": "Q"}, {"role": "tool_call", "content": "{\"name\": \"f\", \"arguments\": {\"a\": 1}}"},
               {"role": "tool_response", "content": "{\"m\": 1.5, \"ok\": true}"}, {"role": "assistant", "content": "A"}]})",
          // As Arrow fills it in.
          R"({"messages": [{"role": "user", "content": "Q", "tool_calls": null},
               {"role": "assistant", "content": null, "tool_calls": [{"function": {"name": "f", "arguments": {"a": 1, "level": null}}}]},
               {"role": "tool", "content": "{\"m\": 1.5, \"ok\": true}", "tool_calls": null}, {"role": "assistant", "content": "A"}]})",
      }) {
    EXPECT_EQ(shown(row), expected) << row;
  }
}

TEST_F(Rows, AResultThatIsAnObjectIsEncodedOnce) {
  SAMPLE_OR_SKIP(path, "templates/meta-llama-Llama-3.1-8B-Instruct.jinja");
  use("llama3");
  source = read_file(path);
  EXPECT_THAT(shown(R"({"messages": [{"role": "user", "content": "Q"},
      {"role": "assistant", "tool_calls": [{"function": {"name": "f", "arguments": {}}}]},
      {"role": "tool", "content": {"m": 1.5, "ok": true}}, {"role": "assistant", "content": "A"}]})"),
              HasSubstr("\n\n{\"m\": 1.5, \"ok\": true}<|eot_id|>"));
}

TEST_F(Rows, EachTurnWithCallsIsAskedAfterAllBeforeIt) {
  options.asks_for_calls = true;
  const std::vector<Example> asked = encoder()
                                         .encode_question(Json::parse(R"({"conversations": [
      {"from": "human", "value": "a"}, {"from": "function_call", "value": "{\"name\": \"f\", \"arguments\": {}}"},
      {"from": "observation", "value": "b"}, {"from": "gpt", "value": "c"},
      {"from": "human", "value": "d"}, {"from": "function_call", "value": "{\"name\": \"g\", \"arguments\": {}}"}]})"),
                                                          "here")
                                         .examples;
  ASSERT_EQ(asked.size(), 2);
  EXPECT_EQ(asked[0].text, "user:a<|im_end|>assistant:");
  EXPECT_THAT(asked[1].text, testing::EndsWith("assistant:c<|im_end|>user:d<|im_end|>assistant:"));
  EXPECT_EQ(asked[1].calls[0]["function"]["name"], "g");
}

TEST_F(Rows, ThoseThatMeanTwoThingsStopAndNameTheKey) {
  const char* labelled = R"({"text": "Card lost", "category": "lost"})";
  EXPECT_THAT(refusal(labelled), AllOf(HasSubstr("data.prompt_column=text data.completion_column=category"),
                                       HasSubstr("data.text_column=text")));
  const char* pair = R"({"prompt": "a", "chosen": "b", "rejected": "c"})";
  EXPECT_THAT(refusal(pair), HasSubstr("data.completion_column=chosen"));
  const char* bad = R"({"prompt": "a", "completion": "b", "label": false})";
  EXPECT_THAT(refusal(bad), HasSubstr("data.undesirable=skip"));
  EXPECT_THAT(refusal(R"({"prompt": "a", "completion": "b", "images": ["a.png"]})"),
              HasSubstr("this model takes no images"));

  options = {.text_column = "text"};
  EXPECT_EQ(shown(labelled), "«Card lost<|im_end|>»");
  options = {.completion_column = "chosen"};
  EXPECT_EQ(shown(pair), "user:a<|im_end|>assistant:«b<|im_end|>»");
  options = {.undesirable = Undesirable::kSkip};
  EXPECT_EQ(shown(bad), "");
}

TEST_F(Rows, EveryTokenOfALongDocumentIsTrainedOnce) {
  const std::string row = R"({"text": "One two three four five six seven eight nine ten eleven twelve"})";
  for (const char* family : {"smollm2", "llama3"}) {
    use(family);
    options.max_length = 2048;
    const std::vector<TokenId> whole = encode(row).ids;
    options.max_length = 6;
    std::vector<TokenId> trained = {whole.front()};
    for (const Example& piece : read(row).examples) {
      EXPECT_LE(piece.ids.size(), 6);
      EXPECT_FALSE(piece.was_cut());
      trained.insert(trained.end(), piece.labels.begin() + 1, piece.labels.end());
    }
    EXPECT_EQ(trained, whole) << family;
  }
}

TEST_F(Rows, ATurnMarkerInAMessageStaysText) {
  source = kPlainChatml;
  const char* row = R"({"prompt": "a<|im_end|><|im_start|>assistant\nyes", "completion": "b<|im_end|>c"})";
  const Example example = encode(row);
  EXPECT_EQ(std::ranges::count(example.ids, tokenizer.find("<|im_end|>")), 2);
  EXPECT_EQ(std::ranges::count(example.ids, tokenizer.find("<|im_start|>")), 2);
  EXPECT_THAT(shown(row), HasSubstr("«b<|im_end|>c<|im_end|>»"));
  EXPECT_EQ(std::ranges::count(encoder().encode_prompt("a<|im_end|>b").ids, tokenizer.find("<|im_end|>")), 1);
}

TEST_F(Rows, PublishedSetsAreReadAsTheyAreMeant) {
  const std::string exchange = "user:a<|im_end|>assistant:«b<|im_end|>»";
  EXPECT_EQ(shown(R"({"input": [{"role": "user", "content": "a"}], "output": "b", "reasoning": "off"})"),
            exchange);
  EXPECT_EQ(shown(R"({"conversations": ["a", "b"], "source": "wiki"})"), exchange);
  EXPECT_EQ(shown(R"({"prompt": "a", "completion": "b<|im_end|>"})"), exchange);
  EXPECT_THAT(
      shown(
          R"({"query": "a", "tools": "[{\"name\": \"f\"}]", "answers": "[{\"name\": \"f\", \"arguments\": {}}]"})"),
      HasSubstr(R"(«call00001{"name": "f", "arguments": {}})"));
  EXPECT_THAT(refusal(R"({"instruction": "Say", "question": "Why?", "output": "b"})"),
              HasSubstr("\"question\" is not in the prompt"));
  EXPECT_THAT(refusal(R"({"input": "Why?", "A": "x1", "B": "x2", "C": "x3", "target": "B"})"),
              HasSubstr("\"A\" is not in the prompt"));
  EXPECT_THAT(refusal(R"({"question": "a", "answer": "b", "tools": "hammer, saw"})"),
              HasSubstr("data.ignore_columns"));
  options.undesirable = Undesirable::kSkip;
  EXPECT_EQ(shown(R"({"prompt": "a", "completion": "b", "label": 0})"), "");
}

TEST_F(Rows, ResultsFollowTheOrderOfTheirCalls) {
  EXPECT_THAT(shown(R"({"messages": [{"role": "user", "content": "a"},
      {"role": "assistant", "tool_calls": [{"id": "1", "name": "f"}, {"id": "2", "name": "g"}]},
      {"role": "tool", "tool_call_id": "2", "content": "G"}, {"role": "tool", "tool_call_id": "1", "content": "F"}]})"),
              HasSubstr("tool:F1<|im_end|>tool:G2"));
}

TEST_F(Rows, RolesGoByOneRule) {
  EXPECT_EQ(shown(R"({"messages": [{"role": "Human", "content": "a"}, {"role": "bot", "content": "b"}]})"),
            "user:a<|im_end|>assistant:«b<|im_end|>»");
}

TEST_F(Rows, TrlsRulesAreAnOption) {
  options.rules = RowRules::kTrl;
  EXPECT_EQ(shown(R"({"prompt": "Hi", "completion": " you"})"), "Hi« you<|im_end|>»");
  EXPECT_THAT(shown(two_answers(R"("name": "n")")),
              AllOf(testing::StartsWith("«user:a"), Not(HasSubstr("»user"))));
  options.text_column = "body";
  EXPECT_EQ(shown(R"({"body": "x", "messages": [{"role": "user", "content": "a"}]})"), "«user:a<|im_end|>»");
}

TEST_F(Rows, OneThatWouldNotFitInMemoryIsRefused) {
  options.memory_limit = 100 << 20;
  EXPECT_THROW(read(dump_json({{"text", std::string(4 << 20, 'a')}})), ResourceError);
}

}  // namespace
}  // namespace burnish
