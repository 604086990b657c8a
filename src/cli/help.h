#pragma once

#include <string>

#include "cli/invocation.h"

namespace burnish {

std::string general_help();

// Lists the command's keys with their defaults, and with the comments that they have in conf/.
std::string command_help(const Command& command);

}  // namespace burnish
