#include "image/processor.h"

#include "base/error.h"

namespace burnish {

Tiling ImageProcessor::tiling_of(ImageSize image) const {
  return std::visit([&](const auto& rule) { return rule.tile(image, token_side); }, sizing);
}

Tiling ImageProcessor::largest_tiling() const {
  return std::visit([&](const auto& rule) { return rule.largest(token_side); }, sizing);
}

// SmolVLM names each tile of a grid, and then the whole.
std::string ImageProcessor::text_of(const Tiling& tiling) const {
  std::string run;
  for (int64_t i = 0; i < token_grid(tiling).area(); ++i) run += placeholder;
  std::string text;
  for (int32_t row = 1; row <= tiling.rows && tiling.tiles() > 1; ++row) {
    for (int32_t column = 1; column <= tiling.columns; ++column)
      text += fmt::format("{}<row_{}_col_{}>{}", after, row, column, run);
    text += row < tiling.rows ? "\n" : "\n\n";
  }
  return text + before + run + after;
}

ImageProcessor ImageProcessor::bounded(std::optional<int64_t> tokens) const {
  ImageProcessor smaller = *this;
  if (!tokens) return smaller;
  std::visit([&](auto& rule) { rule.bound(*tokens, token_side); }, smaller.sizing);
  if (const int64_t least = smaller.tokens_of(smaller.largest_tiling()); least > *tokens) {
    throw InputError(
        "@data.max_image_tokens is {}, and this model needs {} for any image. Set it to that or more",
        *tokens, least);
  }
  return smaller;
}

}  // namespace burnish
