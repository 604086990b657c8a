#pragma once

#include <string>

#include "train/objective.h"

namespace burnish {

// Where a step stopped being finite: "on rows 3, 17; the first bad values are in the output of layer 5". It
// runs the step's batches forward again, and needs no more memory than they did.
std::string find_fault(Device& device, const Model& model, const Objective& objective, const Step& step,
                       const PassPlan& plan, const Gradient& gradient);

}  // namespace burnish
