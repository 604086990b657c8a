#include "data/problems.h"

#include "base/error.h"
#include "base/strings.h"
#include "data/dataset.h"
#include "data/loading.h"
#include "data/rows/image_values.h"
#include "data/rows/row_form.h"
#include "data/rows/unread_columns.h"

namespace burnish {
namespace {

// As the row spells it.
std::optional<std::string> answer_column(const Json& row, const DataOptions& options,
                                         bool has_closing_message) {
  std::vector<std::string> usual = {"answer", "completion", "output", "response", "solution", "ground_truth"};
  if (!has_closing_message) usual.insert(usual.end(), {"target", "label"});
  const Columns columns(row, options.ignored_columns);
  for (const std::string& name :
       options.completion_column ? std::vector{*options.completion_column} : usual) {
    if (std::string column = columns.find(name, options.completion_column.has_value()); !column.empty())
      return column;
  }
  if (options.completion_column)
    throw InputError(
        "@data.completion_column: the row has no column \"{}\". `burnish inspect` lists its columns",
        excerpt(*options.completion_column));
  return std::nullopt;
}

}  // namespace

std::optional<std::string> answer_text(const Json& value) {
  if (value.is_null()) return std::nullopt;
  if (value.is_array() && !value.empty() && !role_of(value.back()).empty())
    return std::string(text_field(value.back(), "content"));
  return as_text(value);
}

LoadedProblems load_problems(std::span<const RowEncoder> sources, const DataCallbacks& callbacks) {
  std::vector<RowShaper> shapers;
  for (const RowEncoder& source : sources) shapers.emplace_back(source.options());
  LoadedProblems loaded;
  std::optional<size_t> announced;  // the source
  loaded.reading = for_each_question(sources, callbacks, [&](const AskedRow& row, Example&& question) {
    Json columns = row.values;
    if (!question.images.empty()) drop_image_bytes(columns);
    Problem& problem = loaded.problems.emplace_back(Problem{
        question.row, question.prompt(), std::move(question.question), std::move(question.closing_message),
        dump_json(columns), std::move(question.tools), std::move(question.calls), question.keys, row.source});
    problem.variables = std::move(question.variables);
    const auto set_reasoning_apart = [&](bool was_in_a_field) {
      problem.after_reasoning = sources[row.source].after_reasoning(problem.answer.value_or(""));
      if (was_in_a_field && !problem.after_reasoning) problem.after_reasoning = problem.answer;
    };
    set_reasoning_apart(question.closing_has_reasoning);
    const RowTemplates& own = shapers[row.source].templates_for_answer(row.values);
    if (own.columns().asks_for_calls) return;
    try {
      const Json shaped = own.columns().completion_template ? own.apply(row.values, true) : row.values;
      const std::optional<std::string> column =
          answer_column(shaped, own.columns(), problem.answer.has_value());
      if (column && std::exchange(announced, row.source) != row.source)
        callbacks.log.info("The right answers are in {}", column_place(*column));
      if (!column) return;
      problem.answer = answer_text(shaped[*column]);
      problem.calls = nullptr;
      set_reasoning_apart(!find_reasoning(Columns(shaped, own.columns().ignored_columns)).empty());
    } catch (const InputError& error) {
      throw InputError("{}: {}", row.where, error.what());
    }
  });
  for (Problem& problem : loaded.problems)
    problem.row_in_source = problem.row - loaded.reading.rows_before(problem.source);
  return loaded;
}

ImageDemand images_of(std::span<const Problem> problems) {
  ImageDemand demand;
  for (const Problem& problem : problems) demand.add(problem.prompt.images);
  return demand;
}

RowWalk rows_of(const std::vector<Problem>& problems) {
  return [&problems](const auto& visit) {
    for (size_t i = 0; i < problems.size(); ++i) {
      if (i == 0 || problems[i].row != problems[i - 1].row) visit(problems[i].row, problems[i].keys);
    }
  };
}

PromptWalk prompts_of(const std::vector<Problem>& problems) {
  return [&problems](const auto& visit) {
    for (const Problem& problem : problems) {
      visit(problem.keys.prompt);
      visit(problem.keys.tokens);
    }
  };
}

std::vector<Problem> hold_out_problems(std::vector<Problem>& problems, std::span<const int64_t> rows) {
  std::vector<Problem> held_out;
  std::vector<Problem> kept;
  for (Problem& problem : problems)
    (std::ranges::binary_search(rows, problem.row) ? held_out : kept).push_back(std::move(problem));
  problems = std::move(kept);
  return held_out;
}

}  // namespace burnish
