#pragma once

// What `burnish inspect` prints.

#include <string>

#include "commands/inspect.h"

namespace burnish {

// Trained text is green, or without colour stands between ⟦ and ⟧.
std::string describe(const Example& example, const std::vector<MarkedStretch>& stretches, bool colour);

std::string describe(const DataStatistics& statistics);

}  // namespace burnish
