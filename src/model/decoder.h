#pragma once

#include <vector>

#include "model/vision/pass_images.h"

namespace burnish {

// The stack of layers, for one Pass. All its memory lasts until the caller's scope ends.
class Decoder {
 public:
  // Runs the forward pass.
  Decoder(const Pass& pass, Keep keep);

  // [targets, hidden]: the last layer's output at each target's row.
  const Tensor& output() const { return output_; }

  // Adds to the pass's gradient, and overwrites d_output.
  void backward(const Tensor& d_output) const;

 private:
  struct LayerBackward {
    Backward mixer;
    Backward feed_forward;
    Backward input;  // may be empty
  };

  void link_layers(Keep keep);
  Tensor spilled(size_t layer) const;
  LayerView acquire(size_t layer) const;
  // Tokens do not interact after the last mixer, so there only the rows of the targets go on. But a balancing
  // loss needs every token's route, and a tower may add to the last layer's output.
  bool narrows_at(size_t layer) const {
    return layer + 1 == pass_.model.spec.layers.size() && !pass_.routers.balance && !images_.reaches(layer);
  }
  LayerBackward layer_forward(const LayerView& layer, const Tensor& x, const Tensor& y) const;

  const Pass& pass_;
  std::optional<RoundedParameters> rounded_;  // all of the adapter, unless each layer rounds its own
  PassImages images_;
  LayerLinks links_;
  std::vector<Tensor> inputs_;
  std::vector<LayerBackward> saved_;
  Tensor output_;
};

}  // namespace burnish
