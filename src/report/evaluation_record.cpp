#include "report/evaluation_record.h"

#include <cmath>

#include "base/error.h"
#include "base/strings.h"

namespace burnish {
namespace {

// A row of tool calls has a line for each of its turns.
std::map<std::string, const Json*> rows_by_place(const EvaluationRecord& record) {
  std::map<std::string, const Json*> rows;
  std::map<std::string, int64_t> turns;
  for (const Json& row : record.rows) {
    const std::string place = dump_json(row.value("set", Json())) + dump_json(row.value("row", Json()));
    rows[fmt::format("{} {}", place, turns[place]++)] = &row;
  }
  return rows;
}

}  // namespace

EvaluationRecord::EvaluationRecord(const fs::path& folder)
    : name(folder.string()), results(read_json_object(folder / kResultsFile)) {
  const fs::path file = folder / kPredictionsFile;
  for (const std::string& line : split_at(read_file(file), "\n")) {
    if (trim(line).empty()) continue;
    const std::string where = fmt::format("{}, row {}", file.string(), rows.size() + 1);
    if (!rows.emplace_back(parse_json(line, where)).is_object())
      throw InputError("{}: expected an object", where);
  }
}

std::map<std::string, double> measures_of_row(const Json& row) {
  std::map<std::string, double> measures;
  const Json rewards = row.value("rewards", Json());
  for (const std::string& name : rewards.is_object() ? keys_of(rewards) : std::vector<std::string>())
    measures["reward " + name] = number_in(rewards, name);
  measures["loss"] = number_in(row, "loss");
  if (row.contains("correct")) measures["accuracy"] = row["correct"] == true ? 100 : 0;
  std::erase_if(measures, [](const auto& entry) { return !std::isfinite(entry.second); });
  return measures;
}

double PairedTest::p_value() const {
  const int64_t rows = better + worse;
  double log_term = -std::log(2.0) * static_cast<double>(rows);
  double tail = 0;
  for (int64_t i = 0; i <= std::min(better, worse); ++i) {
    tail += std::exp(log_term);
    log_term += std::log(static_cast<double>(rows - i) / static_cast<double>(i + 1));
  }
  return std::min(1.0, 2 * tail);
}

std::string PairedTest::verdict() const {
  constexpr double kLevel = 0.05;
  const bool gained = (measure == "loss" ? -difference.sum : difference.sum) > 0;
  return p_value() >= kLevel || gained != (better > worse) ? "unclear" : gained ? "better" : "worse";
}

Json PairedTest::to_json() const {
  const double mean = difference.mean();
  return {{"rows", difference.count},
          {"difference", mean},
          {"difference_interval", {mean - difference.margin(), mean + difference.margin()}},
          {"better", better},
          {"worse", worse},
          {"p_value", p_value()},
          {"verdict", verdict()}};
}

std::vector<PairedTest> compare_evaluations(const EvaluationRecord& first, const EvaluationRecord& second) {
  const auto refuse = [&](std::string_view cause) {
    throw InputError("{} and {} {}, so they cannot be paired. Evaluate both alike, with one data=FILE",
                     first.name, second.name, cause);
  };
  if (first.results.value("task", Json()) != second.results.value("task", Json()))
    refuse("are of different tasks");
  const std::map<std::string, const Json*> earlier = rows_by_place(first);
  const bool is_same_data = first.results.value("data", Json()) == second.results.value("data", Json());
  std::map<std::string, PairedTest> tests;
  for (const auto& [place, row] : rows_by_place(second)) {
    if (!earlier.contains(place)) continue;
    const Json& before = *earlier.at(place);
    // Two runs may word one row's prompt differently.
    for (const char* key : {"expected", "trained_tokens", is_same_data ? "row" : "prompt"}) {
      if (before.value(key, Json()) != row->value(key, Json()))
        refuse("differ in row " + dump_json(row->value("row", Json())));
    }
    const std::map<std::string, double> theirs = measures_of_row(before);
    for (const auto& [measure, value] : measures_of_row(*row)) {
      if (!theirs.contains(measure)) continue;
      PairedTest& test = tests.try_emplace(measure, PairedTest{measure}).first->second;
      const double change = value - theirs.at(measure);
      test.difference.add(change);
      if (change != 0) ++((change > 0) == (measure != "loss") ? test.better : test.worse);
    }
  }
  if (tests.empty()) refuse("have no row in common");
  std::vector<PairedTest> all;
  all.reserve(tests.size());
  for (const auto& entry : tests) all.push_back(entry.second);
  return all;
}

}  // namespace burnish
