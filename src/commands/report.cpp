#include "commands/report.h"

#include <algorithm>
#include <cstring>
#include <set>

#include "base/error.h"
#include "report/report.h"
#include "runs/evaluations.h"

namespace burnish {
namespace {

// Every run has this file from its start, so one that failed or is still training is found too.
fs::path metrics_file_in(const fs::path& folder) { return folder / kMetricsFile; }

// By name, with 2 before 10. Links are not followed, and a run is not searched for others.
void collect_runs_below(const fs::path& folder, std::vector<fs::path>& runs, const Log& log) {
  std::error_code error;
  if (fs::exists(metrics_file_in(folder), error)) {
    runs.push_back(folder);
    return;
  }
  const fs::directory_iterator entries(folder, error);
  if (error) log.warn("{} was not searched for runs: {}", folder.string(), error.message());
  std::vector<fs::path> children;
  for (const fs::directory_entry& entry : entries) {
    if (fs::is_directory(entry.symlink_status(error)) || fs::exists(metrics_file_in(entry), error))
      children.push_back(entry);
  }
  std::ranges::sort(children,
                    [](const auto& a, const auto& b) { return strverscmp(a.c_str(), b.c_str()) < 0; });
  for (const fs::path& child : children) collect_runs_below(child, runs, log);
}

std::vector<fs::path> runs_to_report(const std::vector<fs::path>& folders, const Log& log) {
  std::vector<fs::path> runs;
  for (const fs::path& folder : folders) {
    if (std::error_code error; !fs::is_directory(folder, error)) {
      throw InputError("cannot report on {}: {}. Name a run's folder, or a folder that holds runs",
                       folder.string(), error ? error.message() : "it is a file");
    }
    const size_t known = runs.size();
    collect_runs_below(folder, runs, log);
    if (runs.size() == known && evaluations_below(folder).empty()) {
      throw InputError(
          "cannot report on {}: there is no metrics.jsonl in it or below it. Name a run's output_dir",
          folder.string());
    }
  }
  std::set<fs::path> seen;
  std::erase_if(runs, [&](const fs::path& run) { return !seen.insert(fs::canonical(run)).second; });
  return runs;
}

// Those that are named, and the latest few of each run.
std::vector<fs::path> evaluations_to_report(const std::vector<fs::path>& folders,
                                            const std::vector<fs::path>& runs) {
  constexpr size_t kOfEachRun = 4;
  std::vector<fs::path> all;
  for (const fs::path& folder : folders)
    std::ranges::copy(evaluations_below(folder), std::back_inserter(all));
  for (const fs::path& run : runs) {
    const std::vector<fs::path> own = evaluations_of_run(run);
    std::ranges::copy(std::span(own).last(std::min(own.size(), kOfEachRun)), std::back_inserter(all));
  }
  std::set<fs::path> seen;
  std::erase_if(all, [&](const fs::path& one) { return !seen.insert(fs::canonical(one)).second; });
  return all;
}

fs::path run_that_trained_last(const Log& log) {
  std::vector<fs::path> runs;
  if (is_folder("outputs")) collect_runs_below("outputs", runs, log);
  if (runs.empty())
    throw InputError("there is no run below outputs/. Name one with run=FOLDER, or train with `burnish sft`");
  return std::ranges::max(runs, {},
                          [](const fs::path& run) { return fs::last_write_time(metrics_file_in(run)); });
}

fs::path default_report_page(const ReportOptions& options, const std::vector<fs::path>& runs) {
  if (runs.size() == 1) return runs[0] / "report.html";
  return (options.folders.size() == 1 ? options.folders[0] : "outputs") / "report.html";
}

void check_report_page(const fs::path& page) {
  const auto refuse = [&](const std::string& cause) {
    throw InputError("cannot write the report to {}: {}. Choose another file with output=FILE.html",
                     page.string(), cause);
  };
  if (!page.has_filename() || is_folder(page)) refuse("it is a folder");
  if (is_taken(page) && !is_report_page(page))
    refuse("it exists, and only an earlier report is ever replaced");
  if (const std::string cause = why_unwritable(fs::absolute(page).parent_path()); !cause.empty())
    refuse(cause);
}

std::vector<fs::path> parse_folders(const Settings& settings, std::string_view key) {
  std::vector<fs::path> folders;
  for (const std::string& folder : settings.text_list(key)) {
    if (folder.empty()) settings.refuse(key, "a list of folders, such as [outputs/a,outputs/b]");
    folders.push_back(expand_home(folder));
  }
  return folders;
}

}  // namespace

Json ReportResult::to_json() const {
  return {{"output", output.string()},
          {"runs", std::vector<std::string>(runs.begin(), runs.end())},
          {"dry_run", dry_run}};
}

void declare_report_keys(Keys& key, ReportOptions& report) {
  std::optional<fs::path> run;
  key("run", path(run), "a run's folder, or one with runs below it; `null`: the newest run below `outputs/`");
  key("runs", or_null(parsed(report.folders, Json::array(), parse_folders)),
      "several folders of runs, to show side by side");
  key("output", path(report.output),
      "the HTML file; `null`: `report.html` in the folder that is named, or in `outputs/` for several");
  if (run) report.folders.insert(report.folders.begin(), *run);
}

ReportResult run_report(const ReportOptions& options, const Log& log) {
  ReportResult result{.dry_run = options.dry_run};
  result.runs = options.folders.empty() ? std::vector{run_that_trained_last(log)}
                                        : runs_to_report(options.folders, log);
  result.output = options.output.value_or(default_report_page(options, result.runs));
  check_report_page(result.output);
  if (options.dry_run) return result;
  fs::create_directories(fs::absolute(result.output).parent_path());
  write_report(result.runs, result.output, log, evaluations_to_report(options.folders, result.runs));
  return result;
}

constinit const Command kReportCommand = {
    .name = "report",
    .summary = "Write one HTML page on a run, or on several side by side",
    .examples =
        "  burnish report                               the newest run below outputs/, even while it trains\n"
        "  burnish report outputs/a outputs/b           two runs, compared\n"
        "  burnish report outputs/sft output=all.html   every run below a folder\n",
    .keys = [] { return Keys().add(declare_report_keys); }};

}  // namespace burnish
