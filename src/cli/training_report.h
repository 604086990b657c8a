#pragma once

// What training and `evaluate` print.

#include <string>

#include "commands/evaluate.h"

namespace burnish {

std::string describe(const TrainingDryRun& dry_run);
std::string describe(const TrainingResult& result);
std::string describe(const EvaluateResult& result);

}  // namespace burnish
