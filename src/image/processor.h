#pragma once

#include <array>
#include <optional>
#include <string>

#include "base/token.h"
#include "image/resampling.h"
#include "image/sizing.h"

namespace burnish {

// How a model takes an image: its size, its values, and the text that stands for it.
struct ImageProcessor {
  Sizing sizing;
  Resampling filter = Resampling::kBicubic;
  // The tower gets a channel's byte times its scale, plus its offset.
  std::array<float, Pixels::kChannels> scales{};
  std::array<float, Pixels::kChannels> offsets{};
  int32_t token_side = 0;  // in pixels

  TokenId placeholder_id = 0;
  std::string placeholder;
  std::string marker;  // what a chat template writes for an image, which `text_of` replaces
  std::string part;    // that with all that the model's own template puts around it
  std::string before;  // the text on either side of the placeholders
  std::string after;

  Tiling tiling_of(ImageSize image) const;
  Tiling largest_tiling() const;
  // Of one tile.
  ImageSize token_grid(const Tiling& tiling) const {
    return {tiling.tile().height / token_side, tiling.tile().width / token_side};
  }
  int64_t tokens_of(const Tiling& tiling) const { return tiling.tiles() * token_grid(tiling).area(); }
  std::string text_of(const Tiling& tiling) const;

  // With at most that many placeholders for an image. Throws an InputError if the model needs more.
  ImageProcessor bounded(std::optional<int64_t> tokens) const;

  bool operator==(const ImageProcessor&) const = default;
};

}  // namespace burnish
