#include "model/blocks/routed_experts.h"

namespace burnish {
namespace {

op::Choices make_choices(Device& device, const ExpertsSpec& spec, int64_t tokens) {
  const auto indices = [&](int64_t rows, int64_t columns) {
    return device.tensor(rows, columns, MemoryUse::kActivations, DType::kI32);
  };
  const int64_t choices = spec.router.choices;
  return {indices(tokens, choices), indices(tokens, choices), indices(1, spec.count + 1),
          device.tensor(tokens * choices, 1)};
}

int64_t router_outputs(const ExpertsSpec& spec) { return spec.count + (spec.shared_gate.empty() ? 0 : 1); }

// So that the rows stay aligned with the shared gate beside them.
int64_t router_stride(const ExpertsSpec& spec) { return round_up(router_outputs(spec), 8); }

}  // namespace

RoutedExperts::RoutedExperts(const ExpertsSpec& spec, const LayerView& layer, const Tensor& x)
    : spec_(spec),
      layer_(layer),
      device_(layer.pass.device),
      epsilon_(layer.pass.model.spec.norm_epsilon),
      x_(x),
      choices_(make_choices(device_, spec, x.rows)),
      router_(layer, spec.router.projection),
      first_(layer, spec.gate_up, choices_),
      last_(layer, spec.down, choices_),
      logits_(device_.tensor(x.rows, router_stride(spec)).slice_columns(0, router_outputs(spec))),
      d_logits_(router_.operand(router_stride(spec)).slice_columns(0, router_outputs(spec))),
      gate_up_(sorted_rows(2 * spec.width)) {}

op::Routing RoutedExperts::routing() const {
  const RouterSpec& router = spec_.router;
  return {router.is_sigmoid,
          router.normalizes,
          router.epsilon,
          router.scale,
          layer_.vector(router.choice_biases).values,
          layer_.vector(router.expert_scales).values};
}

OutputGate RoutedExperts::shared_gate() const {
  if (spec_.shared_gate.empty()) return {};
  return {logits_.slice_columns(spec_.count, 1), d_logits_.slice_columns(spec_.count, 1)};
}

Tensor RoutedExperts::token_counts() const {
  return layer_.pass.routers.token_counts.slice_rows(layer_.first_row, x_.rows);
}

void RoutedExperts::route(const Tensor& normed, const Tensor& shares, bool tallies) const {
  const auto scope = device_.scope();
  const Tensor marks = tallies ? device_.tensor(x_.rows, 2 * spec_.count) : Tensor{};
  router_.forward(normed, {}, logits_);
  device_.run(op::Route{routing(), logits_.slice_columns(0, spec_.count), choices_, shares, marks});
  if (!tallies) return;
  const Tensor sums = layer_.pass.routers.sums.slice_rows(static_cast<int64_t>(layer_.index), 1);
  device_.run(op::Product{.a = token_counts(), .transpose_a = true, .b = marks, .addend = sums, .y = sums});
}

void RoutedExperts::forward(const Tensor& addend, const Tensor& y) const {
  const auto scope = device_.scope();
  const Tensor normed = router_.operand(x_.columns);
  const auto norm_by = [&](std::string_view weight) {
    device_.run(op::Norm{x_, layer_.vector(weight).values, epsilon_, {}, normed});
  };
  const Tensor shares = y && last_.biases() ? device_.tensor(x_.rows, spec_.count) : Tensor{};
  norm_by(spec_.router.norm.empty() ? spec_.input_norm : spec_.router.norm);
  route(normed, shares, y && layer_.pass.routers.sums);
  if (!spec_.router.norm.empty()) norm_by(spec_.input_norm);

  const Tensor wide = sorted_rows(x_.columns);  // the experts' inputs, and then their outputs
  const Tensor inner = sorted_rows(spec_.width);
  device_.run(op::Dispatch{normed, choices_.places, wide});
  first_.forward(wide, first_.biases(), gate_up_);
  device_.run(op::WeightedGate{spec_.gating, gate_up_, choices_.weights, inner});
  last_.forward(inner, {}, y ? wide : Tensor{});
  if (!y) return;
  const Ranks& ranks = layer_.pass.model.ranks();
  device_.run(op::Combine{wide, choices_.places, ranks.part() == 0 ? addend : Tensor{}, y});
  if (shares) device_.run(op::Product{.a = shares, .b = last_.biases(), .addend = y, .y = y});
  ranks.sum_parts(y);
}

// Fills the experts' columns of `d_logits_`. Under tensor parallelism they are a partial sum, as `d_weights`
// is.
void RoutedExperts::route_backward(const Tensor& dy, const Tensor& d_weights) const {
  const auto scope = device_.scope();
  op::RouteBackward backward{.routing = routing(),
                             .logits = logits_.slice_columns(0, spec_.count),
                             .choices = choices_,
                             .d_weights = d_weights,
                             .d_logits = d_logits_.slice_columns(0, spec_.count)};
  if (last_.biases()) {
    backward.d_shares = device_.tensor(x_.rows, spec_.count);
    device_.run(op::Product{.a = dy, .b = last_.biases(), .transpose_b = true, .y = backward.d_shares});
  }
  if (layer_.pass.routers.balance && layer_.pass.model.ranks().part() == 0) {
    backward.balance = layer_.pass.routers.balance;
    backward.token_counts = token_counts();
  }
  device_.run(backward);
}

// A choice's weight is linear in its expert's scale.
void RoutedExperts::add_scale_gradient(const Tensor& d_weights) const {
  const VectorView scales = layer_.vector(spec_.router.expert_scales);
  if (!scales.is_trained()) return;
  const std::vector<int32_t> starts = device_.download<int32_t>(choices_.starts);
  const std::vector<float> weights = device_.download(choices_.weights);
  const std::vector<float> slopes = device_.download(d_weights);
  std::vector<float> terms = device_.download(scales.values);
  for (size_t expert = 0; expert < terms.size(); ++expert) {
    double sum = 0;
    for (int32_t row = starts[expert]; row < starts[expert + 1]; ++row)
      sum += double{weights[row]} * slopes[row];
    terms[expert] = sum == 0 ? 0 : static_cast<float>(sum / terms[expert]);
  }
  scales.add_from_host(terms);
}

// Takes the parts' gradients of a norm's result on into dx, and leaves that result in their place.
void RoutedExperts::norm_backward(std::string_view norm, const Tensor& gradient, const Tensor& dx) const {
  layer_.pass.model.ranks().sum_parts(gradient);
  layer_.vector(norm).norm_backward(x_, epsilon_, gradient, dx, dx, gradient);
}

void RoutedExperts::backward(const Tensor& dy, const Tensor& dx) const {
  const auto scope = device_.scope();
  const Tensor wide = sorted_rows(x_.columns);
  {
    const auto narrow_scope = device_.scope();
    const Tensor inner = sorted_rows(spec_.width);
    const Tensor d_weights = device_.tensor_like(choices_.weights);
    device_.run(op::Dispatch{dy, choices_.places, wide});
    last_.add_bias_gradient(wide, choices_.weights);
    last_.backward(wide, inner);
    device_.run(op::WeightedGateBackward{spec_.gating, gate_up_, choices_.weights, inner, d_weights});
    last_.finish_backward(inner);
    add_scale_gradient(d_weights);
    route_backward(dy, d_weights);
  }
  first_.add_bias_gradient(gate_up_);
  first_.backward(gate_up_, wide);

  const bool shares_input = spec_.router.norm.empty();
  const Tensor normed = device_.operand(x_.rows, x_.columns);
  router_.backward(d_logits_, normed);
  if (!shares_input) {
    norm_backward(spec_.router.norm, normed, dx);
    router_.finish_backward(normed);
  }
  device_.run(op::Combine{wide, choices_.places, shares_input ? normed : Tensor{}, normed});
  norm_backward(spec_.input_norm, normed, dx);
  if (shares_input) router_.finish_backward(normed);
  if (!first_.needs_input_again()) return;
  device_.run(op::Dispatch{normed, choices_.places, wide});
  first_.finish_backward(wide);
}

}  // namespace burnish
