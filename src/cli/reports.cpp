#include "cli/reports.h"

#include <cmath>

#include "base/strings.h"

namespace burnish {

std::string describe_memory(const MemoryPlan& plan, const Mesh& mesh) {
  std::string text = mesh.size() == 1
                         ? "\nMemory\n"
                         : fmt::format("\nMemory on each of the {} ranks of {}\n", mesh.size(), mesh.text());
  for (const auto& [name, bytes] : plan.categories()) {
    if (bytes > 0) text += fmt::format("  {:<12}{:>11}\n", name, format_bytes(bytes));
  }
  text +=
      fmt::format("  {:<12}{:>11} of {}\n", "total", format_bytes(plan.total()), format_bytes(plan.budget));
  if (plan.tensors.on_host == 0) return text;
  return text + fmt::format("  {:<12}{:>11} of {}\n", "on the host", format_bytes(plan.tensors.on_host),
                            format_bytes(plan.host_budget));
}

std::string describe(const GenerationPlan& plan) {
  return fmt::format("Parameters      {}\nDevice          {}\nBatch size      {}\nCached tokens   {}\n",
                     format_count(plan.parameters), plan.device, format_count(plan.limits.sequences),
                     format_count(plan.limits.cache_pages() * kPageTokens)) +
         (plan.images ? fmt::format("Images          {}\n", describe_image_cost(plan.images)) : "") +
         describe_memory(plan.memory, plan.mesh);
}

std::string describe(const GenerateRowsResult& result) {
  const AnswersReport& progress = result.progress;
  if (progress.resumed == progress.answers) return "There is nothing left to answer.";
  std::string text =
      fmt::format("Wrote {}{} in {}, at {} tokens/s. Peak memory {}.",
                  counted(progress.written - progress.resumed, "line"),
                  result.output ? " to " + result.output->string() : "", format_duration(progress.seconds),
                  format_count(std::llround(progress.new_tokens / std::max(progress.seconds, 1e-9))),
                  format_bytes(result.peak_memory_bytes));
  if (result.cut > 0) {
    text += fmt::format("\nCut at generation.max_generation_steps or the model's context: {}.",
                        counted(result.cut, "answer"));
  }
  if (result.too_long > 0)
    text += fmt::format("\nWith a prompt too long to answer: {}.", counted(result.too_long, "line"));
  if (result.cancelled && result.output) {
    text += fmt::format("\nThe same command with resume=true writes the other {}.",
                        format_count(progress.answers - progress.written));
  }
  return text;
}

std::string describe(const ExportResult& result) {
  const std::string what =
      fmt::format("{}: {} of {}", result.output.string(), format_bytes(result.bytes),
                  result.format == "nf4" ? "NF4 and " + result.quantization : result.quantization);
  if (result.dry_run)
    return printable(
        fmt::format("Would write {}, using {} of memory.\n", what, format_bytes(result.memory_bytes)));
  std::string text = fmt::format("Wrote {}, in {}. Peak memory {}. Try it:\n", what,
                                 format_duration(result.seconds), format_bytes(result.memory_bytes));
  if (!result.gguf || !result.modelfile) {
    return printable(
        text + fmt::format(
                   "  burnish generate {} prompt=\"...\"\n",
                   shell_word("model=" +
                              (result.output.is_absolute() ? result.output : "." / result.output).string())));
  }
  return printable(text +
                   fmt::format("  llama-cli -m {}{}\n  ollama create tuned -f {} && ollama run tuned\n",
                               shell_word(*result.gguf),
                               result.mmproj ? " --mmproj " + shell_word(*result.mmproj) : "",
                               shell_word(*result.modelfile)));
}

std::string describe(const ReportResult& result) {
  std::string text = fmt::format("{} {}, on {}:\n", result.dry_run ? "Would write" : "Wrote",
                                 result.output.string(), counted(std::ssize(result.runs), "run"));
  for (const fs::path& run : result.runs) text += fmt::format("  {}\n", run.string());
  return printable(text);
}

}  // namespace burnish
