#include <algorithm>

#include "base/strings.h"
#include "cli/reports.h"
#include "loading/memory_plan.h"

namespace burnish {
namespace {

// A bin with any row at all gets a mark, since the rare long ones are what data.max_length is chosen by.
std::string draw_histogram(const std::vector<LengthBin>& bins, std::string_view unit) {
  constexpr int64_t kWidestBar = 40;
  if (bins.empty()) return "";
  const int64_t fullest = std::ranges::max(bins, {}, &LengthBin::examples).examples;
  std::string text = fmt::format("{:>15}{:>11}\n", "Tokens", unit);
  for (const LengthBin& bin : bins) {
    const std::string range = bin.least == bin.most ? format_count(bin.least)
                                                    : format_count(bin.least) + "-" + format_count(bin.most);
    text += fmt::format("{:>15}{:>11}{}", range, format_count(bin.examples), bin.examples > 0 ? "  " : "");
    for (int64_t cell = 0; cell * fullest < bin.examples * kWidestBar; ++cell) text += "█";
    text += '\n';
  }
  return text;
}

std::string describe_tally(std::string_view name, const RowTally& rows) {
  return fmt::format("{:<18}{}\n", name, rows.count() > 0 ? rows.describe() : "0 rows");
}

}  // namespace

std::string describe(const Example& example, const std::vector<MarkedStretch>& stretches, bool colour) {
  std::string text = fmt::format("--- row {}{}{}: {}{}, {} trained ({})\n", example.row,
                                 example.mark == Mark::kNone ? "" : ", ", name_of(example.mark),
                                 counted(std::ssize(example.ids), "token"),
                                 example.was_cut() ? fmt::format(" (cut from {})", example.full_length) : "",
                                 count_targets(example.labels), colour ? "in green" : "in double brackets");
  for (const MarkedStretch& stretch : stretches) {
    if (stretch.trained) text += colour ? "\x1b[32m" : "⟦";
    text += printable(stretch.text);
    if (stretch.trained) text += colour ? "\x1b[0m" : "⟧";
  }
  return text + (text.ends_with('\n') ? "\n" : "\n\n");
}

std::string describe(const DataStatistics& statistics) {
  constexpr int64_t kBins = 12;
  const bool are_split = statistics.examples != statistics.rows;
  std::string text = fmt::format(
      "{}{}, {}, {} trained\nLength: least {}, median {}, 95th percentile {}, most {}\n\n{}\n",
      counted(statistics.rows, "row"), are_split ? " in " + counted(statistics.examples, "example") : "",
      counted(statistics.tokens, "token"), format_count(statistics.trained_tokens), statistics.min_length(),
      statistics.median_length(), statistics.p95_length(), statistics.max_length(),
      draw_histogram(statistics.histogram(kBins), are_split ? "Examples" : "Rows"));
  if (statistics.images > 0)
    text += fmt::format("{:<18}{}. {}\n", "Images", format_count(statistics.images),
                        describe_image_cost(statistics.image_demand));
  text += describe_tally("Cut", statistics.cut);
  text += describe_tally("Empty", statistics.empty);
  text += describe_tally("Without targets", statistics.without_targets);
  text += describe_tally("Duplicated", statistics.duplicated);
  text += fmt::format("{:<18}{}\n", "Held out", counted(statistics.held_out_rows, "row"));
  text += describe_tally("Also held out", statistics.also_held_out);
  if (statistics.skipped_rows > 0)
    text += fmt::format("{:<18}{}\n", "Skipped as bad", counted(statistics.skipped_rows, "row"));
  return text;
}

}  // namespace burnish
