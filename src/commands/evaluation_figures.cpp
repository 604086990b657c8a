#include "commands/evaluation_figures.h"

#include <cmath>

namespace burnish {
namespace {

Json json_of(const LossEvaluation& figures) {
  Json json = {{"loss", figures.loss}, {"loss_interval", {figures.interval.low, figures.interval.high}}};
  if (!figures.is_divergence)
    json.update({{"perplexity", std::exp(figures.loss)},
                 {"perplexity_interval", {std::exp(figures.interval.low), std::exp(figures.interval.high)}}});
  json.update({{"trained_tokens", figures.trained_tokens}, {"rows", figures.rows}});
  return json;
}

Json json_of(const AnswerEvaluation& figures) {
  Json json = {{"correct", figures.correct}, {"total", figures.total}};
  for (const auto& [name, count] :
       {std::pair<std::string, std::optional<int64_t>>{
            "accuracy", figures.tells_right ? std::optional(figures.correct) : std::nullopt},
        {"partial_accuracy", figures.close},
        {"format_accuracy", figures.in_format}}) {
    const Interval interval = interval_of_share(count.value_or(0), figures.total);
    json[name] = count ? Json(100.0 * *count / figures.total) : Json();
    json[name + "_interval"] = count ? Json{interval.low, interval.high} : Json();
  }
  if (const std::optional<CallCounts>& calls = figures.calls)
    json["calls"] = {
        {"total", calls->total}, {"correct", calls->correct}, {"right_names", calls->right_names}};
  if (figures.confusion) json.update(figures.confusion->to_json());
  if (figures.fields) json.update(figures.fields->to_json());
  for (const auto& [name, own] : figures.rewards) {
    const Interval interval = own.interval();
    json["rewards"][name] = {{"mean", own.mean()}, {"mean_interval", {interval.low, interval.high}}};
  }
  json.update({{"num_passes", figures.passes}, {"cut", figures.cut}, {"too_long", figures.too_long}});
  return json;
}

Json json_of(const PreferenceEvaluation& figures) {
  const int64_t total = figures.loss.rows;
  const Interval interval = interval_of_share(figures.correct, total);
  return {{"loss", figures.loss.loss},
          {"loss_interval", {figures.loss.interval.low, figures.loss.interval.high}},
          {"correct", figures.correct},
          {"total", total},
          {"accuracy", 100.0 * figures.correct / total},
          {"accuracy_interval", {interval.low, interval.high}},
          {"chosen_gain", figures.gains[0]},
          {"rejected_gain", figures.gains[1]}};
}

}  // namespace

LossEvaluation evaluate_losses(std::span<const RowLoss> rows) {
  LossEvaluation score{.rows = std::ssize(rows)};
  for (const RowLoss& row : rows) {
    score.loss += row.sum;
    score.trained_tokens += row.targets;
  }
  score.loss /= score.trained_tokens;
  // A row's tokens rise and fall together, so the error is that of a ratio of sums over rows.
  double squares = 0;
  for (const RowLoss& row : rows) squares += std::pow(row.sum - score.loss * row.targets, 2);
  const double margin = score.rows > 1 ? kErrorsFor95 * std::sqrt(squares * score.rows / (score.rows - 1)) /
                                             score.trained_tokens
                                       : NAN;
  score.interval = {std::max(score.loss - margin, 0.0), score.loss + margin};
  return score;
}

LossEvaluation evaluate_divergences(std::span<const RowLoss> rows) {
  LossEvaluation score = evaluate_losses(rows);
  score.is_divergence = true;
  return score;
}

PreferenceEvaluation evaluate_preferences(std::span<const PreferenceVerdict> rows) {
  PreferenceEvaluation figures;
  std::vector<RowLoss> losses;
  std::array<double, 2> answers{};
  for (const PreferenceVerdict& row : rows) {
    losses.push_back({row.row, row.loss, 1});
    figures.correct += row.is_right() ? 1 : 0;
    for (size_t side = 0; side < 2; ++side) {
      figures.gains[side] += row.gains[side].value_or(0);
      answers[side] += row.gains[side] ? 1 : 0;
    }
  }
  for (size_t side = 0; side < 2; ++side)
    figures.gains[side] = answers[side] > 0 ? figures.gains[side] / answers[side] : NAN;
  figures.loss = evaluate_losses(losses);
  return figures;
}

Json figures_to_json(const EvaluationFigures& figures) {
  return std::visit([](const auto& found) { return json_of(found); }, figures);
}

}  // namespace burnish
