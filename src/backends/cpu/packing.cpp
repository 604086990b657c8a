#include "backends/cpu/packing.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "base/tensor.h"

namespace burnish::cpu {
namespace {

int64_t rows_in_panel(const Matrix& matrix, int64_t panel) {
  return std::min(kPanel, matrix.rows - panel * kPanel);
}

template <typename T>
void transpose_into_panel(const std::byte* rows, int64_t panel, const Matrix& matrix) {
  constexpr int64_t kRun = 32;  // of a row at a time, so that source and target both stay in the first cache
  T* target = const_cast<T*>(panel_of<T>(matrix, panel));
  const int64_t count = rows_in_panel(matrix, panel);
  const int64_t columns = matrix.columns;
  if (count < kPanel) std::fill_n(target, columns * kPanel, 0);
  for (int64_t first = 0; first < columns; first += kRun) {
    const int64_t end = std::min(first + kRun, columns);
    for (int64_t row = 0; row < count; ++row) {
      for (int64_t k = first; k < end; ++k) {
        std::memcpy(&target[k * kPanel + row], rows + (row * columns + k) * sizeof(T), sizeof(T));
      }
    }
  }
}

uint32_t word_of_codes(const Nf4Matrix& values, int64_t element, int64_t count) {
  uint32_t word = 0;
  if (element % 2 == 0 && count == Nf4Layout::kCodesPerWord) {
    std::memcpy(&word, &values.codes[element / 2], sizeof word);
    const auto spread = [](uint32_t two_bytes) {  // each has its first code in the high half
      const uint32_t apart = (two_bytes | two_bytes << 8) & 0x00ff00ff;
      return (apart >> 4 | apart << 8) & 0x0f0f0f0f;
    };
    return spread(word & 0xffff) | spread(word >> 16) << 4;
  }
  for (int64_t i = 0; i < count; ++i) word |= uint32_t{values.code(element + i)} << Nf4Layout::kShifts[i];
  return word;
}

void unpack_nf4_row(const Matrix& matrix, int64_t row, float* values) {
  const Nf4Layout layout(matrix);
  const auto [panel, lane] = std::div(row, kPanel);
  for (int64_t k = 0; k < matrix.columns; ++k) {
    const int64_t group = k / layout.group_size;
    const int64_t at = (panel * layout.groups_per_row + group) * kPanel + lane;
    const float scale =
        layout.nested_shift < 0
            ? layout.scales[at]
            : layout.tables->scale_levels[layout.scale_codes[at]] *
                      layout.scales[(row * layout.groups_per_row + group) >> layout.nested_shift] +
                  layout.tables->scale_offset;
    const uint32_t word = layout.words[(panel * layout.words_per_row + k / 8) * kPanel + lane];
    values[k] = layout.tables->levels[(word >> Nf4Layout::kShifts[k % 8]) & 15] * scale;
  }
}

}  // namespace

Nf4Layout::Nf4Layout(const Matrix& matrix)
    : words_per_row(divide_up(matrix.columns, kCodesPerWord)),
      group_size(std::gcd(matrix.columns, matrix.nf4->size)),
      groups_per_row(matrix.columns / group_size),
      bytes(0) {
  const auto take = [&]<typename T>(T*& part, int64_t count) {
    part = reinterpret_cast<T*>(matrix.address + bytes);
    bytes += round_up(count * sizeof(T), 64);
  };
  const int64_t rows = round_up(matrix.rows, kPanel);
  const uint64_t groups_per_nested_block = matrix.nf4->nested_size * matrix.nf4->size / group_size;
  const bool nested = groups_per_nested_block > 0;
  nested_shift = nested ? std::countr_zero(groups_per_nested_block) : -1;
  take(tables, 1);
  take(words, rows * words_per_row);
  take(scale_codes, nested ? rows * groups_per_row : 0);
  constexpr int64_t kWidestVector = 16;  // is read from any nested scale on
  take(scales, nested ? divide_up(rows * groups_per_row, groups_per_nested_block) + kWidestVector
                      : rows * groups_per_row);
}

size_t packed_size(const Matrix& matrix) {
  if (matrix.nf4) return Nf4Layout(matrix).bytes;
  return round_up(matrix.rows, kPanel) * matrix.columns * size_of(matrix.type);
}

void pack_panel(const std::byte* rows, int64_t panel, const Matrix& matrix) {
  if (matrix.type == DType::kF32) return transpose_into_panel<uint32_t>(rows, panel, matrix);
  transpose_into_panel<uint16_t>(rows, panel, matrix);
}

void pack_tables(const Nf4Matrix& values, const Matrix& matrix) {
  const Nf4Layout layout(matrix);
  std::memset(layout.tables, 0, layout.bytes);  // the padding rows must widen to finite numbers
  std::copy(values.levels.begin(), values.levels.end(), layout.tables->levels);
  for (int i = 0; i < 64; ++i)
    layout.tables->level_bytes[i / 16][i % 16] =
        std::bit_cast<uint32_t>(values.levels[i % 16]) >> 8 * (i / 16);
  float& step = layout.tables->rounded_step;
  for (const float level : values.levels) step = std::max(step, std::abs(level) / Nf4Layout::kRoundedZero);
  for (int i = 0; i < 16; ++i)
    layout.tables->rounded_levels[i] = std::lround(values.levels[i] / step) + Nf4Layout::kRoundedZero;
  std::copy(values.scale_levels.begin(), values.scale_levels.end(), layout.tables->scale_levels);
  layout.tables->scale_offset = values.scale_offset;
  if (layout.nested_shift >= 0) std::copy(values.scales.begin(), values.scales.end(), layout.scales);
}

void pack_panel(const Nf4Matrix& values, int64_t panel, const Matrix& matrix) {
  const Nf4Layout layout(matrix);
  for (int64_t lane = 0; lane < rows_in_panel(matrix, panel); ++lane) {
    const int64_t first = (panel * kPanel + lane) * matrix.columns;
    for (int64_t word = 0, k = 0; k < matrix.columns; ++word, k += Nf4Layout::kCodesPerWord) {
      layout.words[(panel * layout.words_per_row + word) * kPanel + lane] =
          word_of_codes(values, first + k, std::min(Nf4Layout::kCodesPerWord, matrix.columns - k));
    }
    for (int64_t group = 0; group < layout.groups_per_row; ++group) {
      const int64_t at = (panel * layout.groups_per_row + group) * kPanel + lane;
      const int64_t block = (first + group * layout.group_size) / values.blocks.size;
      if (layout.nested_shift < 0) {
        layout.scales[at] = values.scales[block];
      } else {
        layout.scale_codes[at] = values.scale_codes[block];
      }
    }
  }
}

void unpack_row(const Matrix& matrix, int64_t row, float* values) {
  if (matrix.nf4) return unpack_nf4_row(matrix, row, values);
  for (int64_t k = 0; k < matrix.columns; ++k) {
    const int64_t at = k * kPanel + row % kPanel;
    if (matrix.type == DType::kF32) {
      values[k] = panel_of<float>(matrix, row / kPanel)[at];
    } else {
      const uint16_t bits = panel_of<uint16_t>(matrix, row / kPanel)[at];
      values[k] = matrix.type == DType::kBf16 ? from_bf16(bits) : from_f16(bits);
    }
  }
}

}  // namespace burnish::cpu
