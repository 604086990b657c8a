#pragma once

#include "answering/generation_plan.h"
#include "cli/arguments.h"
#include "cli/console.h"
#include "cli/line_reader.h"
#include "commands/command.h"

namespace burnish {

struct Invocation {
  const Command& command;
  const Arguments& arguments;
  const Settings& settings;
  JobCallbacks callbacks;
  Console& console;
  Stream out;
  const Keyboard& keyboard;
  Json* result = nullptr;         // in a sweep: takes the result, which is then printed only as text
  Communicator* world = nullptr;  // under a launcher
};

// With this rank's place among the others.
ModelOptions read_job_model(const Invocation& call);

// Prints `json` or `text`, as the flags ask.
void print_result(const Invocation& call, const Json& json, const std::string& text);

// Once every option has been read.
void warn_of_unread_keys(const Invocation& call);

// Throws a ResourceError afterwards if it does not fit.
void print_plan(const Invocation& call, const GenerationPlan& plan);

void generate_command(const Invocation& call);
void chat_command(const Invocation& call);

// Runs the command, and prints what comes of it.
void run_command(const Invocation& call);

}  // namespace burnish
