#pragma once

#include <span>

#include "report/html.h"
#include "report/run_record.h"

namespace burnish {

// The body of a page.
Html one_run_page(const RunRecord& run, const Html& evaluations);
Html comparison_page(std::span<const RunRecord> runs, const Html& evaluations);

}  // namespace burnish
