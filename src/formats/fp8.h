#pragma once

// Matrices in FP8 (E4M3), as Transformers' `fp8` quantization stores them: a weight is its byte's value times
// the scale of its block.

#include "formats/safetensors.h"

namespace burnish {

struct Fp8Scales {
  // Throws an InputError if `scales` is no grid over `matrix`. See Safetensors::widen_fp8.
  Fp8Scales(const StoredTensor& matrix, const StoredTensor& scales, const Shape& block, DType wide_type);

  // Writes the weights of `codes`, which start at the matrix's element `first`, in `type`.
  void widen(std::span<const std::byte> codes, int64_t first, std::span<std::byte> into) const;

  DType type;
  int64_t columns;  // of the matrix
  int64_t block_rows = 0;
  int64_t block_columns = 0;
  std::vector<float> values;
};

}  // namespace burnish
