#include <cmath>

#include "base/strings.h"
#include "cli/reports.h"

namespace burnish {
namespace {

constexpr size_t kLinesOfTable = 20;

// The lowest first, since those are what to look at.
std::string lowest_lines(const std::multimap<double, std::string>& lines) {
  std::string text;
  for (size_t shown = 0; const auto& entry : lines) {
    if (shown++ < kLinesOfTable) text += entry.second;
  }
  return text + (lines.size() > kLinesOfTable
                     ? fmt::format("And {} better ones, in the report.\n", lines.size() - kLinesOfTable)
                     : "");
}

std::string describe_classes(const Confusion& confusion) {
  constexpr size_t kMistakesShown = 5;
  std::multimap<double, std::string> classes;
  for (const Confusion::OfClass& own : confusion.classes())
    classes.emplace(own.f1(), fmt::format("{:>6.1f}{:>11.1f}{:>8.1f}{:>7}   {}\n", own.f1(), own.precision(),
                                          own.recall(), own.rows, excerpt(own.label)));
  std::string text = fmt::format("{:<12}{:>6.1f}%\n\n    F1  Precision  Recall   Rows   Class\n{}\n",
                                 "Macro F1", confusion.macro_f1(), lowest_lines(classes));
  std::multimap<int64_t, std::string, std::greater<>> mistakes;
  for (const auto& [cell, count] : confusion.counts) {
    if (cell.second && cell.second != cell.first)
      mistakes.emplace(count, fmt::format("{} was taken for {} in {}.\n", excerpt(cell.first),
                                          excerpt(*cell.second), counted(count, "row")));
    if (mistakes.size() > kMistakesShown) mistakes.erase(std::prev(mistakes.end()));
  }
  for (const auto& entry : mistakes) text += entry.second;
  if (confusion.invented() > 0)
    text += fmt::format("No label at all: {}. generation.choices=auto would allow only labels.\n",
                        counted(confusion.invented(), "answer"));
  return text;
}

std::string describe_fields(const FieldTally& tally) {
  std::multimap<double, std::string> fields;
  for (const auto& [name, own] : tally.fields) {
    const double share = 100.0 * own.correct / own.total;
    fields.emplace(
        share, fmt::format("{:>6.1f}%{:>14}   {}\n", share, fmt::format("({}/{})", own.correct, own.total),
                           name.empty() ? "(the whole value)" : excerpt(name)));
  }
  return "\nBy field:\n" + lowest_lines(fields);
}

std::string describe_pairing(const EvaluateResult& result) {
  std::string text =
      result.paired.empty() ? "" : printable(fmt::format("\nRow by row, against {}:\n", result.compared));
  for (const PairedTest& test : result.paired) {
    text += fmt::format("{:<12}{:>+10.4f}   {}: {} of {} better and {} worse, p = {:.2g}\n",
                        excerpt(as_title(test.measure)), test.difference.mean(), test.verdict(), test.better,
                        counted(test.difference.count, "row"), test.worse, test.p_value());
  }
  return text;
}

std::string describe_figures(const LossEvaluation& figures) {
  const auto line = [&](std::string_view name, double (*shown)(double)) {
    const std::string interval = figures.rows > 1
                                     ? fmt::format("   95% interval {:.4f} to {:.4f}",
                                                   shown(figures.interval.low), shown(figures.interval.high))
                                     : "";
    return fmt::format("{:<12}{:>10.4f}{}\n", name, shown(figures.loss), interval);
  };
  return line(figures.is_divergence ? "Divergence" : "Loss", [](double loss) { return loss; }) +
         (figures.is_divergence ? "" : line("Perplexity", [](double loss) { return std::exp(loss); })) +
         fmt::format("Over {} of {}.\n", counted(figures.trained_tokens, "trained token"),
                     counted(figures.rows, "row"));
}

std::string describe_figures(const AnswerEvaluation& figures) {
  std::string text;
  const auto add = [&](std::string_view name, std::optional<int64_t> count, int64_t total) {
    if (!count || total == 0) return;
    const Interval interval = interval_of_share(*count, total);
    text +=
        fmt::format("{:<12}{:>6.1f}%{:>14}   95% interval {:.1f}% to {:.1f}%\n", name, 100.0 * *count / total,
                    fmt::format("({}/{})", *count, total), interval.low, interval.high);
  };
  if (figures.tells_right) add("Accuracy", figures.correct, figures.total);
  if (figures.fields) add("Valid JSON", figures.fields->valid, figures.total);
  add("Within 10%", figures.close, figures.total);
  add("In format", figures.in_format, figures.total);
  if (const std::optional<CallCounts>& calls = figures.calls) {
    add("Right calls", calls->correct, calls->total);
    add("Right names", calls->right_names, calls->total);
    add("Rightly none", figures.correct - calls->correct, figures.total - calls->total);
  }
  for (const auto& [name, own] : figures.rewards) {
    const Interval interval = own.interval();
    text += fmt::format("{:<12}{:>10.4f}", excerpt(name), own.mean());
    if (own.count > 1) text += fmt::format("   95% interval {:.4f} to {:.4f}", interval.low, interval.high);
    text += '\n';
  }
  if (figures.confusion) text += describe_classes(*figures.confusion);
  if (figures.fields) text += describe_fields(*figures.fields);
  if (figures.passes > 1)
    text += fmt::format("A row counts if any of its {} answers does.\n", figures.passes);
  if (figures.cut > 0)
    text += fmt::format("Cut at generation.max_generation_steps or the model's context: {}.\n",
                        counted(figures.cut, "answer"));
  if (figures.too_long > 0)
    text += fmt::format("Left out, with a prompt too long: {}.\n", counted(figures.too_long, "row"));
  return text;
}

std::string describe_figures(const PreferenceEvaluation& figures) {
  std::vector<std::string> gains;
  for (const size_t side : {0, 1}) {
    if (!std::isnan(figures.gains[side]))
      gains.push_back(
          fmt::format("{:.3f} by the {} answers", figures.gains[side], side == 0 ? "good" : "bad"));
  }
  return describe_figures(AnswerEvaluation{.total = figures.loss.rows, .correct = figures.correct}) +
         fmt::format("{:<12}{:>7.4f}\nLog-probability gained over the reference: {}.\n", "Loss",
                     figures.loss.loss, join(gains));
}

std::string describe_overlap(const EvaluateResult& result) {
  std::string text;
  if (result.overlapping > 0)
    text +=
        fmt::format("Left out, with a prompt that was trained on: {}.\n", counted(result.overlapping, "row"));
  if (result.trained_on > 0)
    text += fmt::format("The run trained on {} of these, so this is no score on new rows.\n",
                        counted(result.trained_on, "row"));
  return text;
}

}  // namespace

std::string describe(const EvaluateResult& result) {
  const auto text_of = [](const EvaluationFigures& figures) {
    return std::visit([](const auto& found) { return describe_figures(found); }, figures);
  };
  std::string sets;
  for (const auto& [name, figures] : result.sets)
    sets += fmt::format("[{}]\n{}\n", printable(name), text_of(figures));
  return sets + (sets.empty() ? "" : "[all together]\n") + text_of(result.figures) +
         describe_overlap(result) +
         (result.unseen ? "\n[the unseen rows alone]\n" + text_of(*result.unseen) : "") +
         describe_pairing(result) +
         (result.cancelled ? "These are only the rows that were done before the stop.\n" : "") +
         printable(fmt::format("Each row's result is in {}, and the worst are in report.html beside it.\n",
                               (result.output_dir / "predictions.jsonl").string()));
}

}  // namespace burnish
