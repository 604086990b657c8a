#pragma once

#include <span>
#include <string_view>

#include "cli/arguments.h"
#include "cli/console.h"
#include "cli/line_reader.h"
#include "config/settings.h"
#include "jobs/loaded_model.h"

namespace burnish {

struct Invocation {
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

// What a command does when a launcher starts it several times.
enum class OnRanks { kRefuses, kRepeats, kCooperates };

struct Command {
  std::string_view name;
  std::string_view summary;
  std::string_view examples;
  void (*run)(const Invocation&);
  bool can_sweep = false;
  OnRanks on_ranks = OnRanks::kRefuses;
};

std::span<const Command> commands();

}  // namespace burnish
