#include "runs/saved_runs.h"

#include <sys/stat.h>

#include <algorithm>
#include <charconv>

#include "base/error.h"
#include "base/strings.h"
#include "config/compose.h"
#include "runs/run_folder.h"
#include "text/chat.h"
#include "train/checkpoints.h"

namespace burnish {
namespace {

bool is_adapter(const fs::path& folder) { return is_there(folder / "adapter_config.json"); }

bool has_tuned_model(const fs::path& run) {
  return is_there(run / kMetricsFile) && is_there(run / "model/burnish.json") && !is_adapter(run / "adapter");
}

bool is_run(const fs::path& folder) {
  return is_there(folder / kMetricsFile) || is_adapter(folder / "adapter");
}

Json summary_of(const fs::path& run) try {
  return read_json_object(run / kRunSummaryFile);
} catch (const InputError&) {
  return Json::object();
}

// Where the config says that the run was written, if a run is there.
std::optional<fs::path> recorded_folder(const fs::path& record) try {
  const fs::path folder = std::string(text_field(read_saved_config(record / kRunConfigFile), "output_dir"));
  return !folder.empty() && is_run(folder) ? std::optional(folder) : std::nullopt;
} catch (const InputError&) {
  return std::nullopt;
}

bool is_copy(const fs::path& run) {
  const std::optional<fs::path> original = recorded_folder(run);
  return original && !is_same_place(*original, run) &&
         summary_of(*original).value("first_loss", Json()) == summary_of(run).value("first_loss", Json());
}

// A summary of version 1 has no time of its own.
double time_of(const fs::path& run, const fs::path& adapter) {
  if (const double written = number_in(summary_of(run), "written_at"); !std::isnan(written)) return written;
  struct stat status {};
  stat((adapter / "adapter_config.json").c_str(), &status);
  return static_cast<double>(status.st_mtim.tv_sec) + 1e-9 * static_cast<double>(status.st_mtim.tv_nsec);
}

// From a checkpoint's state, or a run's summary.
Json recorded_list(const fs::path& record, const char* key) {
  const fs::path file = record / (fs::exists(record / "state.json") ? "state.json" : kRunSummaryFile);
  return fs::exists(file) ? read_json_object(file).value(key, Json()) : Json();
}

// Those with something to load, newest first.
std::vector<fs::path> runs_with_adapters() {
  std::vector<std::pair<double, fs::path>> found;
  std::error_code error;
  const auto consider = [&](const fs::path& run) {
    if (!is_run(run) || is_copy(run)) return;
    const std::vector<SavedStep> saved = list_checkpoints(checkpoints_of_run(run));
    const fs::path adapter =
        is_adapter(run / "adapter") || saved.empty() ? run / "adapter" : saved.back().folder;
    if (is_adapter(adapter) || has_tuned_model(run)) found.emplace_back(time_of(run, adapter), run);
  };
  consider("outputs");
  for (const auto& entry :
       fs::recursive_directory_iterator("outputs", fs::directory_options::skip_permission_denied, error)) {
    if (entry.is_directory(error)) consider(entry.path());
  }
  std::sort(found.rbegin(), found.rend());
  std::vector<fs::path> runs;
  runs.reserve(found.size());
  for (const auto& [saved, run] : found) runs.push_back(run);
  return runs;
}

std::string list_steps(const std::vector<SavedStep>& saved) {
  constexpr size_t kMostSteps = 12;
  std::vector<std::string> steps;
  if (saved.size() > kMostSteps) steps.emplace_back("...");
  for (const SavedStep& one : std::span(saved).last(std::min(kMostSteps, saved.size())))
    steps.push_back(std::to_string(one.step));
  return (saved.size() == 1 ? "step " : "steps ") + join(steps);
}

SavedStep find_step(const std::string& asked, const fs::path& checkpoints, const std::string& step) {
  const std::vector<SavedStep> saved = list_checkpoints(checkpoints);
  if (saved.empty()) refuse_for_no_checkpoint(asked, checkpoints);
  std::optional<SavedStep> found = step == "best" ? best_checkpoint(saved) : std::nullopt;
  for (const SavedStep& one : saved) {
    if (std::to_string(one.step) == step) found = one;
  }
  if (!found) {
    throw InputError("step={}: {} has {}{}. step=0 is the model before training", excerpt(step),
                     checkpoints.string(), list_steps(saved),
                     step == "best" ? ", and none was scored on held-out rows" : "");
  }
  if (const std::optional<std::string> damage = found->find_damage())
    throw InputError("step={}: {} is damaged: {}. Choose another of {}", step, found->folder.string(),
                     *damage, list_steps(saved));
  return *found;
}

// A run that was killed, has failed or is still going may have checkpoints that are newer than its adapter/.
bool has_final_result(const fs::path& run) {
  const std::string status = run_status(run);
  return (is_adapter(run / "adapter") || has_tuned_model(run)) &&
         (status == "finished" || status == "stopped" || list_checkpoints(checkpoints_of_run(run)).empty());
}

std::optional<fs::path> if_recorded(const fs::path& folder) {
  return fs::exists(folder / kRunConfigFile) ? std::optional(folder) : std::nullopt;
}

}  // namespace

std::optional<fs::path> newest_run() {
  const std::vector<fs::path> runs = runs_with_adapters();
  return runs.empty() ? std::nullopt : std::optional(runs.front());
}

std::string describe_unfinished(const fs::path& run) {
  const std::string status = run_status(run);
  if (status.empty() || status == "finished") return "";
  if (status == "running") return "is still training, or was killed";
  const Json summary = summary_of(run);
  return fmt::format("{} after step {} of {}", status == "failed" ? "failed" : "was stopped",
                     dump_json(summary.value("steps", Json())), dump_json(summary["planned_steps"]));
}

std::optional<fs::path> record_of_adapter(const fs::path& adapter) {
  if (fs::exists(adapter / "state.json") || fs::exists(adapter / kMetricsFile)) return if_recorded(adapter);
  const fs::path above = (fs::absolute(adapter) / "..").lexically_normal();
  return is_same_place(adapter, above / "adapter") && fs::exists(above / kMetricsFile) ? if_recorded(above)
                                                                                       : std::nullopt;
}

std::optional<fs::path> run_of_record(const fs::path& record) {
  if (!fs::exists(record / "state.json")) return record;
  const fs::path above = fs::weakly_canonical(record).parent_path().parent_path();
  return is_run(above) && is_same_place(above / "checkpoints", record / "..") ? above
                                                                              : recorded_folder(record);
}

std::vector<RowKeys> read_held_out_keys(const fs::path& record) {
  constexpr int kDigits = 16;
  std::vector<RowKeys> all;
  for (const Json& entry : recorded_list(record, "held_out_keys")) {
    const std::string text = entry.is_string() ? entry.get<std::string>() : "";
    if (text.size() != 2 * kDigits) continue;
    RowKeys& keys = all.emplace_back();
    std::from_chars(text.data(), text.data() + kDigits, keys.prompt, 16);
    std::from_chars(text.data() + kDigits, text.data() + text.size(), keys.content, 16);
  }
  return all;
}

std::string recorded_command(const fs::path& record) {
  return std::string(text_field(summary_of(run_of_record(record).value_or(record)), "command"));
}

std::string saved_step_of(const fs::path& run) {
  const Json summary = summary_of(run);
  return dump_json(summary.value("saved_step", summary.value("steps", Json())));
}

std::string run_status(const fs::path& run) {
  const Json summary = summary_of(run);
  return summary.contains("planned_steps") ? std::string(text_field(summary, "status")) : "";
}

fs::path checkpoints_of_run(const fs::path& run) try {
  if (is_folder(run / "checkpoints")) return run / "checkpoints";
  const Json elsewhere = read_saved_config(run / kRunConfigFile).value("checkpoint_dir", Json());
  return elsewhere.is_string() ? fs::path(elsewhere.get<std::string>()) : run / "checkpoints";
} catch (const InputError&) {
  return run / "checkpoints";
}

void refuse_for_no_checkpoint(const std::string& asked, const fs::path& checkpoints) {
  std::vector<std::string> others;
  for (const fs::path& run : runs_with_adapters()) {
    const std::vector<SavedStep> saved = list_checkpoints(checkpoints_of_run(run));
    if (others.size() < 5)
      others.push_back(saved.empty() ? run.string()
                                     : fmt::format("{} ({})", run.string(), list_steps(saved)));
  }
  throw InputError(
      "{}: there is no checkpoint in {}. {}", asked, checkpoints.string(),
      others.empty() ? "No run below outputs/ has one either" : "The newest runs are " + join(others, "; "));
}

std::vector<int64_t> SavedModel::held_out_rows() const {
  std::vector<int64_t> rows;
  for (const Json& row : record ? recorded_list(*record, "held_out_rows") : Json()) {
    if (row.is_number_integer()) rows.push_back(row);
  }
  return rows;
}

SavedModel find_saved_model(const std::string& key, const fs::path& folder,
                            const std::optional<std::string>& step, const Log& log) {
  const std::string asked = fmt::format("{}={}", key, folder.string());
  // Python's save_model() puts a copy of the adapter in the run's own folder, which a later step outdates.
  const bool is_whole_run = fs::exists(folder / kMetricsFile) && is_adapter(folder);
  if (!is_whole_run && (key == "adapter" || is_adapter(folder))) {
    if (step)
      throw InputError("step={}: {} is one adapter, and has no steps. Give its run as run=FOLDER",
                       excerpt(*step), asked);
    return {folder, record_of_adapter(folder)};
  }
  if (!step && has_final_result(folder)) {
    if (has_tuned_model(folder)) return {std::nullopt, if_recorded(folder), folder / "model"};
    return {folder / "adapter", if_recorded(folder)};
  }
  if (step == "0" && if_recorded(folder)) return {std::nullopt, folder};

  const bool holds_steps = !list_checkpoints(folder).empty() || (key != "run" && !is_run(folder));
  const fs::path checkpoints = holds_steps ? folder : checkpoints_of_run(folder);
  const std::optional<SavedStep> saved =
      step && step != "0" ? find_step(asked, checkpoints, *step) : newest_whole_checkpoint(checkpoints, log);
  if (!saved) refuse_for_no_checkpoint(asked, checkpoints);
  if (step == "0") return {std::nullopt, saved->folder};
  if (!step || step == "best") log.info("Using the checkpoint of step {}", saved->step);
  return {saved->folder, if_recorded(saved->folder)};
}

}  // namespace burnish
