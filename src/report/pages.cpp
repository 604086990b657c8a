#include "report/pages.h"

#include <algorithm>

#include "base/strings.h"
#include "report/chart.h"
#include "report/figures.h"
#include "report/metric_charts.h"
#include "report/run_sections.h"
#include "report/verdict.h"

namespace burnish {
namespace {

std::string_view tone_class(Verdict::Tone tone) {
  if (tone == Verdict::Tone::kUnsure) return "unsure";
  return tone == Verdict::Tone::kGood ? "good" : "bad";
}

Html run_facts(const RunSummary& summary) {
  Html facts;
  const auto add = [&](std::string_view label, const std::string& value) {
    if (!value.empty()) facts += html("<span>{} <bdi>{}</bdi></span>", label, value);
  };
  add("Command", summary.command);
  add("Model", summary.model);
  add("Data", summary.data);
  add("Device", summary.device);
  return html("<p class=\"facts\">{}</p>\n", facts);
}

Html figure_markup(const KeyFigure& figure) {
  if (figure.value.empty()) return html("<small>–</small>");
  return html("<span class=\"value\">{}<b>{}</b></span><small>{}</small>",
              figure.before.empty() ? Html() : html("<span>{} → </span>", figure.before), figure.value,
              figure.remark);
}

Html figure_tiles(const RunRecord& run) {
  Html tiles;
  for (const auto& figures : {score_figures(run, {&run.summary.measure, 1}), effort_figures(run)}) {
    for (const KeyFigure& figure : figures) {
      if (!figure.value.empty())
        tiles += html("<div><dt>{}</dt><dd>{}</dd></div>\n", figure.label, figure_markup(figure));
    }
  }
  return html("<dl class=\"tiles\">\n{}</dl>\n", tiles);
}

Html other_curves_section(const Html& charts) {
  if (charts.empty()) return {};
  return html_section(
      "More curves",
      html(
          "<p class=\"aside\">A faint line shows single steps, and the strong one their moving mean.</p>\n{}",
          charts));
}

Html verdict_remark(const RunRecord& run) {
  const Verdict verdict = judge_run(run);
  return html(R"(<small class="verdict {}">{}</small>)", tone_class(verdict.tone), verdict.headline);
}

Html status_remark(const RunRecord& run) {
  return html("<small>{} {}</small>", run.summary.command, run.summary.status);
}

// A row for each run, and a column for each figure that any of them has.
Html figures_table(std::span<const RunRecord> runs, const auto& figures_of,
                   Html (*remark_on)(const RunRecord&)) {
  std::vector<std::vector<KeyFigure>> figures;
  std::vector<Html> cells;
  for (size_t i = 0; i < runs.size(); ++i) {
    figures.push_back(figures_of(runs[i]));
    cells.push_back(html("<th>{}{}</th>", legend_entry(i, runs[i].name), remark_on(runs[i])));
  }
  Html headings = html("<th>Run</th>");
  for (size_t column = 0; column < figures[0].size(); ++column) {
    if (std::ranges::all_of(figures, [&](const auto& row) { return row[column].value.empty(); })) continue;
    headings += html("<th>{}</th>", figures[0][column].label);
    for (size_t i = 0; i < runs.size(); ++i)
      cells[i] += html("<td>{}</td>", figure_markup(figures[i][column]));
  }
  Html rows;
  for (const Html& row : cells) rows += html("<tr>{}</tr>\n", row);
  return wide_table(headings, rows);
}

Html differences_table(std::span<const RunRecord> runs) {
  Html headings = html("<th>Key</th>");
  std::vector<size_t> columns;  // the runs whose config could be read
  for (size_t i = 0; i < runs.size(); ++i) {
    if (runs[i].config.empty()) continue;
    columns.push_back(i);
    headings += html("<th>{}</th>", legend_entry(i, runs[i].name));
  }
  if (columns.size() < 2) return {};
  std::map<std::string, std::vector<const std::string*>> values;
  for (size_t column = 0; column < columns.size(); ++column) {
    for (const auto& [key, value] : runs[columns[column]].config)
      values.try_emplace(key, columns.size()).first->second[column] = &value;
  }
  values.erase("output_dir");  // it always differs

  Html rows;
  for (const auto& [key, row] : values) {
    const auto same = [first = row[0]](const std::string* value) {
      return value != nullptr && *value == *first;
    };
    if (std::ranges::all_of(row, same)) continue;
    Html cells;
    for (const std::string* value : row)
      cells += html("<td>{}</td>", value == nullptr ? html("<small>–</small>") : quoted_text(*value));
    rows += html("<tr><th><samp>{}</samp></th>{}</tr>\n", key, cells);
  }
  return rows.empty() ? html("<p class=\"aside\">None, apart from output_dir.</p>\n")
                      : wide_table(headings, rows);
}

Html comparison_header(std::span<const RunRecord> runs) {
  const auto count = [&](std::optional<bool> learned) {
    return std::ranges::count_if(runs,
                                 [&](const RunRecord& run) { return judge_run(run).learned == learned; });
  };
  const int64_t unjudged = count(std::nullopt);
  const std::string all = counted(std::ssize(runs), "run");
  const std::string headline = unjudged == std::ssize(runs)
                                   ? all + ", side by side"
                                   : fmt::format("The model learned in {} of {}", count(true), all);
  std::string lead = "Held-out scores compare only between runs that held out the same rows.";
  if (unjudged > 0)
    lead += fmt::format(" {} could not be judged, for a failure or a lack of such scores.",
                        counted(unjudged, "run"));
  return html(R"(<header><p class="brand"><b>Burnish</b> comparison</p>
<h1>{}</h1><p class="lead">{}</p></header>
)",
              headline, lead);
}

Html folded_run(const RunRecord& run, size_t colour) {
  const size_t notices = run.summary.warnings.size() + run.problems.size() + !run.summary.error.empty();
  return html("<details><summary>{} <small>{}</small></summary>\n<p>{}</p>{}{}{}{}{}</details>\n",
              legend_entry(colour, run.name), notices > 0 ? counted(notices, "notice") : "",
              judge_run(run).evidence, run_facts(run.summary), run_notices(run), answer_sections(run),
              expert_section(run), setup_sections(run));
}

}  // namespace

