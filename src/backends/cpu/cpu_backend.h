#pragma once

#include <string_view>
#include <vector>

#include "backends/cpu/arithmetic.h"
#include "backends/cpu/thread_pool.h"
#include "device/backend.h"

namespace burnish::cpu {

// The kernels, as compiled for one instruction set.
struct Level {
  std::string_view name;
  void (*run)(ThreadPool& pool, const Arithmetic& arithmetic, const Operation& operation);
  Arithmetic best;              // that it has on this processor
  bool bf16_is_faster = false;  // than fp32
};

// The levels that this processor can run, fastest first.
std::vector<Level> supported_levels();

class CpuBackend final : public Backend {
 public:
  CpuBackend(Level level, int threads, Arithmetic arithmetic = {})
      : level_(level), arithmetic_(arithmetic), pool_(threads) {}

  std::string name() const override { return "cpu"; }
  std::string description() const override;
  DType operand_type() const override { return arithmetic_.bf16 == Dots::kNone ? DType::kF32 : DType::kBf16; }
  std::string_view precision() const override;
  void switch_to_fp32() override { arithmetic_ = {}; }

  uintptr_t reserve(size_t bytes) override;
  void release(uintptr_t address, size_t bytes) override;
  uint64_t available_bytes() const override;
  int64_t saturating_tokens() const override;

  void upload(std::span<const std::byte> host, const Tensor& tensor) override;
  void download(const Tensor& tensor, std::span<std::byte> host) override;

  size_t packed_bytes(const Matrix& matrix) const override;
  void pack(std::span<const std::byte> rows, int64_t first_row, const Matrix& matrix) override;
  void pack(const Nf4Matrix& values, const Matrix& matrix) override;

  void run(const Operation& operation) override { level_.run(pool_, arithmetic_, operation); }

 private:
  Level level_;
  Arithmetic arithmetic_;
  ThreadPool pool_;
};

}  // namespace burnish::cpu
