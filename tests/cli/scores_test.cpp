// Held-out rows were never trained on, and a verdict rests on them.
#include "cli/program_fixture.h"

namespace burnish::program {
namespace {

class Scores : public Program {
 protected:
  static std::string rows_of(int first, int end, const std::string& answer = "no") {
    std::string rows;
    for (int i = first; i < end; ++i)
      rows += dump_json({{"prompt", fmt::format("Say {}", i)}, {"completion", answer}}) + "\n";
    return rows;
  }

  // The summary.
  static Json train(const Words& more) {
    const Outcome outcome = sft(Words{"output_dir=run", "optimizer.learning_rate=2e-2", "--json"} + more);
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    return read_json_object("run/summary.json");
  }

  static void clear_cache() { fs::remove_all(user_cache_folder()); }

  static Json evaluate(const Words& more) { return run(Words{"evaluate", "--json"} + more).json(); }
};

TEST_F(Scores, RowsWithOnePromptStayOnOneSide) {
  folder.write("rows.jsonl",
               rows_of(0, 20, "a") + rows_of(0, 20, "b") + rows_of(0, 20, "c") + rows_of(0, 20));
  const Json summary = train({"data.eval_fraction=0.3"});
  std::map<int, int> copies;
  for (const Json& row : summary["held_out_rows"]) ++copies[(row.get<int>() - 1) % 20];
  EXPECT_THAT(copies, AllOf(testing::SizeIs(6), testing::Each(testing::Pair(testing::_, 4))));
  EXPECT_EQ(summary["gain"]["prompts"], 6);
}

TEST_F(Scores, OverlapWithANamedSetIsCountedAndNotScored) {
  folder.write("test.jsonl", rows_of(18, 30));
  const Json summary = train({"data.eval_dataset=test.jsonl"});
  EXPECT_EQ(summary["after"]["rows"], 8);
  EXPECT_EQ(summary["row_counts"]["overlapping"], 4);
  EXPECT_EQ(evaluate({"run=run"})["loss"], summary["after"]["loss"]);
  EXPECT_EQ(evaluate({"run=run", "data=rows.jsonl"})["trained_on"], 22);
}

TEST_F(Scores, ASetThatWasAllTrainedOnIsLoggedUnderAnotherName) {
  EXPECT_EQ(train({"data.eval_dataset=rows.jsonl"})["verdict"], "unclear");
  EXPECT_TRUE(metrics("run").back().contains("trained_on_loss"));
  EXPECT_FALSE(metrics("run").back().contains("eval_loss"));
  EXPECT_THAT(read_file("run/report.html"), Not(HasSubstr("The model learned")));
}

TEST_F(Scores, AnAdapterTrainedFurtherHoldsOutNoRowThatItHasSeen) {
  const Json first = train({"data.eval_fraction=0.3"});
  ASSERT_EQ(sft({"adapter=run/adapter", "seed=7", "data.eval_fraction=0.3", "output_dir=more"}).status, 0);
  EXPECT_EQ(read_json_object("more/summary.json")["held_out_rows"], first["held_out_rows"]);
}

TEST_F(Scores, AnEarlierTurnOfATrainedConversationIsNotUnseen) {
  folder.write("rows.jsonl", R"({"messages": [["Say 0", "no"], ["Say 1", "no"], ["Say 2", "no"]]})");
  folder.write("test.jsonl", rows_of(0, 3) + R"({"messages": [["Say 0", "no"], ["Say 1", "no"]]})");
  EXPECT_EQ(train({"data.eval_dataset=test.jsonl"})["row_counts"]["overlapping"], 2);
  EXPECT_EQ(evaluate({"run=run", "data=test.jsonl"})["trained_on"], 2);
}

TEST_F(Scores, AnAdapterOfTheFirstFormatKeepsItsHeldOutRowsOnItsOwnData) {
  const Json first = train({"data.eval_fraction=0.3"});
  fs::remove("run/trained_rows.bin");
  edit_json("run/adapter/burnish.json", {{"trained_rows", nullptr}});
  ASSERT_EQ(sft({"adapter=run/adapter", "seed=7", "data.eval_fraction=0.3", "output_dir=more"}).status, 0);
  EXPECT_EQ(read_json_object("more/summary.json")["held_out_rows"], first["held_out_rows"]);
  folder.write("test.jsonl", rows_of(0, 30));
  EXPECT_EQ(evaluate({"run=run", "data=test.jsonl"})["trained_on"], first["row_counts"]["trained"]);
}

TEST_F(Scores, AnAdapterAwayFromItsRunAndAMergedModelKnowTheirRows) {
  const Json first = train({"data.eval_fraction=0.3"});
  ASSERT_EQ(run({"export", "run=run", "output=tuned"}).status, 0);
  fs::rename("run/adapter", "alone");
  fs::remove_all("run");
  for (const char* tuned : {"adapter=alone", "model=tuned"}) {
    EXPECT_EQ(evaluate({tuned, "data=rows.jsonl"})["trained_on"], first["row_counts"]["trained"]);
    EXPECT_EQ(train({tuned, "seed=7", "data.eval_fraction=0.3"})["held_out_rows"], first["held_out_rows"]);
    fs::remove_all("run");
  }
}

TEST_F(Scores, OnAnotherMachineAnAdapterKeepsItsSplitAndTheVerdictAdmitsTheDoubt) {
  const Json first = train({"data.eval_fraction=0.3"});
  fs::rename("run/adapter", "alone");
  fs::remove_all("run");
  clear_cache();
  const Json second = train({"adapter=alone", "seed=7", "data.eval_fraction=0.3"});
  EXPECT_EQ(second["held_out_rows"], first["held_out_rows"]);
  EXPECT_THAT(second["verdict_reason"].get<std::string>(), HasSubstr("trained elsewhere"));
  ASSERT_EQ(run({"sft", "resume=run", "training.num_epochs=2"}).status, 0);

  fs::rename("run", "second");
  const Json third = train({"adapter=second/adapter", "seed=8", "data.eval_fraction=0.3"});
  EXPECT_THAT(third["verdict_reason"].get<std::string>(), HasSubstr("trained elsewhere"));
  EXPECT_EQ(read_json_object("run/adapter/burnish.json")["trained_rows"]["split_seed"], 42);
}

TEST_F(Scores, HeldOutRowsAreFoundByTheirContent) {
  const Json summary = train({"data.eval_fraction=0.3"});
  folder.write("rows.jsonl", rows_of(11, 40) + rows_of(0, 11));
  const Json scores = evaluate({"run=run"});
  EXPECT_EQ(scores["rows"], summary["after"]["rows"]);
  EXPECT_NEAR(number_in(scores, "loss"), number_in(summary["after"], "loss"), 1e-5);
}

TEST_F(Scores, ADeadModelGetsNothingRight) {
  const fs::path path = "model/model.safetensors";
  std::string bytes = read_file(path);
  uint64_t header = 0;
  std::memcpy(&header, bytes.data(), sizeof header);
  std::fill(bytes.begin() + static_cast<ptrdiff_t>(sizeof header + header), bytes.end(), 0);
  write_file(path, bytes);
  EXPECT_EQ(train({})["after"]["exact_match"], 0);
}

TEST_F(Scores, AVerdictNeedsEnoughRowsAndASureChange) {
  const auto verdict = [](const Words& more) {
    fs::remove_all("run");
    return train(Words{"training.num_epochs=3"} + more)["verdict"];
  };
  EXPECT_EQ(verdict({"data.eval_fraction=0.15"}), "unclear");
  EXPECT_EQ(verdict({"data.eval_fraction=0.4", "optimizer.learning_rate=1e-6"}), "unclear");
  EXPECT_EQ(verdict({"data.eval_fraction=0.4"}), "learned");
  EXPECT_GT(read_json_object("run/summary.json")["gain"]["interval"][0], 0);
  EXPECT_THAT(read_file("run/report.html"), AllOf(HasSubstr("The model learned"), HasSubstr("95% interval")));
}

TEST_F(Scores, TheExpectedAnswerIsTheLastMessageWhateverOtherColumnsSay) {
  folder.write("chat.jsonl", R"({"label": "stray", "messages": [{"role": "user", "content": "Hi"},)"
                             R"( {"role": "assistant", "content": "meant"}]})");
  evaluate({"model=model", "data=chat.jsonl", "evaluation.task=exact_match", "output_dir=scores",
            "generation.max_generation_steps=2"});
  EXPECT_EQ(json_lines(read_file("scores/predictions.jsonl")).at(0)["expected"], "meant");
}

TEST_F(Scores, RowsThatWereLeftOutAreInTheSummaryAndTheReport) {
  folder.write("rows.jsonl", rows_of(0, 10) +
                                 dump_json({{"prompt", std::string(300, '7')}, {"completion", "no"}}) + "\n" +
                                 rows_of(10, 11, std::string(300, '7')));
  const Json counts = train({"data.max_length=100", "data.eval_fraction=0"})["row_counts"];
  EXPECT_EQ(counts, Json::parse(R"({"read": 12, "trained": 11, "held_out": 0, "cut": 1, "left_out": 1,
                                    "overlapping": 0})"));
  EXPECT_THAT(read_file("run/report.html"), HasSubstr("left out"));
}

TEST_F(Scores, PatienceEndsARunAtItsBestStep) {
  folder.write("test.jsonl", rows_of(30, 32, "nothing of the sort"));
  const Json summary = train({"data.eval_dataset=test.jsonl", "training.num_epochs=20",
                              "training.eval_interval_steps=1", "training.early_stopping_patience=2"});
  EXPECT_EQ(summary["status"], "finished");
  EXPECT_EQ(summary["steps"], summary["best_step"].get<int>() + 2);
  EXPECT_EQ(weights_of("run"), read_file(fmt::format("run/checkpoints/step-{}/adapter_model.safetensors",
                                                     summary["best_step"].dump())));
  EXPECT_THAT(refusal(run({"sft", "resume=run", "optimizer.learning_rate=1e-3"})),
              HasSubstr("early_stopping_patience"));
}

TEST_F(Scores, PatienceEndsGrpoToo) {
  const Outcome outcome =
      run({"grpo", "model=model", "data=rows.jsonl", "output_dir=run", "grpo.rewards=[exact_match]",
           "generation.max_generation_steps=2", "data.eval_fraction=0.2", "training.num_batches=9",
           "training.eval_interval_steps=1", "training.early_stopping_patience=2"});
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_EQ(read_json_object("run/summary.json")["stopped_early"], true);
  EXPECT_LE(metrics("run").size(), 3);
}

}  // namespace
}  // namespace burnish::program
