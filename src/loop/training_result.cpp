#include "loop/training_result.h"

#include "base/strings.h"

namespace burnish {
namespace {

Json profile_to_json(const Profile& profile) {
  const auto lines = [](const std::vector<ProfileLine>& all) {
    Json list = Json::array();
    for (const ProfileLine& line : all)
      list.push_back(
          {{"name", line.name}, {"seconds", line.seconds}, {"calls", line.calls}, {"flops", line.flops}});
    return list;
  };
  Json json = {{"peak_flops_per_second", profile.peak_flops_per_second},
               {"phases", lines(profile.phases)},
               {"kernels", lines(profile.kernels)}};
  for (const auto& [computing, waiting, bytes] : profile.ranks)
    json["ranks"].push_back(
        {{"computing_seconds", computing}, {"waiting_seconds", waiting}, {"bytes", bytes}});
  return json;
}

}  // namespace

TrainingDryRun::TrainingDryRun(const LoadedModel& model, int64_t step_count, TrainingPlan chosen)
    : parameters(model.spec().parameters()),
      trainable_parameters(step_count > 0 ? adapter_parameters(model.spec(), *model.adapter_spec()) : 0),
      device(model.backend().name()),
      mesh(model.ranks().mesh()),
      steps(step_count),
      plan(std::move(chosen)),
      images(model.image_demand()) {}

Json TrainingDryRun::to_json() const {
  Json json = {{"parameters", parameters},
               {"trainable_parameters", trainable_parameters},
               {"device", device},
               {"mesh", mesh_to_json(mesh)},
               {"steps", steps}};
  json.update(plan.choices_to_json());
  add_image_cost(images, json);
  json.update({{"memory", plan.memory.to_json()},
               {"budget_bytes", plan.memory.budget},
               {"fits", plan.memory.fits()}});
  return json;
}

Json metrics_line(const StepReport& report) {
  const StepMetrics& metrics = report.metrics;
  Json line = {{"step", metrics.step},
               {"loss", metrics.loss},
               {"grad_norm", metrics.gradient_norm},
               {"learning_rate", metrics.learning_rate},
               {"tokens", metrics.tokens},
               {"trained_tokens", metrics.trained_tokens},
               {"seconds", metrics.seconds},
               {"memory_bytes", report.memory_bytes}};
  line.update(metrics.others);
  add_score(line, report.held_out);
  return line;
}

Json RowCounts::to_json() const {
  return {{"read", read}, {"trained", trained},   {"held_out", held_out},
          {"cut", cut},   {"left_out", left_out}, {"overlapping", overlapping}};
}

Finding TrainingResult::finding() const {
  Finding found = compare_scores(before, after);
  if (earlier_rows_unknown && found.gain)
    found.reason +=
        " The model that the run began with was trained elsewhere, perhaps on some of these rows.";
  return found;
}

std::string TrainingResult::resume_command() const {
  return fmt::format("{}burnish {} {}", ranks > 1 ? fmt::format("mpirun -n {} ", ranks) : "", command,
                     shell_word("resume=" + output_dir.string()));
}

void TrainingResult::add_step(const Json& line) {
  last_loss = number_in(line, "loss");
  last_value = number_in(line, measure.name);
  if (tokens == 0) {
    first_loss = last_loss;
    first_value = last_value;
  }
  tokens += line.value("tokens", int64_t{0});
  training_seconds += line.value("seconds", 0.0);
}

Json TrainingResult::to_json() const {
  Json json = {{"output_dir", output_dir.string()},
               {is_whole_model() ? "tuned_model" : "adapter", adapter.string()},
               {"steps", steps},
               {"planned_steps", planned_steps},
               {"cancelled", cancelled},
               {"first_loss", first_loss},
               {"last_loss", last_loss}};
  json.update({{"first_" + measure.name, first_value},
               {"last_" + measure.name, last_value},
               {"measure",
                {{"name", measure.name}, {"share", measure.share}, {"higher_is_better", measure.sign > 0}}}});
  json.update(finding().to_json());
  json.update({{"row_counts", row_counts.to_json()},
               {"stopped_early", stopped_early},
               {"saved_step", saved_step.value_or(steps)},
               {"before", score_to_json(before)},
               {"after", score_to_json(after)},
               {"best_step", value_or_null(best_step)},
               {"adapter_distance", adapter_distance},
               {"adapter_relative_distance", adapter_distance / starting_norm},
               {"samples", samples_to_json(samples)},
               {"seconds", training_seconds},
               {"tokens_per_second", tokens / training_seconds},
               {"peak_memory_bytes", peak_memory_bytes},
               {"warnings", warnings}});
  if (profile) json["profile"] = profile_to_json(*profile);
  return json;
}

}  // namespace burnish
