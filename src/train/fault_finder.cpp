#include "train/fault_finder.h"

#include <fmt/format.h>

#include <cmath>
#include <set>

#include "model/decoder.h"

namespace burnish {
namespace {

bool has_finite_norm(Device& device, const Tensor& tensor) {
  const auto scope = device.scope();
  const Tensor sum = device.tensor(1, 1, MemoryUse::kActivations, DType::kF64);
  device.run(op::SumOfSquares{tensor.view(0, 1, tensor.size()), sum});
  return std::isfinite(device.download<double>(sum).front());
}

// The backward pass meets the last layer first. Under fsdp, each rank can judge only its own share.
std::string find_in_gradient(Device& device, const Model& model, const Gradient& gradient) {
  const std::vector<ParameterSet::Member>& members = gradient.set->members();
  int64_t last = -1;
  for (int64_t i = std::ssize(members) - 1; i >= 0 && last < 0; --i) {
    gradient.set->for_each_held(members[i].indices, [&](Extent part, int64_t place) {
      if (!has_finite_norm(device, gradient.values.view(place, 1, part.count))) last = i;
    });
  }
  for (const Json& theirs : model.pool(last)) last = std::max(last, theirs.get<int64_t>());
  return last < 0 ? "the loss" : "the gradient of " + members[last].module;
}

}  // namespace

std::string find_fault(Device& device, const Model& model, const Objective& objective, const Step& step,
                       const PassPlan& plan, const Gradient& gradient) {
  constexpr size_t kMostRowsNamed = 16;
  std::set<int64_t> rows;
  size_t first_layer = model.spec.layers.size();
  for (const Batch& batch : step.batches) {
    const auto scope = device.scope();
    const Pass pass{.device = device,
                    .model = model,
                    .batch = model.upload(device, batch),
                    .mlp_tile = plan.mlp_tile,
                    .probe = [&](size_t layer, const Tensor& output) {
                      if (layer < first_layer && !has_finite_norm(device, output)) first_layer = layer;
                    }};
    const std::vector<float> log_probs = device.download(
        score_targets(pass, Decoder(pass, Keep::kNothing).output(), plan.head_chunk, {}).log_probs);
    for (size_t i = 0; i < log_probs.size(); ++i) {
      if (!std::isfinite(log_probs[i]))
        rows.insert(objective.row_of(batch.origins[batch.targets.rows[i]].example));
    }
  }
  for (const Json& theirs : model.pool({first_layer, rows})) {
    first_layer = std::min(first_layer, theirs[0].get<size_t>());
    rows.merge(theirs[1].get<std::set<int64_t>>());
  }
  const std::string place = first_layer < model.spec.layers.size()
                                ? fmt::format("the output of layer {}", first_layer)
                            : rows.empty() ? find_in_gradient(device, model, gradient)
                                           : "the logits";
  if (rows.empty()) rows.insert(step.rows.begin(), step.rows.end());
  const size_t named = std::min(rows.size(), kMostRowsNamed);
  return fmt::format("on row{} {}{}; the first bad values are in {}", rows.size() == 1 ? "" : "s",
                     fmt::join(rows.begin(), std::next(rows.begin(), named), ", "),
                     named < rows.size() ? ", ..." : "", place);
}

}  // namespace burnish
