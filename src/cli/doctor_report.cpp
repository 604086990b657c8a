#include "base/strings.h"
#include "cli/reports.h"

namespace burnish {
namespace {

std::string labelled(std::string_view label, std::string_view text) {
  return fmt::format("{:<10}{}\n", label, text);
}

// A row for each operation, and a column for each precision.
std::string table_of_checks(const std::vector<PrecisionDiagnosis>& precisions) {
  std::vector<std::string> rows = {fmt::format("  {:<36}", "Largest error, against the CPU")};
  std::string faults;
  for (const PrecisionDiagnosis& tested : precisions) {
    if (tested.fault) {
      faults += fmt::format("  {} FAILED: {}\n", tested.precision, *tested.fault);
      continue;
    }
    rows.front() += fmt::format("{:>9}       ", tested.precision);
    for (size_t row = 1; const OperationCheck& check : tested.checks) {
      if (row == rows.size()) rows.push_back(fmt::format("  {:<36}", check.operation));
      rows[row++] += fmt::format("{:>9.1e} {:<6}", check.worst.error, check.passed() ? "ok" : "FAILED");
    }
  }
  if (rows.size() == 1) return faults;
  for (std::string& row : rows) row.erase(row.find_last_not_of(' ') + 1);
  return join(rows, "\n") + "\n" + faults;
}

std::string describe_gpu(const GpuDiagnosis& found) {
  const Gpu& gpu = found.gpu;
  const std::string memory =
      format_bytes(gpu.total_bytes) + (gpu.is_integrated ? " shared with the host" : "");
  const std::string state = found.obstacle ? ". It cannot be used: " + *found.obstacle
                                           : ", " + format_bytes(found.available_bytes) + " available";
  return labelled(fmt::format("cuda:{}", gpu.index),
                  fmt::format("{}, sm_{}, {}{}", gpu.name, gpu.architecture, memory, state)) +
         table_of_checks(found.precisions);
}

}  // namespace

std::string describe(const DoctorResult& result) {
  const Diagnosis& found = result.backends;
  std::vector<std::string> levels;
  levels.reserve(found.levels.size());
  for (const auto& [level, fault] : found.levels)
    levels.push_back(level + (fault ? " FAILED: " + *fault : " ok"));
  std::string text = labelled("Burnish", fmt::format("{}, built by {}", result.version, result.compiler)) +
                     labelled("System", fmt::format("{}, {} available", result.system,
                                                    format_bytes(result.available_bytes)));
  for (const auto& [name, value] : result.surroundings) text += labelled(name, printable(value));
  text += labelled("cpu", fmt::format("{}. Self-test: {}", found.cpu, join(levels)));
  if (!found.cuda.runtime.empty()) {
    text += labelled(
        "CUDA",
        fmt::format("{}, with machine code for {}; {}", found.cuda.runtime, found.cuda.architectures,
                    found.cuda.driver.empty() ? "no driver" : "the driver serves " + found.cuda.driver));
  }
  if (found.why_no_gpu) text += labelled("GPU", "none: " + *found.why_no_gpu);
  for (const GpuDiagnosis& gpu : found.gpus) text += describe_gpu(gpu);
  return text;
}

}  // namespace burnish
