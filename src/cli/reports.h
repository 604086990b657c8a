#pragma once

// Results, as people read them.

#include "commands/doctor.h"
#include "commands/evaluate.h"
#include "commands/export.h"
#include "commands/generate_rows.h"
#include "commands/inspect.h"
#include "commands/report.h"

namespace burnish {

std::string describe_memory(const MemoryPlan& plan, const Mesh& mesh);
std::string describe(const GenerationPlan& plan);
std::string describe(const GenerateRowsResult& result);
std::string describe(const ExportResult& result);
std::string describe(const ReportResult& result);
std::string describe(const TrainingDryRun& dry_run);
std::string describe(const TrainingResult& result);
std::string describe(const EvaluateResult& result);
std::string describe(const DoctorResult& result);
std::string describe(const DataStatistics& statistics);
// Trained text is green, or without colour stands between ⟦ and ⟧.
std::string describe(const Example& example, const std::vector<MarkedStretch>& stretches, bool colour);

}  // namespace burnish
