#pragma once

#include <vector>

#include "base/files.h"

namespace burnish {

// The folders that `evaluate` has written, in this one or below it, oldest first.
std::vector<fs::path> evaluations_below(const fs::path& folder);

// Those of a run that are in its folder or below outputs/.
std::vector<fs::path> evaluations_of_run(const fs::path& run);

}  // namespace burnish
