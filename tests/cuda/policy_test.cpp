#include "commands/fixed_groups.h"

namespace burnish::test {
namespace {

// In fp32, since a ratio near a clipping bound may fall either way in 16 bits.
TEST(GrpoOnGpu, StepsMatchPyTorchWithTilesAndInputsOnTheHost) {
  const Json one = read_json_object(fixture("models/policy.json"))["cases"][2];
  const std::vector<StepMetrics> steps =
      train_on_fixed_groups(one, {"cuda", "fp32"}, {100, 32, true, 40, true});
  for (size_t i = 0; i < 4; ++i) {
    EXPECT_NEAR(steps.at(i).loss, one["steps"][i]["loss"].get<double>(), 1e-4);
    EXPECT_NEAR(steps.at(i).gradient_norm / one["steps"][i]["grad_norm"].get<double>(), 1, 1e-3);
  }
}

}  // namespace
}  // namespace burnish::test
