#pragma once

// Results, as people read them.

#include <string>

#include "commands/export.h"
#include "commands/generate_rows.h"

namespace burnish {

std::string describe_memory(const MemoryPlan& plan, const Mesh& mesh);
std::string describe(const GenerationPlan& plan);
std::string describe(const GenerateRowsResult& result);
std::string describe(const ExportResult& result);

}  // namespace burnish
