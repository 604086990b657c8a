#include "commands/command.h"

#include "base/strings.h"
#include "commands/chat.h"
#include "commands/doctor.h"
#include "commands/evaluate.h"
#include "commands/export.h"
#include "commands/generate_rows.h"
#include "commands/inspect.h"
#include "commands/report.h"
#include "commands/serve.h"
#include "commands/training/distill.h"
#include "commands/training/dpo.h"
#include "commands/training/grpo.h"
#include "commands/training/kto.h"
#include "commands/training/sft.h"
#include "runs/saved_runs.h"

namespace burnish {

std::span<const Command* const> commands() {
  static constexpr std::array kAll = {&kSftCommand,    &kDpoCommand,      &kKtoCommand,      &kDistillCommand,
                                      &kGrpoCommand,   &kEvaluateCommand, &kGenerateCommand, &kChatCommand,
                                      &kServeCommand,  &kExportCommand,   &kInspectCommand,  &kReportCommand,
                                      &kDoctorCommand, &kCheckGpuCommand};
  return kAll;
}

const Command& find_command(std::string_view name) {
  std::vector<std::string> names;
  for (const Command* command : commands()) {
    if (command->name == name) return *command;
    names.emplace_back(command->name);
  }
  const std::vector<std::string> nearest = nearest_names(name, names);
  throw InputError("{}. {}",
                   name.empty() ? "no command was given" : "there is no command '" + excerpt(name) + "'",
                   nearest.empty() || name.empty() ? "Choose from " + join(names) + "; --help says more"
                                                   : "Did you mean " + nearest.front() + "?");
}

const Command& command_of_run(const RunConfig& run) {
  const std::string name = recorded_command(run.file().parent_path());
  for (const Command* command : commands()) {
    const bool is_it = name.empty() ? run.value().contains(command->name) : name == command->name;
    if (command->read_job != nullptr && is_it) return *command;
  }
  return kSftCommand;  // the only one without a section of its own
}

ConfigRequest config_request(const Command& command) {
  const Keys keys = command.keys();
  ConfigRequest request{.builtin =
                            {
#include "builtin_config.inc"
                            },
                        .primary = std::string(command.name),
                        .shorthands = {{"model", "model.name"}, {"data", "data.dataset"}},
                        .text_keys = keys.names(kWholeText),
                        .open_keys = keys.names(kOpenMap),
                        .private_keys = keys.names(kMayHoldSecrets),
                        .foreign_keys = foreign_keys()};
  // The other commands' too, since one file of the user's serves them all.
  for (const Command* each : commands())
    request.builtin[fmt::format("{}_keys.yaml", each->name)] = each->keys().yaml();
  return request;
}

void warn_if_set(const Settings& settings, const Json& usual, std::string_view reason, const Log& log) {
  for (const auto& [key, value] : usual.items()) {
    if (settings.json(key) != value) log.warn("{} changes nothing here: {}", key, reason);
  }
}

}  // namespace burnish
