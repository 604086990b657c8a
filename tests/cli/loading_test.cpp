// What is used is what was named, and nothing of the user's is lost or leaked.
#include "cli/program_fixture.h"
#include "hub/example.h"
#include "train/checkpoints.h"

namespace burnish::program {
namespace {

class Loading : public Program {
 protected:
  static void train(const Words& more) {
    const Outcome outcome = sft(Words{"optimizer.learning_rate=1e-2"} + more);
    ASSERT_EQ(outcome.status, 0) << outcome.err;
  }

  static Outcome answer(const Words& more) {
    return run(Words{"generate", "generation.max_generation_steps=2"} + more);
  }

  static std::string all_files_in(const fs::path& run) {
    std::string text;
    for (const fs::directory_entry& entry : fs::recursive_directory_iterator(run))
      text += entry.is_regular_file() ? read_file(entry) : "";
    return text;
  }
};
using Safety = Loading;

TEST_F(Loading, TheNewestRunIsNoCopyAndHasFinished) {
  train({"output_dir=outputs/old"});
  train({"output_dir=outputs/new", "seed=1"});
  fs::copy("outputs/old", "outputs/backup", fs::copy_options::recursive);
  EXPECT_THAT(run({"export", "output=tuned"}).err, HasSubstr("outputs/new"));
  ASSERT_EQ(sft({"output_dir=outputs/stopped"}, signal_after("outputs/stopped", 1)).status, 143);
  const Outcome refused = run({"export", "output=other"});
  EXPECT_EQ(refused.status, 2);
  EXPECT_THAT(refused.err, HasSubstr("was stopped after step 1 of 3"));
  EXPECT_EQ(run({"export", "run=outputs/stopped", "output=other"}).status, 0);
}

TEST_F(Loading, AnAdapterWithoutDataNeverMeansTheBuiltInTask) {
  train({"output_dir=run", "data.eval_fraction=0.2"});
  EXPECT_EQ(run({"evaluate", "adapter=run/adapter", "--json"}).json()["loss"],
            read_json_object("run/summary.json")["after"]["loss"]);
  fs::copy("run/adapter", "alone");
  for (const char* command : {"evaluate", "sft"})
    EXPECT_THAT(run({command, "adapter=alone", "--dry-run"}).err,
                AllOf(HasSubstr("error: "), HasSubstr("data=")));
}

TEST_F(Loading, AStoredRunOnTextBesideALabelGoesOn) {
  folder.write("rows.jsonl", R"({"text": "lost my card"})");
  train({"output_dir=run"});
  folder.write("rows.jsonl", R"({"text": "lost my card", "label": "card"})");  // as version 1 took it
  EXPECT_EQ(run({"evaluate", "run=run"}).status, 0);
  EXPECT_EQ(run({"sft", "resume=run", "training.num_epochs=2"}).status, 0);
  EXPECT_THAT(run({"sft", "--config-dir", "run", "output_dir=new"}).err, HasSubstr("may be the answer"));
}

TEST_F(Loading, AStoredRunOnRowsThatANewRunRefusesGoesOn) {
  for (const char* more : {R"("rejected": "yes")", R"("label": false)", R"("choices": ["up", "down"])"}) {
    fs::remove_all("run");
    folder.write("rows.jsonl", R"({"prompt": "Say", "completion": "no"})");
    train({"output_dir=run"});
    folder.write("rows.jsonl", fmt::format(R"({{"prompt": "Say", "completion": "no", {}}})", more));
    EXPECT_EQ(run({"sft", "resume=run", "training.num_epochs=2"}).status, 0) << more;
    EXPECT_EQ(sft({"--dry-run"}).status, 2) << more;
  }
}

TEST_F(Loading, AnotherCommandsKeysInTheUsersConfigSayNothingOfARun) {
  folder.write("conf/config.yaml", "grpo: {beta: 0.01}\ngeneration: {max_generation_steps: 3}\n");
  train({"output_dir=run${model.lora_alpha}"});
  EXPECT_THAT(read_file("run16/config.yaml"), Not(HasSubstr("grpo")));
  fs::remove_all("conf");
  append_file("run16/config.yaml", "grpo: {beta: 0.01}\n");  // as version 1 saved it
  EXPECT_EQ(run({"evaluate", "run=run16"}).status, 0);
  EXPECT_EQ(run({"sft", "resume=run16", "training.num_epochs=2"}).status, 0);
  EXPECT_THAT(answer({"run=run16", "data=rows.jsonl", "data.eval_split=test", "--dry-run"}).err,
              HasSubstr("data.eval_split changes nothing"));
}

TEST_F(Loading, AnswersAndCheckpointsOfAnotherRunAreNotTakenOver) {
  train({"output_dir=a", "checkpoint_dir=steps"});
  train({"output_dir=b", "seed=1"});
  ASSERT_EQ(answer({"run=a", "data=rows.jsonl", "data.limit=3", "output=answers.jsonl"}).status, 0);
  const Words rest = {"data=rows.jsonl", "output=answers.jsonl", "resume=true"};
  EXPECT_THAT(refusal(answer(rest + Words{"run=b"})), HasSubstr("answers.jsonl"));
  EXPECT_EQ(answer(rest + Words{"run=a"}).status, 0);
  EXPECT_THAT(refusal(sft({"output_dir=c", "checkpoint_dir=steps", "resume=true", "training.num_epochs=2"})),
              HasSubstr("checkpoint_dir"));
}

TEST_F(Loading, AFolderWithWeightsAndAnAdapterIsAskedAbout) {
  for (const char* file : {"adapter_config.json", "adapter_model.safetensors"})
    fs::copy(fs::path("model/start") / file, "model");
  EXPECT_THAT(refusal(answer({"model=model", "prompt=Hi"})), HasSubstr("adapter=null"));
  EXPECT_EQ(answer({"model=model", "prompt=Hi", "adapter=null"}).status, 0);
  EXPECT_EQ(answer({"model=model", "prompt=Hi", "adapter=model"}).status, 0);
}

TEST_F(Loading, AMergedAdapterIsNotAppliedTwice) {
  train({"output_dir=run"});
  ASSERT_EQ(run({"export", "run=run", "output=tuned"}).status, 0);
  const Words twice = {"model=tuned", "adapter=run/adapter", "prompt=Hi"};
  EXPECT_THAT(refusal(answer(twice)), HasSubstr("merged"));
  fs::remove("tuned/burnish.json");  // as if another program had merged it
  EXPECT_EQ(answer(twice).status, 2);
}

TEST_F(Loading, ConfigKeysThatChangeTheModelAreNotIgnored) {
  fs::rename("model/model.safetensors", "model/other.safetensors");
  edit_json("model/config.json", {{"transformers_weights", "other.safetensors"}});
  EXPECT_EQ(answer({"model=model", "prompt=Hi"}).status, 0);
  edit_json("model/config.json", {{"is_causal", false}});
  EXPECT_THAT(refusal(answer({"model=model", "prompt=Hi"})), HasSubstr("is_causal"));
}

TEST_F(Loading, ATemplateForToolsIsFetchedFromTheHub) {
  test::FakeHub hub;
  const std::string commit = hub.refs["main"] = std::string(40, 'a');
  for (const char* file : {"config.json", "tokenizer.json", "tokenizer_config.json"})
    hub.commits[commit][file] = read_file(fs::path("model") / file);
  const std::string turns = "{% for m in messages %}{{ m.content + eos_token }}{% endfor %}";
  hub.commits[commit]["chat_template.jinja"] = turns;
  hub.commits[commit]["additional_chat_templates/tool_use.jinja"] = "Use {{ tools | tojson }}." + turns;
  const test::ScopedVariable endpoint("HF_ENDPOINT", hub.front.url().c_str());
  const test::ScopedVariable cache("HF_HUB_CACHE", "cache");
  const test::ScopedVariable offline("HF_HUB_OFFLINE", nullptr);
  const test::ScopedVariable proxy("no_proxy", "*");
  folder.write("rows.jsonl", R"({"prompt": "Go", "completion": "no", "tools": [{"name": "f"}]})");
  EXPECT_THAT(run({"inspect", "model=org/model", "data=rows.jsonl", "--json"}).out, HasSubstr("Use ["));
}

TEST_F(Loading, AMissingChatTemplateIsAnnounced) {
  EXPECT_THAT(sft({"--dry-run"}).err, HasSubstr("has no chat template"));
}

TEST_F(Loading, AnUnusedWarmUpIsNoticed) {
  EXPECT_THAT(sft({"scheduler=constant", "scheduler.warmup_steps=2", "--dry-run"}).err,
              HasSubstr("warmup_steps"));
}

TEST_F(Loading, TensorsOutsideTheTargetModulesAreNotApplied) {
  const auto loss = [](const std::string& adapter) {
    return run({"evaluate", "model=model", "data=rows.jsonl", "adapter=" + adapter, "--json"}).json()["loss"];
  };
  fs::copy("model/start", "edited");
  edit_json("edited/adapter_config.json", {{"target_modules", {"v_proj"}}});
  fs::copy("model/start", "pattern");
  edit_json("pattern/adapter_config.json", {{"target_modules", ".*\\.v_proj"}});
  EXPECT_NE(loss("edited"), loss("model/start"));
  EXPECT_EQ(loss("edited"), loss("pattern"));
}

TEST_F(Loading, GrposReferenceIsThePolicyThatItStartedFrom) {
  const Words grpo = {"grpo",
                      "model=model",
                      "adapter=model/start",
                      "data=rows.jsonl",
                      "grpo.rewards=[exact_match]",
                      "grpo.beta=0.5",
                      "generation.max_generation_steps=3",
                      "training.num_batches=3",
                      "output_dir=run"};
  ASSERT_EQ(run(grpo + Words{"grpo.beta=0", "output_dir=free"}, signal_after("free", 1)).status, 143);
  EXPECT_THAT(refusal(run({"grpo", "resume=free", "grpo.beta=0.5"})), HasSubstr("kept no reference"));
  ASSERT_EQ(run(grpo, signal_after("run", 1)).status, 143);
  fs::copy("run", "old", fs::copy_options::recursive);
  fs::remove_all("model/start");
  ASSERT_EQ(run({"grpo", "resume=run"}).status, 0);
  for (const Json& line : metrics("run")) EXPECT_NEAR(number_in(line, "kl"), 0, 1e-6);
  EXPECT_THAT(read_file("run/config.yaml"), HasSubstr("model/start"));

  // A run of version 1 stored no reference, and took the base.
  fs::rename("old/checkpoints/step-1", "step");
  Json state = read_json_object("step/state.json");
  state["format_version"] = 1;
  for (const char* file : {"reference.safetensors", "state.json", "SHA256SUMS"})
    fs::remove(fs::path("step") / file);
  save_checkpoint("old/checkpoints", {1}, [&](const fs::path& checkpoint) {
    fs::copy("step", checkpoint);
    return state;
  });
  ASSERT_EQ(run({"grpo", "resume=old"}).status, 0);
  EXPECT_GT(number_in(metrics("old").back(), "kl"), 1e-4);
}

TEST_F(Safety, AResumeKeepsTheUsersFilesInTheAdaptersFolder) {
  train({"output_dir=run", "training.num_batches=1"});
  folder.write("run/adapter/README.md", "mine");
  folder.write("run/adapter/gguf/model.gguf", "mine");
  for (const char* steps : {"training.num_batches=1", "training.num_batches=2"}) {
    ASSERT_EQ(run({"sft", "resume=run", steps}).status, 0);
    EXPECT_EQ(read_file("run/adapter/README.md") + read_file("run/adapter/gguf/model.gguf"), "minemine");
  }
}

TEST_F(Safety, SecretsStayOutOfTheRunsFolder) {
  setenv("BURNISH_TEST_KEY", "sk-hidden", 1);
  folder.write("judge.sh",
               "read -r line; echo [0, 1, 0, 1]; read -r line; echo \"the key $1 is refused\" >&2; exit 1");
  const Outcome outcome =
      run({"grpo", "model=model", "data=rows.jsonl", "output_dir=run", "generation.max_generation_steps=2",
           "data.eval_fraction=0", "training.micro_batch_size=1",
           "grpo.rewards=[{type:program,command:[sh,judge.sh,'${oc.env:BURNISH_TEST_KEY}']}]"});
  ASSERT_EQ(outcome.status, 1) << outcome.err;
  EXPECT_THAT(outcome.err, HasSubstr("is refused"));
  EXPECT_THAT(read_file("run/config.yaml"), HasSubstr("${oc.env:BURNISH_TEST_KEY}"));
  EXPECT_EQ(all_files_in("run").find("sk-hidden"), std::string::npos);
}

TEST_F(Safety, ALineBreakCannotReachTheModelfile) {
  train({"output_dir=run"});
  EXPECT_THAT(refusal(run({"export", "run=run", "format=gguf", "output='a\nSYSTEM b.gguf'"})),
              HasSubstr("line"));
}

TEST_F(Safety, DamagedWeightsOfAnAdapterAreNoticed) {
  train({"output_dir=run"});
  std::string bytes = weights_of("run");
  bytes[bytes.size() - 4] ^= 1;
  write_file("run/adapter/adapter_model.safetensors", bytes);
  EXPECT_THAT(refusal(answer({"run=run", "prompt=Hi"})), HasSubstr("adapter_model.safetensors"));
}

}  // namespace
}  // namespace burnish::program
