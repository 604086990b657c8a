// Flat tensors past 2^31 elements, which only a real GPU has the memory and the speed for.

#include <gtest/gtest.h>

#include "backends/factory.h"
#include "device/device.h"

namespace burnish::test {
namespace {

TEST(Huge, TheOptimizerReachesTheEndOfItsTensors) {
  constexpr int64_t kSize = (int64_t{1} << 31) + 300;
  constexpr uint64_t kBytes = 10 * kSize + (128 << 20);
  const std::unique_ptr<Backend> backend = make_backend({.device = "cuda"}, {});
  if (backend->available_bytes() < kBytes) GTEST_SKIP() << "it needs 21 GiB";
  Device device(*backend, kBytes);
  const auto zeros = [&](int64_t count) {
    const Tensor tensor = device.tensor(1, count);
    device.run(op::Zero{tensor});
    return tensor;
  };
  const auto codes = [&] { return Tensor{zeros(kSize / 4).address, DType::kU8, 1, kSize, kSize}; };
  const Tensor parameters = zeros(kSize);
  const Tensor gradient = zeros(kSize);
  const auto last_two = [](const Tensor& flat) { return flat.view(kSize - 2, 1, 2); };
  device.upload(std::vector{3.0F, -4.0F}, last_two(gradient));
  device.run(op::Scale{gradient, 2, {}, gradient});
  const Tensor sum = device.copy_of(std::vector{0.0});
  device.run(op::SumOfSquares{gradient, sum});
  EXPECT_EQ(device.download<double>(sum).front(), 100);

  const int64_t blocks = divide_up(kSize, op::AdamW8::kBlock);
  device.run(op::AdamW8{{0.5, 0.9, 0.99, 1e-8, 0, 1, 1, gradient, codes(), codes(), parameters},
                        zeros(2 * blocks).view(0, blocks, 2)});
  EXPECT_NEAR(device.download(last_two(parameters))[0], -0.5, 1e-5);
  EXPECT_NEAR(device.download(last_two(parameters))[1], 0.5, 1e-5);
  EXPECT_EQ(device.download(last_two(gradient)), std::vector<float>(2));
}

}  // namespace
}  // namespace burnish::test
