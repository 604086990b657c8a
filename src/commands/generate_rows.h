#pragma once

#include <variant>

#include "answering/ordered_answers.h"
#include "commands/command.h"
#include "commands/generate.h"

namespace burnish {

struct GenerateRowsOptions {
  AnswerOptions answer;
  std::variant<DataSources, Question> source;
  std::optional<fs::path> output;  // without one, the lines go to `on_text`
  bool resume = false;
  int64_t samples = 1;  // of each row
  std::optional<int64_t> batch_size;
};

// Either one prompt, whose answer is text, or rows, whose answers are lines of JSON.
std::variant<GenerateOptions, GenerateRowsOptions> read_generate_options(const Settings& settings,
                                                                         const Log& log);

GenerationPlan dry_run_generate(LoadedModel& model, const GenerateRowsOptions& options,
                                const JobCallbacks& callbacks);

// Writes a line of JSON for each sample of each row, in order. The rows are read twice and never all held:
// first to check them and to plan, so that no bad row can end the job late, and then to answer them.
GenerateRowsResult run_generate(LoadedModel& model, const GenerateRowsOptions& options,
                                const JobCallbacks& callbacks);

extern const Command kGenerateCommand;

}  // namespace burnish
