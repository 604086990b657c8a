// kto as a user meets it. tests/peers/test_preferences.py holds its steps to TRL's.

#include "cli/program_fixture.h"

namespace burnish::program {
namespace {

class Kto : public Program {
 protected:
  void SetUp() override {
    Program::SetUp();
    std::string rows;
    for (int i = 0; i < 40; ++i) {
      rows += dump_json({{"prompt", fmt::format("Say {}", i * i)},
                         {"completion", (i % 2 == 0 ? "no" : "yes") + std::string(i % 3, '.')},
                         {"label", i % 2 == 0}}) +
              "\n";
    }
    folder.write("marked.jsonl", rows);
  }

  static Outcome kto(
      const Words& more, const std::function<int()>& signal = [] { return 0; }) {
    return run(Words{"kto", "model=model", "data=marked.jsonl", "threads=1", "model.lora_rank=4",
                     "optimizer.learning_rate=1e-2", "scheduler=constant", "data.eval_fraction=0.2",
                     "training.sample_answers=0"} +
                   more,
               signal);
  }

  static std::vector<Json> inspect(const std::string& file) {
    return json_lines(run({"inspect", "model=model", "data=" + file, "--json"}).out);
  }
};

TEST_F(Kto, LearnsResumesToTheSameBitsAndEvaluateAgrees) {
  const Words settings = {"adapter=model/start", "training.num_epochs=2", "--json"};
  const Outcome whole = kto(settings + Words{"output_dir=whole"});
  ASSERT_EQ(whole.status, 0) << whole.err;
  EXPECT_EQ(whole.json()["verdict"], "learned");
  EXPECT_EQ(whole.json()["before"]["loss"], 0.5);
  EXPECT_EQ(metrics("whole").front()["loss"], 0.5);
  EXPECT_GT(metrics("whole").back()["rewards/margins"], 0);
  const Json scores = run({"evaluate", "run=whole", "output_dir=scores", "--json"}).json();
  EXPECT_EQ(scores["accuracy"], whole.json()["after"]["accuracy"]);
  EXPECT_NEAR(scores["loss"].get<double>(), whole.json()["after"]["loss"].get<double>(), 1e-5);

  kto(settings + Words{"output_dir=cut"}, signal_after("cut", 5));
  ASSERT_LT(metrics("cut").size(), 8);
  ASSERT_EQ(run({"kto", "resume=cut"}).status, 0);
  EXPECT_TRUE(weights_of("cut") == weights_of("whole"));
}

TEST_F(Kto, ReadsMarksAsTablesSpellThemAndOnlyTheLastAnswer) {
  folder.write("table.csv", "Prompt,Completion,Label\r\na,b,TRUE\r\nc,d, False\r\n");
  const std::vector<Json> lines = inspect("table.csv");
  EXPECT_EQ(lines.at(0)["mark"], "desirable");
  EXPECT_EQ(lines.at(1)["mark"], "undesirable");

  const auto trained = [&](const std::string& earlier) {
    folder.write("chat.jsonl",
                 R"({"kto_tag": 0, "messages": [)" + earlier +
                     R"({"role": "user", "content": "c"}, {"role": "assistant", "content": "d"}]})");
    const Json labels = inspect("chat.jsonl").at(0)["labels"];
    return std::ssize(labels) - std::ranges::count(labels, Json(-100));
  };
  EXPECT_EQ(trained(R"({"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}, )"),
            trained(""));
}

TEST_F(Kto, APairIsAGoodAnswerAndABadOne) {
  const Outcome outcome = kto({"data.dataset=builtin_pairs", "data.limit=5", "output_dir=run", "--json"});
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_THAT(outcome.err, HasSubstr("1 step on 8 examples"));
  EXPECT_EQ(outcome.json()["row_counts"]["trained"], 4);
}

TEST_F(Kto, BadAnswersAreNotTakenForTheRightOnes) {
  folder.write("words.csv", "prompt,completion,label\na,b,yes\nc,d,no\ne,f,no\n");
  ASSERT_EQ(kto({"data=words.csv", "data.eval_fraction=0", "output_dir=run"}).status, 0);
  EXPECT_EQ(run({"evaluate", "run=run", "evaluation.task=exact_match", "--json"}).json()["total"], 1);
  EXPECT_EQ(run({"evaluate", "run=run", "evaluation.task=loss", "--json"}).json()["rows"], 1);
}

TEST_F(Kto, BadInputIsNamed) {
  EXPECT_THAT(refusal(kto({"data=rows.jsonl"})), AllOf(HasSubstr("rows.jsonl"), HasSubstr("no label")));
  folder.write("good.csv", "prompt,completion,label\na,b,1\nc,d,1\n");
  EXPECT_THAT(refusal(kto({"data=good.csv", "data.eval_fraction=0"})), HasSubstr("are marked as good"));
  folder.write("stars.csv", "prompt,completion,label\na,b,1\nc,d,4\n");
  EXPECT_THAT(refusal(kto({"data=stars.csv"})), AllOf(HasSubstr("line 3"), HasSubstr("true or 1")));
  EXPECT_THAT(refusal(kto({"training.micro_batch_size=1"})), HasSubstr("2 or more"));
  EXPECT_THAT(refusal(sft({"data=marked.jsonl"})), HasSubstr("burnish kto"));
  EXPECT_THAT(kto({"kto.desirable_weight=5", "--dry-run"}).err, HasSubstr("kto.undesirable_weight="));
}

}  // namespace
}  // namespace burnish::program
