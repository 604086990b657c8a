#pragma once

#include "answering/generation_plan.h"

namespace burnish {

// One message of a user.
struct Question {
  std::string prompt;
  DataOptions shaping;              // with the system message
  std::vector<std::string> images;  // paths, or data: URLs

  // As a row of a file would give it.
  Json to_json() const;
};

struct GenerateOptions {
  AnswerOptions answer;
  Question question;
};

struct GenerateResult {
  Question question;
  Answer answer;

  Json to_json() const;
};

// As the adapter was trained. A plan made without a tokenizer can only `guess`: it gets a zero for each byte.
Prompt encode_question(const LoadedModel& model, const Question& question, bool guess = false,
                       const Log& log = {});

GenerationPlan dry_run_generate(LoadedModel& model, const GenerateOptions& options, const Log& log);

// Passes the text to `on_text` as it comes.
GenerateResult run_generate(LoadedModel& model, const GenerateOptions& options,
                            const JobCallbacks& callbacks);

}  // namespace burnish
