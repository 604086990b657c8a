#include "cli/help.h"

#include <sstream>

namespace burnish {
namespace {

constexpr std::string_view kFlagsHelp = R"(Flags
  --dry-run             Check the config and the data, print the memory plan, and stop
  --json                Print the result as JSON; progress and warnings go to stderr
  --multirun, -m        A job for each combination of a=1,2 and a=range(start,stop,step), then a table
  --cfg job             Print the composed config and stop; --resolve fills in each ${...}
  --info WHAT           config-groups lists groups and options; defaults-tree shows how they compose
  --config-dir DIR      Your own YAML (by default conf/ in the working folder)
  --config-name NAME    The file in it that is laid over the defaults (by default config)
  --help, --version
)";

std::string list_keys(const Json& tree, const std::string& prefix, const Keys& keys) {
  std::string plain;
  std::string sections;
  for (const auto& [name, value] : tree.items()) {
    if (value.is_object()) {
      const std::string section = list_keys(value, prefix + name + ".", keys);
      sections += section.empty() ? "" : "\n" + section;
    } else if (const Keys::Key* key = keys.find(prefix + name); key != nullptr && key->is_shown) {
      std::string setting = key->name + "=" + dump_json(value);
      std::erase(setting, '"');
      plain += key->help.empty() ? fmt::format("  {}\n", setting)
                                 : fmt::format("  {:<36}  {}\n", setting, key->help);
    }
  }
  return plain + sections;
}

}  // namespace

std::string general_help() {
  std::string text =
      "Burnish fine-tunes language models on the machine that you have.\n\nUsage: burnish COMMAND [key=value "
      "...] [flags]\n\nCommands\n";
  for (const Command* command : commands())
    text += fmt::format("  {:<11}{}\n", command->name, command->summary);
  return text +
         fmt::format(
             "\nExamples\n{}\n{}\n`burnish COMMAND --help` lists a command's keys and their defaults.\n"
             "Exit status: 0 done, 1 the run failed, 2 bad config or input, 3 it does not fit, 128+N stopped "
             "by signal N.\n",
             commands().front()->examples, kFlagsHelp);
}

std::string command_help(const Command& command) {
  const ConfigRequest request = config_request(command);
  const std::string keys = list_keys(compose(request).tree(), "", command.keys());
  std::string groups;
  std::istringstream lines(list_config_groups(request));
  for (std::string line; std::getline(lines, line);) {
    const std::string group = line.substr(0, line.find(':'));
    const bool has_keys = keys.find("\n  " + group + ".") != std::string::npos;
    if (has_keys || command.read_job != nullptr) groups += line + "\n";
  }
  if (!groups.empty())
    groups = "Groups, chosen as group=option. model= and data= also take a path, or a name on the hub\n" +
             groups + "\n";
  return fmt::format(
      "{}.\n\nUsage: burnish {} [key=value ...] [flags]\n\nExamples\n{}\nKeys, with their defaults\n{}\n{}{}",
      command.summary, command.name, command.examples, keys, groups, kFlagsHelp);
}

}  // namespace burnish
