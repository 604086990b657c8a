#include "backends/cpu/cpu_backend.h"

#include <sys/auxv.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstring>

#include "backends/cpu/packing.h"
#include "base/error.h"
#include "base/machine.h"
#include "base/strings.h"

namespace burnish::cpu {

// Each is kernels/kernels.cpp.
void run_avx512(ThreadPool& pool, const Operation& operation);
void run_avx2(ThreadPool& pool, const Operation& operation);
void run_sse4(ThreadPool& pool, const Operation& operation);
void run_neon(ThreadPool& pool, const Operation& operation);
void multiply_in_bytes_avx512(ThreadPool& pool, const op::Matmul& op);
void multiply_in_bytes_avx2(ThreadPool& pool, const op::Matmul& op);
void multiply_in_bytes_sse4(ThreadPool& pool, const op::Matmul& op);
void multiply_in_bytes_neon(ThreadPool& pool, const op::Matmul& op);

std::vector<Level> supported_levels() {
#if defined(__x86_64__)
  // The builtin also asks whether the system saves the wide registers. Every processor with AVX2 has F16C.
  const bool sse4 = __builtin_cpu_supports("sse4.2");
  const bool avx2 = sse4 && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
                    __builtin_cpu_supports("bmi2");
  const bool avx512 = avx2 && __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512dq") &&
                      __builtin_cpu_supports("avx512bw");
  std::vector<Level> levels;
  if (avx512) levels.push_back({"avx512", run_avx512, multiply_in_bytes_avx512});
  if (avx2) levels.push_back({"avx2", run_avx2, multiply_in_bytes_avx2});
  if (sse4) levels.push_back({"sse4", run_sse4, multiply_in_bytes_sse4});
  return levels;
#else
  const bool has_dot_products = (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0;
  return {{"neon", run_neon, has_dot_products ? multiply_in_bytes_neon : nullptr}};
#endif
}

std::string CpuBackend::description() const {
  return fmt::format("CPU, {}, {}{}", level_.name, counted(pool_.size(), "thread"),
                     decodes_in_bytes_ ? ", int8 decoding" : "");
}

uintptr_t CpuBackend::reserve(size_t bytes) {
  if (bytes == 0) return 0;
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) {
    throw ResourceError("the system refused {} of memory. Set memory_limit to what this process may have",
                        format_bytes(bytes));
  }
  madvise(memory, bytes, MADV_HUGEPAGE);
  // Touch every page now. These bytes are NaN, so reading what was never written shows in the loss.
  constexpr size_t kShare = 8 << 20;
  pool_.run(divide_up(bytes, kShare), [&](int64_t index, float* /*scratch*/) {
    std::memset(static_cast<std::byte*>(memory) + index * kShare, 0xff,
                std::min(kShare, bytes - index * kShare));
  });
  return reinterpret_cast<uintptr_t>(memory);
}

void CpuBackend::release(uintptr_t address, size_t bytes) {
  if (bytes > 0) munmap(reinterpret_cast<void*>(address), bytes);
}

uint64_t CpuBackend::available_bytes() const { return available_memory(); }

// Widening a weight costs about as much as multiplying 20 rows by it. This does not depend on the threads, so
// that the result does not either.
int64_t CpuBackend::saturating_tokens() const { return 1024; }

void CpuBackend::upload(std::span<const std::byte> host, const Tensor& tensor) {
  assert(host.size() == tensor.bytes() && tensor.stride == tensor.columns);
  std::copy(host.begin(), host.end(), reinterpret_cast<std::byte*>(tensor.address));
}

void CpuBackend::download(const Tensor& tensor, std::span<std::byte> host) {
  assert(host.size() == tensor.bytes() && tensor.stride == tensor.columns);
  std::copy_n(reinterpret_cast<const std::byte*>(tensor.address), host.size(), host.begin());
}

size_t CpuBackend::packed_bytes(const Matrix& matrix) const { return packed_size(matrix); }

void CpuBackend::pack(std::span<const std::byte> rows, int64_t first_row, const Matrix& matrix) {
  static_assert(kPackRows % kPanel == 0);
  const int64_t panel_bytes = kPanel * matrix.columns * size_of(matrix.type);
  pool_.run(divide_up(rows.size(), panel_bytes), [&](int64_t panel, float* /*scratch*/) {
    pack_panel(&rows[panel * panel_bytes], first_row / kPanel + panel, matrix);
  });
}

void CpuBackend::pack(const Nf4Matrix& values, const Matrix& matrix) {
  pack_tables(values, matrix);
  pool_.run(divide_up(matrix.rows, kPanel),
            [&](int64_t panel, float* /*scratch*/) { pack_panel(values, panel, matrix); });
}

void CpuBackend::run(const Operation& operation) {
  const auto* product = std::get_if<op::Matmul>(&operation);
  if (decodes_in_bytes_ && product != nullptr && product->is_decoding)
    return level_.multiply_in_bytes(pool_, *product);
  level_.run(pool_, operation);
}

}  // namespace burnish::cpu
