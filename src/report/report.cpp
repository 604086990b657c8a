#include "report/report.h"

#include <set>

#include "base/error.h"
#include "base/strings.h"
#include "report/evaluation_sections.h"
#include "report/pages.h"
#include "report/style.h"

namespace burnish {
namespace {

// It must stay as it is, or earlier reports will not be known as such.
constexpr char kPageOpening[] = "<!doctype html>\n<!-- A report by Burnish -->\n";

// The ends of the paths: as few folders as tell the runs apart.
std::vector<std::string> distinct_names(std::span<const fs::path> runs) {
  std::vector<std::vector<std::string>> paths;
  for (const fs::path& run : runs) {
    const fs::path whole = fs::canonical(run).relative_path();
    paths.emplace_back(whole.begin(), whole.end());
  }
  const size_t distinct = std::set(paths.begin(), paths.end()).size();
  for (size_t depth = 1;; ++depth) {
    std::vector<std::string> names;
    names.reserve(paths.size());
    for (const auto& path : paths)
      names.push_back(join(std::span(path).last(std::min(depth, path.size())), "/"));
    if (std::set(names.begin(), names.end()).size() == distinct) return names;
  }
}

Html whole_document(std::span<const RunRecord> runs, std::span<const EvaluationRecord> evaluations) {
  const std::string title = runs.size() == 1 ? runs[0].name
                            : runs.empty()   ? counted(std::ssize(evaluations), "evaluation")
                                             : counted(std::ssize(runs), "run");
  const Html scored = evaluation_sections(evaluations);
  const Html body = runs.empty()
                        ? html("<header><p class=\"brand\"><b>Burnish</b> {}</p></header>\n{}", title, scored)
                    : runs.size() == 1 ? one_run_page(runs[0], scored)
                                       : comparison_page(runs, scored);
  return html(R"({}<html lang="en"><head><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{} · Burnish</title>
<style>{}</style></head>
<body>
{}</body></html>
)",
              html(kPageOpening),
              html("default-src 'none'; img-src data:; style-src 'unsafe-inline'; base-uri 'none'; "
                   "form-action 'none'"),
              title, html(kReportStyle), body);
}

}  // namespace

void write_report(std::span<const fs::path> runs, const fs::path& page, const Log& log,
                  std::span<const fs::path> evaluations) {
  if (runs.empty() && evaluations.empty())
    throw InputError("{}: a report needs at least one run", page.string());
  for (const fs::path& run : runs) {
    if (!is_folder(run)) throw InputError("{} is not a folder. Name a run's output_dir", run.string());
  }
  const std::vector<std::string> names = distinct_names(runs);
  std::vector<RunRecord> records;
  for (size_t i = 0; i < runs.size(); ++i) {
    records.push_back(read_run_record(runs[i]));
    records.back().name = names[i];
    for (const std::string& problem : records.back().problems) log.warn("{}", problem);
  }
  std::vector<EvaluationRecord> scored;
  for (const fs::path& folder : evaluations) {
    try {
      scored.emplace_back(folder);
    } catch (const InputError& error) {
      log.warn("an evaluation is left out: {}", error.what());
    }
  }
  write_file(page, whole_document(records, scored).markup());
}

bool is_report_page(const fs::path& path) {
  return is_file(path) && InputFile(path).read_start(std::string_view(kPageOpening).size()) == kPageOpening;
}

}  // namespace burnish
