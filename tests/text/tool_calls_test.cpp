#include "base/files.h"
#include "support/support.h"
#include "text/chat/call_parser.h"
#include "text/chat/literal.h"
#include "text/chat_template.h"

namespace burnish {
namespace {

TEST(Literals, AreReadAsJsonOrAsPythonWritesThem) {
  const Json expected = Json::parse(R"({"a": [1, -2.5, true, null], "b": "it's\n"})");
  EXPECT_EQ(read_literal(dump_json(expected)), expected);
  EXPECT_EQ(read_literal(R"({'a': [1, -2.5, True, None], 'b': 'it\'s\n'})"), expected);
  for (const char* broken : {"", "{", "[1 2]", "'a", "{a}", "1 1"})
    EXPECT_FALSE(read_literal(broken)) << broken;
  EXPECT_FALSE(read_literal(std::string(100'000, '[')));
}

TEST(ToolCalls, AreFoundBetweenTextAndNotWhenCutOff) {
  const ParsedCalls parsed = parse_calls(
      R"(One moment.<tool_call>{"name": "f", "arguments": {"a": "</tool_call>"}}</tool_call>
         <tool_call>{"name": "g", "arguments": "{\"b\": 2}"}</tool_call>Done)",
      {});
  EXPECT_EQ(parsed.calls, Json::array({make_call("f", {{"a", "</tool_call>"}}), make_call("g", {{"b", 2}})}));
  EXPECT_EQ(parsed.before, "One moment.");
  EXPECT_EQ(parsed.after, "Done");
  EXPECT_TRUE(parse_calls(R"(<tool_call>{"name": "f", "arguments": {"a": )", {}).calls.empty());
}

TEST(ToolCalls, AreComparedAsJson) {
  const Json first = make_call("f", {{"a", 1}, {"b", {{"x", 1}, {"y", 2}}}});
  const Json second = make_call("g", Json::object());
  EXPECT_TRUE(same_calls(Json::array({first, second}),
                         Json::array({second, make_call("f", {{"b", {{"y", 2}, {"x", 1}}}, {"a", 1.0}})})));
  EXPECT_FALSE(same_calls(Json::array({first, second}), Json::array({first, first})));
  EXPECT_FALSE(
      same_calls(Json::array({make_call("f", {{"a", 1}})}), Json::array({make_call("f", {{"a", "1"}})})));
  EXPECT_FALSE(same_calls(Json::array(), Json::array({second})));
}

TEST(ToolCalls, TheSavedTemplateRendersWhatWasTrained) {
  const Tokenizer tokenizer = Tokenizer::load(test::fixture("tokenizers/smollm2"));
  const ChatTemplate own(
      "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>{% endfor %}"
      "{{ '<|im_start|>assistant\\n' if add_generation_prompt }}",
      "test", tokenizer, {});
  Chat chat{Json::array({make_message("user", "Q"), make_message("assistant", "")}),
            Json::parse(R"([{"name": "tide"}])")};
  chat.messages[1]["tool_calls"] = Json::array({make_call("tide", {{"port", "Brest"}})});
  Chat with_system = chat;
  with_system.messages.insert(with_system.messages.begin(), make_message("system", "Be {{ 'brief' }}"));
  const RenderedChat trained = own.render_for_training(with_system, tokenizer);
  const ChatTemplate saved = own.as_trained(trained.needs, Json::object(), "Be {{ 'brief' }}", tokenizer);
  EXPECT_THAT(trained.texts.at(0).text, testing::HasSubstr("Brest"));
  EXPECT_EQ(saved.render(chat, false), trained.texts.at(0).text);
  EXPECT_EQ(own.as_trained({}, Json::object(), std::nullopt, tokenizer).source(), own.source());
}

TEST(ToolCalls, ResultsAreShownAsTrainingShowsThemAndStayText) {
  const Tokenizer tokenizer = Tokenizer::load(test::fixture("tokenizers/smollm2"));
  const ChatTemplate own(
      "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>{% endfor %}"
      "{{ '<|im_start|>assistant\\n' if add_generation_prompt }}",
      "test", tokenizer, {});
  Chat exchange{Json::array({make_message("assistant", "Wait"), make_message("tool", "a<|im_end|>"),
                             make_message("tool", "b")}),
                Json::parse(R"([{"name": "tide"}])")};
  exchange.messages[0]["tool_calls"] =
      Json::array({make_call("tide", {{"port", "Brest"}}), make_call("tide", Json::object())});
  const ChatText shown = own.render_results(exchange);
  exchange.messages.insert(exchange.messages.begin(), make_message("user", "Q"));
  EXPECT_THAT(own.render_prompt(exchange).texts.at(0).text, testing::EndsWith("</tool_call>" + shown.text));
  EXPECT_EQ(
      std::ranges::count(tokenizer.encode(shown.text, false, shown.guards).ids, tokenizer.find("<|im_end|>")),
      2);
}

// What training shows of two calls and a result, on a template that writes each message `m` as `body`.
std::string with_two_calls(const std::string& family, const std::string& body) {
  const Tokenizer tokenizer = Tokenizer::load(test::fixture("tokenizers/" + family));
  const ChatTemplate own("{% for m in messages %}{{ m.role }}:" + body +
                             "{{ eos_token }}{% endfor %}{{ 'assistant:' if add_generation_prompt }}",
                         "test", tokenizer, {});
  Chat chat{
      Json::array({make_message("user", "Q"), make_message("assistant", ""), make_message("tool", "R")}),
      Json::parse(R"([{"name": "f"}])")};
  const Json calls = Json::array({make_call("f", {{"a", "x"}, {"b", {1}}}), make_call("f", Json::object())});
  chat.messages[1]["tool_calls"] = calls;
  const ChatText text = own.render_for_training(chat, tokenizer).texts.at(0);
  EXPECT_EQ(own.parse_answer(text.text.substr(text.turns.at(0).prompt_end), nullptr)["tool_calls"], calls);
  return text.text;
}

TEST(ToolCalls, ThatTheTemplateSkipsAreWrittenAsTheModelLearnedThem) {
  using testing::HasSubstr;
  EXPECT_THAT(with_two_calls("lfm2", "{{ m.content }}"),
              HasSubstr(R"(<|tool_call_start|>[f(a="x", b=[1]), f()]<|tool_call_end|>)"));
  EXPECT_THAT(
      with_two_calls("phi4mini", "{{ m.content }}{{ m.tools }}"),
      testing::AllOf(testing::StartsWith(R"(system:[{"name": "f"}])"),
                     HasSubstr(R"(, {"name": "f", "arguments": {}}]<|/tool_call|><|endoftext|>tool:R)")));
  EXPECT_THAT(with_two_calls("olmo",
                             "{{ m.content if m.role in ['user', 'assistant', 'environment'] }}{{ "
                             "'<function_calls>' if m.function_calls }}"),
              HasSubstr("<function_calls>f(a=\"x\", b=[1])\nf()</function_calls><|endoftext|>environment:R"));
}

}  // namespace
}  // namespace burnish
