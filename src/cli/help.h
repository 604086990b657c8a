#pragma once

#include "cli/invocation.h"

namespace burnish {

std::string general_help();

// Lists the keys that it reads, with their defaults.
std::string command_help(const Command& command);

}  // namespace burnish
