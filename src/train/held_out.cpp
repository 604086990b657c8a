#include "train/held_out.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "data/batching.h"
#include "model/decoder.h"

namespace burnish {
namespace {

using RowLosses = std::map<int64_t, RowLoss>;  // by row

void add_loss(RowLosses& losses, const RowLoss& more) {
  RowLoss& row = losses.try_emplace(more.row, RowLoss{more.row}).first->second;
  row.sum += more.sum;
  row.targets += more.targets;
  row.is_exact = row.is_exact && more.is_exact;
}

RowLosses pool_losses(const Model& model, const RowLosses& own) {
  Json list = Json::array();
  for (const auto& [row, loss] : own) list.push_back({row, loss.sum, loss.targets, loss.is_exact});
  RowLosses all;
  for (const Json& theirs : model.pool(list)) {
    for (const Json& loss : theirs) add_loss(all, {loss[0], loss[1], loss[2], loss[3]});
  }
  return all;
}

BatchScores score_once(Device& device, const Model& model, const Batch& batch, const PassPlan& plan,
                       std::optional<float> training_temperature) {
  const auto scope = device.scope();
  const Pass pass{.device = device,
                  .model = model,
                  .batch = model.upload(device, batch),
                  .temperature = training_temperature.value_or(1),
                  .has_fp32_logits = !training_temperature,
                  .mlp_tile = plan.mlp_tile};
  const TargetScores scores =
      score_targets(pass, Decoder(pass, Keep::kNothing).output(), plan.head_chunk, {});
  return {device.download(scores.log_probs), device.download(scores.is_likeliest)};
}

}  // namespace

BatchScores score_batch(Device& device, const Model& model, const Batch& batch, const PassPlan& plan,
                        std::optional<float> training_temperature) {
  BatchScores scores = score_once(device, model, batch, plan, training_temperature);
  const bool is_finite =
      std::ranges::all_of(scores.log_probs, [](float value) { return std::isfinite(value); });
  if (!device.may_overflow() || (is_finite && !device.is_dry_run())) return scores;
  const auto wide = device.widen();
  return score_once(device, model, batch, plan.widened(), training_temperature);
}

std::vector<Batch> make_own_batches(const Ranks& ranks, const Dataset& dataset,
                                    std::span<const int64_t> examples, int64_t tokens) {
  std::vector<int64_t> lengths;
  for (const int64_t example : examples) lengths.push_back(dataset.length(example));
  std::vector<int64_t> own;
  for (const size_t i : ranks.share_of(lengths)) own.push_back(examples[i]);
  return make_batches(dataset, own, tokens);
}

std::vector<RowLoss> score_rows(Device& device, const Model& model, const Dataset& dataset,
                                const PassPlan& plan, const std::function<void(double)>& progress) {
  const int64_t ranks = model.ranks().mesh().data_ranks();
  RowLosses all;  // a row's examples may lie in two groups
  const StepOrder order{dataset.size(), kRowsScoredAtOnce * ranks};
  for (int64_t group = 0; group < order.steps_per_epoch(); ++group) {
    RowLosses own;
    for (const Batch& batch :
         make_own_batches(model.ranks(), dataset, order.examples_of(group), plan.tokens)) {
      const BatchScores scores = score_batch(device, model, batch, plan);
      for (size_t i = 0; i < scores.log_probs.size(); ++i)
        add_loss(own, {batch.origins[batch.targets.rows[i]].example, -scores.log_probs[i], 1,
                       scores.is_likeliest[i] != 0});
      const int64_t done = group * order.rows_per_step + ranks * std::ssize(own);
      if (progress) progress(std::min(1.0, static_cast<double>(done) / dataset.size()));
    }
    for (const auto& entry : pool_losses(model, own)) add_loss(all, entry.second);
  }
  std::vector<RowLoss> rows;
  for (const auto& entry : all) rows.push_back(entry.second);
  return rows;
}

}  // namespace burnish
