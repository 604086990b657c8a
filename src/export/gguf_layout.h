#pragma once

// What llama.cpp calls a weight's parts, and how it wants their values.

#include "export/encoder.h"

namespace burnish {

// The rows of a weight that go under each name. A fused projection is taken apart, unless llama.cpp fuses it
// too.
std::vector<std::pair<std::string_view, Extent>> gguf_parts(const Parameter& weight,
                                                            const GgufArchitecture& architecture);

std::string gguf_name(const Parameter& weight, std::string_view part);

Adjustment adjustment_of(const Parameter& weight, std::string_view part, Extent rows, const ModelSpec& spec);

}  // namespace burnish
