#pragma once

// The tools that a model may call while it answers.

#include "config/keys.h"
#include "data/problems.h"

namespace burnish {

struct ToolResult {
  std::string content;  // what the model is shown
  bool failed = false;

  // As TRL shows it.
  static ToolResult of_error(std::string_view message);
};

struct Toolbox {
  int64_t max_turns = 8;  // of results, in one answer
  // `function` has the call's name and arguments. Empty if there are no tools.
  std::function<ToolResult(const Problem&, const Json& function)> call;
  // Optional. Called before the first call, but not in a dry run. `cancelled` may be empty.
  std::function<void(const Log&, const std::function<bool()>& cancelled)> start;
};

struct ToolOptions {
  std::vector<std::string> command;
  int64_t max_turns = Toolbox().max_turns;
  double timeout_seconds = 60;
};

void declare_tool_keys(Keys& key, ToolOptions& tools);

// The user's program, if the options name one. It gets a line of JSON for each call, and answers with one.
Toolbox make_toolbox(const ToolOptions& options);

// Throws an InputError if there are tools to call, and no prompt shows any.
void check_tools(const Toolbox& toolbox, std::span<const Problem> problems, const DataSources& sources);

}  // namespace burnish
