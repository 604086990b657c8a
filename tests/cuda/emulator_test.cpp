// The emulator must catch what a GPU would punish.

#include <gmock/gmock.h>

#include "backends/cuda/kernels/elements.cuh"
#include "backends/cuda/kernels/threads.cuh"
#include "backends/factory.h"
#include "base/error.h"
#include "cuda/emulator/machine.h"
#include "device/device.h"
#include "support/support.h"

namespace burnish::cuda {
namespace {

constexpr int kTestThreads = 2 * kWarp;

class Emulator : public testing::Test {
 protected:
  void SetUp() override {
    cudaStreamCreateWithFlags(&queue.stream, cudaStreamNonBlocking);
    cudaMalloc(reinterpret_cast<void**>(&memory), kTestThreads * sizeof(float));
  }
  void TearDown() override {
    cudaFree(memory);
    cudaStreamDestroy(queue.stream);
  }

  std::vector<float> result_of(void (*kernel)(float*), size_t shared_bytes = 1024) {
    launch(queue, {1, kTestThreads, shared_bytes}, kernel, memory);
    std::vector<float> result(kTestThreads);
    cudaMemcpyAsync(result.data(), memory, kTestThreads * sizeof(float), cudaMemcpyDeviceToHost,
                    queue.stream);
    return result;
  }

  Queue queue;
  float* memory = nullptr;
};

template <bool kHasBarrier>
__global__ void swap_warps(float* y) {
  shared_memory<float>()[threadIdx.x] = 1;
  if (kHasBarrier) __syncthreads();
  y[threadIdx.x] = shared_memory<float>()[threadIdx.x ^ kWarp];
}

template <bool kWaits>
__global__ void copy_zeros(float* y) {
  start_copy(shared_memory<uint4>() + threadIdx.x, nullptr, false);
  if (kWaits) wait_for_copies();
  y[threadIdx.x] = shared_memory<float>()[threadIdx.x * 4];
}

TEST_F(Emulator, CatchesAMissingBarrier) {
  EXPECT_THAT(result_of(swap_warps<true>), testing::Each(1));
  EXPECT_THAT(result_of(swap_warps<false>), testing::Contains(testing::IsNan()));
}

TEST_F(Emulator, CatchesAMissingWaitAndAsynchronousCopiesOnTuring) {
  if (emulator::machine().architecture < 80) {
    EXPECT_DEATH(result_of(copy_zeros<true>), "needs sm_80");
    return;
  }
  EXPECT_THAT(result_of(copy_zeros<true>), testing::Each(0));
  EXPECT_THAT(result_of(copy_zeros<false>), testing::Each(testing::IsNan()));
}

// One block of the grid over such a tensor, of which only the end exists.
TEST_F(Emulator, ThreadsFindTheirPlacePast2To31Elements) {
  const auto fill_end = [](float* y) {
    constexpr int64_t kFirst = int64_t{1} << 32;
    const Tensor flat{reinterpret_cast<uintptr_t>(y) - 4 * kFirst, DType::kF32, 1, kFirst + kTestThreads};
    blockIdx.x = kFirst / 8 / kTestThreads;
    const Place at = place_in(flat);
    if (at.is_inside) store8(each([](int /*i*/) { return 7; }), flat, at.row, at.column);
  };
  EXPECT_THAT(result_of(fill_end), testing::Each(7));
}

TEST_F(Emulator, CatchesAnOverrunIntoTheNextTensorWhenMemoryIsChecked) {
  const auto overrun = [] {
    const std::unique_ptr<Backend> backend = make_backend({.device = "cuda"}, {});
    Device device(*backend, 1 << 20);
    const Tensor first = device.tensor(1, 64);
    const Tensor second = device.copy_of(std::vector{1.0F});
    device.run(op::Zero{{first.address, first.type, 1, 65, 65}});
    return device.download(second).front();
  };
  EXPECT_EQ(overrun(), 0);
  const test::ScopedVariable checks("BURNISH_CHECK_MEMORY", "1");
  EXPECT_DEATH(overrun(), "use-after-poison");
}

TEST_F(Emulator, CatchesAHostReadOfDeviceMemory) {
  result_of(swap_warps<true>);
  EXPECT_DEATH(std::exit(*static_cast<volatile float*>(memory) == 1 ? 0 : 1), "SEGV");
}

TEST_F(Emulator, CatchesOverrunsAndMisalignedVectors) {
  EXPECT_DEATH(result_of(swap_warps<true>, 252), "heap-buffer-overflow");
  EXPECT_DEATH(result_of([](float* y) { y[threadIdx.x + 1] = 0; }), "use-after-poison");
  EXPECT_DEATH(result_of([](float* y) { reinterpret_cast<float4*>(y + 1)->x = 0; }), "misaligned");
}

TEST_F(Emulator, CatchesThreadsThatPart) {
  EXPECT_DEATH(result_of([](float*) { threadIdx.x < kWarp ? __syncthreads() : void(); }),
               "wait at a barrier");
  EXPECT_DEATH(result_of([](float* y) { *y = threadIdx.x < 5 ? across_lanes<2>(1, Sum()) : 0; }),
               "did not all reach");
}

TEST_F(Emulator, HoldsLaunchesToTheArchitecturesLimits) {
  const size_t most = emulator::machine().architecture == 75 ? 64 << 10 : 163 << 10;
  EXPECT_THAT(result_of(swap_warps<true>, most), testing::Each(1));
  EXPECT_THROW(result_of(swap_warps<true>, most + 1), RunError);
  EXPECT_THROW(launch(queue, {dim3(1, 65536), kWarp}, swap_warps<false>, memory), RunError);
  EXPECT_THROW(launch(queue, {1, 1056}, swap_warps<false>, memory), RunError);
}

}  // namespace
}  // namespace burnish::cuda
