#pragma once

#include <optional>
#include <string>
#include <vector>

#include "data/loading.h"

namespace burnish {

// A row whose answers will be judged; or, where tool calls are asked for, one of its turns.
struct Problem {
  int64_t row = 0;  // through all the sources, from 1
  Prompt prompt;
  std::string question;               // the user's last message, or the text to be continued
  std::optional<std::string> answer;  // the right one, if the row gives it
  std::string columns;                // the whole row as JSON, without its images' bytes
  Json tools;
  Json calls;  // the right ones, if its answer has any or they were asked for
  RowKeys keys;
  size_t source = 0;
  int64_t row_in_source = 0;
  std::optional<std::string> after_reasoning;  // the answer without its reasoning, if the row has any
  Json variables;                              // of the chat template
};

struct LoadedProblems {
  std::vector<Problem> problems;
  Reading reading;
};

// A row's right answer comes from data.completion_template or data.completion_column; or else is in a column
// named answer, completion, output, response, solution or ground_truth; or else is the assistant's closing
// message; or else is in target or label.
LoadedProblems load_problems(std::span<const RowEncoder> sources, const DataCallbacks& callbacks);

ImageDemand images_of(std::span<const Problem> problems);

// They must outlive the walk.
RowWalk rows_of(const std::vector<Problem>& problems);
PromptWalk prompts_of(const std::vector<Problem>& problems);

// Moves the `rows`, whose numbers ascend, out of `problems`. Both parts keep their order.
std::vector<Problem> hold_out_problems(std::vector<Problem>& problems, std::span<const int64_t> rows);

// A value as an answer: text, a number or a boolean as written, or the last message of a list of them.
std::optional<std::string> answer_text(const Json& value);

}  // namespace burnish
