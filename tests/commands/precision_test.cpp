// Whole models in the CPU's narrower precisions, against fp32.

#include "commands/tiny_model.h"
#include "generate/generator.h"
#include "train/held_out.h"

namespace burnish::test {
namespace {

std::vector<float> gradient_in(const char* precision, ModelSource source, const Dataset& rows,
                               int threads = 2) {
  LoadedModel model({.source = std::move(source), .backend = {"cpu", precision, "auto", threads}}, {});
  model.load();
  Device device(model.backend(), 16 << 20);
  SupervisedObjective objective(rows, {});
  Trainer trainer(device, model.model(), objective, {{1000, 1000}});
  trainer.accumulate(make_batches(rows, StepOrder{4, 4}.examples_of(0), 1000).front(), 0);
  return device.download(trainer.optimizer().gradient().values);
}

// A byte rounds three times as coarsely as bf16 does, and five times where the weights have only 7 bits.
// These models are so small that little of it averages out.
double allowed_in(std::string_view precision, const ModelSpec& spec) {
  return allowed_in_bf16(spec) * (precision == "int8" ? 4 : 1);
}

class Narrow : public TinyModel {};

TEST_P(Narrow, GradientsStayNearFp32sAndDoNotDependOnTheThreads) {
  const TemporaryFolder copy;
  const ModelSource source = without_near_ties(copy);
  const std::vector<float> exact = gradient_in("fp32", source, rows);
  for (const char* precision : {"bf16", "int8"}) {
    const std::vector<float> found = gradient_in(precision, source, rows);
    EXPECT_LT(relative_error(found, exact), allowed_in(precision, loaded.spec())) << precision;
    EXPECT_TRUE(found == gradient_in(precision, source, rows, 5)) << precision;
  }
}

// Read in one pass, or a token at a time from the cache, alone or beside others.
TEST_P(Narrow, AnAnswerInBf16DoesNotDependOnItsPasses) {
  LoadedModel model({.source = loaded.options().source, .backend = {"cpu", "bf16"}}, {});
  model.load();
  const std::vector<Prompt> prompts = {expected_prompt(), Prompt({3, 4, 5}), expected_prompt()};
  const auto answer = [&](const GeneratorLimits& limits) {
    Device memory(model.backend(), 4 << 20);
    return Generator(memory, model.model(), limits).complete(prompts, {.max_new_tokens = 20}).front().ids;
  };
  EXPECT_EQ(answer({3, 60, 180}), answer({1, 60, 1}));
}

// Logits in bf16 would tie where decoding's do not.
TEST_P(Narrow, ExactMatchesInBf16AreWhatGreedyDecodingGives) {
  LoadedModel model({.source = loaded.options().source, .backend = {"cpu", "bf16"}}, {});
  model.load();
  std::vector<Prompt> prompts;
  for (TokenId id = 3; id < 19; ++id) prompts.emplace_back(std::vector{id, id + 1});
  Device caches(model.backend(), 8 << 20);
  const auto answers =
      Generator(caches, model.model(), {16, 60, 180}).complete(prompts, {.max_new_tokens = 30});
  Dataset dataset;
  for (size_t i = 0; i < prompts.size(); ++i) {
    Example row{.ids = prompts[i].ids, .labels = {kIgnoredLabel, kIgnoredLabel}, .row = dataset.size() + 1};
    for (const TokenId id : answers[i].ids) row.labels.push_back(row.ids.emplace_back(id));
    dataset.add(row);
  }
  Device memory(model.backend(), 8 << 20);
  EXPECT_THAT(score_rows(memory, model.model(), dataset, {100, 7}, {}),
              testing::Each(testing::Field(&RowLoss::is_exact, true)));
}

INSTANTIATE_TEST_SUITE_P(Families, Narrow, tiny_model_names(), [](const auto& test) { return test.param; });

class Outliers : public TinyModel {};

// Gemma's stream passes fp16's range, and has a few channels that are far larger than the others.
TEST_P(Outliers, InTheStreamLeaveGradientsNearFp32s) {
  for (const auto& [factor, every] : {std::pair{1e7F, 1}, {10.0F, 16}}) {
    const TemporaryFolder changed;
    write_scaled_model(folder, changed.path(), "post_feedforward_layernorm", factor, every);
    const ModelSource source{.name = changed.path(), .adapter = folder / "start"};
    const std::vector<float> exact = gradient_in("fp32", source, rows);
    for (const char* precision : {"bf16", "int8"}) {
      EXPECT_LT(relative_error(gradient_in(precision, source, rows), exact),
                allowed_in(precision, loaded.spec()))
          << precision << ", " << factor;
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Gemma, Outliers, testing::Values("gemma2", "gemma3"),
                         [](const auto& test) { return test.param; });

}  // namespace
}  // namespace burnish::test
