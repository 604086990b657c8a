#pragma once

#include <span>

#include "report/evaluation_record.h"
#include "report/html.h"

namespace burnish {

// Each evaluation's figures and worst rows, and its paired test against the first with which it can be
// paired.
Html evaluation_sections(std::span<const EvaluationRecord> evaluations);

}  // namespace burnish
