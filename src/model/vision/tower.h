#pragma once

#include "model/vision/patches.h"
#include "model/vision/projector.h"

namespace burnish {

// One tile's trip through the tower, within a pass of the decoder. All its memory lasts until the caller's
// scope ends.
class Tower {
 public:
  // Runs the forward pass. `features` is fp32 [tokens, projectors * the decoder's width]. `example` keys
  // dropout, and a dry run has no pixels.
  Tower(const Pass& decoder, const ImageRun& run, int32_t example, const Pixels* pixels, Keep keep,
        const Tensor& features);
  Tower(const Tower&) = delete;
  Tower& operator=(const Tower&) = delete;

  // Adds to the pass's gradient.
  void backward(const Tensor& d_features) const;

 private:
  struct LayerBackward {
    Backward attention;
    Backward mlp;
  };

  LayerView stage(size_t index) const;
  LayerBackward layer_forward(size_t layer, const Tensor& x, const Tensor& y) const;
  Tensor share_of(size_t projector, const Tensor& features) const;

  Vision& vision_;
  const VisionSpec& spec_;
  PatchGrid grid_;
  Pass pass_;
  size_t first_index_;  // of its stages, which are numbered on from the decoder's layers
  LayerLinks links_;
  Linear patch_projection_;
  Tensor patches_;
  std::vector<Tensor> inputs_;
  std::vector<LayerBackward> saved_;
  std::map<size_t, Projector> projectors_;
};

}  // namespace burnish
