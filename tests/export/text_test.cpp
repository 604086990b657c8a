// Tokenizers and chat templates, for llama.cpp and Ollama.

#include "export/gguf_tokenizer.h"
#include "export/modelfile.h"
#include "export/ollama_template.h"
#include "support/gguf_reader.h"
#include "support/harmony.h"
#include "text/jinja/template.h"

namespace burnish {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;

// A fixture's tokenizer, perhaps edited, with a template.
struct ExportedText {
  ExportedText(const std::string& name, const std::string& source, const Json& edits = Json::object())
      : tokenizer(load(name, edits)), chat_template(source, "the template", tokenizer, {}) {}

  Tokenizer load(const std::string& name, const Json& edits) const {
    fs::copy(test::fixture("tokenizers/" + name), folder.path());
    Json file = read_json_object(folder.path() / "tokenizer.json");
    file.merge_patch(edits);
    folder.write("tokenizer.json", dump_json(file));
    return Tokenizer::load(folder.path());
  }

  Json metadata(int64_t rows = 520) {
    GgufFile file;
    describe_tokenizer(chat, rows, file.metadata, log.log);
    return test::GgufReader(file).metadata;
  }

  std::string go_template() { return ollama_template(chat, log.log).value_or("none"); }

  test::TemporaryFolder folder;
  test::RecordingLog log;
  Tokenizer tokenizer;
  ChatTemplate chat_template;
  ChatFormat chat{folder.path(), tokenizer, chat_template, chat_template.end_of_turn_tokens(tokenizer)};
};

std::string turns_between(const std::string& before, const std::string& after) {
  return "{% for m in messages %}" + before + "{{ m.content }}" + after + "{% endfor %}";
}

TEST(ExportedChannels, StopOnlyAtTheTurnsEndAndKeepTheirMarks) {
  const test::TemporaryFolder folder;
  const Tokenizer tokenizer = Tokenizer::load(test::write_harmony_tokenizer(folder));
  const ChatTemplate chat_template(test::harmony_template(), "the template", tokenizer, {});
  const ChatFormat chat{folder.path(), tokenizer, chat_template, chat_template.end_of_turn_tokens(tokenizer)};
  test::RecordingLog log;
  GgufFile file;
  describe_tokenizer(chat, tokenizer.size(), file.metadata, log.log);
  const Json metadata = test::GgufReader(file).metadata;
  EXPECT_EQ(metadata["tokenizer.ggml.pre"], "gpt-4o");
  EXPECT_EQ(metadata["tokenizer.ggml.eos_token_ids"], Json({505, 511}));
  EXPECT_EQ(metadata["tokenizer.ggml.token_type"][tokenizer.find("<|end|>").value_or(0)],
            4);  // it is printed

  // Ollama parses the channels only if the TEMPLATE has these two marks.
  EXPECT_THAT(ollama_modelfile({"a.gguf"}, chat, JsonFields(Json::object(), ""), log.log),
              AllOf(HasSubstr("<|start|>"), HasSubstr("<|end|>"), HasSubstr("{{- currentDate }}"),
                    HasSubstr(R"(stop "<|call|>")"), Not(HasSubstr(R"(stop "<|end|>")"))));
  EXPECT_THAT(log.warnings, IsEmpty());
}

TEST(GgufTokenizer, TakingWordsWholeMattersOnlyIfMergesMissOne) {
  ExportedText text("nemo", turns_between("", "{{ eos_token }}"), {{"model", {{"ignore_merges", false}}}});
  text.metadata();
  EXPECT_THAT(text.log.warnings, ElementsAre(HasSubstr("opposite setting")));
}

TEST(GgufTokenizer, AByteLevelOneIsNamedByHowItSplits) {
  const std::pair<const char*, const char*> names[] = {
      {"gpt2", "gpt-2"}, {"smollm2", "smollm"}, {"llama3", "llama-bpe"},
      {"qwen", "qwen2"}, {"nemo", "tekken"},    {"qwen35", "qwen35"},
      {"lfm2", "dbrx"},  {"olmo", "dbrx"},      {"phi4mini", "gpt-4o"}};
  for (const auto& [fixture, name] : names) {
    ExportedText text(fixture, turns_between("", "{{ eos_token }}"));
    EXPECT_EQ(text.metadata()["tokenizer.ggml.pre"], name);
    EXPECT_THAT(text.log.warnings, IsEmpty());
  }
  EXPECT_EQ(
      ExportedText("llama3", "", {{"model", {{"ignore_merges", false}}}}).metadata()["tokenizer.ggml.pre"],
      "dbrx");
  EXPECT_THAT(test::input_error([] {
                ExportedText("gpt2", "", {{"pre_tokenizer", {{"use_regex", false}}}}).metadata();
              }),
              HasSubstr("tokenizer.json: pre_tokenizer: this splits text in none of the ways"));
}

TEST(GgufTokenizer, TokensHaveTheirKindsAndScores) {
  ExportedText text("gemma", "{{ bos_token }}" + turns_between("<start_of_turn>", "<end_of_turn>\n"));
  const Json metadata = text.metadata();
  const auto of = [&](const char* list, const char* token) {
    return metadata[std::string("tokenizer.ggml.") + list][text.tokenizer.find(token).value_or(-1)];
  };
  EXPECT_THAT((std::array{of("token_type", "▁the"), of("token_type", "<unk>"), of("token_type", "<bos>"),
                          of("token_type", "<b>"), of("token_type", "<0x41>"), of("token_type", "▁▁")}),
              ElementsAre(1, 2, 3, 4, 6, 1));
  // Only the longest run of line feeds is found by its spelling, and none may join its neighbour.
  EXPECT_THAT((std::array{of("token_type", "\n"), of("token_type", "\n\n"), of("token_type", "\n\n\n"),
                          of("tokens", ".\n")}),
              ElementsAre(1, 1, 4, "[PAD351]"));
  EXPECT_GT(of("scores", "▁t"), of("scores", "▁the"));
  EXPECT_EQ(metadata["tokenizer.ggml.tokens"].size(), 520);
  EXPECT_EQ(metadata["tokenizer.ggml.tokens"][519], "[PAD519]");
  EXPECT_EQ(metadata["tokenizer.ggml.eos_token_id"], text.tokenizer.eos().value_or(-1));
  EXPECT_EQ(metadata["tokenizer.ggml.eot_token_id"], text.tokenizer.find("<end_of_turn>").value_or(-1));
  EXPECT_EQ(metadata["tokenizer.chat_template"], text.chat_template.source());
}

TEST(GgufTokenizer, Gemma4sHasMergesAndVisibleTags) {
  ExportedText text(
      "gemma4", "<bos>" + turns_between("<|turn>{{ '<|channel>' ~ m.thinking ~ '<channel|>' if m.thinking }}",
                                        "<turn|>"));
  const Json metadata = text.metadata();
  EXPECT_EQ(metadata["tokenizer.ggml.model"], "gemma4");
  EXPECT_THAT(metadata["tokenizer.ggml.merges"], testing::Contains("▁ t"));
  const auto kind = [&](const char* token) {
    return metadata["tokenizer.ggml.token_type"][text.tokenizer.find(token).value_or(-1)];
  };
  EXPECT_THAT((std::array{kind("<|turn>"), kind("<|channel>"), kind("<channel|>")}), ElementsAre(3, 4, 4));
  EXPECT_EQ(metadata["tokenizer.ggml.add_bos_token"], false);  // or Ollama would have two
  EXPECT_THAT(text.log.warnings, IsEmpty());

  ExportedText without_bos("gemma4", turns_between("<|turn>", "<turn|>"));
  without_bos.metadata();
  EXPECT_THAT(without_bos.log.warnings, ElementsAre(HasSubstr("llama.cpp puts a BOS")));
}

TEST(GgufTokenizer, ConversationsDecideTheBosAndTheLeadingSpace) {
  const auto flags = [](const char* name, const std::string& source) {
    const Json metadata = ExportedText(name, source).metadata();
    return std::pair<bool, bool>(metadata["tokenizer.ggml.add_bos_token"],
                                 metadata["tokenizer.ggml.add_space_prefix"]);
  };
  EXPECT_EQ(flags("llama2", "<s>" + turns_between("", "</s>")), std::pair(true, true));
  EXPECT_EQ(flags("llama2", turns_between("", "</s>")), std::pair(false, true));
  EXPECT_EQ(flags("mistral", "<s>" + turns_between("[INST] ", "</s>")), std::pair(true, false));

  ExportedText mixed("mistral", turns_between("", "</s>"));
  mixed.metadata();
  EXPECT_THAT(mixed.log.warnings, ElementsAre(HasSubstr("before 1 of the 3 runs")));
}

TEST(GgufTokenizer, OnlyUnusedAddedTokensMayLackARow) {
  ExportedText text("qwen", turns_between("<|im_start|>", "<|im_end|>"));
  const int64_t rows = text.tokenizer.size() - 1;
  EXPECT_EQ(text.metadata(rows)["tokenizer.ggml.tokens"].size(), rows);
  EXPECT_THAT(text.log.notes, ElementsAre(HasSubstr("</think>")));
  EXPECT_THAT(test::input_error([&] { text.metadata(70); }), HasSubstr("the model's vocab_size is 70"));
}

TEST(GgufTokenizer, TheNameMentionsPhi3JustWhereTokensSwallowSpaces) {
  const ExportedText phi("phi3", turns_between("<|user|>\n", "<|end|>\n"));
  EXPECT_EQ(gguf_model_name("mine", phi.chat, {}), "mine (phi3 tokens)");
  EXPECT_EQ(gguf_model_name("Phi-3.5", phi.chat, {}), "Phi-3.5");
  const ExportedText other("llama2", turns_between("", "</s>"));
  EXPECT_EQ(gguf_model_name("Dolphi3-Phi-3", other.chat, {}), "Dolphi 3-Phi -3");
}

TEST(GgufTemplate, KeepsThePromptOfTrainingUnderLlamaCppsVariables) {
  const auto served = [](const std::string& ending, const Json& variables) {
    ExportedText text("qwen", turns_between("", "<|im_end|>") + ending);
    Json given = {{"messages", Json::array()}, {"enable_thinking", true}};
    given.update(variables);
    return jinja::Template(text.metadata()["tokenizer.chat_template"].get<std::string>(), "served")
        .render(given, 0)
        .text;
  };
  const std::string off_by_default = "{{ 'think' if enable_thinking else 'answer' }}";
  EXPECT_EQ(served(off_by_default, Json::object()), "answer");
  EXPECT_EQ(served(off_by_default, {{"force_thinking", true}}), "think");
  const std::string on_by_default = "{{ 'answer' if enable_thinking is false else 'think' }}";
  EXPECT_EQ(served(on_by_default, Json::object()), "think");
  EXPECT_EQ(served(on_by_default, {{"enable_thinking", false}}), "answer");
  EXPECT_EQ(served("{{ 'no tools' if tools is none else 'tools' }}", Json::object()), "no tools");
}

TEST(OllamaTemplate, EveryPublishedTemplateIsCarriedExactly) {
  for (const char* folder : {"templates", "next/templates"}) {
    SAMPLE_OR_SKIP(templates, folder);
    for (const fs::path& file : fs::directory_iterator(templates)) {
      SCOPED_TRACE(file);
      ExportedText text("mistral", read_file(file));
      EXPECT_THAT(text.go_template(), HasSubstr("{{- .Content }}"));
      EXPECT_THAT(text.log.warnings, IsEmpty());
    }
  }
}

TEST(OllamaTemplate, TextIsQuotedAndTheBosIsLeftToOllama) {
  ExportedText text("llama2", "<s>" + turns_between(R"({{ '{{ """\\é' }}{{ m.role }})", "</s>\n"));
  EXPECT_THAT(text.go_template(), AllOf(HasSubstr(R"({{- "{{ \"\"\"\\\u00e9user" }})"), Not(HasSubstr("<s>")),
                                        Not(HasSubstr(R"(""")"))));
}

TEST(OllamaTemplate, ARefusedSystemMessageLeadsTheFirstQuestion) {
  ExportedText text("llama2", "{% if messages[0].role == 'system' %}{{ raise_exception('no') }}{% endif %}" +
                                  turns_between("Q:", "</s>"));
  EXPECT_THAT(text.go_template(), HasSubstr(R"({{- "Q:" }}{{- $.System }}{{- "\n\n" }})"));
}

TEST(OllamaTemplate, WhatItCannotFollowIsWarnedOf) {
  for (const std::string& source :
       {turns_between("Round {{ loop.index }}:", "</s>"),
        std::string("{% for m in messages %}{{ m.content | upper }}</s>{% endfor %}")}) {
    ExportedText text("llama2", source);
    text.go_template();
    EXPECT_THAT(text.log.warnings, ElementsAre(HasSubstr("does more than Ollama's can")));
  }
}

TEST(Modelfile, HasGemma4sSystemMessageOutsideTheTemplate) {
  const std::string turns = turns_between("<|turn>", "<turn|>");
  ExportedText text("gemma4", "{{ '<|turn>Be brief.<turn|>' if messages[0].role != 'system' }}" + turns);
  EXPECT_THAT(ollama_modelfile({"a.gguf"}, text.chat, {Json::object(), ""}, text.log.log),
              HasSubstr("\nSYSTEM \"\"\"Be brief.\"\"\"\n"));
  EXPECT_THAT(text.log.notes, ElementsAre(HasSubstr("--think=false")));
  EXPECT_THAT(ollama_modelfile({"a.gguf"}, ExportedText("gemma4", turns).chat, {Json::object(), ""}, {}),
              Not(HasSubstr("SYSTEM")));
}

TEST(Modelfile, CarriesTheStopTokensAndTheModelsSampling) {
  const ExportedText text("gemma", turns_between("<start_of_turn>", "<end_of_turn>\n"));
  const auto modelfile = [&](const Json& generation) {
    return ollama_modelfile({"a.gguf"}, text.chat, {generation, ""}, {});
  };
  EXPECT_THAT(modelfile(Json::object()),
              AllOf(testing::StartsWith("FROM ./a.gguf\n\nTEMPLATE \"\"\"{{"),
                    testing::EndsWith("PARAMETER stop \"<eos>\"\nPARAMETER stop \"<end_of_turn>\"\n"
                                      "PARAMETER temperature 0\nPARAMETER repeat_penalty 1\n")));
  EXPECT_THAT(modelfile({{"do_sample", true}, {"top_k", 64}, {"top_p", 0.95}}),
              HasSubstr("PARAMETER temperature 1\nPARAMETER top_k 64\nPARAMETER top_p 0.95\n"));
}

}  // namespace
}  // namespace burnish
