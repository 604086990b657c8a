#include "commands/training/sft.h"

#include "commands/training/run_rows.h"
#include "train/held_out.h"
#include "train/supervised.h"

namespace burnish {
namespace {

// `samples` is optional, and must outlive the demand.
TrainingDemand sft_demand(const BatchBounds& bounds, const SampleAnswers* samples) {
  return {.bounds = bounds,
          .generators =
              samples != nullptr ? samples->limits(bounds.longest_example) : std::vector<GeneratorLimits>(),
          .objective = [](Device& /*device*/,
                          const Model& /*model*/) { return std::make_unique<SupervisedObjective>(); },
          .length_key = "data.max_length",
          .length = bounds.longest_example,
          .shortened =
              [=](int64_t length) {
                return sft_demand({length, bounds.largest_step}, samples);
              }};
}

class SftTask final : public TrainingTask {
 public:
  SftTask(LoadedModel& model, const TrainingOptions& options, const RunStart& start,
          const JobCallbacks& callbacks)
      : model_(model),
        callbacks_(callbacks),
        rows_(model, options, start, callbacks, *this),
        balanced_rows_(options.balanced_rows()) {
    order_ = options.order(rows_.train.size());
    samples_.emplace(model, rows_.scored, options.sample_answers);
    const int64_t max_length = longest_max_length(options.data);
    if (options.packing) order_.packing = pack(rows_.train, max_length, callbacks.log);
    fixed_settings = {{"data.packing", options.packing ? Json(max_length) : Json(false)}};
    follow(order_, options, rows_.scored.size());

    BatchBounds bounds = batch_bounds(rows_.train, options.rows_per_step, order_.packing.get());
    bounds.longest_example = std::max(bounds.longest_example, batch_bounds(rows_.scored, 1).longest_example);
    demand = sft_demand(bounds, &*samples_);
    warn_of_rows_past_context(model, bounds.longest_example, callbacks.log);
  }

  PromptWalk training_prompts() const override { return rows_.train.prompts(); }

  Json digest() const override { return rows_.digest(); }

  std::unique_ptr<Objective> objective(Device& /*device*/, const TrainingPlan& /*plan*/,
                                       const RunFolder& /*folder*/) override {
    return std::make_unique<SupervisedObjective>(rows_.train, order_, model_.ranks(), balanced_rows_);
  }

  RunScore score(Device& device, const TrainingPlan& plan) override {
    const std::vector<RowLoss> losses = score_rows(device, model_.model(), rows_.scored, plan.pass,
                                                   callbacks_.phase("Scoring held-out rows"));
    std::vector<RowScore> scores;
    int64_t example = 0;
    for (const RowLoss& row : losses) {
      while (rows_.scored.row(example) != row.row) ++example;
      // Without a prompt, an exact match would mean nothing.
      const bool is_asked = rows_.scored.first_target(example) > 1;
      scores.push_back({row.row, row.sum, static_cast<double>(row.targets),
                        is_asked ? std::optional(row.is_exact) : std::nullopt});
    }
    return held_out->sum_up(scores, measure);
  }

  std::vector<SampleAnswer> samples(Device& device, const TrainingPlan& plan) override {
    return samples_->generate(device, plan.generator, callbacks_);
  }

 private:
  LoadedModel& model_;
  const JobCallbacks& callbacks_;
  RunRows rows_;
  int64_t balanced_rows_;
  StepOrder order_;
  std::optional<SampleAnswers> samples_;
};

std::unique_ptr<TrainingJob> read_sft_job(const Settings& settings, const ModelOptions& model,
                                          const Log& log) {
  return std::make_unique<SftJob>(read_training_options(settings, model, log));
}

}  // namespace

std::unique_ptr<TrainingTask> SftJob::read_data(LoadedModel& model, const RunStart& start,
                                                const JobCallbacks& callbacks) const {
  return std::make_unique<SftTask>(model, options, start, callbacks);
}

std::pair<int64_t, TrainingDemand> SftJob::guess(LoadedModel& /*model*/,
                                                 const JobCallbacks& callbacks) const {
  const int64_t length = longest_max_length(options.data);
  return {guess_steps(options, callbacks), sft_demand({length, length * options.rows_per_step}, nullptr)};
}

constinit const Command kSftCommand = {
    .name = "sft",
    .summary = "Fine-tune a model on your data, with LoRA or QLoRA",
    .examples =
        "  burnish sft                                     the default model on the built-in task\n"
        "  burnish sft data=chats.jsonl model=qwen3_0_6b   your data, and a preset\n"
        "  burnish sft data=chats.jsonl model=ORG/NAME model.quantization=nf4 --dry-run\n"
        "  burnish sft resume=FOLDER                       go on from a run's newest checkpoint\n",
    .keys = training_keys,
    .can_sweep = true,
    .on_ranks = OnRanks::kCooperates,
    .read_job = read_sft_job,
    .takes_adapters_data = true};

}  // namespace burnish
