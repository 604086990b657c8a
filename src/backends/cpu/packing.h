#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "device/matrix.h"

namespace burnish::cpu {

// A matrix is stored as panels of 64 outputs, each [inputs][64], so that one input's weights are whole
// vectors at every width. The last panel is padded with zeros.
inline constexpr int64_t kPanel = 64;

template <typename T>
const T* panel_of(const Matrix& matrix, int64_t panel) {
  return reinterpret_cast<const T*>(matrix.address) + panel * matrix.columns * kPanel;
}

// The parts of a packed NF4 matrix. Scales are stored per group: the longest run of a row that cannot
// cross a block's edge. In real models a group is a block.
struct Nf4Layout {
  static constexpr int64_t kCodesPerWord = 8;
  // Where each input's code lies in a word: the bytes' low halves hold the first four, so that one mask gives
  // four neighbours.
  static constexpr uint32_t kShifts[kCodesPerWord] = {0, 8, 16, 24, 4, 12, 20, 28};

  // Rounded levels have 7 bits and no sign, so that x86 can add two products with a byte in 16 bits.
  static constexpr int kRoundedZero = 63;

  struct Tables {
    float levels[16];
    uint8_t level_bytes[4][16];  // the same, a byte at a time from the lowest
    float scale_levels[256];
    float scale_offset;
    uint8_t rounded_levels[16];  // a level is about rounded_step * (this - kRoundedZero)
    float rounded_step;
  };

  explicit Nf4Layout(const Matrix& matrix);

  int64_t words_per_row;
  int64_t group_size;
  int64_t groups_per_row;
  int nested_shift;  // (row * groups_per_row + group) >> nested_shift indexes `scales`; -1 if not nested

  Tables* tables;
  uint32_t* words;       // [panel][word][64]
  uint8_t* scale_codes;  // [panel][group][64], if nested
  float* scales;         // nested scales if nested, else [panel][group][64]
  size_t bytes;
};

size_t packed_size(const Matrix& matrix);
void pack_panel(const std::byte* rows, int64_t panel, const Matrix& matrix);
void pack_panel(const Nf4Matrix& values, int64_t panel, const Matrix& matrix);
void pack_tables(const Nf4Matrix& values, const Matrix& matrix);

void unpack_row(const Matrix& matrix, int64_t row, float* values);

}  // namespace burnish::cpu
