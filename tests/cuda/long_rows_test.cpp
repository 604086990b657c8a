// The ways in which a pass saves memory on long rows must not change its gradient.

#include "commands/tiny_model.h"
#include "model/decoder.h"
#include "model/head.h"

namespace burnish::test {
namespace {

struct Savings {
  Keep keep = Keep::kEverything;
  int64_t mlp_tile = 0;
  bool spills = false;
};

std::vector<float> gradient_with(const Savings& savings, LoadedModel& loaded) {
  constexpr int32_t kTokens = 11;
  std::vector<TokenId> ids(kTokens);
  for (int32_t i = 0; i < kTokens; ++i) ids[i] = 3 + i * 5 % 17;
  Batch batch;
  batch.add_segment(ids, {.sequence_length = kTokens});
  for (int32_t i = 2; i + 1 < kTokens; ++i) batch.add_target(i, ids[i + 1], 0.1);

  Device device(loaded.backend(), 4 << 20);
  const Model model = loaded.model();
  Pass pass{.device = device,
            .model = model,
            .batch = upload_batch(device, batch),
            .dropout = Random(0, Random::Stream::kDropout),
            .gradient = {&model.trained(), device.tensor_like(model.trained().values())},
            .mlp_tile = savings.mlp_tile};
  if (savings.spills)
    pass.spill = device.tensor_on_host(std::ssize(model.spec.layers) * kTokens, model.spec.hidden);
  device.run(op::Zero{pass.gradient.values});
  const Decoder decoder(pass, savings.keep);
  score_targets(pass, decoder.output(), kTokens,
                [&](const Tensor& /*log_probs*/, int64_t /*first*/) { return pass.batch.target_weights; });
  decoder.backward(decoder.output());
  return device.download(pass.gradient.values);
}

TEST(LongRows, TilesOfTheMlpAndInputsOnTheHostLeaveTheGradientAsItIs) {
  const fs::path folder = fixture("models/gemma2");
  std::vector<float> expected;
  for (const char* device : {"cpu", "cuda"}) {
    LoadedModel model({.source = {.name = folder, .adapter = folder / "start"}, .backend = {device, "fp32"}},
                      {});
    model.prepare_adapter({.dropout = 0.1}, 0);
    model.load();
    if (expected.empty()) expected = gradient_with({}, model);
    EXPECT_LT(relative_error(gradient_with({Keep::kEverything, 4}, model), expected), 1e-4) << device;
    EXPECT_LT(relative_error(gradient_with({Keep::kLayerInputs, 4, true}, model), expected), 1e-4) << device;
  }
}

}  // namespace
}  // namespace burnish::test
