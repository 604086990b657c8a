#pragma once

#include <string>
#include <vector>

#include "backends/factory.h"
#include "backends/workbench.h"

namespace burnish {

struct OperationCheck {
  std::string operation;  // "Attend, heads of 128"
  Discrepancy worst;
  double tolerance = 0;

  bool passed() const { return worst.error <= tolerance; }
};

// Runs operations on both backends, on small problems that reach each kernel that a model with such needs
// would use.
std::vector<OperationCheck> cross_check(Backend& subject, Backend& cpu, const KernelNeeds& needs);

}  // namespace burnish
