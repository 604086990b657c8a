#pragma once

#include "model/linear.h"
#include "model/vision/vision.h"

namespace burnish {

// Runs a ProjectorSpec: from fp32 [patches, width] to fp32 [tokens, the decoder's width].
class Projector {
 public:
  // Runs the forward pass, and takes room for what it saves from the current arena scope. `stage` has a row
  // for each token.
  Projector(const Vision& vision, const ProjectorSpec& spec, const LayerView& stage, const Tensor& x,
            const Tensor& y);

  // Adds to dx.
  void backward(const Tensor& dy, const Tensor& dx) const;

 private:
  Tensor join(const Tensor& patches) const;
  void join_backward(const Tensor& d_joined, const Tensor& d_patches) const;
  void project(const Tensor& y) const;
  void project_backward(const Tensor& dy, const Tensor& d_input) const;

  const ProjectorSpec& spec_;
  LayerView stage_;
  Device& device_;
  float epsilon_;
  int64_t tokens_;
  Tensor x_;
  VectorView patch_norm_;
  VectorView norm_;
  std::optional<Linear> hidden_layer_;
  Linear projection_;
  Tensor joined_;  // before its norm
  Tensor input_;   // of the first product
  Tensor hidden_;  // before its activation
  Tensor inner_;   // the last product's input
};

}  // namespace burnish
