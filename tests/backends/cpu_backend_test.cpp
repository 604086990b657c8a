#include "backends/cpu/cpu_backend.h"

#include <atomic>
#include <cmath>

#include "backends/cross_check.h"
#include "backends/factory.h"
#include "backends/harness.h"
#include "backends/self_check.h"
#include "base/error.h"

namespace burnish::test {

std::vector<Subject> subjects() {
  std::vector<Subject> all;
  for (const cpu::Level& level : cpu::supported_levels()) {
    all.push_back({std::string(level.name), std::make_shared<cpu::CpuBackend>(level, 1),
                   std::make_shared<cpu::CpuBackend>(level, 5)});
  }
  return all;
}

namespace {

TEST(ThreadPool, RunsEachTaskOnce) {
  cpu::ThreadPool pool(4);
  for (int64_t round = 0; round < 2000; ++round) {
    std::vector<std::atomic<int>> calls(round % 11);
    pool.run(std::ssize(calls), [&](int64_t index, float*) { ++calls[index]; });
    for (const std::atomic<int>& count : calls) ASSERT_EQ(count, 1);
  }
}

TEST(CpuBackend, ARowsProductDoesNotDependOnTheRowsBesideIt) {
  for (const cpu::Level& level : cpu::supported_levels()) {
    for (const Storage storage : {Storage::kBf16, Storage::kNf4}) {
      cpu::CpuBackend backend(level, 2);
      Workbench bench(backend, {.aligned = false}, 16 << 20);
      const op::MatmulPart part{bench.matrix(100, 704, storage)};
      const Tensor x = bench.random(200, 704);
      const auto first_row = [&](int64_t rows) {
        const Tensor y = bench.device.tensor(rows, 100);
        bench.run(op::Matmul{x.slice_rows(0, rows), {&part, 1}, {}, y});
        return bench.device.download(y.slice_rows(0, 1));
      };
      for (const int64_t rows : {2, 8, 13, 24, 25, 200})
        EXPECT_EQ(first_row(rows), first_row(1)) << level.name << rows;
    }
  }
}

// Rows as long as a nested block of scales, and longer: their scales are found in different ways.
TEST(CpuBackend, MultipliesLongNf4Rows) {
  for (const int64_t inputs : {256 * 64, 290 * 64}) {
    expect_reference([&](Workbench& bench) {
      const op::MatmulPart part{bench.matrix(18, inputs, Storage::kNf4)};
      bench.run(op::Matmul{bench.operand(1, inputs), {&part, 1}, {}, bench.random(1, 18)});
    });
  }
}

// The largest difference that decoding in bytes makes, as a share of the largest result. With `on_grid`,
// levels and inputs are such that bytes hold them exactly.
double error_in_bytes(const cpu::Level& level, int64_t rows, Nf4Blocks blocks, bool on_grid,
                      bool is_decoding = true) {
  constexpr int64_t kInputs = 768;  // two slices of depth
  constexpr int64_t kOutputs = 100;
  const Random random(1, Random::Stream::kData);
  Nf4Matrix codes = quantize_nf4(kOutputs, kInputs, [&](int64_t first, std::span<float> values) {
    for (float& value : values) value = random.uniform(first++) - 0.5F;
  });
  if (blocks.nested_size == 0) {
    codes.scales.resize(kOutputs * kInputs / blocks.size);
    for (size_t i = 0; i < codes.scales.size(); ++i) codes.scales[i] = random.fork(2).uniform(i);
    codes.blocks = blocks;
  }
  std::vector<float> inputs(rows * kInputs);
  for (size_t i = 0; i < inputs.size(); ++i) {
    const float value = i % 64 == 0 ? -127 : 254 * random.fork(1).uniform(i) - 127;
    inputs[i] =
        (on_grid ? std::round(value) : value) * (i / 64 % 5);  // each run has its scale; some are zero
  }
  for (float& value : codes.levels) value = on_grid ? std::round(value * 63) / 63 : value;

  const Scenario scenario = [&](Workbench& bench) {
    const Matrix weight = bench.device.matrix({.rows = kOutputs, .columns = kInputs, .nf4 = codes.blocks});
    bench.device.backend().pack(codes, weight);
    const op::MatmulPart part{weight, bench.random(1, kOutputs, 500), bench.random(rows, 3, 500),
                              bench.random(3, kOutputs)};
    const Tensor y = bench.random(rows, kOutputs, 500);
    bench.run(op::Matmul{bench.device.copy_of(inputs).view(0, rows, kInputs), {&part, 1}, y, y, is_decoding});
  };
  cpu::CpuBackend in_bytes(level, 2, true);
  cpu::CpuBackend in_floats(level, 1);
  return largest_discrepancy(run_scenario(scenario, in_bytes, {}, 1 << 20),
                             run_scenario(scenario, in_floats, {}, 1 << 20))
      .error;
}

TEST(CpuBackend, DecodingInBytesOnlyRoundsItsOperands) {
  for (const cpu::Level& level : cpu::supported_levels()) {
    if (level.multiply_in_bytes == nullptr) GTEST_SKIP() << "this processor has no dot products of bytes";
    for (const int64_t rows : {1, 7, 24}) {
      SCOPED_TRACE(testing::Message() << level.name << ", " << rows << " rows");
      EXPECT_LT(error_in_bytes(level, rows, {}, true), 3e-6);
      EXPECT_LT(error_in_bytes(level, rows, {128, 0}, true), 3e-6);
      EXPECT_THAT(error_in_bytes(level, rows, {}, false),
                  testing::AllOf(testing::Gt(1e-3), testing::Lt(2e-2)));
    }
    EXPECT_EQ(error_in_bytes(level, 2, {32, 0}, false), 0)
        << "blocks that are shorter than a run stay in fp32";
    EXPECT_EQ(error_in_bytes(level, 2, {}, false, false), 0) << "training stays in fp32";
  }
}

TEST(CpuBackend, DecodingInBytesKeepsWhatIsNotFinite) {
  const auto backend = make_backend({.device = "cpu", .precision = "int8"}, {});
  Workbench bench(*backend, {}, 1 << 20);
  const op::MatmulPart part{bench.matrix(1, 64, Storage::kNf4)};
  std::vector<float> inputs(3 * 64, 1);
  inputs[5] = NAN;
  inputs[64 + 5] = INFINITY;
  const Tensor y = bench.device.tensor(3, 1);
  bench.run(op::Matmul{bench.device.copy_of(inputs).view(0, 3, 64), {&part, 1}, {}, y, true});
  const std::vector<float> found = bench.device.download(y);
  EXPECT_FALSE(std::isfinite(found[0]) || std::isfinite(found[1]));
  EXPECT_TRUE(std::isfinite(found[2]));
}

TEST(SelfCheck, PassesEachLevelAndCatchesAWrongKernel) {
  for (const cpu::Level& level : cpu::supported_levels()) {
    cpu::CpuBackend backend(level, 2);
    EXPECT_EQ(self_check(backend), std::nullopt) << level.name;
  }
  const auto forgets_attention = [](cpu::ThreadPool& pool, const Operation& operation) {
    if (!std::holds_alternative<op::Attend>(operation)) cpu::supported_levels().front().run(pool, operation);
  };
  cpu::CpuBackend faulty({"faulty", forgets_attention}, 1);
  EXPECT_THAT(self_check(faulty), testing::Optional(testing::StartsWith("attention gave")));
}

template <int kCodes>
void run_with_a_code_off(cpu::ThreadPool& pool, const Operation& operation) {
  cpu::supported_levels().front().run(pool, operation);
  if (const auto* adam = std::get_if<op::AdamW8>(&operation))
    reinterpret_cast<uint8_t*>(adam->update.first_moment.address)[15] += kCodes;
}

TEST(CrossCheck, AllowsAByteMomentToRoundTheOtherWayAndNoMore) {
  const auto failures_of = [](const cpu::Level& level) {
    cpu::CpuBackend subject(level, 1);
    cpu::CpuBackend sound(cpu::supported_levels().back(), 1);
    std::vector<std::string> names;
    for (const OperationCheck& check : cross_check(subject, sound, {})) {
      if (!check.passed()) names.push_back(check.operation);
    }
    return names;
  };
  EXPECT_THAT(failures_of({"rounded", run_with_a_code_off<1>}), testing::IsEmpty());
  EXPECT_THAT(failures_of({"wrong", run_with_a_code_off<2>}), testing::ElementsAre("AdamW8"));
}

TEST(Factory, RefusesWhatIsMissing) {
  EXPECT_THROW(make_backend({.device = "cuda:1"}, {}), ResourceError);
  EXPECT_THROW(make_backend({.simd = "altivec"}, {}), ResourceError);
  EXPECT_THAT(input_error([] { make_backend({.device = "tpu"}, {}); }), testing::HasSubstr("found 'tpu'"));
}

}  // namespace
}  // namespace burnish::test
