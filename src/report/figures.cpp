#include "report/figures.h"

#include <algorithm>

#include "base/strings.h"
#include "report/html.h"
#include "report/verdict.h"

namespace burnish {
namespace {

KeyFigure held_out_figure(const std::string& label, const Curve* curve, const std::string& unit = "") {
  if (curve == nullptr) return {label};
  const int digits = unit.empty() ? 4 : 3;
  KeyFigure figure{label, short_number(curve->last().value, digits) + unit};
  if (curve->points() > 1) {
    figure.before = short_number(curve->first().value, digits) + unit;
  } else {
    figure.remark = "at step " + short_number(curve->last().step);
  }
  return figure;
}

KeyFigure training_figure(const std::string& label, const Curve* curve) {
  if (curve == nullptr) return {label};
  const auto [start, end] = start_and_end(*curve);
  if (curve->points() == 1) return {label, short_number(end)};
  return {label, short_number(end, 3), short_number(start, 3), "first and last tenth"};
}

KeyFigure steps_figure(const RunRecord& run) {
  KeyFigure figure{"Steps", format_count(run.steps)};
  const RunSummary& summary = run.summary;
  if (summary.planned_steps && *summary.planned_steps > run.steps)
    figure.value += " of " + format_count(*summary.planned_steps);
  if (summary.best_step) figure.remark = "best at " + format_count(*summary.best_step);
  return figure;
}

KeyFigure rows_figure(const RunSummary& summary) {
  KeyFigure figure{"Rows read"};
  std::vector<std::string> parts;
  for (const auto& [kind, count] : summary.row_counts) {
    if (kind == "read") {
      figure.value = format_count(count);
    } else if (count > 0) {
      parts.push_back(fmt::format("{} {}", format_count(count), in_words(kind)));
    }
  }
  figure.remark = join(parts);
  return figure;
}

KeyFigure distance_figure(const RunSummary& summary) {
  KeyFigure figure{"Adapter moved"};
  if (summary.adapter_distance) figure.value = short_number(*summary.adapter_distance, 3);
  if (summary.adapter_relative_distance)
    figure.remark = short_number(100 * *summary.adapter_relative_distance, 3) + "% of its norm";
  return figure;
}

// The summary of a run that was killed is from its start, so the metrics stand in for it.
KeyFigure time_figure(const RunRecord& run) {
  const auto total = [&](const char* key) {
    return run.curve(key) == nullptr ? 0 : run.curve(key)->whole().sum.value;
  };
  double seconds = run.summary.seconds.value_or(0);
  if (seconds <= 0) seconds = total("seconds");
  if (seconds <= 0) return {"Time"};
  double speed = run.summary.tokens_per_second.value_or(0);
  if (speed <= 0) speed = total("tokens") / seconds;
  return {.label = "Time",
          .value = seconds < 10 ? fmt::format("{:.2f}s", seconds) : format_duration(std::min(seconds, 1e15)),
          .remark = speed > 0 ? short_number(std::min(speed, 1e15), 3) + " tokens/s" : ""};
}

KeyFigure memory_figure(const RunSummary& summary) {
  KeyFigure figure{"Peak memory"};
  if (const int64_t peak = summary.peak_memory_bytes.value_or(0); peak > 0) figure.value = format_bytes(peak);
  if (summary.plan.total_bytes) figure.remark = format_bytes(*summary.plan.total_bytes) + " planned";
  return figure;
}

}  // namespace

std::vector<KeyFigure> score_figures(const RunRecord& run, std::span<const Measure> measures) {
  std::vector<KeyFigure> figures;
  for (const Measure& measure : measures) {
    const auto curve = [&](const std::string& key) {
      return measure == run.summary.measure ? run.curve(key) : nullptr;
    };
    // A training score stands in for a held-out one that is missing.
    const Curve* held_out = curve("eval_" + measure.name);
    const Curve* training = held_out == nullptr || held_out->points() < 2 ? curve(measure.name) : nullptr;
    figures.insert(figures.end(),
                   {held_out_figure("Held-out " + measure.name, held_out),
                    held_out_figure(as_title(measure.share), curve("eval_" + measure.share), "%"),
                    training_figure("Training " + measure.name, training)});
  }
  return figures;
}

std::vector<KeyFigure> effort_figures(const RunRecord& run) {
  return {rows_figure(run.summary), distance_figure(run.summary), steps_figure(run), time_figure(run),
          memory_figure(run.summary)};
}

}  // namespace burnish
