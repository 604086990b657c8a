#include "report/evaluation_sections.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/strings.h"
#include "report/run_sections.h"

namespace burnish {
namespace {

constexpr size_t kWorstRowsShown = 10;
constexpr size_t kLargestMatrixShown = 30;

// Null if it is absent, since a file may hold anything.
Json member(const Json& object, const std::string& key) {
  return object.contains(key) ? object[key] : Json();
}

Json first_answer(const Json& row) {
  const Json answers = member(row, "completions");
  return answers.is_array() && !answers.empty() ? answers[0] : Json();
}

Html figure_tile(const Json& results, const std::string& key, const std::string& label,
                 std::string_view unit) {
  if (!member(results, key).is_number()) return {};
  const Json interval = member(results, key + "_interval");
  const bool has_interval =
      interval.is_array() && interval.size() == 2 && interval[0].is_number() && interval[1].is_number();
  return html(
      "<div><dt>{}</dt><dd><span class=\"value\"><b>{}{}</b></span><small>{}</small></dd></div>\n", label,
      short_number(results[key]), unit,
      has_interval ? fmt::format("{} to {}", short_number(interval[0]), short_number(interval[1])) : "");
}

Html evaluation_tiles(const Json& results) {
  Html tiles;
  for (const std::string key : {"accuracy", "macro_f1"})
    tiles += figure_tile(results, key, key == "accuracy" ? "Accuracy" : "Macro F1", "%");
  for (const std::string key :
       {"loss", "perplexity", "total", "rows", "invalid", "valid_json", "cut", "trained_on"}) {
    if (member(results, key) != 0)
      tiles += figure_tile(results, key, key == "total" ? "Rows" : as_title(key), "");
  }
  const Json rewards = member(results, "rewards");
  for (const auto& [name, own] : rewards.items()) tiles += figure_tile(own, "mean", name, "");
  return html("<dl class=\"tiles\">\n{}</dl>\n", tiles);
}

// A row for each of the members, the lowest by the first column first.
Html ranked_table(const Json& members, std::string_view heading, const std::vector<std::string>& columns) {
  if (!members.is_object() || members.empty()) return {};
  std::multimap<double, Html> ranked;
  for (const auto& [name, own] : members.items()) {
    Html cells;
    for (const std::string& column : columns)
      cells += html("<td>{}</td>", short_number(number_in(own, column)));
    if (!std::isnan(number_in(own, columns.front())))
      ranked.emplace(number_in(own, columns.front()),
                     html("<tr><th>{}</th>{}</tr>\n", quoted_text(name), cells));
  }
  Html headings = html("<th>{}</th>", heading);
  for (const std::string& column : columns) headings += html("<th>{}</th>", as_title(column));
  Html rows;
  for (const auto& entry : ranked) rows += entry.second;
  return wide_table(headings, rows);
}

// The columns go by the rows' numbers, so that long labels do not widen them.
Html confusion_matrix(const Json& confusion) {
  const Json labels = member(confusion, "labels");
  const Json matrix = member(confusion, "matrix");
  if (!labels.is_array() || !matrix.is_array() || labels.size() != matrix.size()) return {};
  if (labels.size() > kLargestMatrixShown)
    return html("<p class=\"aside\">results.json has the confusion matrix.</p>\n");
  Html headings = html("<th>Expected, and answered</th>");
  Html rows;
  for (size_t i = 0; i < labels.size(); ++i) {
    headings += html("<th>{}</th>", i + 1);
    Html cells;
    for (size_t column = 0; const Json& count : matrix[i]) {
      cells += count == 0
                   ? html("<td>·</td>")
                   : html("<td class=\"cell {}\">{}</td>", column == i ? "good" : "bad", dump_json(count));
      ++column;
    }
    rows += html("<tr><th>{} {}</th>{}</tr>\n", i + 1, quoted_text(as_text(labels[i])), cells);
  }
  headings += html("<th>No label</th>");
  return wide_table(headings, rows);
}

// The probability of the answer that was given, if it was one of some choices.
double confidence_of(const Json& row) {
  const Json answer = first_answer(row);
  return number_in(member(answer, "probabilities"), as_text(member(answer, "text")));
}

// Wrong rows come first; then those with the lowest rewards, the highest loss, and the surest mistakes.
std::array<double, 3> badness_of(const Json& row) {
  double amount = static_cast<double>(member(row, "wrong_fields").size());
  for (const auto& [measure, value] : measures_of_row(row))
    amount += measure == "loss" ? value : measure == "accuracy" ? 0 : -value;
  return {member(row, "correct") == false ? 1.0 : 0.0, amount,
          std::isnan(confidence_of(row)) ? 0 : confidence_of(row)};
}

// Without their folders, since a report is passed around.
Json names_of_files(const Json& paths) {
  std::vector<std::string> names;
  for (const Json& path : paths) names.push_back(fs::path(as_text(path)).filename());
  return names.empty() ? Json() : Json(join(names));
}

Html row_card(const Json& row) {
  const auto line = [](std::string_view label, const Json& value) {
    return value.empty() ? Html() : html("<dt>{}</dt><dd>{}</dd>\n", label, quoted_text(as_text(value)));
  };
  Html facts = html("<span>{} row {}</span>", row.contains("set") ? as_text(row["set"]) : "",
                    as_text(member(row, "row")));
  for (const auto& [measure, value] : measures_of_row(row)) {
    if (measure != "accuracy") facts += html("<span><bdi>{}</bdi> {}</span>", measure, short_number(value));
  }
  if (!std::isnan(confidence_of(row)))
    facts += html("<span>probability {}</span>", short_number(confidence_of(row), 3));
  return html("<dl class=\"card\"><dt>Where</dt><dd class=\"parts\">{}</dd>{}{}{}{}{}{}</dl>\n", facts,
              line("Images", names_of_files(member(row, "images"))), line("Prompt", member(row, "prompt")),
              line("Expected", member(row, "expected")), line("Answer", member(first_answer(row), "text")),
              line("Calls", member(first_answer(row), "tool_calls")),
              line("Wrong fields", member(row, "wrong_fields")));
}

Html worst_rows(const EvaluationRecord& record) {
  std::multimap<std::array<double, 3>, const Json*, std::greater<>> ranked;
  for (const Json& row : record.rows) {
    if (member(row, "correct") != true) ranked.emplace(badness_of(row), &row);
    if (ranked.size() > kWorstRowsShown) ranked.erase(std::prev(ranked.end()));
  }
  Html cards;
  for (const auto& entry : ranked) cards += row_card(*entry.second);
  return cards.empty() ? html("<p class=\"aside\">No row is wrong.</p>\n")
                       : html("<h3>The worst rows</h3>\n{}", cards);
}

Html paired_table(const EvaluationRecord& first, const EvaluationRecord& second) try {
  Html rows;
  for (const PairedTest& test : compare_evaluations(first, second)) {
    const std::string verdict = test.verdict();
    rows += html(
        "<tr><th><bdi>{}</bdi></th><td class=\"verdict {}\">{}</td><td>{} ± "
        "{}</td><td>{}</td><td>{}</td><td>{}</td><td>{}</td></tr>\n",
        as_title(test.measure),
        verdict == "better"  ? "good"
        : verdict == "worse" ? "bad"
                             : "unsure",
        verdict, short_number(test.difference.mean(), 3), short_number(test.difference.margin(), 2),
        test.difference.count, test.better, test.worse, short_number(test.p_value(), 2));
  }
  return html("<h3>Row by row, against <bdi>{}</bdi></h3>\n{}", first.name,
              wide_table(html("<th>Measure</th><th>Verdict</th><th>Difference</th><th>Rows</th><th>Better</"
                              "th><th>Worse</th><th>p</th>"),
                         rows));
} catch (const InputError&) {
  return {};
}

}  // namespace

Html evaluation_sections(std::span<const EvaluationRecord> evaluations) {
  Html all;
  for (size_t i = 0; i < evaluations.size(); ++i) {
    const Json& results = evaluations[i].results;
    Html facts = html("<span>Folder <bdi>{}</bdi></span>", evaluations[i].name);
    for (const char* key : {"model", "adapter", "data"}) {
      if (member(results, key).is_string())
        facts += html("<span>{} <bdi>{}</bdi></span>", as_title(key), as_text(results[key]));
    }
    Html paired;
    for (size_t other = 0; other < i && paired.empty(); ++other)
      paired = paired_table(evaluations[other], evaluations[i]);
    all += html_section(
        "Evaluation: " + in_words(as_text(member(results, "task"))),
        html("<p class=\"facts\">{}</p>\n{}{}{}{}{}{}", facts, evaluation_tiles(results), paired,
             ranked_table(member(results, "classes"), "Class", {"f1", "precision", "recall", "support"}),
             confusion_matrix(member(results, "confusion")),
             ranked_table(member(results, "fields"), "Field", {"accuracy", "correct", "total"}),
             worst_rows(evaluations[i])));
  }
  return all;
}

}  // namespace burnish
