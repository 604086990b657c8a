#pragma once

// Gemma 4's per-layer inputs: a narrow vector for each token and layer, made of a row of a table and a
// projection of the token's embedding.

#include "device/operations.h"
#include "model/blocks/block.h"

namespace burnish {

class Adapter;

// Makes the inputs of all the layers at once. Its weights are held with the first layer's.
struct InputTableSpec {
  static constexpr std::string_view kName = "embed_tokens_per_layer";

  int64_t vocabulary = 0;
  int64_t width = 0;  // for one layer

  void list_parameters(ParameterLister& list) const;
  // Whether the gradient of the inputs is of any use.
  static bool is_trained(const Adapter* adapter);
  // `inputs` is fp32 [tokens, layers * width].
  void forward(const LayerView& first_layer, const Tensor& embedded, const Tensor& inputs) const;
  // Adds to d_embedded, which is optional, and spoils d_inputs.
  static void backward(const LayerView& first_layer, const Tensor& embedded, const Tensor& d_inputs,
                       const Tensor& d_embedded);
};

// The block that takes a layer's input in: norm(projection(activation(gate(x)) * input)).
struct LayerInputSpec {
  BranchSpec branch{"", {"per_layer_input_gate"}, "per_layer_projection", "post_per_layer_input_norm"};
  int64_t width = 0;
  int64_t first = 0;  // of its columns, among those of the layer's input
  op::Activation activation = op::Activation::kGeluTanh;

  void list_parameters(ParameterLister& list) const;
  bool can_split(int parts) const { return width >= parts; }
  void keep_part(int part, int parts);
  Backward forward(const LayerView& layer, const Tensor& x, const Tensor& y) const;
};

}  // namespace burnish
