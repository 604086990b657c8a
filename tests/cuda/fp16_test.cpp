// Models whose numbers pass fp16's range must train, score and answer as they do on the CPU.

#include "commands/tiny_model.h"
#include "generate/generator.h"

namespace burnish::test {
namespace {

// A changed Gemma 3, in fp16 on the GPU and on the CPU. A norm follows each of its branches, so it stays a
// sound model however large their values are.
class Fp16 : public testing::Test {
 protected:
  void enlarge(std::string_view part, float factor) {
    write_scaled_model(original, folder.path(), part, factor);
  }

  ModelOptions on(const char* device) const {
    return {.source = {.name = folder.path(), .adapter = original / "start"}, .backend = {device, "fp16"}};
  }

  // One step. Returns how many more passes the GPU made.
  int expect_the_cpus_step() {
    std::vector<StepMetrics> steps;
    std::vector<int> passes;
    for (const char* device : {"cuda", "cpu"}) {
      LoadedModel model(on(device), {});
      passes.push_back(0);
      run_sft(model,
              {.data = {{.dataset = fixture("models/rows.jsonl"), .limit = 1}},
               .eval_fraction = 0,
               .place = {folder.path() / device}},
              {.on_step = [&](const StepReport& report) { steps.push_back(report.metrics); },
               .cancelled = [&] { return ++passes.back() < 0; }});  // asked before each
    }
    EXPECT_NEAR(steps.at(0).loss / steps.at(1).loss, 1, 2e-3);
    EXPECT_NEAR(steps.at(0).gradient_norm / steps.at(1).gradient_norm, 1, 2e-2);
    return passes[0] - passes[1];
  }

  fs::path original = fixture("models/gemma3");
  const TemporaryFolder folder;
};

TEST_F(Fp16, AResidualStreamOfMillionsStaysFinite) {
  enlarge("post_feedforward_layernorm", 1e7);
  expect_the_cpus_step();
}

TEST_F(Fp16, AGradientThatOverflowsIsFoundAgainAtALowerScale) {
  enlarge("model.norm", 300);
  EXPECT_GT(expect_the_cpus_step(), 0);
}

TEST_F(Fp16, AStepWhoseActivationsOverflowIsDoneAgainInFp32) {
  enlarge("pre_feedforward_layernorm", 3e3);
  EXPECT_EQ(expect_the_cpus_step(), 1);
}

// In just the memory that the plan counts. The prompt is read in two passes, of which the first draws
// nothing.
TEST_F(Fp16, ScoresAndAnswersThatOverflowAreFoundAgainInFp32) {
  enlarge("pre_feedforward_layernorm", 3e3);
  const std::vector<Prompt> prompts = {Prompt({3, 8, 13, 18, 6, 11, 16, 4, 9, 14, 19})};
  Batch batch;
  batch.add_segment(prompts.front().ids, {.sequence_length = 11});
  for (int32_t row = 0; row < 11; ++row) batch.add_target(row, 5);
  constexpr GeneratorLimits kLimits{1, 20, 8};
  std::vector<std::vector<float>> log_probs;
  std::vector<std::vector<TokenId>> answers;
  for (const char* name : {"cuda", "cpu"}) {
    LoadedModel model(on(name), {});
    model.load();
    const auto score = [&](Device& device) { return score_batch(device, model.model(), batch, {11, 4}); };
    Device for_scores(model.backend(), dry_run(model.backend(), score).total());
    log_probs.push_back(score(for_scores).log_probs);
    const auto rehearse = [&](Device& device) { Generator(device, model.model(), kLimits).rehearse(); };
    Device for_answers(model.backend(), dry_run(model.backend(), rehearse).total());
    answers.push_back(
        Generator(for_answers, model.model(), kLimits).complete(prompts, {.max_new_tokens = 6}).front().ids);
  }
  EXPECT_LT(relative_error(log_probs[0], log_probs[1]), 1e-3);
  EXPECT_EQ(answers[0], answers[1]);
}

// Every pass is done twice, and the second answer starts from a snapshot.
TEST_F(Fp16, APassThatIsDoneAgainStartsFromTheSameStates) {
  original = fixture("models/qwen3_5");
  enlarge("layers.2.mlp.up_proj", 5e4);
  std::vector<Prompt> prompts(2);
  for (TokenId id = 3; id < 21; ++id) prompts[0].ids.push_back(prompts[1].ids.emplace_back(id));
  std::vector<std::vector<TokenId>> answers;
  for (const char* name : {"cuda", "cpu"}) {
    LoadedModel model(on(name), {});
    model.load();
    Device device(model.backend(), 4 << 20);
    for (const Completion& answer : Generator(device, model.model(), {2, 24, 16}).complete(prompts, {4}))
      answers.push_back(answer.ids);
  }
  EXPECT_THAT(answers, testing::Each(answers.back()));
}

TEST_F(Fp16, ValuesThatTheCacheCannotHoldStopGenerationWithTheRemedy) {
  enlarge("input_layernorm", 1e6);
  LoadedModel model(on("cuda"), {});
  model.load();
  Device device(model.backend(), 4 << 20);
  const std::vector<Prompt> prompts = {Prompt({3, 8, 13})};
  EXPECT_THAT(
      [&] {
        Generator(device, model.model(), {1, 20, 8}).complete(prompts, {.max_new_tokens = 2});
      },
      testing::ThrowsMessage<NonFiniteLogits>(testing::HasSubstr("precision=fp32")));
}

}  // namespace
}  // namespace burnish::test
