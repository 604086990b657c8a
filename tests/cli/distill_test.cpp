// distill as a user meets it. tests/peers/test_distillation.py holds its steps to TRL's.

#include "cli/program_fixture.h"

namespace burnish::program {
namespace {

class Distill : public Program {
 protected:
  // The teacher is the student's base with an adapter. Half of the rows have no answer.
  void SetUp() override {
    Program::SetUp();
    edit_json("model/start/adapter_config.json", {{"base_model_name_or_path", fs::absolute("model")}});
    std::string rows;
    for (int i = 0; i < 30; ++i) {
      Json row = {{"prompt", fmt::format("Say {}", i * i)}};
      if (i % 2 == 0) row["completion"] = "no" + std::string(i % 3, '.');
      rows += dump_json(row) + "\n";
    }
    folder.write("mixed.jsonl", rows);
  }

  static Outcome distill(
      const Words& more, const std::function<int()>& signal = [] { return 0; }) {
    return run(
        Words{"distill", "model=model", "teacher=model/start", "data=mixed.jsonl", "threads=1",
              "model.lora_rank=4", "optimizer.learning_rate=1e-2", "scheduler=constant",
              "data.eval_fraction=0.2", "generation.max_generation_steps=3", "training.sample_answers=0"} +
            more,
        signal);
  }
};

TEST_F(Distill, LearnsResumesToTheSameBitsAndEvaluateAgrees) {
  const Words settings = {"training.num_epochs=8", "data.eval_fraction=0.45", "seed=5", "--json"};
  const Outcome whole = distill(settings + Words{"output_dir=whole", "training.sample_answers=1"});
  ASSERT_EQ(whole.status, 0) << whole.err;
  EXPECT_EQ(whole.json()["verdict"], "learned");
  const Json scores = run({"evaluate", "run=whole", "output_dir=scores", "--json"}).json();
  EXPECT_EQ(scores["task"], "divergence");
  EXPECT_NEAR(scores["loss"].get<double>() / whole.json()["after"]["loss"].get<double>(), 1, 1e-3);

  distill(settings + Words{"output_dir=cut"}, signal_after("cut", 4));
  ASSERT_LT(metrics("cut").size(), 9);
  EXPECT_THAT(refusal(run({"distill", "resume=cut", "teacher=model"})), HasSubstr("the teacher"));
  ASSERT_EQ(run({"distill", "resume=cut"}).status, 0);
  EXPECT_TRUE(weights_of("cut") == weights_of("whole"));
}

TEST_F(Distill, AModelIsNoDistanceFromItselfAndAnswersWhereItIsTold) {
  const Words settings = {"teacher=model", "training.num_batches=1", "data.eval_fraction=0",
                          "generation.eos_tokens=[]"};
  ASSERT_EQ(distill(settings + Words{"output_dir=run", "distill.on_policy=true", "distill.beta=1"}).status,
            0);
  EXPECT_EQ(metrics("run").front()["loss"], 0);
  EXPECT_EQ(metrics("run").front()["trained_tokens"], 8 * 3);
  const std::vector<Json> lines =
      json_lines(run({"inspect", "model=model", "teacher=model", "data=mixed.jsonl", "--json"}).out);
  EXPECT_FALSE(lines.at(0).contains("mark"));
  EXPECT_EQ(lines.at(1)["mark"], "unanswered");
}

TEST_F(Distill, EvaluateTakesAChangedTeacherOnlyByName) {
  ASSERT_EQ(distill({"training.num_batches=1", "output_dir=run"}).status, 0);
  fs::copy("run/adapter/adapter_model.safetensors", "model/start", fs::copy_options::overwrite_existing);
  fs::copy("run/adapter/adapter_config.json", "model/start", fs::copy_options::overwrite_existing);
  EXPECT_THAT(refusal(run({"evaluate", "run=run"})), HasSubstr("the teacher has changed"));
  EXPECT_EQ(run({"evaluate", "model=model", "teacher=model/start", "data=mixed.jsonl",
                 "generation.max_generation_steps=2", "--json"})
                .json()["task"],
            "divergence");
}

TEST_F(Distill, BothModelsAreInThePlan) {
  const auto weights = [](const Outcome& plan) {
    return plan.json()["memory"]["weights_bytes"].get<int64_t>();
  };
  const int64_t alone = weights(sft({"--dry-run", "--json"}));
  EXPECT_EQ(weights(distill({"teacher=model", "--dry-run", "--json"})), 2 * alone);
  for (const char* file : {"model/tokenizer.json", "model/model.safetensors"}) fs::remove(file);
  EXPECT_EQ(weights(distill({"teacher=model", "data.max_length=64", "--dry-run", "--json"})), 2 * alone);
}

TEST_F(Distill, BadInputIsNamed) {
  EXPECT_THAT(refusal(distill({"teacher=null"})), HasSubstr("teacher"));
  EXPECT_THAT(refusal(distill({"teacher=./nowhere"})), HasSubstr("the teacher: "));
  EXPECT_THAT(refusal(distill({"distill.beta=2"})), HasSubstr("distill.beta"));
  EXPECT_THAT(refusal(distill({"distill.on_policy=false"})), HasSubstr("line 2"));
  fs::copy(test::fixture("models/llama"), "other");
  fs::copy(test::fixture("tokenizers/qwen"), "other");
  EXPECT_THAT(refusal(distill({"teacher=other"})),
              AllOf(HasSubstr("the teacher other has other tokens"), HasSubstr("id 0")));
}

}  // namespace
}  // namespace burnish::program
