#pragma once

// Products of a few rows, which are bound by reading the weights. A panel is read once, in the order in which
// it lies, a run of inputs at a time, and the runs ahead are fetched while this one is multiplied. The sums
// wait in the first cache between runs, so each is the same chain of multiply-adds as in a large product.

#include "backends/cpu/kernels/byte_products.h"
#include "backends/cpu/kernels/micro_kernel.h"

HWY_BEFORE_NAMESPACE();
namespace burnish::cpu::BURNISH_LEVEL {

// Up to here this is quicker than widening whole blocks.
inline constexpr int64_t kDecodingRows = 4 * kTileRows;
// Widened, a run takes half of a small first-level cache.
inline constexpr int64_t kRunInputs = 64;

// The stored bytes that one tile of rows fetches while it takes a run.
struct Fetch {
  uintptr_t first;
  int64_t bytes_per_input;
};

// sums [kRows][kPanel] += left x a run of a panel. Fewer rows take a wider tile, to keep enough sums in
// flight.
template <int kRows, typename Element>
HWY_NOINLINE void continue_rows(const Left left, const PlainReader<Element> reader, int64_t depth,
                                Fetch fetch, float* sums) {
  constexpr int kVectors = std::min(kPanelVectors, kRows == 1 ? 8 : kRows == 2 ? 4 : kTileVectors);
  constexpr int kTiles = kPanelVectors / kVectors;
  const int64_t step = fetch.bytes_per_input / kTiles;
  for (int64_t column = 0; column < kPanel; column += kVectors * kLanes) {
    const auto place = [&](int i) { return sums + i / kVectors * kPanel + column + i % kVectors * kLanes; };
    const PlainReader<Element> right = reader.from_column(column);
    Floats tile[kRows][kVectors];
    BURNISH_UNROLL
    for (int i = 0; i < kRows * kVectors; ++i) tile[i / kVectors][i % kVectors] = load(place(i));
    for (int64_t k = 0; k < depth; ++k, fetch.first += step) {
      fetch_vectors<kTiles == 1 ? 2 * kLineFloats / kLanes : 1>(reinterpret_cast<const float*>(fetch.first));
      add_step(left, right, k, tile);
    }
    BURNISH_UNROLL
    for (int i = 0; i < kRows * kVectors; ++i) store(tile[i / kVectors][i % kVectors], place(i));
  }
}

// All the rows by a run, in tiles that are as even as can be, and that share the fetching.
template <typename Element>
HWY_INLINE void continue_run(const Left& left, const PlainReader<Element>& reader, int rows, int64_t depth,
                             Fetch fetch, float* sums) {
  static constexpr std::array kKernels = {continue_rows<1, Element>, continue_rows<2, Element>,
                                          continue_rows<3, Element>, continue_rows<4, Element>,
                                          continue_rows<5, Element>, continue_rows<6, Element>};
  static_assert(kKernels.size() == kTileRows);
  const int tiles = (rows + kTileRows - 1) / kTileRows;
  const int share = static_cast<int>(fetch.bytes_per_input) / tiles;
  for (int tile = 0, row = 0; tile < tiles; ++tile, fetch.first += kRunInputs * share) {
    const int count = (rows - row) / (tiles - tile);
    kKernels[count - 1](left.at(row, 0), reader, depth, {fetch.first, share}, sums + row * kPanel);
    row += count;
  }
}

// The sums of a few rows by one panel.
class PanelSums {
 public:
  // With `rounded`, the rows in bytes, NF4 is multiplied by those.
  HWY_INLINE PanelSums(int64_t rows, const ByteRun* rounded, float* scratch)
      : rows_(static_cast<int>(rows)),
        rounded_(rounded),
        sums_(scratch),
        run_(scratch + kDecodingRows * kPanel) {
    for (int64_t i = 0; i < rows * kPanel; i += kLanes) store(splat(0), sums_ + i);
  }

  template <typename Element>
  HWY_INLINE void add(const Piece& piece, const PlainReader<Element>& panel) {
    // One tile of rows keeps its sums in registers throughout.
    const int64_t run = rows_ == 1 && kPanelVectors <= 8 ? piece.depth : kRunInputs;
    for (int64_t k = 0; k < piece.depth; k += run) {
      const PlainReader<Element> reader = panel.from_input(k);
      continue_run(piece.left.at(0, k), reader, rows_, std::min(run, piece.depth - k),
                   {reader.address() + kBytesAhead, reader.bytes_per_input()}, sums_);
    }
  }

  // NF4 is too costly to widen for each tile of rows, and too cheap to store for one row.
  HWY_INLINE void add(const Piece& piece, const Nf4Reader& panel) {
    if (rounded_ != nullptr && panel.layout->group_size % ByteRun::kInputs == 0)
      return add_byte_products(rounded_, rows_, panel, piece.depth, sums_);
    if (rows_ == 1 && panel.has_whole_words()) return add_row(piece, panel);
    for (int64_t k = 0; k < piece.depth; k += kRunInputs) {
      const int64_t inputs = std::min(kRunInputs, piece.depth - k);
      widen_panel(panel.from_input(k), inputs, Strips<kPanel>{run_, 0}, kBytesAhead);
      add_run(piece.left.at(0, k), inputs);
    }
  }

  // `right` has only `columns`, which may be fewer than a panel's.
  HWY_INLINE void add(const Piece& piece, const PlainReader<float>& right, int64_t columns) {
    for (int64_t k = 0; k < piece.depth; k += kRunInputs) {
      const int64_t inputs = std::min(kRunInputs, piece.depth - k);
      for (int64_t i = 0; i < inputs; ++i)
        copy_padded(right.from_input(k + i).first, columns, run_ + i * kPanel);
      add_run(piece.left.at(0, k), inputs);
    }
  }

  HWY_INLINE void finish(int64_t columns, const Result& result) const {
    store_ragged(sums_, kPanel, rows_, columns, result);
  }

 private:
  HWY_INLINE void add_run(const Left& left, int64_t inputs) {
    continue_run(left, PlainReader<float>{run_, kPanel}, rows_, inputs,
                 {reinterpret_cast<uintptr_t>(run_), 0}, sums_);
  }

  HWY_NOINLINE void add_row(const Piece& piece, const Nf4Reader panel) {
    const float* x = piece.left.first;
    Floats sums[kPanelVectors];
    BURNISH_UNROLL
    for (int v = 0; v < kPanelVectors; ++v) sums[v] = load(sums_ + v * kLanes);
    panel.read_words(piece.depth, kBytesAhead, [&](int64_t k, int v, Floats weights) HWY_ATTR {
      sums[v] = hn::MulAdd(splat(x[k]), weights, sums[v]);
    });
    BURNISH_UNROLL
    for (int v = 0; v < kPanelVectors; ++v) store(sums[v], sums_ + v * kLanes);
  }

  int rows_;
  const ByteRun* rounded_;
  float* sums_;  // [rows][kPanel]
  float* run_;   // [kRunInputs][kPanel]
};

}  // namespace burnish::cpu::BURNISH_LEVEL
HWY_AFTER_NAMESPACE();
