#pragma once

// The rules by which processors choose an image's size. They round as Transformers does.

#include <variant>

#include "base/json.h"
#include "image/pixels.h"

namespace burnish {

// An image is resized to `first` and then to `second`, which is cut into rows x columns tiles. If those are
// several, one more shows the whole.
struct Tiling {
  ImageSize first;
  ImageSize second;
  int32_t rows = 1;
  int32_t columns = 1;

  ImageSize tile() const { return {second.height / rows, second.width / columns}; }
  int32_t tiles() const { return rows * columns > 1 ? rows * columns + 1 : 1; }
  bool operator==(const Tiling&) const = default;
};

// Each rule has these members, where `side` is that of a token's square of pixels:
//
//   tile(size, side)     what it makes of an image
//   largest(side)        the costliest that it makes of any
//   bound(tokens, side)  tightens the rule to that many tokens an image, if it can
//   describe(config)     writes it into an image processor's config

// Gemma 3 stretches every image to one size.
struct FixedSize {
  ImageSize size;

  Tiling tile(ImageSize /*image*/, int32_t /*side*/) const { return {size, size}; }
  Tiling largest(int32_t /*side*/) const { return {size, size}; }
  void bound(int64_t /*tokens*/, int32_t /*side*/) const {}
  void describe(Json& /*config*/) const {}
  bool operator==(const FixedSize&) const = default;
};

// SmolVLM scales the longer edge up or down, and stretches both edges to whole tiles.
struct TileGrid {
  int32_t longest_edge = 0;
  int32_t tile_edge = 0;
  bool splits = true;  // else the one tile is the whole

  Tiling tile(ImageSize image, int32_t side) const;
  Tiling largest(int32_t side) const { return tile({longest_edge, longest_edge}, side); }
  void bound(int64_t tokens, int32_t side);
  void describe(Json& config) const { config["size"] = {{"longest_edge", longest_edge}}; }
  bool operator==(const TileGrid&) const = default;
};

// Qwen rounds the edges to whole tokens, and scales only an image whose area is out of range.
struct AreaRange {
  int64_t least = 0;
  int64_t most = 0;

  Tiling tile(ImageSize image, int32_t side) const;
  Tiling largest(int32_t side) const;
  void bound(int64_t tokens, int32_t side);
  void describe(Json& config) const;
  bool operator==(const AreaRange&) const = default;
};

// Gemma 4 scales every image, up or down, to as many tokens as its shape allows within a budget.
struct TokenBudget {
  int64_t tokens = 0;

  Tiling tile(ImageSize image, int32_t side) const;
  Tiling largest(int32_t side) const;
  void bound(int64_t most, int32_t side);
  void describe(Json& config) const;
  bool operator==(const TokenBudget&) const = default;
};

using Sizing = std::variant<FixedSize, TileGrid, AreaRange, TokenBudget>;

}  // namespace burnish
