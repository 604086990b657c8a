#pragma once

// Products of a few rows, which are bound by reading the weights. A panel is read once, in the order in which
// it lies, a run of inputs at a time, and the runs ahead are fetched while this one is multiplied. The sums
// wait in the first cache between runs, so each is the same chain of additions as in a large product.

#include "backends/cpu/kernels/byte_decoding.h"
#include "backends/cpu/kernels/output.h"

HWY_BEFORE_NAMESPACE();
namespace burnish::cpu::BURNISH_LEVEL {

// Up to here this is quicker than widening whole blocks.
inline constexpr int64_t kDecodingRows = 4 * kTileRows;
// Widened, a run takes half of a small first-level cache.
inline constexpr int64_t kRunInputs = 64;

// The stored bytes that one tile of rows fetches while it takes a run.
struct Fetch {
  uintptr_t first;
  int64_t bytes_per_word;
};

// sums [kRows][kPanel] += left x a run of a panel. Fewer rows take a wider tile, to keep enough sums in
// flight.
template <typename Dot, int kRows, typename Reader>
HWY_NOINLINE void continue_rows(const Left left, const Reader reader, int64_t words, Fetch fetch,
                                float* sums) {
  constexpr int kVectors = std::min(kPanelVectors, kRows == 1 ? 8 : kRows == 2 ? 4 : kTileVectors);
  constexpr int kTiles = kPanelVectors / kVectors;
  constexpr int kLines = (kTiles == 1 ? 2 : 1) * kPerWord<typename Dot::Element>;
  const int64_t step = fetch.bytes_per_word / kTiles;
  for (int64_t column = 0; column < kPanel; column += kVectors * kLanes) {
    const auto place = [&](int i) { return sums + i / kVectors * kPanel + column + i % kVectors * kLanes; };
    const Reader right = reader.from_column(column);
    Floats tile[kRows][kVectors];
    BURNISH_UNROLL
    for (int i = 0; i < kRows * kVectors; ++i) tile[i / kVectors][i % kVectors] = load(place(i));
    for (int64_t k = 0; k < words; ++k, fetch.first += step) {
      fetch_vectors<kLines * kLineFloats / kLanes>(reinterpret_cast<const float*>(fetch.first));
      add_step<Dot>(left, right, k, tile);
    }
    BURNISH_UNROLL
    for (int i = 0; i < kRows * kVectors; ++i) store(tile[i / kVectors][i % kVectors], place(i));
  }
}

// All the rows by a run, in tiles that are as even as can be, and that share the fetching.
template <typename Dot, typename Reader>
HWY_INLINE void continue_run(const Left& left, const Reader& reader, int rows, int64_t words, Fetch fetch,
                             float* sums) {
  static constexpr std::array kKernels = {continue_rows<Dot, 1, Reader>, continue_rows<Dot, 2, Reader>,
                                          continue_rows<Dot, 3, Reader>, continue_rows<Dot, 4, Reader>,
                                          continue_rows<Dot, 5, Reader>, continue_rows<Dot, 6, Reader>};
  static_assert(kKernels.size() == kTileRows);
  const int tiles = (rows + kTileRows - 1) / kTileRows;
  const int share = static_cast<int>(fetch.bytes_per_word) / tiles;
  for (int tile = 0, row = 0; tile < tiles; ++tile, fetch.first += words * share) {
    const int count = (rows - row) / (tiles - tile);
    kKernels[count - 1](left.at(row, 0), reader, words, {fetch.first, share}, sums + row * kPanel);
    row += count;
  }
}

// The sums of a few rows by one panel.
template <typename Dot>
class PanelSums {
 public:
  static constexpr int64_t kScratchFloats = (kDecodingRows + kRunInputs) * kPanel;

  // With `rounded`, the rows in bytes, NF4 is multiplied by those.
  HWY_INLINE PanelSums(int64_t rows, const ByteRun* rounded, float* scratch)
      : rows_(static_cast<int>(rows)),
        rounded_(rounded),
        sums_(scratch),
        run_(scratch + kDecodingRows * kPanel) {
    for (int64_t i = 0; i < rows * kPanel; i += kLanes) store(splat(0), sums_ + i);
  }

  template <typename Stored>
  HWY_INLINE void add(const Left& left, int64_t depth, const PlainReader<Stored>& panel) {
    // One tile of rows keeps its sums in registers throughout.
    const int64_t whole = depth / kInWord * kInWord;
    const int64_t run = rows_ == 1 && kPanelVectors <= 8 ? whole : kRunInputs;
    for (int64_t k = 0; k < whole; k += run) {
      const std::conditional_t<kIsPaired, PairReader<PlainReader<Stored>>, PlainReader<Stored>> reader{
          panel.from_input(k)};
      continue_run<Dot>(left.at(0, k / kInWord), reader, rows_, std::min(run, whole - k) / kInWord,
                        {reader.address() + kBytesAhead, reader.bytes_per_input()}, sums_);
    }
    if (whole < depth) add_widened(left.at(0, whole / kInWord), 1, panel.from_input(whole));
  }

