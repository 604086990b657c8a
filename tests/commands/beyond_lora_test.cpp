// What is trained besides LoRA on the projections. tests/peers/test_beyond_lora.py holds it to PyTorch and
// PEFT.

#include "commands/beyond_lora.h"

#include <numeric>

#include "train/held_out.h"

namespace burnish::test {
namespace {

class BeyondLora : public TinyModel {
 protected:
  std::pair<double, std::vector<float>> own_gradient(LoadedModel& model, const PassPlan& plan) {
    const auto scope = device.scope();
    SupervisedObjective objective(rows, {});
    Trainer trainer(device, model.model(), objective, {plan});
    const double loss = trainer.accumulate(first_step(), 0);
    return {loss, device.download(trainer.optimizer().gradient().values)};
  }
};

// Each small parameter has a rule of its own. It is moved along its gradient, and the loss must follow.
TEST_P(BeyondLora, EachWholeParametersGradientMatchesFiniteDifferences) {
  const TemporaryFolder copy;
  const std::unique_ptr<LoadedModel> model =
      with_trained(without_near_ties(copy).name, {.is_full = true}, {"cpu", "fp32"});
  const std::vector<float> gradient = own_gradient(*model, {.head_chunk = 64}).second;
  std::set<std::pair<std::string_view, Parameter::Role>> seen;
  for (const auto& [parameter, values, first] : model->model().adapter->whole()) {
    if (!seen.emplace(parameter.local_name, parameter.role).second) continue;
    const std::span own(&gradient[first], values.size());
    const double norm = std::sqrt(std::inner_product(own.begin(), own.end(), own.begin(), 0.0));
    const std::vector<float> start = device.download(values);
    const auto loss_at = [&, &moved = values](double distance) {
      std::vector<float> there = start;
      for (size_t i = 0; i < there.size(); ++i) there[i] += static_cast<float>(distance * own[i] / norm);
      device.upload(there, moved);
      const std::vector<float> log_probs =
          score_batch(device, model->model(), first_step(), {.head_chunk = 64}).log_probs;
      return -std::reduce(log_probs.begin(), log_probs.end(), 0.0) / std::ssize(log_probs);
    };
    constexpr double kDistance = 1e-3;
    ASSERT_GT(norm, 0) << parameter.name;
    EXPECT_NEAR((loss_at(kDistance) - loss_at(-kDistance)) / (2 * kDistance), norm, 0.03 * norm + 5e-4)
        << parameter.name;
    device.upload(start, values);
  }
}

TEST_P(BeyondLora, SavingMemoryChangesNothingAndAnAdapterLoadsAsItWasSaved) {
  for (const LoraOptions& kind : kinds_beyond_lora(loaded.spec())) {
    const std::unique_ptr<LoadedModel> model = with_trained(folder, kind, {"cpu", "fp32"});
    const auto [loss, gradient] = own_gradient(*model, {.head_chunk = 1000});
    EXPECT_LT(
        relative_error(own_gradient(*model, {.head_chunk = 7, .recompute = true, .mlp_tile = 16}).second,
                       gradient),
        1e-4);

    const TemporaryFolder saved;
    model->write_adapter(saved.path());
    LoadedModel again({.source = {.name = folder, .adapter = saved.path()}, .backend = {"cpu", "fp32"}}, {});
    again.load();
    EXPECT_EQ(own_gradient(again, {.head_chunk = 1000}).first, loss);
  }
}

INSTANTIATE_TEST_SUITE_P(Families, BeyondLora,
                         testing::Values("llama_biases", "gemma3", "olmo2", "granite", "gemma4", "gemma4_moe",
                                         "gpt_oss", "lfm2_biases", "qwen3_5_moe"),
                         [](const auto& test) { return test.param; });

}  // namespace
}  // namespace burnish::test
