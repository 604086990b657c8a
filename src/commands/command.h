#pragma once

#include <span>

#include "loop/training_task.h"
#include "runs/run_config.h"

namespace burnish {

// What a command does when a launcher starts it several times.
enum class OnRanks { kRefuses, kRepeats, kCooperates };

// How `evaluate` scores a run unless it is told otherwise.
struct RunJudge {
  std::string task = "loss";      // empty if the run does not say
  Json options = Json::object();  // of the reward that tells right from wrong
  std::string section;            // of the keys that define its loss, if it has any
};

struct Command {
  std::string_view name;
  std::string_view summary;
  std::string_view examples;
  Keys (*keys)();
  bool can_sweep = false;
  OnRanks on_ranks = OnRanks::kRefuses;
  // Of a command that uses a trained model: fills in the keys that the model's run settles.
  void (*take_from_run)(Settings&, const Log&) = nullptr;

  // Of a command that trains.
  std::unique_ptr<TrainingJob> (*read_job)(const Settings&, const ModelOptions&, const Log&) = nullptr;
  RunJudge (*judge)(const Json& run_config) = nullptr;  // null: by the loss
  bool takes_adapters_data = false;                     // to train it further, if the user names none
};

// In the order of --help.
std::span<const Command* const> commands();
// Throws an InputError that suggests the nearest.
const Command& find_command(std::string_view name);
// By its summary, or without one by the sections of its config.
const Command& command_of_run(const RunConfig& run);

// A request for the command's built-in config, to which the caller adds the user's overrides.
ConfigRequest config_request(const Command& command);

// From a key of TRL, Unsloth, Axolotl, LLaMA-Factory, ms-swift or MLX to what does its job here: a key, or a
// whole override.
std::map<std::string, std::string> foreign_keys();

// For keys that these settings make idle. Each comes with the value that needs no warning.
void warn_if_set(const Settings& settings, const Json& usual, std::string_view reason, const Log& log);

}  // namespace burnish
