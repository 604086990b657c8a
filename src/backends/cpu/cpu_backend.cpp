#include "backends/cpu/cpu_backend.h"

#include <sys/auxv.h>
#include <sys/mman.h>
#if defined(__x86_64__)
#include <cpuid.h>
#endif

#include <algorithm>
#include <cstring>

#include "backends/cpu/packing.h"
#include "base/error.h"
#include "base/machine.h"
#include "base/strings.h"

namespace burnish::cpu {

// Each is kernels/kernels.cpp.
using Kernels = void(ThreadPool& pool, const Arithmetic& arithmetic, const Operation& operation);
Kernels run_avx512, run_avx2, run_sse4, run_neon;

std::vector<Level> supported_levels() {
#if defined(__x86_64__)
  // The builtin also asks whether the system saves the wide registers. Every processor with AVX2 has F16C.
  const bool sse4 = __builtin_cpu_supports("sse4.2");
  const bool avx2 = sse4 && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
                    __builtin_cpu_supports("bmi2");
  const bool avx512 = avx2 && __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512dq") &&
                      __builtin_cpu_supports("avx512bw");
  // GCC 11's builtin knows all of these, but that of clang 14 does not.
  const auto has = [](unsigned leaf, int word, unsigned bit) {
    unsigned words[4] = {};
    return __get_cpuid_count(7, leaf, &words[0], &words[1], &words[2], &words[3]) != 0 &&
           (words[word] & bit) != 0;
  };
  const auto native_or = [](bool is_native, Dots otherwise) { return is_native ? Dots::kNative : otherwise; };
  std::vector<Level> levels;
  if (avx512) {
    const bool has_bf16 = has(1, 0, bit_AVX512BF16);
    // Intel's speed in bf16 is AMX's. Its vdpbf16ps does half as much in a cycle as its fp32.
    levels.push_back({"avx512",
                      run_avx512,
                      {native_or(has_bf16, Dots::kNone), native_or(has(0, 2, bit_AVX512VNNI), Dots::kPlain)},
                      has_bf16 && __builtin_cpu_is("amd")});
  }
  if (avx2)
    levels.push_back({"avx2", run_avx2, {Dots::kPlain, native_or(has(1, 0, bit_AVXVNNI), Dots::kPlain)}});
  if (sse4) levels.push_back({"sse4", run_sse4, {Dots::kPlain, Dots::kPlain}});
  return levels;
#else
  const bool has_bf16 = (getauxval(AT_HWCAP2) & HWCAP2_BF16) != 0;
  const bool has_bytes = (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0;
  // Arm's own cores do twice as much with bfdot as in fp32, and Apple's half as much.
  uint64_t identity = 0;
  if ((getauxval(AT_HWCAP) & HWCAP_CPUID) != 0) asm volatile("mrs %0, midr_el1" : "=r"(identity));
  const bool is_arms_own = (identity >> 24 & 0xff) == 'A';
  return {{"neon",
           run_neon,
           {has_bf16 ? Dots::kNative : Dots::kPlain, has_bytes ? Dots::kNative : Dots::kNone},
           has_bf16 && is_arms_own}};
#endif
}

std::string CpuBackend::description() const {
  return fmt::format("CPU, {}, {}, {}", level_.name, counted(pool_.size(), "thread"), precision());
}

std::string_view CpuBackend::precision() const {
  return arithmetic_.bytes == Dots::kNone ? Backend::precision() : "int8";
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

}  // namespace burnish::cpu
