#pragma once

#include <string_view>
#include <vector>

#include "backends/cpu/thread_pool.h"
#include "device/backend.h"

namespace burnish::cpu {

// The kernels, as compiled for one instruction set.
struct Level {
  std::string_view name;
  void (*run)(ThreadPool& pool, const Operation& operation);
  // For precision=int8. Null if the processor lacks the instructions.
  void (*multiply_in_bytes)(ThreadPool& pool, const op::Matmul& op) = nullptr;
};

// The levels that this processor can run, fastest first.
std::vector<Level> supported_levels();

class CpuBackend final : public Backend {
 public:
  CpuBackend(Level level, int threads, bool decodes_in_bytes = false)
      : level_(level), decodes_in_bytes_(decodes_in_bytes), pool_(threads) {}

  std::string name() const override { return "cpu"; }
  std::string description() const override;

  uintptr_t reserve(size_t bytes) override;
  void release(uintptr_t address, size_t bytes) override;
  uint64_t available_bytes() const override;
  int64_t saturating_tokens() const override;

  void upload(std::span<const std::byte> host, const Tensor& tensor) override;
  void download(const Tensor& tensor, std::span<std::byte> host) override;

  size_t packed_bytes(const Matrix& matrix) const override;
  void pack(std::span<const std::byte> rows, int64_t first_row, const Matrix& matrix) override;
  void pack(const Nf4Matrix& values, const Matrix& matrix) override;

  void run(const Operation& operation) override;

 private:
  Level level_;
  bool decodes_in_bytes_;
  ThreadPool pool_;
};

}  // namespace burnish::cpu
