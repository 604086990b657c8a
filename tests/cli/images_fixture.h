#pragma once

#include "cli/program_fixture.h"

namespace burnish::program {

// Its folder also holds tests/fixtures/vision: a tiny model of each family that sees, pictures, and
// rows.jsonl.
class Seeing : public Program {
 protected:
  void SetUp() override {
    Program::SetUp();
    fs::copy(test::fixture("vision"), ".",
             fs::copy_options::recursive | fs::copy_options::overwrite_existing);
  }

  // As tests/peers/oracle.py trains.
  static Words oracle_sft(const std::string& family, const std::string& tower) {
    return {"sft",
            "model=./" + family,
            fmt::format("adapter={}/{}", family, tower),
            "data=rows.jsonl",
            "data.cache_dir=cache",
            "threads=1",
            "data.eval_fraction=0",
            "data.shuffle=false",
            "scheduler=constant",
            "optimizer.learning_rate=1e-2",
            "optimizer.epsilon=1e-4",
            "optimizer.weight_decay=0.1",
            "training.micro_batch_size=4"};
  }

  static void expect_oracle_steps(const std::string& family, const std::string& tower, const Words& more,
                                  double tolerance = 1e-4) {
    fs::remove_all("run");
    const Outcome outcome = run(oracle_sft(family, tower) + more + Words{"output_dir=run"});
    ASSERT_EQ(outcome.status, 0) << outcome.err;
    const Json expected = read_json_object(family + "/expected.json")[tower];
    const std::vector<Json> steps = metrics("run");
    ASSERT_FALSE(steps.empty());
    for (size_t i = 0; i < steps.size(); ++i) {
      EXPECT_NEAR(steps[i]["loss"].get<double>() / expected[i]["loss"].get<double>(), 1, tolerance) << i;
      EXPECT_NEAR(steps[i]["grad_norm"].get<double>() / expected[i]["grad_norm"].get<double>(), 1,
                  10 * tolerance)
          << i;
    }
  }

  // To the first four rows.
  static Json greedy_answers(const Words& model) {
    const Outcome outcome = run(Words{"generate", "data=rows.jsonl", "data.limit=4", "threads=1",
                                      "generation.max_generation_steps=6", "--json"} +
                                model);
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    Json answers = Json::array();
    for (const Json& line : json_lines(outcome.out)) answers.push_back(line["completion_ids"]);
    return answers;
  }
};

}  // namespace burnish::program
