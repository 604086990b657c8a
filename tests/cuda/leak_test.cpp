#include "base/machine.h"
#include "commands/tiny_model.h"
#include "generate/generator.h"

namespace burnish::test {
namespace {

// Training and decoding in turns, each with an arena and a graph of its own, at ever different lengths.
TEST(Leaks, MemoryIsFlatOverManyJobs) {
  constexpr int64_t kRounds = BURNISH_LEAK_ROUNDS;
  const fs::path folder = fixture("models/gemma2");
  LoadedModel model({.source = {.name = folder, .adapter = folder / "start"}, .backend = {"cuda"}}, {});
  model.load();
  const auto run_rounds = [&](int64_t count) {
    for (int64_t round = 0; round < count; ++round) {
      Device device(model.backend(), 4 << 20);
      const Dataset no_rows;
      SupervisedObjective objective(no_rows, {});
      Trainer(device, model.model(), objective, {{50, 16}}).accumulate(worst_case_batch(2 + round % 47), 0);
      const std::vector<Prompt> prompts(1 + round % 3, std::vector<TokenId>(1 + round % 41, 5));
      Generator(device, model.model(), {3, 60, 60}).complete(prompts, {.max_new_tokens = 6});
    }
    return_freed_memory();
  };
  run_rounds(kRounds / 4);
  const uint64_t held = model.backend().held_bytes();
  const uint64_t available = model.backend().available_bytes();
  [[maybe_unused]] const uint64_t resident = resident_memory();
  run_rounds(kRounds);
  EXPECT_EQ(model.backend().held_bytes(), held);
  if (!model.backend().shares_host_memory()) {
    EXPECT_GE(model.backend().available_bytes() + (2 << 20), available);
  }
#ifndef __SANITIZE_ADDRESS__  // which keeps what is freed, and finds leaks itself
  EXPECT_LE(resident_memory(), resident * 1.01);
#endif
}

}  // namespace
}  // namespace burnish::test
