#include "image/sizing.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/tensor.h"

namespace burnish {
namespace {

// The only budgets that Transformers' processor for Gemma 4 takes.
constexpr std::array<int64_t, 5> kUsualBudgets = {70, 140, 280, 560, 1120};

// The longer edge becomes `longer`, and the other keeps the image's shape, rounded down and then by `adjust`.
ImageSize with_longer_edge(ImageSize image, int64_t longer, const auto& adjust) {
  const double aspect = static_cast<double>(image.width) / image.height;
  const auto edge = static_cast<int32_t>(longer);
  const auto other = [&](double exact) { return static_cast<int32_t>(adjust(std::max<int64_t>(1, exact))); };
  return image.width >= image.height ? ImageSize{other(edge / aspect), edge}
                                     : ImageSize{edge, other(edge * aspect)};
}

Tiling grid_of_tokens(double rows, double columns, int32_t side) {
  const ImageSize size{static_cast<int32_t>(rows) * side, static_cast<int32_t>(columns) * side};
  return {size, size};
}

// Rounds both edges down. A sliver is one token wide, and no longer than the budget.
Tiling grid_within(double rows, double columns, int64_t tokens, int32_t side) {
  const auto whole = [&](double edge) { return std::clamp<double>(std::floor(edge), 1, tokens); };
  return grid_of_tokens(whole(rows), whole(columns), side);
}

int64_t usual_budget_below(int64_t tokens) {
  return *std::prev(std::upper_bound(kUsualBudgets.begin() + 1, kUsualBudgets.end(), tokens));
}

}  // namespace

Tiling TileGrid::tile(ImageSize image, int32_t /*side*/) const {
  const ImageSize first =
      with_longer_edge(image, longest_edge, [](int64_t edge) { return round_up(edge, 2); });
  if (!splits) return {first, {tile_edge, tile_edge}};
  const auto to_tiles = [&](int64_t edge) { return round_up(edge, tile_edge); };
  const ImageSize second = with_longer_edge(first, to_tiles(std::max(first.height, first.width)), to_tiles);
  return {first, second, second.height / tile_edge, second.width / tile_edge};
}

void TileGrid::bound(int64_t tokens, int32_t side) {
  const int64_t per_tile = int64_t{tile_edge / side} * (tile_edge / side);
  while (longest_edge > tile_edge && largest(side).tiles() * per_tile > tokens)
    longest_edge = (longest_edge - 1) / tile_edge * tile_edge;
}

Tiling AreaRange::tile(ImageSize image, int32_t side) const {
  const double height = image.height;
  const double width = image.width;
  Tiling tiling = grid_of_tokens(std::nearbyint(height / side), std::nearbyint(width / side), side);
  if (tiling.first.area() < least) {
    const double growth = std::sqrt(static_cast<double>(least) / (height * width));
    tiling = grid_of_tokens(std::ceil(height * growth / side), std::ceil(width * growth / side), side);
  }
  if (tiling.first.area() <= most) return tiling;
  const double shrinkage = std::sqrt(height * width / static_cast<double>(most));
  return grid_within(height / shrinkage / side, width / shrinkage / side, most / side / side, side);
}

Tiling AreaRange::largest(int32_t side) const { return TokenBudget{most / side / side}.largest(side); }

void AreaRange::bound(int64_t tokens, int32_t side) {
  most = std::min(most, tokens * side * side);
  least = std::min(least, most);
}

void AreaRange::describe(Json& config) const {
  for (const char* older_key : {"min_pixels", "max_pixels"}) config.erase(older_key);
  config["size"] = {{"longest_edge", most}, {"shortest_edge", least}};
}

Tiling TokenBudget::tile(ImageSize image, int32_t side) const {
  const double growth =
      std::sqrt(static_cast<double>(tokens * side * side) / static_cast<double>(image.area()));
  return grid_within(growth * image.height / side, growth * image.width / side, tokens, side);
}

Tiling TokenBudget::largest(int32_t side) const {
  return grid_of_tokens(1, static_cast<double>(tokens), side);
}

void TokenBudget::bound(int64_t most, int32_t /*side*/) {
  if (most < tokens) tokens = std::min(most, usual_budget_below(most));
}

void TokenBudget::describe(Json& config) const {
  config["max_soft_tokens"] = usual_budget_below(tokens);
  if (config.contains("image_seq_length")) config["image_seq_length"] = config["max_soft_tokens"];
}

}  // namespace burnish
