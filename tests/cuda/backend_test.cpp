#include "backends/cuda/cuda_backend.h"
#include "backends/factory.h"
#include "backends/harness.h"
#include "device/replayer.h"

namespace burnish::test {

// The GPU's own 16-bit type, on both the wide and the narrow path, and fp32. A small scratch cuts weights
// into slabs.
std::vector<Subject> subjects() {
  const Gpu gpu = list_gpus().front();
  const DType own = gpu.has_bf16() ? DType::kBf16 : DType::kF16;
  const auto open = [&](DType type, int64_t scratch) {
    return std::make_shared<cuda::CudaBackend>(gpu, type, scratch);
  };
  return {{"16 bits, aligned", open(own, 1 << 20), open(own, 1 << 20), true},
          {"16 bits, not aligned", open(own, 32 << 10), nullptr, false},
          {"fp32", open(DType::kF32, 32 << 10), nullptr, gpu.has_bf16()}};
}

namespace {

TEST(CudaBackend, ARecordingRunsAgainOnNewContents) {
  const std::unique_ptr<Backend> backend = make_backend({.device = "cuda"}, {});
  Device device(*backend, 1 << 20);
  const Tensor x = device.copy_of(std::vector{0.0F});
  const Tensor row = device.copy_of(std::vector{0});
  const Tensor total = device.copy_of(std::vector{0.0F});
  Replayer replayer;
  int calls = 0;
  for (const float value : {1, 10, 100, 1000, 10000, 100000}) {
    device.upload(std::vector{value}, x);
    replayer.run(device, {1}, [&] {
      ++calls;
      device.run(op::ScatterRows{x, row, total});
    });
  }
  EXPECT_EQ(device.download(total).front(), 111111);
  EXPECT_EQ(calls, Replayer::kRecordedAtUse);
}

TEST(CudaBackend, RecordingsOutliveOtherKeysButOnlyAFewAreKept) {
  const std::unique_ptr<Backend> backend = make_backend({.device = "cuda"}, {});
  Device device(*backend, 1 << 20);
  const Tensor amounts = device.copy_of(std::vector{1.0F, 100.0F, 0.0F});
  const Tensor row = device.copy_of(std::vector{0});
  const Tensor total = device.copy_of(std::vector{0.0F});
  Replayer replayer;
  const auto replays = [&](int64_t key) {
    bool worked = false;
    replayer.run(device, {key}, [&] {
      worked = true;
      device.run(op::ScatterRows{amounts.slice_rows(std::min<int64_t>(key, 2), 1), row, total});
    });
    return !worked;
  };
  int64_t rare_key = 2;
  for (int64_t use = 1; use <= 9; ++use) {
    EXPECT_EQ(replays(0), use > Replayer::kRecordedAtUse);
    EXPECT_EQ(replays(1), use > Replayer::kRecordedAtUse);
    EXPECT_FALSE(replays(rare_key++));
  }
  EXPECT_EQ(device.download(total).front(), 909);
  for (size_t i = 0; i < Replayer::kMostKeys; ++i) replays(rare_key++);
  EXPECT_FALSE(replays(1));
}

TEST(CudaBackend, WorksOnAfterARefusalOfMemoryOrAFailedRecording) {
  const std::unique_ptr<Backend> backend = make_backend({.device = "cuda"}, {});
  EXPECT_THROW(Device(*backend, uint64_t{1} << 50), ResourceError);
  Device device(*backend, 1 << 20);
  const Tensor x = device.copy_of(std::vector{1.0F});
  EXPECT_THROW(backend->record([] { throw Cancelled(); }), Cancelled);
  device.run(op::Zero{x});
  EXPECT_EQ(device.download(x).front(), 0);
}

}  // namespace
}  // namespace burnish::test
