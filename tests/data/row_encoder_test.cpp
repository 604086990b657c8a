#include "data/row_encoder.h"

#include <algorithm>

#include "data/rows_fixture.h"

namespace burnish {
namespace {

using test::Rows;
using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::StartsWith;

TEST_F(Rows, EveryFormOfOneExchangeGivesTheSameExample) {
  for (
      const char* row : {
          R"({"prompt": "Hi", "completion": "42"})",
          R"({" Prompt": "Hi", "COMPLETION": 42, "messages": null})",
          R"({"prompt": [{"role": "user", "content": "Hi"}], "completion": [{"role": "assistant", "content": "42"}]})",
          R"({"question": "Hi", "answer": "42"})",
          R"({"instruction": "Hi", "input": "", "output": "42", "text": "Below is an instruction"})",
          R"({"conversations": [{"from": "human", "value": "Hi"}, {"from": "gpt", "value": "42"}], "tools": "[]"})",
          R"({"prompt": "Hi", "messages": [{"role": "user", "content": [{"type": "text", "text": "H"}, {"type": "text", "text": "i"}]},
                            {"role": "assistant", "content": "42", "tool_calls": null}]})",
      }) {
    EXPECT_EQ(shown(row), "user:Hi<|im_end|>assistant:«42<|im_end|>»") << row;
  }
}

TEST_F(Rows, AlpacaJoinsItsInputAndNamesUnusedColumns) {
  const char* row = R"({"instruction": "Add", "input": "1 2", "output": "3", "system": "Sums", "id": 7})";
  EXPECT_EQ(shown(row), "system:Sums<|im_end|>user:Add\n\n1 2<|im_end|>assistant:«3<|im_end|>»");
  EXPECT_EQ(read(row).form, "Alpaca (columns system, instruction, input, output; not used: id)");
}

TEST_F(Rows, AnswersInThePromptOrWithoutWeightAreOnlyContext) {
  const std::string expected = "user:a<|im_end|>assistant:b<|im_end|>user:c<|im_end|>assistant:«d<|im_end|>»";
  EXPECT_EQ(shown(R"({"prompt": [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"},
                                 {"role": "user", "content": "c"}], "completion": "d"})"),
            expected);
  EXPECT_EQ(
      shown(
          R"({"messages": [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b", "weight": 0},
                                   {"role": "user", "content": "c"}, {"role": "assistant", "content": "d"}]})"),
      expected);
}

TEST_F(Rows, EmptyMessagesAreKeptAndRemarkedOn) {
  const char* row = R"({"prompt": "", "completion": ""})";
  EXPECT_EQ(shown(row), "user:<|im_end|>assistant:«<|im_end|>»");
  EXPECT_THAT(read(row).remarks, ElementsAre(HasSubstr("user is empty"), HasSubstr("answer is empty")));
}

TEST_F(Rows, ToolCallsOfShareGptAndOpenAiAgree) {
  const std::string expected =
      R"([{"type": "function", "function": {"name": "add"}}]user:Sum<|im_end|>assistant:«call00001)"
      R"({"name": "add", "arguments": {"a": 1}}<|im_end|>»tool:{"sum": 1}call00001<|im_end|>)";
  EXPECT_EQ(shown(R"({"tools": [{"type": "function", "function": {"name": "add"}}], "messages": [
      {"role": "user", "content": "Sum"},
      {"role": "assistant", "tool_calls": [{"id": "call00001", "type": "function", "function": {"name": "add", "arguments": "{\"a\": 1}"}}]},
      {"role": "tool", "tool_call_id": "call00001", "content": {"sum": 1}}]})"),
            expected);
  EXPECT_EQ(shown(R"({"tools": "[{\"name\": \"add\"}]", "conversations": [
      {"from": "human", "value": "Sum"},
      {"from": "function_call", "value": "{\"name\": \"add\", \"arguments\": {\"a\": 1}}"},
      {"from": "observation", "value": "{\"sum\": 1}"}]})"),
            expected);
}

