#pragma once

#include "commands/command.h"

namespace burnish {

struct ReportOptions {
  // Each is a run, or has runs below it. With none, the run below outputs/ that trained last.
  std::vector<fs::path> folders;
  std::optional<fs::path> output;
  bool dry_run = false;
};

struct ReportResult {
  std::vector<fs::path> runs;
  fs::path output;
  bool dry_run = false;

  Json to_json() const;
};

void declare_report_keys(Keys& key, ReportOptions& report);

// It may replace an earlier report, and no other file.
ReportResult run_report(const ReportOptions& options, const Log& log);

extern const Command kReportCommand;

}  // namespace burnish
