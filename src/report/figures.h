#pragma once

#include <string>
#include <vector>

#include "report/run_record.h"

namespace burnish {

// A headline number: a tile on one run's page, and a column where several are compared.
struct KeyFigure {
  std::string label;
  std::string value;  // empty if the run lacks it
  std::string before;
  std::string remark;
};

// Each gives the same labels, in the same order, for every run.
std::vector<KeyFigure> score_figures(const RunRecord& run, std::span<const Measure> measures);
std::vector<KeyFigure> effort_figures(const RunRecord& run);

}  // namespace burnish
