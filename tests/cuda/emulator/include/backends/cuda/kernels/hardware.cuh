#pragma once

// The second body of src/backends/cuda/kernels/hardware.cuh, and the built-ins that nvcc would supply.

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "backends/cuda/attention_shapes.h"
#include "base/dtype.h"
#include "cuda/emulator/device.h"

// NOLINTBEGIN(readability-identifier-naming)
#define __global__
#define __device__
#define __host__
#define __forceinline__ inline
#define __grid_constant__
#define __launch_bounds__(...)

namespace burnish::cuda {

using std::isfinite;
using std::isnan;
using std::max;
using std::min;

inline float __uint_as_float(uint32_t bits) { return std::bit_cast<float>(bits); }
inline uint32_t __float_as_uint(float value) { return std::bit_cast<uint32_t>(value); }
inline float __fadd_rn(float a, float b) { return a + b; }
inline float __fmul_rn(float a, float b) { return a * b; }
inline float __fdividef(float a, float b) { return a / b; }
inline void __syncthreads() { emulator::barrier(); }

template <typename T>
T __shfl_sync(unsigned mask, T value, int lane) {
  if (mask != 0xffffffff) emulator::fault("only shuffles of a whole warp are emulated");
  uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof(T));
  bits = emulator::shuffle(bits, lane % 32);
  std::memcpy(&value, &bits, sizeof(T));
  return value;
}

template <typename T>
T __shfl_xor_sync(unsigned mask, T value, int distance) {
  return __shfl_sync(mask, value, threadIdx.x % 32 ^ distance);
}
// NOLINTEND(readability-identifier-naming)

template <typename... Parameters, typename... Arguments>
void start_kernel(void (*kernel)(Parameters...), dim3 blocks, int threads, size_t shared_bytes,
                  cudaStream_t stream, const Arguments&... arguments) {
  static_assert((sizeof(Parameters) + ...) <= 4096 && (std::is_trivially_copyable_v<Parameters> && ...));
  emulator::launch(reinterpret_cast<const void*>(kernel), blocks, threads, shared_bytes, stream,
                   [=] { kernel(arguments...); });
}

template <typename T>
T* shared_memory() {
  return static_cast<T*>(emulator::block_memory());
}

inline float half_to_float(uint16_t bits) { return from_f16(bits); }

template <DType kType>
uint32_t round_pair(float first, float second) {
  constexpr auto kRound = kType == DType::kBf16 ? to_bf16 : to_f16;
  return kRound(first) | uint32_t{kRound(second)} << 16;
}

template <DType kType>
void mma(float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  const uint32_t b[] = {b0, b1};
  emulator::multiply_fragments(kType == DType::kBf16, c, a, b);
}

template <bool kTransposed>
void load_matrices(uint32_t (&matrices)[4], const void* row) {
  emulator::load_fragments(kTransposed, matrices, row);
}

inline void start_copy(uint4* shared, const uint4* global, bool wanted) {
  emulator::start_async_copy(shared, wanted ? *global : uint4{});
}

inline void wait_for_copies() { emulator::finish_async_copies(); }

inline float quick_exp2(float x) { return x < -126 ? 0 : std::exp2(x); }

// One program stands for every architecture.
constexpr bool compiles_for(Generation /*generation*/) { return true; }

}  // namespace burnish::cuda
