#include "export/encoder.h"

#include <deque>
#include <future>

namespace burnish {
namespace {

// Long beside the start of a thread, and a multiple of every type's block.
constexpr int64_t kPieceValues = 1 << 18;

// Reads row by row, each from its place in the checkpoint's order. A bias has rows of one.
void read_reordered(const MergedWeight& source, int64_t columns, const Adjustment& order, int64_t first,
                    std::span<float> values) {
  std::vector<float> stored(columns);
  for (int64_t done = 0; done < std::ssize(values);) {
    const int64_t row = (first + done) / columns;
    source.read((order.row_order.empty() ? row : order.row_order[row]) * columns, stored);
    for (int64_t column = (first + done) % columns; column < columns && done < std::ssize(values); ++column)
      values[done++] = stored[order.column_order.empty() ? column : order.column_order[column]];
  }
}

// Whether rounding to the nearest levels keeps the adapter's change, judged by the first piece.
bool survives_nearest_levels(const MergedWeight& source, int64_t size) {
  std::vector<float> base(std::min(size, kPieceValues));
  source.read_base(0, base);
  std::vector<float> exact = base;
  source.add_adapter(0, exact);
  const Nf4Matrix nearest = quantize_nf4(1, std::ssize(exact), [&](int64_t first, std::span<float> values) {
    std::copy_n(&exact[first], values.size(), values.begin());
  });
  double kept = 0;  // the written change, projected on the true one
  double wanted = 0;
  for (int64_t i = 0; i < std::ssize(base); ++i) {
    kept += double{exact[i] - base[i]} * (nearest.value(i) - base[i]);
    wanted += double{exact[i] - base[i]} * (exact[i] - base[i]);
  }
  return kept >= 0.97 * wanted;
}

// Moves each value to one of its two neighbours in a 16-bit type, so as to be right on average.
void round_at_random(std::span<float> values, GgmlType type, Random dice) {
  const auto narrow = type == GgmlType::kBf16 ? to_bf16 : to_f16;
  const auto widened = [&](uint16_t bits) {
    return type == GgmlType::kBf16 ? from_bf16(bits) : from_f16(bits);
  };
  for (size_t i = 0; i < values.size(); ++i) {
    const uint16_t bits = narrow(values[i]);
    const float nearest = widened(bits);
    const float other = widened(std::abs(nearest) <= std::abs(values[i]) ? bits + 1 : bits - 1);
    if (dice.uniform(i) * std::abs(other - nearest) < std::abs(values[i] - nearest)) values[i] = other;
  }
}

Random dice_of(Random dice, const Parameter& weight) {
  for (const unsigned char letter : weight.name) dice = dice.fork(letter);
  return dice;
}

}  // namespace

void Encoder::write(const Parameter& weight, GgmlType type, const ByteSink& sink,
                    const Adjustment& adjustment) const {
  MergedWeight source(model, weight);
  for (int64_t expert = 0; expert < weight.experts(); ++expert) {
    source.open_expert(expert, adjustment.transposes);
    write(source, type, sink, adjustment);
  }
}

void Encoder::write(const MergedWeight& source, GgmlType type, const ByteSink& sink,
                    const Adjustment& adjustment) const {
  const Parameter& weight = source.weight();
  const GgmlLayout layout = layout_of(type);
  const int64_t columns = weight.inputs();
  const Extent rows = adjustment.rows.value_or(Extent{0, weight.outputs()});
  const int64_t size = rows.count * columns;
  const int64_t before_expert = source.expert() * weight.outputs() * columns;
  const auto encode_piece = [&](int64_t before) {
    const int64_t first = rows.first * columns + before;
    std::vector<float> values(std::min(kPieceValues, size - before));
    if (!adjustment.row_order.empty() || !adjustment.column_order.empty()) {
      read_reordered(source, columns, adjustment, first, values);
    } else {
      source.read(first, values);
    }
    if (adjustment.offset != 0 || adjustment.factor != 1) {
      for (float& value : values) value = (value + adjustment.offset) * adjustment.factor;
    }
    if (adjustment.negates_exponential) {
      for (float& value : values) value = -std::exp(value);
    }
    source.check_range(values, layout.limit, layout.name);
    if ((type == GgmlType::kBf16 || type == GgmlType::kF16) && source.starts_on_grid())
      round_at_random(values, type, dice_of(dice, weight).fork(before_expert + first));
    std::vector<std::byte> bytes(layout.bytes(std::ssize(values)));
    layout.encode(values, bytes);
    return bytes;
  };

  // Up to `threads` pieces are under way, and they leave in order.
  std::deque<std::future<std::vector<std::byte>>> pieces;
  const std::launch launch = threads > 1 && size > kPieceValues ? std::launch::async : std::launch::deferred;
  for (int64_t started = 0, done = 0; done < size; done += kPieceValues) {
    for (; started < size && std::ssize(pieces) < threads; started += kPieceValues)
      pieces.push_back(std::async(launch, encode_piece, started));
    sink(pieces.front().get());
    pieces.pop_front();
    on_progress(std::min(kPieceValues, size - done));
  }
}

Nf4Matrix Encoder::quantize(const Parameter& weight) const {
  const MergedWeight source(model, weight);
  if (source.four_bit_base() && !model.changes(weight)) {
    on_progress(weight.size());
    return *source.four_bit_base();
  }
  const auto read = [&](int64_t first, std::span<float> values) {
    source.read(first, values);
    source.check_range(values, INFINITY, "NF4");
    on_progress(std::ssize(values));
  };
  const bool needs_dice = source.four_bit_base() && !survives_nearest_levels(source, weight.size());
  return quantize_nf4(weight.shape[0], weight.shape[1], read,
                      needs_dice ? std::optional(dice_of(dice, weight)) : std::nullopt);
}

// A piece is held as it was stored, widened and encoded, and each of those may be in fp32.
uint64_t Encoder::buffer_bytes() const { return threads * kPieceValues * 3 * sizeof(float); }

}  // namespace burnish
