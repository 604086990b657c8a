#pragma once

#include <vector>

#include "backends/workbench.h"

namespace burnish {

// cross_check's trials of the convolution and the delta rule.
std::vector<KernelTrial> recurrence_trials();

}  // namespace burnish
