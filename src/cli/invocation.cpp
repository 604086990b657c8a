#include "cli/invocation.h"

#include <cstdlib>

#include "base/strings.h"
#include "cli/reports.h"
#include "commands/serve.h"
#include "loop/training_run.h"

namespace burnish {
namespace {

template <typename Result>
void print_result(const Invocation& call, const Result& result) {
  print_result(call, result.to_json(), describe(result));
}

void print_dry_run(const Invocation& call, const TrainingDryRun& result) {
  print_result(call, result);
  if (result.plan.shortfall) throw ResourceError("{}", *result.plan.shortfall);
}

template <typename Result>
void print_outcome(const Invocation& call, const Result& result) {
  print_result(call, result);
  if (result.cancelled) throw Cancelled();
}

void training_command(const Invocation& call) {
  const Log& log = call.callbacks.log;
  const ModelOptions model_options = read_job_model(call);
  const std::unique_ptr<TrainingJob> job = call.command.read_job(call.settings, model_options, log);
  warn_of_unread_keys(call);
  LoadedModel model(model_options, call.callbacks);
  defer_to_adapter(call.settings, model, job->options, log);
  if (call.arguments.dry_run) return print_dry_run(call, dry_run_training(model, *job, call.callbacks));
  print_outcome(call, run_training(model, *job, call.callbacks));
}

void evaluate_command(const Invocation& call) {
  const ModelOptions model_options = read_job_model(call);
  const EvaluateOptions options = read_evaluate_options(call.settings, model_options, call.callbacks.log);
  warn_of_unread_keys(call);
  LoadedModel model(model_options, call.callbacks);
  if (!call.arguments.dry_run) return print_outcome(call, run_evaluate(model, options, call.callbacks));
  const EvaluationPlan plan = dry_run_evaluate(model, options, call.callbacks);
  if (const auto* scoring = std::get_if<TrainingDryRun>(&plan)) return print_dry_run(call, *scoring);
  print_plan(call, std::get<GenerationPlan>(plan));
}

void serve_command(const Invocation& call) {
  const ServeOptions options = read_serve_options(call.settings, call.callbacks.log);
  warn_of_unread_keys(call);
  if (call.arguments.dry_run) return print_plan(call, dry_run_serve(options, call.callbacks));
  run_serve(options, call.callbacks, [&](const Json& ready) {
    print_result(
        call, ready,
        printable(fmt::format("Serving {0} at {1}/v1. To chat, open {1}/\n",
                              join(ready["models"].get<std::vector<std::string>>()), as_text(ready["url"]))));
  });
}

void inspect_command(const Invocation& call) {
  constexpr int64_t kRowsShown = 3;
  const ModelOptions model_options = read_model_options(call.settings, call.callbacks.log);
  const TrainingOptions options = read_inspect_options(call.settings, model_options, call.callbacks.log);
  warn_of_unread_keys(call);
  const Inspector inspector(model_options.source, call.callbacks);
  const bool colour = call.out.width > 0 && std::getenv("NO_COLOR") == nullptr;
  int64_t shown = 0;
  int64_t shown_without_targets = 0;
  const DataStatistics statistics = inspector.run(options, [&](const Example& example) {
    call.console.clear_status();
    if (call.arguments.json) {
      Json line = {{"input_ids", example.ids},
                   {"labels", example.labels},
                   {"text", example.text},
                   {"row", example.row}};
      if (example.mark != Mark::kNone)
        line[is_of_pair(example.mark) ? "side" : "mark"] = name_of(example.mark);
      call.out.text << dump_json(line) << '\n';
    } else if (options.data.front().limit || (example.has_targets() ? shown : shown_without_targets)++ <
                                                 kRowsShown * (is_of_pair(example.mark) ? 2 : 1)) {
      call.out.text << describe(example, inspector.mark(example), colour);
    }
  });
  call.console.clear_status();
  if (!call.arguments.json) call.out.text << describe(statistics);
}

void report_command(const Invocation& call) {
  ReportOptions options = read_keys(call.settings, declare_report_keys);
  for (const std::string& folder : call.arguments.folders) options.folders.push_back(expand_home(folder));
  options.dry_run = call.arguments.dry_run;
  warn_of_unread_keys(call);
  print_result(call, run_report(options, call.callbacks.log));
}

void doctor_command(const Invocation& call) {
  const BackendOptions options = read_keys(call.settings, declare_backend_keys);
  warn_of_unread_keys(call);
  const DoctorResult result = run_doctor(options);
  print_result(call, result);
  if (const int64_t failures = result.backends.failures(); failures > 0) {
    throw RunError("{} failed. Please report this, with the output above", counted(failures, "self-test"));
  }
}

void export_command(const Invocation& call) {
  ExportOptions options = read_export_options(call.settings, call.callbacks.log);
  options.dry_run = call.arguments.dry_run;
  const ModelOptions model_options = read_model_options(call.settings, call.callbacks.log);
  warn_of_unread_keys(call);
  print_result(call, run_export(model_options, options, call.callbacks));
}

}  // namespace

void print_result(const Invocation& call, const Json& json, const std::string& text) {
  call.console.clear_status();
  if (call.result != nullptr) *call.result = json;
  call.out.text << (!call.arguments.json     ? text
                    : call.result == nullptr ? dump_json_line(json) + "\n"
                                             : "")
                << std::flush;
}

ModelOptions read_job_model(const Invocation& call) {
  ModelOptions options = read_model_options(call.settings, call.callbacks.log);
  options.cluster.world = call.world;
  options.cluster.only_plans = call.arguments.dry_run;
  if (call.world != nullptr) {
    options.cluster.config = {{"the command", call.arguments.command}, {"--dry-run", call.arguments.dry_run}};
    options.cluster.config.update(call.settings.config().resolved());
    // Only the leader writes, and a destination's name may hold the time.
    for (const std::string& key : call.command.keys().names(kOwnToRank | kDestination))
      options.cluster.config.erase(key);
  }
  return options;
}

void warn_of_unread_keys(const Invocation& call) {
  for (const std::string& warning : call.settings.unread_additions()) call.callbacks.log.warn("{}", warning);
}

void run_command(const Invocation& call) {
  static const std::map<std::string_view, void (*)(const Invocation&)> kOthers = {
      {"evaluate", evaluate_command}, {"generate", generate_command}, {"chat", chat_command},
      {"serve", serve_command},       {"export", export_command},     {"inspect", inspect_command},
      {"report", report_command},     {"doctor", doctor_command},     {"check-gpu", doctor_command}};
  (call.command.read_job != nullptr ? training_command : kOthers.at(call.command.name))(call);
}

}  // namespace burnish
