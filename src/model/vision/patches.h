#pragma once

#include "model/vision/vision.h"

namespace burnish {

// A tile's patches as the rows of a batch: token after token, and within a token row after row. In that
// order, a token's patches are one wider row of the same memory.
class PatchGrid {
 public:
  PatchGrid(Vision& vision, const ImageRun& run) : vision_(vision), spec_(*vision.spec), run_(run) {}

  int32_t size() const { return run_.tokens() * spec_.merge * spec_.merge; }
  // One segment that sees all of itself, at time 0.
  Batch batch(int32_t example) const;
  // Fills operands [patches, values] with the pixels, and fp32 [patches, width] with the positions'
  // embeddings.
  void upload(Device& device, const Pixels* tile, const Tensor& values, const Tensor& positions) const;

 private:
  ImagePlace place_of(int32_t patch) const;
  void write_values(const Pixels& tile, ImagePlace place, float* values) const;
  void add_position(ImagePlace place, float* sums) const;

  Vision& vision_;
  const VisionSpec& spec_;
  const ImageRun& run_;
};

}  // namespace burnish
