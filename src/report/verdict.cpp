#include "report/verdict.h"

#include <algorithm>
#include <cmath>

#include "base/strings.h"
#include "report/html.h"

namespace burnish {
namespace {

using Tone = Verdict::Tone;

// The least relative change that counts. Training scores are of different rows each step, and so noisier.
constexpr double kHeldOutMargin = 0.02;
constexpr double kTrainingMargin = 0.1;
// A run has slid back if it ends without this share of the gain that it once had.
constexpr double kLostShare = 0.1;

// 1, -1, or 0 within the margin.
double direction(double from, double to, double margin) {
  if (std::abs(to - from) <= margin * std::max(std::abs(from), std::abs(to))) return 0;
  return to > from ? 1 : -1;
}

std::string movement(double from, double to, double margin, std::string_view unit = "") {
  if (from == to) return fmt::format("stayed at {}{}", short_number(from), unit);
  const double way = direction(from, to, margin);
  return fmt::format("{0} from {1}{3} to {2}{3}", way == 0 ? "went" : (way > 0 ? "rose" : "fell"),
                     short_number(from), short_number(to), unit);
}

Verdict judge_held_out(const RunRecord& run, const Measure& aim, const Curve& curve) {
  const CurvePoint first = curve.first();
  const CurvePoint last = curve.last();
  const CurvePoint best = aim.sign > 0 ? curve.whole().highest : curve.whole().lowest;
  std::string evidence =
      fmt::format("Held-out {} {}", aim.name, movement(first.value, last.value, kHeldOutMargin));
  if (run.summary.held_out_rows) evidence += " on " + counted(*run.summary.held_out_rows, "row");
  if (first.step > 0 || last.step < run.steps) {
    evidence += fmt::format(", between steps {} and {}", format_count(std::llround(first.step)),
                            format_count(std::llround(last.step)));
  }
  evidence += ".";

  if (const Curve* percent = run.curve("eval_" + aim.share); percent != nullptr && percent->points() > 1) {
    evidence += fmt::format(" {} {}.", as_title(aim.share),
                            movement(percent->first().value, percent->last().value, 0, "%"));
  }

  const double gain = aim.sign * direction(first.value, last.value, kHeldOutMargin);
  const bool slid_back = direction(first.value, best.value, kHeldOutMargin) != 0 &&
                         direction(best.value, last.value, kHeldOutMargin) != 0 &&
                         std::abs(last.value - best.value) > kLostShare * std::abs(first.value - best.value);
  if (slid_back) {
    evidence += fmt::format(" The {} was best at step {}: {}.", aim.name,
                            format_count(std::llround(best.step)), short_number(best.value));
  }
  const RunSummary& summary = run.summary;
  if (summary.verdict.empty() || summary.status != "finished") {
    const double way = direction(first.value, last.value, kHeldOutMargin);
    return {gain < 0 ? Tone::kBad : Tone::kUnsure,
            fmt::format("The held-out {} {}", aim.name, way == 0 ? "is flat" : (way > 0 ? "rose" : "fell")),
            evidence + " No comparison row by row says whether that is more than chance."};
  }
  evidence += " " + summary.verdict_reason;
  if (summary.verdict == "worse") return {Tone::kBad, "The model got worse", evidence, false};
  if (summary.verdict != "learned")
    return {Tone::kUnsure, "It is unclear whether the model improved", evidence, false};
  if (slid_back && !summary.ends_at_best)
    return {Tone::kUnsure, "The model learned, then slid back", evidence, true};
  return {Tone::kGood, "The model learned", evidence, true};
}

Verdict judge_scores(const RunRecord& run) {
  const Measure& aim = run.summary.measure;
  if (const Curve* held_out = run.curve("eval_" + aim.name); held_out != nullptr && held_out->points() > 1)
    return judge_held_out(run, aim, *held_out);
  const Curve* training = run.curve(aim.name);
  if (training == nullptr || training->points() < 2) {
    return {Tone::kUnsure, "Too few steps to tell",
            fmt::format("The run has a {} for {}, and fewer than two held-out scores.", aim.name,
                        counted(training == nullptr ? 0 : training->points(), "step"))};
  }
  const auto [start, end] = start_and_end(*training);
  const double way = direction(start, end, kTrainingMargin);
  return {
      aim.sign * way < 0 ? Tone::kBad : Tone::kUnsure,
      fmt::format("The training {} {}", aim.name, way == 0 ? "is flat" : (way > 0 ? "rose" : "fell")),
      fmt::format("Training {} {}, first tenth against last. Without two held-out scores, nothing shows "
                  "how the model does on new rows.{}",
                  aim.name, movement(start, end, kTrainingMargin),
                  run.curve("trained_on_" + aim.name) != nullptr ? " " + run.summary.verdict_reason : "")};
}

}  // namespace

std::pair<double, double> start_and_end(const Curve& curve) {
  const size_t size = curve.stretches().size();
  const size_t tenth = std::max<size_t>(1, size / 10);
  return {curve.joined(0, tenth).mean().value, curve.joined(size - tenth, size).mean().value};
}

Verdict judge_run(const RunRecord& run) {
  Verdict verdict = judge_scores(run);
  const std::string steps = counted(run.steps, "step");
  if (run.summary.status == "failed") {
    return {Tone::kBad, "The run failed", fmt::format("It ended after {}. {}", steps, verdict.evidence)};
  }
  if (run.summary.status == "stopped")
    verdict.evidence += fmt::format(" The run was stopped after {}.", steps);
  if (run.summary.status == "running") {
    verdict.headline += " (so far)";
    verdict.evidence += " The run has not ended: it is still training, or it was killed.";
  }
  return verdict;
}

}  // namespace burnish
