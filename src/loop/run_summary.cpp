#include "loop/run_summary.h"

#include <chrono>

namespace burnish {

void write_run_summary(const LoadedModel& model, const TrainingOptions& options, const TrainingTask& task,
                       const TrainingPlan& plan, const TrainingResult& result, std::string_view status,
                       std::string_view error) {
  Json summary = {{"command", result.command},
                  {"status", status},
                  {"model", model.options().source.name},
                  {"data", describe_sources(options.data)},
                  {"device", model.backend().description()}};
  if (!error.empty()) summary["error"] = error;
  summary.update(result.to_json());
  summary.update(
      {{"plan", TrainingDryRun(model, task.schedule.steps, plan).to_json()},
       {"held_out_rows", task.held_out->numbers()},
       {"held_out_keys", task.held_out->keys()},
       {"written_at",
        std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count()}});
  write_file(result.output_dir / kRunSummaryFile, dump_json(summary, 2) + "\n");
}

}  // namespace burnish
