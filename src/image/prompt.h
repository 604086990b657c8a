#pragma once

// Where images stand among a sequence's tokens.

#include <memory>
#include <span>
#include <vector>

#include "base/token.h"

namespace burnish {

struct Picture;

// A run of placeholder tokens, whose embeddings the vision tower makes of one tile of a picture.
struct ImageRun {
  std::shared_ptr<const Picture> picture;
  int32_t tile = 0;
  int32_t first = 0;  // its position in the sequence
  int32_t rows = 0;   // its tokens are a grid, row after row
  int32_t columns = 0;

  int32_t tokens() const { return rows * columns; }
  int32_t end() const { return first + tokens(); }
};

// In the order of their positions.
using ImageRuns = std::vector<ImageRun>;

// What a model is given to go on from.
struct Prompt {
  Prompt() = default;
  Prompt(std::vector<TokenId> its_ids, ImageRuns its_images = {})  // implicit, for text alone
      : ids(std::move(its_ids)), images(std::move(its_images)) {}

  int64_t size() const { return std::ssize(ids); }

  std::vector<TokenId> ids;
  ImageRuns images;
};

// Placeholders are the same whatever they stand for. This gives them negative ids that depend on the picture,
// so that sequences can be compared and hashed by their ids alone.
std::vector<TokenId> with_image_ids(std::span<const TokenId> ids, std::span<const ImageRun> images);

// Those that end within the first `tokens`.
ImageRuns images_before(std::span<const ImageRun> images, int64_t tokens);

}  // namespace burnish
