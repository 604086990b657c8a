#pragma once

// Rows of a table that is trained whole, and that fsdp may hold in slices.

#include "model/adapter/parameter_set.h"

namespace burnish {

// y[i] = table[tokens[i]]
void gather_table_rows(Device& device, const ParameterSet& set, const Tensor& table, Walk walk,
                       const Tensor& tokens, const Tensor& y);

// Adds dy[i] to the gradient of table[tokens[i]].
void scatter_table_rows(Device& device, const Gradient& gradient, const Tensor& table, Walk walk,
                        const Tensor& tokens, const Tensor& dy);

}  // namespace burnish
