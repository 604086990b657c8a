// The command as a user meets it, on a tiny model.

#include "cli/program_fixture.h"
#include "formats/safetensors.h"

namespace burnish::program {
namespace {

TEST_F(Program, HelpShowsTheKeysThatACommandReadsAndOthersAreAccepted) {
  const std::vector<std::array<std::string, 3>> cases = {
      {"generate", "prompt=", "model.lora_rank=4"}, {"chat", "system=", "model.mesh_shape=null"},
      {"export", "format=", "precision=auto"},      {"evaluate", "data.max_length=", "data.packing=true"},
      {"grpo", "grpo.beta=", "data.max_length=9"},  {"inspect", "data.train_on=", "optimizer.beta1=0.5"}};
  for (const auto& [command, read, idle] : cases) {
    EXPECT_THAT(run({command, "--help"}).out,
                AllOf(HasSubstr("\n  " + read), Not(HasSubstr("\n  " + idle.substr(0, idle.find('=') + 1)))));
    EXPECT_EQ(run({command, idle, "--cfg", "job"}).status, 0) << command;
  }
}

TEST_F(Program, TrainsAndThenAnswersAsItWasTaught) {
  const Outcome trained =
      sft({"training.num_epochs=15", "optimizer.learning_rate=2e-2", "model.quantization=nf4", "--json"});
  ASSERT_EQ(trained.status, 0) << trained.err;
  const Json result = trained.json();
  EXPECT_EQ(result["before"]["exact_match"], 0);
  EXPECT_EQ(result["after"]["exact_match"], 100);
  EXPECT_NE(result["samples"][0]["before"], "no");
  EXPECT_EQ(result["samples"][0]["after"], "no");

  const Outcome answered = run({"generate", "prompt=Say 3"});
  EXPECT_EQ(answered.out, "no\n");
  EXPECT_THAT(answered.err, AllOf(HasSubstr(result["output_dir"].get<std::string>()), HasSubstr("NF4")));
  const Json endless = run({"generate", "prompt=Say, [3]", "generation.eos_tokens=[]",
                            "generation.max_generation_steps=9", "--json"})
                           .json();
  EXPECT_EQ(endless["prompt"], "Say, [3]");
  EXPECT_EQ(endless["completion_ids"].size(), 9);
  EXPECT_EQ(endless["finish_reason"], "length");
  EXPECT_NE(run({"generate", "prompt=Say 3", "model=model", "generation.max_generation_steps=4"}).out,
            "no\n");
}

TEST_F(Program, MetricsHaveEachStepAndTheShortLastOne) {
  ASSERT_EQ(sft({"output_dir=run", "scheduler=linear", "optimizer.warmup_steps=1",
                 "training.eval_interval_steps=2"})
                .status,
            0);
  const std::vector<Json> lines = metrics("run");
  ASSERT_EQ(lines.size(), 3);
  for (size_t i = 0; i < 3; ++i) {
    EXPECT_EQ(lines[i]["step"], i + 1);
    EXPECT_DOUBLE_EQ(lines[i]["learning_rate"], (std::array{0.0, 2e-4, 1e-4}[i]));
    EXPECT_EQ(lines[i].contains("eval_loss"), i > 0);
    for (const char* key : {"loss", "grad_norm", "tokens", "seconds", "memory_bytes"})
      EXPECT_GT(lines[i].at(key), 0) << key;
  }
  EXPECT_EQ(lines[2]["trained_tokens"].get<int>() * 8, lines[0]["trained_tokens"].get<int>() * 5);
}

TEST_F(Program, ARunsConfigRepeatsItToTheBit) {
  ASSERT_EQ(sft({"output_dir=first", "model.lora_dropout=0.1", "seed=7", "model.lora_rank=2"}).status, 0);
  const Outcome again = run({"sft", "--config-dir", "first", "output_dir=second", "threads=3"});
  ASSERT_EQ(again.status, 0) << again.err;
  EXPECT_THAT(again.err, Not(HasSubstr("has no effect")));
  EXPECT_EQ(read_file("second/adapter/adapter_model.safetensors"),
            read_file("first/adapter/adapter_model.safetensors"));
}

TEST_F(Program, AnAdapterBringsItsBaseAndItsOwnSettings) {
  const Json first =
      sft({"output_dir=first", "model.lora_rank=2", "model.lora_targets=[layers.1.mlp.up_proj]", "--json"})
          .json();
  const Outcome second = run({"sft", "adapter=first/adapter", "data=rows.jsonl", "model.lora_rank=8",
                              "output_dir=second", "--json"});
  EXPECT_THAT(second.err, HasSubstr("model.lora_rank is not used"));
  EXPECT_EQ(second.json()["before"], first["after"]);
  EXPECT_EQ(read_json_object("second/adapter/adapter_config.json"),
            read_json_object("first/adapter/adapter_config.json"));
}

TEST_F(Program, ARunIsNeverOverwritten) {
  ASSERT_EQ(sft({"output_dir=run"}).status, 0);
  const std::string before = read_file("run/metrics.jsonl");
  EXPECT_THAT(refusal(sft({"output_dir=run"})), HasSubstr("already holds a run"));
  EXPECT_EQ(read_file("run/metrics.jsonl"), before);
  EXPECT_THAT(refusal(sft({"output_dir=rows.jsonl/run"})), HasSubstr("is a file"));
  EXPECT_NE(sft({"--json"}).json()["output_dir"], sft({"--json"}).json()["output_dir"]);
}

TEST_F(Program, ASignalSavesWhatWasLearned) {
  const Outcome stopped = sft({"output_dir=run"}, signal_after("run", 1));
  EXPECT_EQ(stopped.status, 143);
  EXPECT_EQ(metrics("run").size(), 1);
  EXPECT_EQ(run({"generate", "run=run", "prompt=Hi", "generation.max_generation_steps=1"}).status, 0);
}

TEST_F(Program, ADryRunNeedsOnlyAConfigAndWritesNothing) {
  folder.write("big/config.json", R"({"model_type": "mistral", "vocab_size": 32768})");
  const auto plan = [](const std::string& limit, const std::string& quantization) {
    return run({"sft", "model=big", "--dry-run", "--json", "data.max_length=1024", "memory_limit=" + limit,
                "model.quantization=" + quantization});
  };
  const Json roomy = plan("1TiB", "none").json();
  EXPECT_EQ(roomy["parameters"], 7248023552);
  EXPECT_EQ(roomy["trainable_parameters"], 41943040);
  EXPECT_EQ(roomy["recompute"], false);
  EXPECT_THAT(refusal(run({"sft", "model=big", "--dry-run", "data=big/config.json"})), HasSubstr("row 1"));
  EXPECT_EQ(plan("7GiB", "nf4").json()["recompute"], true);

  const Outcome refused = plan("7GiB", "none");
  EXPECT_EQ(refused.status, 3);
  EXPECT_THAT(refused.err,
              AllOf(HasSubstr("memory_limit is 7.00 GiB"), HasSubstr("It fits with model.quantization=nf4")));
  EXPECT_FALSE(fs::exists("outputs"));
}

TEST_F(Program, InspectNeedsOnlyTheTokenizer) {
  fs::remove("model/config.json");
  fs::remove("model/model.safetensors");
  EXPECT_THAT(run({"inspect", "model=model", "data=rows.jsonl"}).out,
              AllOf(HasSubstr("⟦no<|im_end|>⟧"), HasSubstr("22 rows")));
  const Outcome cut = run({"inspect", "model=model", "data=rows.jsonl", "data.max_length=3", "--json"});
  EXPECT_EQ(cut.status, 0);
  EXPECT_THAT(cut.err, HasSubstr("warning"));
  ASSERT_EQ(json_lines(cut.out).size(), 22);
  EXPECT_EQ(json_lines(cut.out)[0]["labels"], Json({-100, -100, -100}));
}

TEST_F(Program, InspectCountsWhatIsAmiss) {
  folder.write("set/train.csv",
               "Ask;Say\nA;\x1b[2J\nB;b\nA;\x1b[2J\nC;\nD;a long answer that will not fit\nE\n");
  folder.write("set/test.tsv", "Ask\tSay\nB\tb\n");
  const Outcome outcome = run({"inspect", "model=model", "data=set", "data.split=train[:100%]",
                               "data.eval_split=test", "data.max_length=30", "data.prompt_template={{ ask }}",
                               "data.completion_column=say", "data.skip_bad_rows=true"});
  EXPECT_THAT(
      outcome.out,
      AllOf(HasSubstr("Cut               1 row (row 5)"), HasSubstr("Empty             1 row (row 4)"),
            HasSubstr("Duplicated        1 row (row 3)"), HasSubstr("Also held out     1 row (row 2)"),
            HasSubstr("Skipped as bad    1 row"), HasSubstr("█"), Not(HasSubstr("\x1b"))))
      << outcome.err;
}

TEST_F(Program, APresetLeavesNothingBehindForAnotherDataSet) {
  for (const char* preset : {"data=gsm8k", "data=alpaca"}) {
    const Outcome outcome = run({"inspect", "model=model", preset, "data.dataset=rows.jsonl"});
    EXPECT_THAT(outcome.out, HasSubstr("22 rows"));
    EXPECT_THAT(outcome.err, Not(HasSubstr("warning")));
  }
}

TEST_F(Program, PackingChangesTheStepsAndNotTheLoss) {
  ASSERT_EQ(sft({"output_dir=apart", "training.micro_batch_size=21"}).status, 0);
  ASSERT_EQ(sft({"output_dir=packed", "training.micro_batch_size=1", "data.packing=true"}).status, 0);
  ASSERT_EQ(metrics("packed").size(), 1);
  for (const char* key : {"loss", "grad_norm", "tokens"})
    EXPECT_EQ(metrics("packed")[0][key], metrics("apart")[0][key]) << key;
}

TEST_F(Program, ADryRunLeavesTheTokenCacheAlone) {
  std::string rows;
  for (int i = 0; i < 300; ++i)
    rows += dump_json({{"text", std::to_string(i)}, {"notes", std::string(1000, 'x')}}) + "\n";
  folder.write("rows.jsonl", rows);
  const Words words = {"data.cache_dir=cache", "training.num_batches=1", "training.sample_answers=0"};
  EXPECT_EQ(sft({words[0], "--dry-run"}).status, 0);
  EXPECT_FALSE(fs::exists("cache"));
  const Outcome first = sft(words);
  const Outcome second = sft(words);
  EXPECT_THAT(first.err, Not(HasSubstr("cached tokens")));
  EXPECT_THAT(second.err, AllOf(HasSubstr("cached tokens"), HasSubstr("as plain text")));
}

TEST_F(Program, WrongKeysAndValuesAreNamed) {
  const std::pair<const char*, const char*> cases[] = {{"learning_rate=1e-5", "optimizer.learning_rate"},
                                                       {"model.lora_rank=0", "model.lora_rank"},
                                                       {"model.lora_dropout=1", "model.lora_dropout"},
                                                       {"model.lora_targets=[q_prj]", "q_proj"},
                                                       {"model.quantization=int8", "nf4"},
                                                       {"scheduler=cosine", "warmup_cosine"},
                                                       {"training.num_epochs=many", "training.num_epochs"},
                                                       {"memory_limit=lots", "memory_limit"},
                                                       {"adapter=nowhere", "no such folder"},
                                                       {"--dryrun", "--dry-run"}};
  for (const auto& [word, expected] : cases) EXPECT_THAT(refusal(sft({word})), HasSubstr(expected));
  EXPECT_THAT(refusal(run({"sftt"})), HasSubstr("Did you mean sft?"));
  EXPECT_THAT(refusal(run({"generate", "prompt=Hi"})), HasSubstr("no run below outputs/"));
  EXPECT_EQ(sft({"device=cuda"}).status, 3);
}

TEST_F(Program, AMalformedRowIsNamed) {
  append_file("rows.jsonl", "{\"prompt\": \"a\", \"completion\": }\n");
  EXPECT_THAT(refusal(sft({})), HasSubstr("rows.jsonl, row 23"));
}

TEST_F(Program, FaultyWeightsAreNamed) {
  edit_json("model/config.json", {{"intermediate_size", 48}});
  EXPECT_THAT(refusal(sft({})), AllOf(HasSubstr("model.layers.0.mlp.gate_proj.weight"), HasSubstr("[44, 32]"),
                                      HasSubstr("[48, 32]")));
  edit_json("model/config.json", {{"intermediate_size", 44}, {"tie_word_embeddings", false}});
  EXPECT_THAT(refusal(sft({})), AllOf(HasSubstr("lm_head.weight is missing"), HasSubstr("[512, 32]")));
  edit_json("model/config.json", {{"tie_word_embeddings", true}, {"num_hidden_layers", 1}});
  EXPECT_THAT(sft({"--dry-run"}).err, HasSubstr("no place for 9 tensors"));

  fs::resize_file("model/model.safetensors", 20000);
  EXPECT_THAT(refusal(sft({})), HasSubstr("model.safetensors is cut off"));
  fs::rename("model/model.safetensors", "model/pytorch_model.bin");
  EXPECT_THAT(refusal(sft({})), HasSubstr("save_pretrained"));
}

TEST_F(Program, AnAdapterOfAnotherKindOrBaseIsRefused) {
  EXPECT_THAT(refusal(sft({"adapter=" + test::fixture("models/qwen3/start").string()})),
              HasSubstr("made for qwen3"));
  edit_json("model/start/adapter_config.json", {{"lora_bias", true}});
  EXPECT_THAT(refusal(sft({"adapter=model/start"})), HasSubstr("lora_bias"));
  edit_json("model/start/adapter_config.json", {{"lora_bias", false}, {"init_lora_weights", "OLoRA"}});
  EXPECT_THAT(refusal(sft({"adapter=model/start"})), HasSubstr("may change the base model"));
}

TEST_F(Program, AMicaAdapterIsMergedButNotTrainedFurther) {
  edit_json("model/start/adapter_config.json", {{"init_lora_weights", "mica"}});
  EXPECT_THAT(refusal(sft({"adapter=model/start"})), AllOf(HasSubstr("MiCA"), HasSubstr("burnish export")));
  const Outcome merged = run({"export", "model=model", "adapter=model/start", "output=merged"});
  EXPECT_EQ(merged.status, 0) << merged.err;
}

TEST_F(Program, WithoutATokenizerOnlyIdsAreRead) {
  fs::remove("model/tokenizer.json");
  EXPECT_THAT(refusal(sft({})), HasSubstr("model.tokenizer"));
  EXPECT_EQ(sft({"data=" + test::fixture("models/rows.jsonl").string()}).status, 0);
}

TEST_F(Program, ALossThatIsNotFiniteFailsTheRun) {
  const fs::path path = "model/model.safetensors";
  std::string bytes = read_file(path);
  bytes.replace(Safetensors({&path, 1}).find("model.layers.0.input_layernorm.weight")->offset, 2, "\xff\xff");
  write_file(path, bytes);
  EXPECT_THAT(run({"generate", "model=model", "prompt=Hi"}).err, HasSubstr("logits are not finite"));
  const Outcome outcome = sft({"output_dir=run", "training.sample_answers=0"});
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.err, AllOf(HasSubstr("Its update is skipped"), HasSubstr("the model's weights for NaN"),
                                 HasSubstr("in the output of layer 0")));
  EXPECT_FALSE(fs::exists("run/adapter"));
}

TEST_F(Program, ALastUpdateThatRuinsTheAdapterFailsTheRun) {
  const Outcome outcome =
      sft({"optimizer.learning_rate=1e30", "scheduler=constant", "training.num_batches=1"});
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.err, HasSubstr("ended with a loss that is not finite"));
}

