// Models that see, on the GPU, against what Transformers and PEFT computed.

#include "cli/images_fixture.h"

namespace burnish::program {
namespace {

class TowerInFp32 : public Seeing, public testing::WithParamInterface<std::string> {};

TEST_P(TowerInFp32, TrainsAndAnswersAsInPeft) {
  const std::string& family = GetParam();
  const Words gpu = {"device=cuda", "precision=fp32"};
  for (const char* tower : {"frozen", "tuned"})
    expect_oracle_steps(family, tower, gpu + Words{"training.num_batches=1"});
  EXPECT_EQ(greedy_answers(gpu + Words{"model=./" + family, "adapter=" + family + "/tuned"}),
            read_json_object(family + "/expected.json")["greedy"]);
}

INSTANTIATE_TEST_SUITE_P(Families, TowerInFp32,
                         testing::Values("smolvlm", "gemma3", "qwen3_vl", "qwen3_5", "gemma4",
                                         "gemma4_large"),
                         [](const auto& family) { return family.param; });

TEST_F(Seeing, ATowerTrainsInSixteenBits) {
  expect_oracle_steps("gemma3", "tuned", {"device=cuda", "training.num_batches=1"}, 5e-3);
}

}  // namespace
}  // namespace burnish::program
