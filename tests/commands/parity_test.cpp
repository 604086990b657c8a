// Each family against Transformers and PEFT, and against itself by other routes.

#include "commands/tiny_model.h"
#include "model/decoder.h"
#include "model/head.h"

namespace burnish::test {
namespace {

TEST_P(TinyModel, LogitsMatchTransformers) {
  Batch batch;
  const auto length = static_cast<int32_t>(rows.ids(0).size());
  batch.add_segment(rows.ids(0), {.sequence_length = length});
  for (int32_t row = length - 4; row < length; ++row) batch.add_target(row);
  const Pass pass{device, loaded.model(), upload_batch(device, batch)};
  std::vector<float> logits = test::logits_of(pass);
  const float cap = loaded.spec().logit_softcap;
  for (float& logit : logits) logit = cap > 0 ? cap * std::tanh(logit / cap) : logit;
  const fs::path path = folder / "expected.safetensors";
  EXPECT_LT(relative_error(logits, Safetensors({&path, 1}).find("logits")->read_floats()), 2e-5);
}

// Saved as an adapter would be, the gradient has PEFT's names and layout.
TEST_P(TinyModel, GradientsMatchPeft) {
  const Adapter gradient(device, loaded.spec(), *loaded.adapter_spec());
  device.upload(gradient_of({first_step()}, {1000, 16}).second, gradient.parameters());
  const TemporaryFolder saved;
  save_peft_adapter(saved.path(), device, loaded.spec(), gradient, {});
  const fs::path paths[] = {saved.path() / kPeftWeights, folder / "expected.safetensors"};
  const Safetensors ours({&paths[0], 1});
  const Safetensors theirs({&paths[1], 1});
  ASSERT_EQ(ours.tensors().size() + 1, theirs.tensors().size());
  for (const auto& [name, tensor] : ours.tensors()) {
    ASSERT_NE(theirs.find(name), nullptr) << name;
    EXPECT_LT(relative_error(tensor.read_floats(), theirs.find(name)->read_floats()), 5e-5) << name;
  }
}

TEST_P(TinyModel, ABackwardPassWritesNoGradientForWhatIsNotInItsSet) {
  const ParameterSet others(device, loaded.model().trained().values().columns);
  const std::vector<float> untouched(others.values().columns, 7);
  const Pass pass{.device = device,
                  .model = loaded.model(),
                  .batch = upload_batch(device, first_step()),
                  .gradient = {&others, device.copy_of(untouched)}};
  const Decoder decoder(pass, Keep::kEverything);
  decoder.backward(decoder.output());
  EXPECT_EQ(device.download(pass.gradient.values), untouched);
  EXPECT_FALSE(pass.gradient.of(loaded.model().trained().members().front().values));
  EXPECT_EQ(pass.gradient.of(others.values().view(5, 1, 2)).address,
            pass.gradient.values.view(5, 1, 2).address);
}

TEST_P(TinyModel, OptimizerStepsMatchPeftHoweverTheyAreCut) {
  for (const bool squeezed : {false, true}) {
    const TemporaryFolder output;
    std::vector<StepReport> steps;
    LoadedModel model(loaded.options(), {});
    const TrainingOptions options{.data = data,
                                  .held_out = data,
                                  .shuffle = false,
                                  .optimizer = {.epsilon = 1e-4, .weight_decay = 0.1},
                                  .schedule = Schedule::Shape::kConstant,
                                  .learning_rate = 1e-2,
                                  .rows_per_step = 4,
                                  .recompute = squeezed,
                                  .pass_tokens = squeezed ? 1 : 1000,
                                  .place = {output.path()}};
    run_sft(model, options, {.on_step = [&](const StepReport& report) { steps.push_back(report); }});
    ASSERT_EQ(steps.size(), expected["steps"].size());
    for (size_t i = 0; i < steps.size(); ++i) {
      EXPECT_NEAR(steps[i].metrics.loss / expected["steps"][i]["loss"].get<double>(), 1, 1e-5);
      EXPECT_NEAR(steps[i].metrics.gradient_norm / expected["steps"][i]["grad_norm"].get<double>(), 1, 1e-4);
    }
    EXPECT_NEAR(steps.back().held_out->value / expected["final_loss"].get<double>(), 1, 1e-5);

    LoadedModel reloaded({.source = {.name = folder, .adapter = output.path() / "adapter"}}, {});
    reloaded.load();
    EXPECT_EQ(device.download(reloaded.model().adapter->parameters()),
              device.download(model.model().adapter->parameters()));
  }
}

TEST_P(TinyModel, WithDropoutTheGradientMatchesFiniteDifferences) {
  const double without_dropout = gradient_of({first_step()}, {1000, 16}).first;
  if (loaded.spec().experts() != nullptr)
    GTEST_SKIP() << "the loss jumps wherever a token changes its experts";
  use_dropout(loaded, 0.3);
  const auto [loss, gradient] = gradient_of({first_step()}, {1000, 16});
  EXPECT_NE(loss, without_dropout);

  const Tensor& parameters = loaded.model().adapter->parameters();
  const std::vector<float> start = device.download(parameters);
  constexpr float kStep = 2e-4;
  double slope = 0;
  const auto loss_at = [&, &gradient = gradient](float step) {
    std::vector<float> moved = start;
    for (size_t i = 0; i < moved.size(); ++i)
      moved[i] += std::copysign(step, gradient[i]) * (step > 0 ? 1 : -1);
    device.upload(moved, parameters);
    return gradient_of({first_step()}, {1000, 16}).first;
  };
  for (const float element : gradient) slope += std::abs(element);
  EXPECT_NEAR((loss_at(kStep) - loss_at(-kStep)) / (2 * kStep) / slope, 1, 3e-3);
}

TEST_P(TinyModel, RecomputingGivesTheSameBitsAndCuttingOrTilingTheSameDropout) {
  use_dropout(loaded, 0.3);
  const auto stored = gradient_of({first_step()}, {1000, 16, false});
  EXPECT_EQ(gradient_of({first_step()}, {1000, 16, true}), stored);
  EXPECT_EQ(gradient_of({first_step()}, {1000, 16, true, 0, true}), stored);
  EXPECT_LT(relative_error(gradient_of({first_step()}, {1000, 16, true, 7}).second, stored.second), 1e-5);
  const std::vector<Batch> cut = make_batches(rows, StepOrder{4, 4}.examples_of(0), 75);
  ASSERT_GT(cut.size(), 1);
  EXPECT_LT(relative_error(gradient_of(cut, {75, 5}).second, stored.second), 1e-5);
}

TEST_P(TinyModel, PackedRowsScoreAsTheyDoAlone) {
  const Batch packed = first_step();
  std::vector<float> alone;
  for (const Segment& segment : packed.segments) {
    const int64_t example = packed.origins[segment.begin].example - 1;
    const std::vector<float> scores =
        score_batch(device, loaded.model(), make_batches(rows, {&example, 1}, 75).front(), {.head_chunk = 16})
            .log_probs;
    alone.insert(alone.end(), scores.begin(), scores.end());
  }
  EXPECT_EQ(score_batch(device, loaded.model(), packed, {.head_chunk = 100}).log_probs, alone);
}

TEST_P(TinyModel, ASharedPromptTrainsAsARepeatedOne) {
  const std::span<const TokenId> prompt = rows.ids(0).first(20);
  Batch shared;
  Batch repeated;
  shared.add_segment(prompt, {});
  for (const int64_t first : {20, 40}) {
    const std::span<const TokenId> completion = rows.ids(0).subspan(first, 11);
    std::vector<TokenId> whole(prompt.begin(), prompt.end());
    whole.insert(whole.end(), completion.begin(), completion.end());
    const int32_t own = shared.add_segment(completion, {.position = 20}, 0);
    const int32_t copy = repeated.add_segment(whole, {}) + 20;
    for (int32_t i = 0; i < 11; ++i) {
      shared.add_target(i == 0 ? 19 : own + i - 1, completion[i], 0.1F);
      repeated.add_target(copy + i - 1, completion[i], 0.1F);
    }
  }
  EXPECT_LT(
      relative_error(gradient_of({shared}, {100, 16}).second, gradient_of({repeated}, {100, 16}).second),
      1e-5);
}

// The completion passes each window, and LongRoPE's line.
TEST_P(TinyModel, CachedDecodingGivesTransformersGreedyTokensInAnyBatch) {
  const std::vector<Prompt> prompts = {Prompt({5}), expected_prompt(), Prompt({9, 8, 7}), expected_prompt(),
                                       std::vector<TokenId>(40, 6)};
  for (const GeneratorLimits limits : {GeneratorLimits{1, 60, 60}, GeneratorLimits{3, 60, 7}}) {
    const auto scope = device.scope();
    const std::vector<Completion> completions =
        Generator(device, loaded.model(), limits).complete(prompts, {.max_new_tokens = 20});
    EXPECT_EQ(Json(completions[1].ids), expected["greedy"]);
    EXPECT_EQ(Json(completions[3].ids), expected["greedy"]);
  }
}

TEST_P(TinyModel, SamplingDependsOnTheSeedAndNotOnTheBatchAndStaysInItsPlan) {
  const std::vector<Prompt> prompts(3, expected_prompt());
  const auto sample = [&](int64_t sequences, uint64_t seed) {
    const GeneratorLimits limits{sequences, 46, 16};
    Device planned(loaded.backend(), dry_run(loaded.backend(), [&](Device& dry) {
                                       Generator(dry, loaded.model(), limits).rehearse();
                                     }).total());
    return Generator(planned, loaded.model(), limits)
        .complete(prompts, {20, {.repetition_penalty = 1.2, .temperature = 1}, {}, seed});
  };
  EXPECT_EQ(sample(1, 0)[2].ids, sample(3, 0)[2].ids);
  EXPECT_NE(sample(3, 0)[2].ids, sample(3, 0)[1].ids);
  EXPECT_NE(sample(3, 0)[2].ids, sample(3, 1)[2].ids);
}

TEST_P(TinyModel, ExactMatchesAreTheRowsThatGreedyDecodingGives) {
  Example right{.ids = expected["prompt"], .labels = std::vector(26, kIgnoredLabel), .row = 1};
  for (size_t i = 0; i < 5; ++i) right.labels.push_back(right.ids.emplace_back(expected["greedy"][i]));
  Example wrong = right;
  wrong.row = 2;
  wrong.labels.back() ^= 1;
  Dataset dataset;
  dataset.add(right);
  dataset.add(wrong);
  EXPECT_EQ(
      std::ranges::count_if(score_rows(device, loaded.model(), dataset, {100, 4}, {}), &RowLoss::is_exact),
      1);
}

INSTANTIATE_TEST_SUITE_P(Families, TinyModel, tiny_model_names(),
                         [](const auto& test) { return test.param; });

}  // namespace
}  // namespace burnish::test
