#include "cli/sweep_table.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/measure.h"
#include "base/strings.h"

namespace burnish {
namespace {

struct SweepColumn {
  std::string title;
  std::string pointer;  // into a result
  const char* format;   // null for bytes
};

// A column that no job has a figure for is left out.
std::vector<SweepColumn> sweep_columns(const std::vector<SweepOutcome>& jobs) {
  std::vector<SweepColumn> columns = {{"steps", "/steps", "{:.0f}"}, {"last loss", "/last_loss", "{:.4f}"}};
  const auto trained =
      std::ranges::find_if(jobs, [](const SweepOutcome& job) { return job.result.contains("measure"); });
  if (trained != jobs.end()) {
    const Measure measure{trained->result["measure"]["name"], trained->result["measure"]["share"]};
    if (measure.name != "loss")
      columns.push_back({"last " + measure.name, "/last_" + measure.name, "{:.4f}"});
    columns.push_back({"held-out " + measure.name, "/after/" + measure.name, "{:.4f}"});
    columns.push_back({in_words(measure.share), "/after/" + measure.share, "{:.1f}%"});
  }
  const auto rewarded =
      std::ranges::find_if(jobs, [](const SweepOutcome& job) { return job.result.contains("rewards"); });
  const Json rewards = rewarded == jobs.end() ? Json::object() : rewarded->result["rewards"];
  for (const auto& reward : rewards.items())
    columns.push_back({printable(reward.key()),
                       (Json::json_pointer("/rewards") / reward.key() / "mean").to_string(), "{:.4f}"});
  columns.insert(columns.end(), {{"loss", "/loss", "{:.4f}"},
                                 {"perplexity", "/perplexity", "{:.3f}"},
                                 {"accuracy", "/accuracy", "{:.1f}%"},
                                 {"within 10%", "/partial_accuracy", "{:.1f}%"},
                                 {"in format", "/format_accuracy", "{:.1f}%"},
                                 {"tokens/s", "/tokens_per_second", "{:.0f}"},
                                 {"memory", "/peak_memory_bytes", nullptr},
                                 {"memory", "/memory/total_bytes", nullptr},
                                 {"size", "/bytes", nullptr}});
  return columns;
}

std::string figure_of(const SweepOutcome& job, const SweepColumn& column) {
  const Json::json_pointer pointer(column.pointer);
  if (!job.result.contains(pointer) || !job.result[pointer].is_number()) return "";
  const auto value = job.result[pointer].get<double>();
  return column.format == nullptr ? format_bytes(static_cast<uint64_t>(value))
                                  : fmt::format(fmt::runtime(column.format), value);
}

std::string closing_cell(const SweepOutcome& job) {
  if (job.status >= 128) return "stopped";
  if (job.status != 0) return "failed: " + excerpt(job.error, 100);
  for (const char* key : {"output_dir", "output", "completion"}) {
    if (job.result.contains(key) && job.result[key].is_string())
      return excerpt(job.result[key].get<std::string>(), 100);
  }
  return "done";
}

}  // namespace

std::string describe_sweep(const std::vector<SweepOutcome>& jobs) {
  std::vector<std::string> lines(jobs.size() + 1);
  const auto add_column = [&](const std::string& title, bool to_the_right, const auto& cell_of) {
    std::vector<std::string> cells = {title};
    for (size_t i = 0; i < jobs.size(); ++i) cells.push_back(cell_of(i));
    if (std::all_of(cells.begin() + 1, cells.end(), std::mem_fn(&std::string::empty))) return;
    const size_t width = std::ranges::max(cells, {}, &std::string::size).size();
    for (size_t i = 0; i < lines.size(); ++i)
      lines[i] +=
          to_the_right ? fmt::format("{:>{}}  ", cells[i], width) : fmt::format("{:<{}}  ", cells[i], width);
  };
  add_column("job", false, [](size_t i) { return std::to_string(i); });
  for (size_t k = 0; k < jobs.front().varied.size(); ++k) {
    const size_t equals = jobs.front().varied[k].find('=');
    add_column(jobs.front().varied[k].substr(0, equals), false,
               [&](size_t i) { return excerpt(jobs[i].varied[k].substr(equals + 1)); });
  }
  for (const SweepColumn& column : sweep_columns(jobs))
    add_column(column.title, true, [&](size_t i) { return figure_of(jobs[i], column); });
  add_column("result", false, [&](size_t i) { return closing_cell(jobs[i]); });
  std::string text = "\n";
  for (const std::string& line : lines) text += std::string(trim(line)) + "\n";
  return text;
}

Json sweep_to_json(const std::vector<SweepOutcome>& jobs) {
  Json list = Json::array();
  for (const SweepOutcome& job : jobs)
    list.push_back({{"overrides", job.varied},
                    {"status", job.status},
                    {"error", job.error.empty() ? Json() : Json(job.error)},
                    {"result", job.result}});
  return {{"jobs", list}};
}

}  // namespace burnish
