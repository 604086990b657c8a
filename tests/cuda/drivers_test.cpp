// The backend on drivers and libraries that differ in what NVIDIA leaves open, and the blocks that it
// launches.

#include <cublasLt.h>

#include "backends/factory.h"
#include "base/error.h"
#include "base/machine.h"
#include "cuda/emulator/machine.h"
#include "device/batch.h"
#include "device/replayer.h"
#include "support/support.h"

namespace burnish::test {
namespace {

class Drivers : public testing::Test {
 protected:
  void TearDown() override { gpu = original; }

  static std::unique_ptr<Backend> open(const char* precision = "auto") {
    return make_backend({.device = "cuda", .precision = precision}, {});
  }

  static uint64_t blocks_of(Device& device, const Operation& operation) {
    device.backend().wait();
    const uint64_t before = emulator::counts().blocks;
    device.run(operation);
    device.backend().wait();
    return emulator::counts().blocks - before;
  }

  emulator::Machine& gpu = emulator::machine();
  const emulator::Machine original = gpu;
};

TEST_F(Drivers, AJetsonsMemoryCountsOnceWhetherOrNotItIsResident) {
  constexpr double kBytes = 64 << 20;
  gpu.is_integrated = true;
  for (const bool hides : {false, true}) {
    gpu.hides_resident_memory = hides;
    const std::unique_ptr<Backend> backend = open();
    const double before = backend->held_bytes() + resident_memory();
    const Device device(*backend, kBytes);
    EXPECT_NEAR((backend->held_bytes() + resident_memory() - before) / kBytes, 1, 0.25) << hides;
    EXPECT_EQ(backend->held_bytes() > 0, hides);
  }
}

TEST_F(Drivers, AJetsonIsLeftMoreHeadroomThanACard) {
  gpu.is_integrated = false;
  const std::unique_ptr<Backend> card = open();
  EXPECT_EQ(gpu.memory_bytes - emulator::counts().allocated_bytes - card->available_bytes(), 128 << 20);

  // Other programs change what is available, so the middle of several readings counts.
  gpu.is_integrated = true;
  const std::unique_ptr<Backend> jetson = open();
  std::vector<double> mebibytes(9);
  for (double& left : mebibytes)
    left = (static_cast<double>(available_memory()) - jetson->available_bytes()) / (1 << 20);
  std::ranges::sort(mebibytes);
  EXPECT_NEAR(mebibytes[4], 512, 64);
}

TEST_F(Drivers, AnUploadHasReadTheHostsMemoryWhenItReturns) {
  gpu.reads_pageable_memory = true;
  const std::unique_ptr<Backend> backend = open();
  Device device(*backend, 1 << 20);
  std::vector<float> values = {1};
  const Tensor x = device.copy_of(values);
  values.front() = 2;
  EXPECT_EQ(device.download(x).front(), 1);
}

TEST_F(Drivers, WithNoMemoryForAGraphOperationsRunOneByOne) {
  gpu.failures["cudaGraphInstantiate"] = cudaErrorMemoryAllocation;
  const std::unique_ptr<Backend> backend = open();
  Device device(*backend, 1 << 20);
  const op::ScatterRows add_one{device.copy_of(std::vector{1.0F}), device.copy_of(std::vector{0}),
                                device.copy_of(std::vector{0.0F})};
  Replayer replayer;
  int calls = 0;
  for (int i = 0; i < 9; ++i) {
    replayer.run(device, {1}, [&] {
      ++calls;
      device.run(add_one);
    });
  }
  EXPECT_EQ(device.download(add_one.y).front(), 9);
  EXPECT_EQ(calls, 10) << "one recording is tried";
}

TEST_F(Drivers, CublasChoosesForItselfWhenItsHeuristicFindsNothing) {
  gpu.failures["cublasLtMatmulAlgoGetHeuristic"] = CUBLAS_STATUS_NOT_SUPPORTED;
  const std::unique_ptr<Backend> backend = open("fp32");
  Device device(*backend, 1 << 20);
  const Tensor column = device.copy_of(std::vector{3.0F, 4.0F});
  const op::Product square{.a = column, .transpose_a = true, .b = column, .y = device.tensor(1, 1)};
  device.run(square);
  EXPECT_EQ(device.download(square.y).front(), 25);

  gpu.failures["cublasLtMatmul"] = CUBLAS_STATUS_NOT_SUPPORTED;
  EXPECT_THAT([&] { device.run(square); },
              testing::ThrowsMessage<RunError>(testing::HasSubstr("has no kernel")));
}

// The operations' tests check the results of these, which would be the same on the slower paths.
TEST_F(Drivers, DecodingHasABlockForEachKeyHeadAndSharesOutADeepThinProduct) {
  const std::unique_ptr<Backend> backend = open();
  Device device(*backend, 1 << 20);
  const Tensor cache = device.operand(kPageTokens, 2 * 64);
  const op::AttentionInputs in{.queries = device.operand(1, 8 * 64),
                               .keys = cache,
                               .values = cache,
                               .segments = device.copy_of(std::vector<Segment>{{0, 1, -1, 9}}),
                               .pages = device.copy_of(std::vector{0}),
                               .head_size = 64};
  EXPECT_EQ(blocks_of(device, op::Attend{in, device.operand(1, 8 * 64), device.tensor(1, 8)}), 2);

  const op::Product down{.a = device.operand(1, 4096),
                         .b = device.operand(16, 4096),
                         .transpose_b = true,
                         .y = device.operand(1, 16)};
  EXPECT_EQ(blocks_of(device, down), 4 + 1) << "four shares, and their sum";
}

}  // namespace
}  // namespace burnish::test
