#pragma once

#include <vector>

#include "model/parameter_set.h"

namespace burnish {

// A count sketch of a row of parameters: each is added, with a random sign, to one of a few sums. Distances
// between sketches are those between the rows to within about 2%, so no copy of a run's start need be kept.
using Sketch = std::vector<double>;

Sketch sketch_of(const Device& device, const ParameterSet& parameters);

// An empty sketch stands for zeros.
double distance_between(const Sketch& a, const Sketch& b);

}  // namespace burnish