Html one_run_page(const RunRecord& run, const Html& evaluations) {
  const Verdict verdict = judge_run(run);
  const MetricCharts charts = draw_metric_charts({&run, 1});
  Html page =
      html(R"(<header><p class="brand"><b>Burnish</b> <bdi>{}</bdi></p>
<h1 class="verdict {}">{}</h1><p class="lead">{}</p>{}</header>
)",
           run.name, tone_class(verdict.tone), verdict.headline, verdict.evidence, run_facts(run.summary));
  for (const Html& part :
       {run_notices(run), figure_tiles(run), charts.scores, evaluations, answer_sections(run),
        other_curves_section(charts.others), expert_section(run), setup_sections(run)}) {
    page += part;
  }
  return page;
}

Html comparison_page(std::span<const RunRecord> runs, const Html& evaluations) {
  const MetricCharts charts = draw_metric_charts(runs);
  const auto scores_of = [&](const RunRecord& run) { return score_figures(run, measures_of(runs)); };
  Html page = comparison_header(runs);
  Html each;
  for (size_t i = 0; i < runs.size(); ++i) each += folded_run(runs[i], i);
  for (const Html& part :
       {figures_table(runs, scores_of, verdict_remark), charts.scores, evaluations,
        html_section("Settings that differ", differences_table(runs)),
        html_section("Steps, time and memory", figures_table(runs, effort_figures, status_remark)),
        other_curves_section(charts.others), html_section("Each run", each)}) {
    page += part;
  }
  return page;
}

}  // namespace burnish