TEST_F(Rows, TextGetsOneBosAndOneEos) {
  use("llama3");
  const std::string whole = "<|begin_of_text|>Hello<|eot_id|>";
  for (const std::string& text : {std::string("Hello"), whole, whole.substr(0, 22), whole.substr(17)}) {
    const Example example = encode(dump_json({{"text", text}}));
    EXPECT_EQ(example.ids, tokenizer.encode(whole, false).ids) << text;
    EXPECT_EQ(example.labels, example.ids);
    EXPECT_EQ(example.text, whole);
  }
  EXPECT_EQ(count_targets(encode(R"({"text": " "})").labels), 0);
}

TEST_F(Rows, TrainingAndGenerationGiveAPromptTheSameIds) {
  source =
      "{{ bos_token }}{% for m in messages %}<|{{ m.role }}|>\n{{ m.content + eos_token }}{% endfor %}{{ "
      "'<|assistant|>\\n' if add_generation_prompt }}";
  for (const char* family : {"llama2", "llama3", "gemma", "phi3", "mistral"}) {
    use(family);
    const Example example = encode(R"({"prompt": "Hi", "completion": "42"})");
    const auto prompt_length = std::count(example.labels.begin(), example.labels.end(), kIgnoredLabel);
    EXPECT_EQ(encoder().encode_prompt("Hi").ids,
              std::vector(example.ids.begin(), example.ids.begin() + prompt_length))
        << family;
    EXPECT_EQ(std::count(example.ids.begin(), example.ids.end(), tokenizer.bos()), 1) << family;
    EXPECT_EQ(example.labels.back(), tokenizer.eos()) << family;
  }
}

TEST_F(Rows, NoTokenSpansTheEndOfThePrompt) {
  source =
      "{% for m in messages %}{{ m.role }}: {{ m.content + eos_token }}{% endfor %}{{ 'assistant: ' if "
      "add_generation_prompt }}";
  EXPECT_THAT(shown(R"({"prompt": "Hi", "completion": "the"})"), HasSubstr("assistant: «the<|im_end|>»"));
  use("phi3");
  source =
      "{% for m in messages %}<|{{ m.role }}|>\n{{ m.content }}<|end|>\n{% endfor %}{{ '<|assistant|>\\n' if "
      "add_generation_prompt }}";
  EXPECT_THAT(shown(R"({"prompt": "Hi", "completion": "\n a"})"), HasSubstr("<|assistant|>«a<|end|>»"));
}

TEST_F(Rows, IdsAreUsedAsGivenAndCut) {
  EXPECT_THAT(encode(R"({"input_ids": [5, 6, 7], "labels": null, "text": "x"})").labels,
              ElementsAre(5, 6, 7));
  options.max_length = 3;
  const Example example = encode(R"({"input_ids": [5, 6, 7, 0], "labels": [-100, 9, -100, 0]})");
  EXPECT_THAT(example.ids, ElementsAre(5, 6, 7));
  EXPECT_THAT(example.labels, ElementsAre(-100, 9, -100));
  EXPECT_EQ(example.full_length, 4);
}

TEST_F(Rows, IdsAreChecked) {
  EXPECT_THAT(refusal(R"({"input_ids": [1, 512]})"),
              StartsWith("here: column \"input_ids\", item 2: 512 is outside"));
  EXPECT_THAT(refusal(R"({"input_ids": [4294967297]})"), HasSubstr("is outside"));
  EXPECT_THAT(refusal(R"({"input_ids": [-100]})"), HasSubstr("is outside"));
  EXPECT_THAT(refusal(R"({"input_ids": [[1]]})"), HasSubstr("found a list"));
  EXPECT_THAT(refusal(R"({"input_ids": [1, 2], "labels": [1, -1]})"), HasSubstr("and is not -100"));
  EXPECT_THAT(refusal(R"({"input_ids": [1, 2], "labels": [1]})"), HasSubstr("1 label for 2 ids"));
  vocabulary_size = 3;
  EXPECT_THAT(refusal(R"({"text": "Hi"})"), HasSubstr("the model has only 3 tokens"));
}

