// What vision towers and the rows of images ask of the operations.

#include <cmath>
#include <numeric>

#include "backends/harness.h"
#include "backends/image_trials.h"
#include "device/batch.h"

namespace burnish::test {
namespace {

TEST(Operations, TheTrialsOfImages) {
  for (const KernelTrial& trial : image_trials(std::vector<int64_t>{12, 72})) {
    SCOPED_TRACE(trial.name);
    expect_reference(trial.scenario, 1e-5);
  }
}

TEST(Operations, LayerNormOfRowsFarFromZero) {
  for (const int64_t width : {3, 16, 67, 1152}) {
    expect_reference(
        [&](Workbench& bench) {
          std::vector<float> values(2 * width);
          for (int64_t i = 0; i < 2 * width; ++i) values[i] = 8 + std::sin(static_cast<float>(i * i));
          const Tensor x = bench.device.copy_of(values).view(0, 2, width);
          const Tensor weight = bench.random(1, width);
          const Tensor bias = bench.random(1, width);
          const Tensor gradient = bench.random(2, width);
          bench.run(op::Norm{x, weight, 1e-6, {}, bench.random(2, width), bias});
          bench.run(op::NormBackward{x, weight, 1e-6, bench.operand(2, width), gradient, gradient, {}, bias});
        },
        2e-5);
  }
}

// A prompt of two images, and two answers that share it. The window is shorter than the second image.
TEST(Operations, TwoWayAttentionInASharedPromptAndAWindow) {
  const ImageRuns runs = {{.first = 0, .rows = 1, .columns = 3}, {.first = 4, .rows = 7, .columns = 10}};
  for (const int64_t window : {0, 9}) {
    expect_reference(
        [&](Workbench& bench) {
          Batch batch;
          batch.add_segment(std::vector<TokenId>(74), {}, -1, runs);
          for (const int length : {2, 5})
            batch.add_segment(std::vector<TokenId>(length), {.position = 74}, 0, runs);
          const DeviceBatch uploaded = upload_batch(bench.device, batch);
          const auto heads = [&](int64_t count) { return bench.operand(81, count * 16); };
          const op::AttentionInputs in{.queries = heads(2),
                                       .keys = heads(1),
                                       .values = heads(1),
                                       .segments = uploaded.segments,
                                       .head_size = 16,
                                       .scale = 1,
                                       .window = window,
                                       .origins = uploaded.origins};
          const op::Attend attend{in, heads(2), bench.random(81, 2)};
          bench.run(attend);
          bench.run(op::AttendBackward{in, attend.y, attend.log_sums, heads(2), heads(2), heads(1), heads(1),
                                       bench.device.tensor(81, 2), bench.device.tensor(81, 32)});
        },
        1e-5);
  }
}

TEST(Operations, TwoWayAttentionOverPages) {
  const ImageRuns runs = {{.first = 20, .rows = 5, .columns = 9}};
  expect_reference(
      [&](Workbench& bench) {
        constexpr int64_t kPages = 5;
        Batch batch;
        batch.add_segment(std::vector<TokenId>(50), {.position = 18}, -1, runs);
        const DeviceBatch uploaded = upload_batch(bench.device, batch);
        const op::AttentionInputs in{
            .queries = bench.operand(50, 48),
            .keys = bench.operand(kPages * kPageTokens, 24),
            .values = bench.operand(kPages * kPageTokens, 24),
            .segments = uploaded.segments,
            .pages = bench.device.copy_of(std::vector{3, 0, 4, 1, 2}).view(0, 1, kPages),
            .head_size = 24,
            .origins = uploaded.origins};
        bench.run(op::Attend{in, bench.operand(50, 48), bench.random(50, 2)});
      },
      1e-5);
}

TEST(Operations, NoiseHasTheSizeOfNeftune) {
  expect_reference([](Workbench& bench) {
    Batch batch;
    batch.add_segment(std::vector<TokenId>(4), {.sequence_length = 4});
    const Tensor y = bench.device.copy_of(std::vector<float>(10'000)).view(0, 4, 2500);
    bench.run(
        op::AddNoise{upload_batch(bench.device, batch).origins, Random(7, Random::Stream::kDropout), 5, y});
    const std::vector<float> noise = bench.device.download(y);
    EXPECT_NEAR(std::ranges::max(noise), 0.05, 1e-4);
    EXPECT_NEAR(std::ranges::min(noise), -0.05, 1e-4);
    EXPECT_NEAR(std::accumulate(noise.begin(), noise.end(), 0.0) / 1e4, 0, 1e-3);
  });
}

}  // namespace
}  // namespace burnish::test
