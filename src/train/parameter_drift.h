#pragma once

// Measures how far training has moved the parameters, without keeping a copy of where they started.

#include <vector>

#include "model/adapter/parameter_set.h"

namespace burnish {

// Each parameter is added, with a pseudo-random sign, to one of 1,024 sums. The Euclidean distance between
// two such sketches is that between their parameters, to within about 2%.
using CountSketch = std::vector<double>;

CountSketch count_sketch_of(const Device& device, const ParameterSet& parameters);

// An empty sketch stands for zeros.
double estimate_distance(const CountSketch& a, const CountSketch& b);

}  // namespace burnish
