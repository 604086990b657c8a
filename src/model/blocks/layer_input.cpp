#include "model/blocks/layer_input.h"

#include <numbers>

#include "model/blocks/residual.h"
#include "model/whole_table.h"

namespace burnish {
namespace {

constexpr std::string_view kInputProjection = "per_layer_model_projection";
constexpr std::string_view kInputNorm = "per_layer_projection_norm";

// An input is the sum of its two terms times this. The factor is applied as each layer reads its own.
constexpr float kInputScale = 1 / std::numbers::sqrt2_v<float>;

// The projection of the embedding, in the current arena scope.
struct ProjectedEmbedding {
  ProjectedEmbedding(const LayerView& layer, const Tensor& embedded, int64_t columns)
      : linear(layer, kInputProjection),
        x(linear.operand(embedded.columns)),
        y(layer.pass.device.tensor(embedded.rows, columns)),
        epsilon(layer.pass.model.spec.norm_epsilon * static_cast<float>(embedded.columns)) {
    layer.pass.device.run(op::Copy{embedded, x});
    linear.forward(x, {}, y);
  }

  Linear linear;
  Tensor x;
  Tensor y;
  float epsilon;  // the norm is of y / sqrt(hidden), which is that of y with this epsilon
};

}  // namespace

void InputTableSpec::list_parameters(ParameterLister& list) const {
  const int64_t columns = std::ssize(list.spec.layers) * width;
  list.add(Parameter::Role::kInputTable, kName, {vocabulary, columns}, {{"per_layer_token_embd"}});
  list.add_linear({kInputProjection}, {{.gguf_name = "per_layer_model_proj", .size = columns}}, Axis::kNone,
                  false);
  list.add_norm(kInputNorm, "per_layer_proj_norm", width);
}

bool InputTableSpec::is_trained(const Adapter* adapter) {
  return adapter != nullptr &&
         (adapter->spec().modules.contains(std::string(kInputProjection)) ||
          adapter->tables()[kEmbeddingTable] || !adapter->whole().empty() || adapter->tunes_tower());
}

void InputTableSpec::forward(const LayerView& first_layer, const Tensor& embedded,
                             const Tensor& inputs) const {
  Device& device = first_layer.pass.device;
  const auto scope = device.scope();
  const ProjectedEmbedding projected(first_layer, embedded, inputs.columns);
  device.run(op::Scale{first_layer.pass.table_rows, std::sqrt(static_cast<float>(width)), {}, inputs});
  device.run(op::Norm{projected.y, first_layer.vector(kInputNorm).values, projected.epsilon, inputs, inputs});
}

// Under tensor parallelism each part has its own columns of d_inputs, and the ranks' sum joins the results.
void InputTableSpec::backward(const LayerView& first_layer, const Tensor& embedded, const Tensor& d_inputs,
                              const Tensor& d_embedded) {
  Device& device = first_layer.pass.device;
  const auto scope = device.scope();
  const ProjectedEmbedding projected(first_layer, embedded, d_inputs.columns);
  const Tensor d_projected = projected.linear.operand(d_inputs.columns);
  const Tensor d_x = d_embedded ? device.operand(embedded.rows, embedded.columns) : Tensor{};
  first_layer.vector(kInputNorm).norm_backward(projected.y, projected.epsilon, d_inputs, {}, d_projected);
  projected.linear.backward(d_projected, d_x);
  projected.linear.finish_backward(projected.x);
  const Pass& pass = first_layer.pass;
  if (d_x) {
    pass.model.ranks().sum_parts(d_x);
    device.run(op::Scale{d_x, 1, d_embedded, d_embedded});
  }
  if (const WholeParameter* table = pass.model.adapter->find_whole(0, kName)) {
    device.run(
        op::Scale{d_inputs, std::sqrt(static_cast<float>(pass.model.spec.input_table->width)), {}, d_inputs});
    scatter_table_rows(device, pass.gradient, table->values, Walk::kInputsBackward, pass.batch.tokens,
                       d_inputs);
  }
}

void LayerInputSpec::list_parameters(ParameterLister& list) const {
  list.add_linear(branch.input_projections, {{.gguf_name = "inp_gate", .size = width}}, Axis::kOutputs,
                  false);
  list.add_linear({branch.output_projection}, {{.gguf_name = "proj", .size = width}}, Axis::kInputs, false);
  list.add_norm(branch.output_norm, "post_norm", list.spec.hidden);
}

void LayerInputSpec::keep_part(int part, int parts) {
  const Extent share = share_of(width, 0, part, parts);
  first = share.first;
  width = share.count;
}

Backward LayerInputSpec::forward(const LayerView& layer, const Tensor& x, const Tensor& y) const {
  Device& device = layer.pass.device;
  const ResidualBranch residual(layer, branch, x);
  const int64_t column = static_cast<int64_t>(layer.index) * layer.pass.model.spec.input_table->width + first;
  const Tensor gate = residual.make_projected(width);
  const Tensor input = device.tensor_like(gate);

  const auto unsaved = device.scope();
  const Tensor of_all_rows = layer.links.inputs.slice_columns(column, width);
  const Tensor of_own_rows = layer.rows ? device.tensor(x.rows, width) : of_all_rows;
  if (layer.rows) device.run(op::GatherRows{of_all_rows, layer.rows, of_own_rows});
  device.run(op::Scale{of_own_rows, kInputScale, {}, input});
  residual.enter(gate);
  const Tensor inner = residual.make_inner(width);
  device.run(op::Gate{activation, gate, input, inner});
  residual.leave(inner, y);

  return [=, this, &device](const Tensor& dy, const Tensor& dx) {
    const auto scope = device.scope();
    const Tensor gated = device.tensor_like(gate);
    residual.leave_backward(dy, gated);
    device.run(op::GateBackward{activation, gate, input, gated, gate, input, gated});
    residual.finish_leave_backward(gated);
    residual.enter_backward(gate, dx);
    if (!layer.links.d_inputs) return;
    const Tensor d_all_rows = layer.links.d_inputs.slice_columns(column, width);
    const Tensor d_own_rows = layer.rows ? device.tensor(gate.rows, width) : d_all_rows;
    device.run(op::Scale{input, kInputScale, {}, d_own_rows});
    if (layer.rows) device.run(op::ScatterRows{d_own_rows, layer.rows, d_all_rows});
  };
}

}  // namespace burnish
