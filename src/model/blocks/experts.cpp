#include "model/blocks/experts.h"

#include <numeric>

#include "model/blocks/routed_experts.h"
#include "model/blocks/tiles.h"

namespace burnish {
namespace {

void list_router(const ExpertsSpec& spec, ParameterLister& list) {
  const RouterSpec& router = spec.router;
  if (!router.norm.empty()) {
    list.add_vector(router.norm, {list.spec.hidden}, {{"ffn_gate_inp.scale"}}, Axis::kNone).factor =
        1 / std::sqrt(static_cast<float>(list.spec.hidden));
  }
  std::vector<std::string_view> names = {router.projection};
  if (!spec.shared_gate.empty()) names.push_back(spec.shared_gate);
  const size_t first = list.table.size();
  list.add_projections(names, {{{"ffn_gate_inp", "", spec.count}}, {{"ffn_gate_inp_shexp", "", 1}}},
                       Axis::kNone, router.has_bias);
  for (Parameter& parameter : std::span(list.table).subspan(first)) {
    parameter.is_router = true;
    parameter.may_quantize = false;  // it is small, and its errors change which experts run
  }
  list.table[first].is_bare = router.is_bare;
  if (!router.choice_biases.empty())
    list.add_vector(router.choice_biases, {spec.count}, {{"exp_probs_b"}}, Axis::kNone).is_buffer = true;
  if (!router.expert_scales.empty())
    list.add_vector(router.expert_scales, {spec.count}, {{"ffn_down_exps.scale"}}, Axis::kNone);
}

// Whether gates and ups alternate, as they do in gpt-oss, whose gates alone have a limit.
bool interleaves(const op::Gating& gating) { return gating.limit != 0; }

void list_stack(const ExpertsSpec& spec, ParameterLister& list, Axis axis,
                const std::vector<Section>& sections) {
  const bool is_down = axis == Axis::kInputs;
  Parameter& stack = list.add_experts(is_down ? spec.down : spec.gate_up, spec.count, sections, axis);
  stack.stored_layout = spec.usual_layout;
  if (!interleaves(spec.gating))
    stack.names_apart.assign(spec.names_apart.begin() + (is_down ? 2 : 0),
                             spec.names_apart.end() - (is_down ? 0 : 1));
  if (const std::string_view biases = spec.biases[is_down ? 1 : 0]; !biases.empty())
    list.add_vector(biases, {spec.count, stack.outputs()}, sections, axis).role =
        Parameter::Role::kExpertBiases;
}

// y = x + routed + shared
Backward add_to_stream(const ExpertsSpec& spec, const LayerView& layer, const Tensor& x, const Tensor& y) {
  Device& device = layer.pass.device;
  const RoutedExperts routed(spec, layer, x);
  routed.forward(x, y);
  if (!spec.shared) return [=](const Tensor& dy, const Tensor& dx) { routed.backward(dy, dx); };
  const Backward shared = spec.shared->add_branch(layer, x, y, y, routed.shared_gate());
  return [=, &device](const Tensor& dy, const Tensor& dx) {
    const auto scope = device.scope();
    const Tensor d_branches = device.tensor_like(dy);  // since dx is dy
    device.run(op::Copy{dy, d_branches});
    shared(d_branches, dx);
    routed.backward(d_branches, dx);
  };
}

// y = x + sum_norm(shared + output_norm(routed))
Backward add_through_norms(const ExpertsSpec& spec, const LayerView& layer, const Tensor& x,
                           const Tensor& y) {
  Device& device = layer.pass.device;
  const float epsilon = layer.pass.model.spec.norm_epsilon;
  const VectorView output_norm = layer.vector(spec.output_norm);
  const VectorView sum_norm = layer.vector(spec.sum_norm);
  const Tensor of_experts = device.tensor_like(x);
  const Tensor sum = device.tensor_like(x);
  const RoutedExperts routed(spec, layer, x);
  routed.forward({}, of_experts);
  const Backward shared = spec.shared->add_branch(layer, x, {}, sum);
  device.run(op::Norm{of_experts, output_norm.values, epsilon, sum, sum});
  if (y) device.run(op::Norm{sum, sum_norm.values, epsilon, x, y});
  return [=, &device](const Tensor& dy, const Tensor& dx) {
    const auto scope = device.scope();
    const Tensor gradient = device.tensor_like(dy);
    sum_norm.norm_backward(sum, epsilon, dy, {}, gradient);
    shared(gradient, dx);
    output_norm.norm_backward(of_experts, epsilon, gradient, {}, gradient);
    routed.backward(gradient, dx);
  };
}

}  // namespace

// Between NF4's blocks, unless that leaves too few grains for the usual meshes.
int64_t ExpertsSpec::grain() const {
  constexpr int64_t kUsualParts = 8;
  int64_t grain = std::gcd(width, Nf4Blocks{}.size);
  while (grain > 1 && width / grain < kUsualParts) grain /= 2;
  return grain;
}

void ExpertsSpec::list_parameters(ParameterLister& list) const {
  const int64_t hidden = list.spec.hidden;
  const bool has_own_norms = !sum_norm.empty();
  list.add_norm(input_norm, has_own_norms ? "pre_ffw_norm_2" : "ffn_norm", hidden);
  list_router(*this, list);
  if (!interleaves(gating)) {
    list_stack(*this, list, Axis::kOutputs,
               {{"ffn_gate_exps", "gate_proj", width, grain()}, {"ffn_up_exps", "up_proj", width, grain()}});
  } else {
    list_stack(*this, list, Axis::kOutputs,
               {{.gguf_name = "ffn_gate_exps",
                 .llama_name = "gate_proj",
                 .size = 2 * width,
                 .grain = 2 * grain(),
                 .alternates_with = "ffn_up_exps"}});
  }
  list_stack(*this, list, Axis::kInputs, {{"ffn_down_exps", "down_proj", width, grain()}});
  if (!has_own_norms) {
    if (shared) shared->list_projections(list, "ffn_gate_shexp", "ffn_up_shexp", "ffn_down_shexp");
    return;
  }
  list.add_norm(output_norm, "post_ffw_norm_2", hidden);
  list.add_norm(shared->branch.input_norm, "ffn_norm", hidden);
  shared->list_projections(list, "ffn_gate", "ffn_up", "ffn_down");
  list.add_norm(shared->branch.output_norm, "post_ffw_norm_1", hidden);
  list.add_norm(sum_norm, "post_ffw_norm", hidden);
}

void ExpertsSpec::keep_part(int part, int parts) {
  width = share_of(width, grain(), part, parts).count;
  if (shared) shared->keep_part(part, parts);
}

Backward ExpertsSpec::forward(const LayerView& layer, const Tensor& x, const Tensor& y) const {
  return forward_in_tiles(
      layer, x, y, [this](const LayerView& tile, const Tensor& input, const Tensor& output) {
        return (sum_norm.empty() ? add_to_stream : add_through_norms)(*this, tile, input, output);
      });
}

}  // namespace burnish
