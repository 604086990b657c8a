#pragma once

#include <span>

#include "base/files.h"
#include "base/log.h"

namespace burnish {

// Writes one self-contained page about the runs in these folders, whole or not at all. A missing or damaged
// file in a run costs only its own part of the page, and is named there and in a warning. `evaluations` are
// folders that `evaluate` wrote, and may come without runs.
void write_report(std::span<const fs::path> runs, const fs::path& page, const Log& log,
                  std::span<const fs::path> evaluations = {});

// Whether write_report wrote this file.
bool is_report_page(const fs::path& path);

}  // namespace burnish
