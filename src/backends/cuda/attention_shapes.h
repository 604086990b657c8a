#pragma once

// The tiles of attention's three kernels, by architecture and head size. It needs no CUDA, so that
// the benchmark gpu_count can read it too.

#include <array>

namespace burnish::cuda {

// Machine code runs only within its major version, so the host and the compiler agree on a GPU's generation.
enum class Generation {
  kTuring,  // which has no cp.async
  kAmpere,  // Ada and the RTX 50s too
  kHopper,  // whose tensor cores finish four mma while shared memory serves one ldmatrix
};

constexpr Generation generation_of(int architecture) {
  if (architecture < 80) return Generation::kTuring;
  return architecture / 10 == 9 ? Generation::kHopper : Generation::kAmpere;
}

// That a block may have, on every GPU of the generation.
constexpr int most_shared_bytes(Generation generation) {
  return (generation == Generation::kTuring ? 64 : generation == Generation::kAmpere ? 99 : 227) << 10;
}

// The forward pass, and the gradients of the queries and of the keys and values.
enum class AttentionKernel { kForward, kQueries, kKeys };

// A block owns some rows of one side, queries or keys, and meets the other side a tile at a time.
struct TileShape {
  AttentionKernel kernel;
  int width;  // heads are padded to this with zeros
  int warps;
  int warp_rows;          // 16 or 32. With 32, each ldmatrix of the other side feeds four mma
  int others;             // rows in a tile of the other side
  int columns;            // of the result, that a warp sums
  bool own_in_registers;  // and else in shared memory
  bool copies_async;      // with cp.async into a second buffer, and else through registers

  // In the backward pass, warps work in pairs on the same rows.
  constexpr int roles() const { return kernel == AttentionKernel::kForward ? 1 : 2; }
  constexpr int teams() const { return warps / roles(); }
  constexpr int own_rows() const { return teams() * warp_rows; }
  constexpr int threads() const { return warps * 32; }
  // A pair shares the columns of the queries' gradient. With the keys, each warp has a gradient of its own.
  constexpr int block_columns() const { return kernel == AttentionKernel::kQueries ? 2 * columns : columns; }
  // A head that is too wide for the registers takes several blocks, which each compute the scores.
  constexpr int parts() const { return width / block_columns(); }

  // What a warp runs for one tile of the other side.
  constexpr int mma_count() const { return warp_rows / 16 * others / 8 * (width + columns) / 16; }
  constexpr int ldmatrix_count() const {
    return (others * (width + columns) + (own_in_registers ? 0 : warp_rows * width)) / 256;
  }
  // The bytes of shared memory that go with that: the fragments, the warp's share of the two tiles' copy, and
  // what the warps of a pair hand each other.
  constexpr int shared_traffic() const {
    const int handovers = kernel == AttentionKernel::kQueries ? 2 : kernel == AttentionKernel::kKeys ? 1 : 0;
    return 512 * ldmatrix_count() + 2 * others * width * 2 / warps + handovers * warp_rows * others * 2;
  }
};

inline constexpr std::array kTileWidths = {64, 96, 128, 256, 512};

// A lane has 255 registers. The sums take warp_rows * columns / 32 of them, the scores warp_rows * others /
// 32, and the own rows warp_rows * width / 64. So a warp cannot have 32 rows of a head above 128.
constexpr TileShape tile_shape(Generation generation, AttentionKernel kernel, int width) {
  const bool is_forward = kernel == AttentionKernel::kForward;
  const int whole = kernel == AttentionKernel::kQueries ? width / 2 : width;
  const int columns = width > 256 ? 128 : whole;
  if (generation == Generation::kHopper) {
    if (width <= 128) return {kernel, width, is_forward ? 4 : 8, 32, 64, columns, whole <= 64, true};
    if (width <= 256) return {kernel, width, 8, 16, 64, columns, whole <= 128, true};
    return {kernel, width, is_forward ? 8 : 4, 16, 16, 256, false, true};
  }
  if (generation == Generation::kAmpere) {
    const int others = width <= 128 ? 64 : width <= 256 && kernel != AttentionKernel::kKeys ? 32 : 16;
    return {kernel, width, 8, 16, others, columns, true, true};
  }
  // Turing's next tiles wait in registers too, which leaves wide heads fewer columns.
  if (width <= 128) return {kernel, width, 8, 16, 64, columns, true, false};
  if (width <= 256) return {kernel, width, 8, 16, 32, 128, true, false};
  return {kernel, width, 8, 16, 16, 64, true, false};
}

}  // namespace burnish::cuda
