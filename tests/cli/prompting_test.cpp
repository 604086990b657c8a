// A model is asked as it was trained, and what is exported says how.
#include "cli/program_fixture.h"
#include "support/gguf_reader.h"

namespace burnish::program {
namespace {

class Prompting : public Program {
 protected:
  void SetUp() override {
    Program::SetUp();
    folder.write("labelled.csv", "text,label\nlost my card,card\nwhere is it,find\n");
    folder.write("new.csv", "text\nlost my card\n");
  }

  static void train(const Words& more) {
    const Outcome outcome = run(Words{"sft", "model=model", "output_dir=run", "threads=1"} + more);
    ASSERT_EQ(outcome.status, 0) << outcome.err;
  }

  static test::GgufReader gguf() {
    EXPECT_EQ(run({"export", "run=run", "format=gguf", "output=tuned.gguf"}).status, 0);
    return test::GgufReader("tuned.gguf");
  }

  static Json answer(const Words& more) {
    const Outcome outcome = run(Words{"generate", "generation.max_generation_steps=12", "--json"} + more);
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    return json_lines(outcome.out).at(0);
  }
};

TEST_F(Prompting, NewRowsAreReadByTheTrainedColumnUnlessTheyAreMessages) {
  train({"data=labelled.csv", "data.prompt_column=text", "data.completion_column=label"});
  folder.write("chat.jsonl", R"({"messages": [{"role": "user", "content": "lost my card"}]})");
  const Json asked = answer({"run=run", "prompt=lost my card"});
  for (const char* data : {"data=new.csv", "data=chat.jsonl"})
    EXPECT_EQ(answer({"run=run", data})["completion_ids"], asked["completion_ids"]) << data;
}

TEST_F(Prompting, AnAdapterOfTheFirstFormatIsAskedAsItsConfigSays) {
  train({"data=labelled.csv", "data.prompt_template=Intent of: {{ text }}", "data.completion_column=label"});
  Json notes = read_json_object("run/adapter/burnish.json");
  notes.erase("prompting");
  write_file("run/adapter/burnish.json", dump_json(notes));
  folder.write("chat.jsonl", R"({"messages": [{"role": "user", "content": "Intent of: it"}]})");
  EXPECT_EQ(answer({"adapter=run/adapter", "prompt=it"})["completion_ids"],
            answer({"adapter=run/adapter", "data=chat.jsonl"})["completion_ids"]);
}

TEST_F(Prompting, APromptTemplateOutlastsAMixtureAndFurtherTraining) {
  train(
      {"data=[{dataset: labelled.csv, prompt_template: 'Intent of: {{ text }}', completion_column: label}, "
       "rows.jsonl]"});
  ASSERT_EQ(run({"grpo", "adapter=run/adapter", "data=labelled.csv", "grpo.rewards=[exact_match]",
                 "output_dir=more", "training.num_batches=1", "generation.max_generation_steps=2"})
                .status,
            0);
  EXPECT_THAT(read_file("more/completions.jsonl"), HasSubstr("Intent of: "));
  EXPECT_THAT(read_file("more/adapter/burnish.json"), HasSubstr("Intent of: {{ text }}"));
}

TEST_F(Prompting, TheSystemMessageOfGrpoIsInTheExports) {
  const Outcome outcome =
      run({"grpo", "model=model", "data=rows.jsonl", "output_dir=run", "system=Answer in tags",
           "grpo.rewards=[exact_match]", "training.num_batches=1", "generation.max_generation_steps=2"});
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_THAT(gguf().metadata["tokenizer.chat_template"].get<std::string>(), HasSubstr("Answer in tags"));
  EXPECT_THAT(read_file("Modelfile"), HasSubstr("Answer in tags"));
}

TEST_F(Prompting, ABaseModelTrainedOnTextGetsNoTemplate) {
  edit_json("model/tokenizer_config.json", {{"chat_template", nullptr}});
  train({"data=new.csv"});
  EXPECT_FALSE(gguf().metadata.contains("tokenizer.chat_template"));
  EXPECT_THAT(read_file("Modelfile"), AllOf(HasSubstr("{{ .Prompt }}"), Not(HasSubstr("### User"))));
  EXPECT_EQ(read_json_object("run/adapter/tokenizer_config.json")["tokenizer_class"],
            "PreTrainedTokenizerFast");
}

TEST_F(Prompting, TheModelsSamplingIsInTheGgufAndTheModelfile) {
  folder.write("model/generation_config.json", R"({"do_sample": true, "temperature": 0.5, "top_k": 7})");
  train({"data=rows.jsonl"});
  const Json metadata = gguf().metadata;
  EXPECT_EQ(metadata["general.sampling.temp"], 0.5);
  EXPECT_EQ(metadata["general.sampling.top_k"], 7);
  EXPECT_THAT(read_file("Modelfile"), HasSubstr("PARAMETER temperature 0.5"));
}

TEST_F(Prompting, TheEosOfTheGenerationConfigReplacesThatOfTheModelsConfig) {
  edit_json("model/config.json", {{"eos_token_id", 7}});
  folder.write("model/generation_config.json", R"({"eos_token_id": 2})");
  train({"data=rows.jsonl"});
  ASSERT_EQ(run({"export", "run=run", "output=tuned"}).status, 0);
  EXPECT_THAT(dump_json(read_json_object("tuned/generation_config.json")["eos_token_id"]),
              Not(HasSubstr("7")));
}

TEST_F(Program, ASamplesPromptIsItsQuestionEvenAfterASystemMessage) {
  const Outcome outcome =
      sft({"model.chat_template=chatml", "system=You are Pip.", "training.num_batches=1", "--json"});
  EXPECT_THAT(outcome.json()["samples"][0]["prompt"].get<std::string>(), testing::MatchesRegex("Say [0-9]+"));
}

}  // namespace
}  // namespace burnish::program
