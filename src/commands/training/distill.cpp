#include "commands/training/distill.h"

#include "base/strings.h"
#include "commands/training/run_rows.h"
#include "train/held_out.h"
#include "train/supervised.h"

namespace burnish {
namespace {

std::unique_ptr<Objective> objective_without_rows(Device& /*device*/, const Model& /*counted*/) {
  return std::make_unique<SupervisedObjective>();
}

class DistillTask final : public TrainingTask {
 public:
  DistillTask(LoadedModel& model, const DistillJob& job, const RunStart& start, const JobCallbacks& callbacks)
      : model_(model),
        callbacks_(callbacks),
        distillation_(model, job.distill, job.sampling, callbacks.log),
        rows_(model, job.options, start, callbacks, *this),
        order_(job.options.order(rows_.train.size())),
        balanced_rows_(job.options.balanced_rows()),
        samples_(model, rows_.scored, job.options.sample_answers) {
    fixed_settings = Keys().add(declare_distill_keys, job.distill).values(kFixedInRun);
    follow(order_, job.options, rows_.scored.size());
    demand = distillation_.demand({&rows_.train, &rows_.scored}, job.options.rows_per_step,
                                  [this](TrainingDemand& own) {
                                    own.generators = samples_.limits(own.bounds.longest_example);
                                    own.objective = objective_without_rows;
                                  });
    warn_of_rows_past_context(model, demand.bounds.longest_example, callbacks.log);
    const LoadedModel& teacher = *model.teacher();
    callbacks.log.info("Teacher: {}, {} parameters{}{}", teacher.options().source.name,
                       format_count(teacher.spec().parameters()),
                       teacher.has_four_bit_base() ? " in NF4" : "",
                       teacher.adapter_spec() ? ", with an adapter" : "");
  }

  Json digest() const override { return rows_.digest(); }
  PromptWalk training_prompts() const override { return rows_.train.prompts(); }

  std::unique_ptr<Objective> objective(Device& device, const TrainingPlan& plan,
                                       const RunFolder& /*folder*/) override {
    return std::make_unique<SupervisedObjective>([&](int64_t index, int64_t tokens) {
      device.begin_phase("sampling");
      const Dataset own = distillation_.answer(device, plan.generator, rows_.train, order_.examples_of(index),
                                               index + 1, callbacks_.phase("Sampling answers"));
      device.begin_phase("batching");
      return lay_out_step(own, {own.size(), own.size()}, 0, model_.ranks(), balanced_rows_, tokens);
    });
  }

  RunScore score(Device& device, const TrainingPlan& plan) override {
    const Dataset answered = distillation_.answer_all(device, plan.generator, rows_.scored,
                                                      callbacks_.phase("Answering held-out prompts"));
    std::vector<RowScore> scores;
    for (const RowLoss& row :
         score_rows(device, model_.model(), answered, plan.pass, callbacks_.phase("Scoring held-out rows")))
      scores.push_back({row.row, row.sum, static_cast<double>(row.targets)});
    return held_out->sum_up(scores, measure);
  }

  std::vector<SampleAnswer> samples(Device& device, const TrainingPlan& plan) override {
    return samples_.generate(device, plan.generator, callbacks_);
  }

 private:
  LoadedModel& model_;
  const JobCallbacks& callbacks_;
  Distillation distillation_;
  RunRows rows_;
  StepOrder order_;
  int64_t balanced_rows_;
  SampleAnswers samples_;
};

Keys distill_keys() {
  return training_keys()
      .add(declare_distill_keys)
      .add(declare_generation_keys)
      .set_shown(false, {"data.packing"});
}

std::unique_ptr<TrainingJob> read_distill_job(const Settings& settings, const ModelOptions& model,
                                              const Log& log) {
  if (settings.is_null("teacher"))
    settings.refuse("teacher", "the model to learn from, such as teacher=smollm2_360m");
  return std::make_unique<DistillJob>(settings, model, log);
}

}  // namespace

DistillJob::DistillJob(const Settings& settings, const ModelOptions& model, const Log& log)
    : TrainingJob("distill", read_training_options(settings, model, log)),
      distill(read_keys(settings, declare_distill_keys)),
      sampling(read_keys(settings, declare_generation_keys)) {
  for (DataSources* sources : {&options.data, &options.held_out})
    *sources = used_as(distill.row_use(), std::move(*sources));
  keep_teacher(distill, options.config);
  warn_if_set(settings, {{"data.packing", false}}, "rows are never padded", log);
}

std::unique_ptr<TrainingTask> DistillJob::read_data(LoadedModel& model, const RunStart& start,
                                                    const JobCallbacks& callbacks) const {
  return std::make_unique<DistillTask>(model, *this, start, callbacks);
}

// The demand keeps the teacher in the plan for as long as it lasts.
std::pair<int64_t, TrainingDemand> DistillJob::guess(LoadedModel& model,
                                                     const JobCallbacks& callbacks) const {
  const auto distillation = std::make_shared<Distillation>(model, distill, sampling, callbacks.log);
  return {guess_steps(options, callbacks),
          distillation->guess_demand(
              longest_max_length(options.data), options.rows_per_step,
              [distillation](TrainingDemand& own) { own.objective = objective_without_rows; })};
}

constinit const Command kDistillCommand = {
    .name = "distill",
    .summary = "Train a model to give a teacher's probabilities for each token",
    .examples =
        "  burnish distill teacher=smollm2_360m                       the default model, on the built-in "
        "task\n"
        "  burnish distill model=qwen3_0_6b teacher=Qwen/Qwen3-8B distill.teacher_quantization=nf4 "
        "data=prompts.jsonl\n"
        "  burnish distill teacher=RUN/adapter data=chats.jsonl       from a model that you have tuned\n",
    .keys = distill_keys,
    .can_sweep = true,
    .on_ranks = OnRanks::kCooperates,
    .read_job = read_distill_job,
    .judge = [](const Json& /*run_config*/) { return RunJudge{.task = "divergence", .section = "distill"}; }};

}  // namespace burnish