TEST_F(Program, ARunStoppedBeforeItsFirstStepLeavesNothing) {
  int signal = 0;
  EXPECT_EQ(
      sft({"output_dir=run"}, [&] { return signal = fs::exists("run/config.yaml") ? 2 : signal; }).status,
      130);
  EXPECT_FALSE(fs::exists("run"));
}

TEST_F(Program, ATemplateThatDemandsASystemTurnStillGivesSamples) {
  folder.write("model/chat_template.jinja",
               "{{ raise_exception('no system') if messages[0].role != 'system' }}"
               "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>{% endfor %}"
               "{{ '<|im_start|>assistant\\n' if add_generation_prompt }}");
  folder.write("rows.jsonl", R"({"system": "Be brief", "prompt": "Hi", "completion": "Yo"})");
  EXPECT_EQ(sft({"data.eval_dataset=rows.jsonl", "--json"}).json()["samples"][0]["expected"], "Yo");
}

TEST_F(Program, HelpAndConfigOpenNoModel) {
  EXPECT_THAT(run({"--help"}).out, AllOf(HasSubstr("sft"), HasSubstr("--dry-run")));
  EXPECT_THAT(run({"sft", "--help"}).out,
              AllOf(testing::ContainsRegex("data.max_length=2048 +longest"), HasSubstr("gemma3_270m")));
  EXPECT_THAT(run({"sft", "model=qwen3_0_6b", "--cfg", "job"}).out, HasSubstr("name: Qwen/Qwen3-0.6B"));
  EXPECT_THAT(sft({"+mine=1", "--dry-run"}).err, AllOf(HasSubstr("warning"), HasSubstr("mine")));
}

}  // namespace
}  // namespace burnish::program