  // NF4 is too costly to widen for each tile of rows, and too cheap to store for one row.
  HWY_INLINE void add(const Left& left, int64_t depth, const Nf4Reader& panel) {
    if (rounded_ != nullptr && panel.layout->group_size % ByteRun::kInputs == 0)
      return add_byte_products(rounded_, rows_, panel, depth, sums_);
    if (rows_ == 1 && panel.has_whole_words()) return add_row(left.first, depth, panel);
    for (int64_t k = 0; k < depth; k += kRunInputs)
      add_widened(left.at(0, k / kInWord), std::min(kRunInputs, depth - k), panel.from_input(k));
  }

  // `right` may have fewer columns than a panel.
  HWY_INLINE void add(const Left& left, const Tensor& right) {
    for (int64_t first = 0; first < right.rows; first += kRunInputs) {
      const int64_t end = std::min(first + kRunInputs, right.rows);
      for (int64_t k = first; k < end; k += kInWord) {
        pack_words<Element>(Row(right, k), k + 1 < end ? Row(right, k + 1) : Row(), right.columns,
                            run_ + (k - first) / kInWord * kPanel);
      }
      add_run(left.at(0, first / kInWord), end - first);
    }
  }

  HWY_INLINE void finish(int64_t columns, const Result& result) const {
    store_ragged(sums_, kPanel, rows_, columns, result);
  }

 private:
  using Element = typename Dot::Element;
  static constexpr int64_t kInWord = kPerWord<Element>;
  static constexpr bool kIsPaired = kInWord == 2;

  HWY_INLINE void add_run(const Left& left, int64_t inputs) {
    continue_run<Dot>(left, PlainReader<float>{run_, kPanel}, rows_, divide_up(inputs, kInWord),
                      {reinterpret_cast<uintptr_t>(run_), 0}, sums_);
  }

  HWY_INLINE void add_widened(const Left& left, int64_t inputs, const auto& panel) {
    if constexpr (kIsPaired) {
      widen_pairs(panel, inputs, Strips<kPanel>{run_, 0});
    } else {
      widen_panel(panel, inputs, Strips<kPanel>{run_, 0}, kBytesAhead);
    }
    add_run(left, inputs);
  }

  HWY_NOINLINE void add_row(const float* x, int64_t depth, const Nf4Reader panel) {
    Floats sums[kPanelVectors];
    BURNISH_UNROLL
    for (int v = 0; v < kPanelVectors; ++v) sums[v] = load(sums_ + v * kLanes);
    panel.read_words<Element>(depth, kBytesAhead, [&](int64_t word, int v, Floats weights) HWY_ATTR {
      sums[v] = Dot::add(sums[v], splat_word(x + word), weights);
    });
    BURNISH_UNROLL
    for (int v = 0; v < kPanelVectors; ++v) store(sums[v], sums_ + v * kLanes);
  }

  int rows_;
  const ByteRun* rounded_;
  float* sums_;  // [rows][kPanel]
  float* run_;   // [words of kRunInputs][kPanel]
};

// x W^T and its thin terms, for a few rows.
template <typename Dot>
void multiply_decoding(const Output& output, const ByteRun* rounded, Range columns, float* scratch) {
  const int64_t rows = output.y.rows;
  for (int64_t column = columns.first; column < columns.first + columns.count; column += kPanel) {
    const int64_t width = std::min(kPanel, output.y.columns - column);
    for (const Output::Slice& slice : output.slices) {
      PanelSums<Dot> sums(rows, rounded, scratch);
      for (size_t i = slice.first; i < slice.first + slice.count; ++i) {
        const Output::Term& term = output.terms[i];
        const Left& left = output.pieces[i].left;
        if (term.right.plain != nullptr) {
          sums.add(left,
                   term.right.plain->slice_rows(term.right.first, term.depth).slice_columns(column, width));
        } else {
          with_reader(*term.right.matrix, column / kPanel, term.right.first,
                      [&](const auto& reader) HWY_ATTR { sums.add(left, term.depth, reader); });
        }
      }
      sums.finish(width, output.result_for(slice, {0, rows}, {column, width}, scratch + sums.kScratchFloats));
    }
  }
}

}  // namespace burnish::cpu::BURNISH_LEVEL
HWY_AFTER_NAMESPACE();