TEST_F(Rows, TrainOnChoosesTheTargets) {
  options.train_on = TrainOn::kAll;
  EXPECT_EQ(shown(R"({"prompt": "a", "completion": "b"})"), "«user:a<|im_end|>assistant:b<|im_end|>»");
  options.train_on = TrainOn::kResponses;
  EXPECT_THAT(read(R"({"prompt": "a", "completion": "b"})").remarks, IsEmpty());
  EXPECT_THAT(refusal(R"({"text": "a"})"), HasSubstr("data.train_on=auto"));
}

TEST_F(Rows, ColumnKeysSettleUnknownAndAmbiguousForms) {
  const char* row =
      R"({"prompt": "a", "completion": "b", "messages": [{"role": "user", "content": "e"}, {"role": "assistant", "content": "c"}], "best": "d"})";
  EXPECT_THAT(
      refusal(row),
      AllOf(
          HasSubstr("prompt, completion, messages, best"),
          HasSubstr(
              "data.prompt_column=prompt data.completion_column=completion, or data.text_column=messages")));
  EXPECT_THAT(refusal(R"({"q": "a", "r": "b"})"),
              AllOf(HasSubstr("Its columns: q, r."), HasSubstr("data.prompt_column")));
  options.completion_column = "best";
  EXPECT_EQ(shown(row), "user:a<|im_end|>assistant:«d<|im_end|>»");
  options.prompt_column = "absent";
  EXPECT_THAT(refusal(row), HasSubstr("data.prompt_column is \"absent\", but the row has no such column"));
  options = {.text_column = "messages"};
  EXPECT_EQ(shown(row), "user:e<|im_end|>assistant:«c<|im_end|>»");
  options = {.text_column = "best"};
  EXPECT_EQ(shown(row), "«d<|im_end|>»");
}

TEST_F(Rows, MalformedOnesNameTheColumnAndTheCause) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {R"({"instruction": "a", "output": null})", "column \"output\": expected text, found null"},
      {R"({"instruction": "a"})", "It has \"instruction\" but no \"output\""},
      {R"({"prompt": "a", "completion": {"b": 1}})", "column \"completion\": expected text, found an object"},
      {R"({"text": 1.5})", "column \"text\": expected text, found the number 1.5"},
      {R"({"data": [{"text": "a"}]})", "If \"data\" holds the rows"},
      {R"({"messages": "a"})", "column \"messages\": expected a list of messages"},
      {R"({"messages": []})", "the list of messages is empty"},
      {R"({"messages": ["a"]})", "message 1: expected an object"},
      {R"({"messages": [{"content": "a"}]})", "the role is missing"},
      {R"({"messages": [{"role": "asistant", "content": "a"}]})", "the role is the text \"asistant\""},
      {R"({"messages": [{"role": "user"}]})", "it has no \"content\""},
      {R"({"messages": [{"role": "user", "content": [{"type": "image"}]}]})", "this model takes no images"},
      {R"({"messages": [{"role": "assistant", "tool_calls": [3]}]})", "a tool call has no name"},
      {R"({"messages": [{"role": "assistant", "content": "a", "weight": 0.5}]})",
       "\"weight\" is the number 0.5"},
      {R"({"conversations": [{"from": "function_call", "value": "add 1"}]})",
       "its tool call: not valid JSON"},
      {R"({"prompt": "a", "completion": "b", "tools": [1]})", "column \"tools\": expected a list of objects"},
      {R"({"system": "a", "messages": [{"role": "system", "content": "b"}]})", "another system message"},
  };
  for (const auto& [row, cause] : cases)
    EXPECT_THAT(refusal(row), AllOf(StartsWith("here: "), HasSubstr(cause)));
  source = "{{ raise_exception('No system role') if messages[0].role == 'system' }}" + source;
  EXPECT_THAT(refusal(R"({"system": "s", "prompt": "a", "completion": "b"})"),
              AllOf(StartsWith("here: the chat template refuses this row"), HasSubstr("No system role")));
}

