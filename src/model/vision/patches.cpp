#include "model/vision/patches.h"

#include "base/error.h"

namespace burnish {

ImagePlace PatchGrid::place_of(int32_t patch) const {
  const int32_t merge = spec_.merge;
  const int32_t token = patch / (merge * merge);
  return {.before = patch,
          .after = size() - 1 - patch,
          .lag = patch,
          .row = token / run_.columns * merge + patch / merge % merge,
          .column = token % run_.columns * merge + patch % merge};
}

Batch PatchGrid::batch(int32_t example) const {
  Batch patches{.segments = {{0, size()}}};
  for (int32_t patch = 0; patch < size(); ++patch)
    patches.origins.push_back({patch, example, size(), place_of(patch)});
  return patches;
}

void PatchGrid::write_values(const Pixels& tile, ImagePlace place, float* values) const {
  const PatchSpec& patches = spec_.patches;
  const ImageProcessor& processor = run_.picture->processor();
  const int64_t side = patches.size;
  const int64_t frames = std::max(1, patches.frames);
  const int64_t step = patches.is_convolution ? 1 : Pixels::kChannels;
  for (int64_t plane = 0; plane < Pixels::kChannels * frames; ++plane) {
    const int64_t channel = plane / frames;
    const float scale = processor.scales[channel] * patches.gain;
    const float offset = processor.offsets[channel] * patches.gain + patches.shift;
    float* first = values + (patches.is_convolution ? plane * side * side : plane);
    for (int64_t row = 0; row < side; ++row) {
      const uint8_t* bytes = tile.at(place.row * side + row, place.column * side) + channel;
      for (int64_t i = 0; i < side; ++i)
        first[(row * side + i) * step] = static_cast<float>(bytes[i * Pixels::kChannels]) * scale + offset;
    }
  }
}

void PatchGrid::add_position(ImagePlace place, float* sums) const {
  const auto add = [&](int64_t row, double weight) {
    for (float* sum = sums; const float value : vision_.position_row(row))
      *sum++ += static_cast<float>(weight) * value;
  };
  const int64_t side = spec_.positions.side;
  const int64_t rows = run_.rows * spec_.merge;
  const int64_t columns = run_.columns * spec_.merge;
  if (spec_.positions.kind == PositionSpec::Kind::kNearest)
    return add(place.row * side / rows * side + place.column * side / columns, 1);
  if (spec_.positions.kind == PositionSpec::Kind::kByAxis) {
    if (std::max(rows, columns) > side)
      throw InputError(
          "an image has {} patches along an edge, and the tower has positions for {}. Lower "
          "@data.max_image_tokens",
          std::max(rows, columns), side);
    add(place.column, 1);
    return add(side + place.row, 1);
  }
  const auto in_table = [&](int64_t index, int64_t count) {
    return static_cast<double>(index * (side - 1)) / static_cast<double>(std::max<int64_t>(1, count - 1));
  };
  const double y = in_table(place.row, rows);
  const double x = in_table(place.column, columns);
  for (int64_t row = std::floor(y); row <= std::ceil(y); ++row) {
    for (int64_t column = std::floor(x); column <= std::ceil(x); ++column)
      add(row * side + column, (1 - std::abs(y - row)) * (1 - std::abs(x - column)));
  }
}

// A piece at a time, so that the host never holds a large image as floats. A dry run has no tile.
void PatchGrid::upload(Device& device, const Pixels* tile, const Tensor& values,
                       const Tensor& positions) const {
  constexpr int32_t kPatchesAtOnce = 256;
  const auto scope = device.scope();
  const Tensor wide = device.tensor(size(), values.columns);
  std::vector<float> piece;
  for (int32_t first = 0; tile != nullptr && first < size(); first += kPatchesAtOnce) {
    const int32_t count = std::min(kPatchesAtOnce, size() - first);
    piece.resize(count * wide.columns);
    for (int32_t i = 0; i < count; ++i) write_values(*tile, place_of(first + i), &piece[i * wide.columns]);
    device.upload(piece, wide.slice_rows(first, count));
    piece.assign(count * positions.columns, 0);
    for (int32_t i = 0; i < count; ++i) add_position(place_of(first + i), &piece[i * positions.columns]);
    device.upload(piece, positions.slice_rows(first, count));
  }
  device.run(op::Copy{wide, values});
}

}  // namespace burnish
