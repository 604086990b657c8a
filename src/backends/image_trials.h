#pragma once

#include <span>

#include "backends/workbench.h"

namespace burnish {

// Of the kernels that only images use.
std::vector<KernelTrial> image_trials(std::span<const int64_t> head_sizes);

}  // namespace burnish
