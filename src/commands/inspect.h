#pragma once

#include "commands/command.h"
#include "data/statistics.h"

namespace burnish {

// A stretch of a row's text whose tokens are all trained, or all not.
struct MarkedStretch {
  std::string text;
  bool trained = false;
};

// Reads rows just as training would, with only the tokenizer's files.
class Inspector {
 public:
  Inspector(const ModelSource& source, JobCallbacks callbacks);

  // Visits every example in file order, those of rows without targets too.
  DataStatistics run(const TrainingOptions& options, const std::function<void(const Example&)>& visit) const;
  std::vector<MarkedStretch> mark(const Example& example) const;

 private:
  JobCallbacks callbacks_;
  std::optional<TextFiles> text_;
  int64_t vocabulary_ = INT32_MAX;
};

// With each source read as the command that suits its rows would: distill, if there is a teacher.
TrainingOptions read_inspect_options(const Settings& settings, const ModelOptions& model, const Log& log);

extern const Command kInspectCommand;

}  // namespace burnish