TEST_F(Rows, TemplatesMakeColumnsOfOthers) {
  const char* row =
      R"({"Customer query": "Hi", "meta": {"level": 1.5}, "note": null, "Answer": "Yo", "id": 3})";
  const std::string expected = shown(R"({"prompt": "Hi 1.5", "completion": "Yo"})");
  options.prompt_template = "{{ customer_query }} {{ meta.level }}{{ note }}{{ absent | default('') }}";
  EXPECT_EQ(shown(row), expected);
  EXPECT_THAT(read(row).form, HasSubstr("columns data.prompt_template, Answer; not used: id)"));
  options.prompt_template = "{{ row['Customer query'] ~ ' 1.5' }}{{ '!' if absent is defined }}";
  options.completion_template = "{{ answer }}";
  EXPECT_EQ(shown(row), expected);
  EXPECT_EQ(encoder().encode_question(Json::parse(R"({"Customer query": "Hi"})"), "here").examples.at(0).text,
            "user:Hi 1.5<|im_end|>assistant:");
  options = {.text_template = "{{ Answer }}, {{ id }}"};
  EXPECT_EQ(encode(row).text, "Yo, 3<|im_end|>");
}

TEST_F(Rows, ATemplateNeverTakesAMissingColumnAsEmpty) {
  for (const char* use : {"{{ typo }}", "{{ typo | trim }}", "{{ a ~ typo }}", "{{ row['typo'] }}",
                          "{% for x in typo %}{% endfor %}"}) {
    options.text_template = use;
    EXPECT_THAT(refusal(R"({"a": "x", "b": "y"})"),
                AllOf(StartsWith("here: data.text_template, line 1: 'typo' is undefined"),
                      HasSubstr("columns: a, b")))
        << use;
  }
  options.text_template = "{a}";
  EXPECT_THAT(refusal("{}"), HasSubstr("uses no column"));
  options = {.prompt_column = "a", .prompt_template = "{{ a }}"};
  EXPECT_THAT(refusal("{}"), HasSubstr("Set only one"));
}

TEST_F(Rows, ATablesCellsMayHoldListsAsJson) {
  EXPECT_EQ(
      shown(
          R"({"conversations": "[{\"from\": \"human\", \"value\": \"Hi\"}, {\"from\": \"gpt\", \"value\": \"Yo\"}]"})"),
      shown(R"({"prompt": "Hi", "completion": "Yo"})"));
  EXPECT_THAT(encode(R"({"input_ids": "[5, 6]", "labels": "[-100, 6]"})").labels, ElementsAre(-100, 6));
  EXPECT_THAT(encode(R"({"Input IDs\u00a0": "[5, 6]"})").ids, ElementsAre(5, 6));
  EXPECT_THAT(refusal(R"({"messages": "[{'role': 'user'}]"})"), HasSubstr("Python's notation"));
  EXPECT_THAT(read(R"({"prompt": "[{'role': 'user'}]", "completion": "a"})").remarks,
              ElementsAre(HasSubstr("looks like a list of messages")));
}

TEST_F(Rows, MessagesToBeAnsweredHaveNothingToTrain) {
  EXPECT_EQ(shown(R"({"prompt": [{"role": "user", "content": "Hi"}]})"), "user:Hi<|im_end|>");
  EXPECT_THAT(refusal(R"({"prompt": "Hi"})"), HasSubstr("but no \"completion\""));
}

}  // namespace
}  // namespace burnish
