#pragma once

#include "export/transformers_files.h"
#include "loading/export_source.h"

namespace burnish {

// An export with every decision made, and every refusal past.
struct ExportPlan {
  uint64_t bytes = 0;         // of the weights' files
  uint64_t memory_bytes = 0;  // that the format holds beside the Encoder
  std::function<void(const fs::path& folder)> write;
};

// Its arguments must outlive the plan.
ExportPlan plan_transformers_folder(ExportSource& source, const Encoder& encoder,
                                    const TransformersFormat& format, const Log& log);

// Fills a folder with the model of a checkpoint of full tuning, in the type that its products had.
void write_tuned_model(const LoadedModel& model, const fs::path& checkpoint, const fs::path& folder);

}  // namespace burnish
