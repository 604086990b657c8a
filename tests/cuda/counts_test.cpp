// What decoding asks of the runtime, which on a real GPU is most of its time.

#include "backends/workbench.h"
#include "commands/tiny_model.h"
#include "cuda/emulator/machine.h"
#include "generate/generator.h"

namespace burnish::test {
namespace {

using emulator::counts;

class Counts : public testing::Test {
 protected:
  Counts() { model.load(); }

  // Sequence i ends after `tokens(i)`.
  static void add_prompts(Generator& generator, int count, const std::function<int64_t(int)>& tokens) {
    for (int i = 0; i < count; ++i)
      generator.add(i, Prompt({3 + i, 4}), {.max_new_tokens = tokens(i)}, Random());
  }

  const fs::path folder = fixture("models/nf4_nested");
  LoadedModel model{{.source = {.name = folder, .adapter = folder / "start"}, .backend = {"cuda"}}, {}};
  Device device{model.backend(), 4 << 20};
};

TEST_F(Counts, ThirtyTwoRowsTakeNoMoreLaunchesThanEight) {
  const auto launches = [&](int rows) {
    const auto scope = device.scope();
    Generator generator(device, model.model(), {rows, 8, 64});
    add_prompts(generator, rows, [](int /*i*/) { return 2; });
    generator.step();
    const int64_t before = counts().launches;
    EXPECT_EQ(generator.step().size(), rows);
    return counts().launches - before;
  };
  const int64_t eight = launches(8);
  EXPECT_EQ(launches(16), eight);
  EXPECT_EQ(launches(32), eight);
}

// The decoding product is one launch, and NF4's tiles are two.
TEST_F(Counts, SixProjectionsTakeNoMoreLaunchesThanOne) {
  Workbench bench(model.backend(), {model.backend().operand_type()}, 1 << 20);
  const std::vector<op::MatmulPart> parts(6, {bench.matrix(8, 64, Storage::kNf4)});
  for (const int64_t rows : {1, 40}) {
    const op::Matmul product{bench.operand(rows, 64), parts, {}, bench.operand(rows, 48)};
    const int64_t before = counts().launches;
    bench.run(product);
    EXPECT_EQ(counts().launches - before, rows == 1 ? 1 : 2);
  }
}

// The graph is recorded before there are logits, so it cannot depend on them.
TEST_F(Counts, ATokensExpertsTakeTwoLaunchesAndBlocksOnlyForItsChoices) {
  constexpr int64_t kExperts = 64;
  Workbench bench(model.backend(), {model.backend().operand_type()}, 1 << 20);
  const auto integers = [&](int64_t columns) {
    return bench.device.tensor(1, columns, MemoryUse::kActivations, DType::kI32);
  };
  const op::Route route{{},
                        bench.device.tensor(1, kExperts),
                        {integers(2), integers(2), integers(kExperts + 1), bench.random(2, 1)}};
  const MatrixStack stack = bench.stack(kExperts, 16, 32, Storage::kMxfp4);
  const op::ExpertMatmul product{.x = bench.operand(2, 32),
                                 .starts = route.choices.starts,
                                 .weights = {&stack, 1},
                                 .y = bench.operand(2, 16)};
  const auto work = [&] {
    bench.run(route);
    bench.run(product);
  };
  const std::unique_ptr<Recording> graph = model.backend().record(work);
  for (int i = 0; i < 2; ++i) {
    bench.run(op::Copy{bench.random(1, kExperts), route.logits});
    graph->replay();
    const Workbench::Results replayed = bench.results();
    const emulator::Counts before = counts();
    work();
    EXPECT_EQ(counts().host_waits, before.host_waits);
    EXPECT_TRUE(bench.results() == replayed);
    EXPECT_EQ(counts().launches - before.launches, 2);
    EXPECT_EQ(counts().blocks - before.blocks, 1 + 2);
  }
}

TEST_F(Counts, AnswersThatEndKeepTheirGraphAndTheirTokens) {
  constexpr int kRows = 8;
  const auto tokens = [](int i) { return i < 5 ? 16 : 4 * (i - 4); };  // from 8 rows down to 5
  const auto answers = [&](int64_t at_once) {
    const auto scope = device.scope();
    Generator generator(device, model.model(), {at_once, 20, 16});
    add_prompts(generator, kRows, tokens);
    std::vector<std::vector<TokenId>> all(kRows);
    while (generator.size() > 0) {
      for (const Draw& draw : generator.step()) all[draw.id].push_back(draw.token);
    }
    return all;
  };
  const int64_t graphs = counts().graphs;
  const auto padded = answers(kRows);
  EXPECT_EQ(counts().graphs - graphs, 1);
  const int64_t searches = counts().algorithm_searches;
  EXPECT_EQ(answers(kRows), padded);
  EXPECT_EQ(counts().algorithm_searches, searches);
  EXPECT_EQ(answers(5), padded);
}

TEST_F(Counts, TheAdapterIsRoundedAgainAfterAReset) {
  Generator generator(device, model.model(), {1, 20, 16});
  const std::vector<Prompt> prompts = {Prompt({3, 8, 13})};
  const auto answer = [&](std::optional<const Adapter*> adapter = std::nullopt) {
    return generator.complete(prompts, {.max_new_tokens = 8, .adapter = adapter}).front().ids;
  };
  const std::vector<TokenId> tuned = answer();
  const std::vector<TokenId> base = answer(nullptr);
  ASSERT_NE(tuned, base);
  device.run(op::Zero{model.model().trained().values()});
  EXPECT_EQ(answer(), base);
}

}  // namespace
}  // namespace burnish::test
