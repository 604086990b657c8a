#include "cli/report_command.h"

#include "base/strings.h"
#include "commands/report.h"

namespace burnish {

void report_command(const Invocation& call) {
  ReportOptions options = read_keys(call.settings, declare_report_keys);
  for (const std::string& folder : call.arguments.folders) options.folders.push_back(expand_home(folder));
  options.dry_run = call.arguments.dry_run;
  warn_of_unread_keys(call);
  const ReportResult result = run_report(options, call.callbacks.log);
  if (call.arguments.json) {
    call.out.text << dump_json(result.to_json()) << '\n';
    return;
  }
  std::string text = fmt::format("{} {}, on {}:\n", result.dry_run ? "Would write" : "Wrote",
                                 result.output.string(), counted(std::ssize(result.runs), "run"));
  for (const fs::path& run : result.runs) text += fmt::format("  {}\n", run.string());
  call.out.text << printable(text);
}

}  // namespace burnish
