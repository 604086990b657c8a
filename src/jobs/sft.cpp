#include "jobs/sft.h"

#include "data/loading.h"
#include "jobs/resumption.h"
#include "jobs/training_run.h"
#include "train/held_out.h"
#include "train/supervised.h"

namespace burnish {
namespace {

Split load_split(const LoadedModel& model, const TrainingOptions& options, const JobCallbacks& callbacks) {
  const auto load = [&](const DataOptions& data) {
    return load_dataset(row_encoder(model.text(), model.spec().vocabulary, data), callbacks.for_data());
  };
  if (const auto held_out = options.held_out_data()) return {load(options.data), load(*held_out)};
  return hold_out(load(options.data), options.eval_fraction, options.data_seed);
}

// `samples` is optional, and must outlive the demand.
TrainingDemand sft_demand(const BatchBounds& bounds, const SampleAnswers* samples) {
  return {.bounds = bounds,
          .generators =
              samples != nullptr ? samples->limits(bounds.longest_example) : std::vector<GeneratorLimits>(),
          .objective =
              [no_rows = std::make_shared<Dataset>()](Device& /*device*/, const Model& /*model*/) {
                return std::make_unique<SupervisedObjective>(*no_rows, StepOrder());
              },
          .length_key = "data.max_length",
          .length = bounds.longest_example,
          .shortened =
              [=](int64_t length) {
                return sft_demand({length, bounds.largest_step}, samples);
              }};
}

class SftTask final : public TrainingTask {
 public:
  SftTask(LoadedModel& model, const TrainingOptions& options, const JobCallbacks& callbacks)
      : model_(model),
        callbacks_(callbacks),
        split_(load_split(model, options, callbacks)),
        order_(options.order(split_.train.size())),
        samples_(model, split_.held_out, options.sample_answers) {
    if (options.packing) order_.packing = pack(split_.train, options.data.max_length, callbacks.log);
    command = "sft";
    fixed_settings = {{"data.packing", options.packing ? Json(options.data.max_length) : Json(false)}};
    steps_per_epoch = order_.steps_per_epoch();
    schedule = options.schedule_for(steps_per_epoch);
    rows = split_.train.size();
    scored_rows = split_.held_out.size();
    for (int64_t i = 0; i < scored_rows && !options.held_out_data(); ++i)
      held_out_rows.push_back(split_.held_out.row(i));
    if (4 * scored_rows <= rows) eval_interval = steps_per_epoch;
    note_tokens();

    BatchBounds bounds = batch_bounds(split_.train, options.rows_per_step, order_.packing.get());
    bounds.longest_example =
        std::max(bounds.longest_example, batch_bounds(split_.held_out, 1).longest_example);
    demand = sft_demand(bounds, &samples_);
    if (const int64_t context = model.spec().context_length; bounds.longest_example > context) {
      callbacks.log.warn(
          "the longest row has {0} tokens, and the model was made for {1}. data.max_length={1} would cut "
          "rows to that",
          bounds.longest_example, context);
    }
  }

  Json digest() const override {
    DataDigest all;
    all.add_rows(split_.train);
    all.add_rows(split_.held_out);
    return all.to_json();
  }

  std::unique_ptr<Objective> objective(Device& /*device*/, const TrainingPlan& /*plan*/,
                                       const RunFolder& /*folder*/) override {
    return std::make_unique<SupervisedObjective>(split_.train, order_, model_.ranks());
  }

  // Without prompts, an exact match would mean nothing.
  RunScore score(Device& device, const TrainingPlan& plan) override {
    const HeldOutScore found = sum_up(score_rows(device, model_.model(), split_.held_out, plan.pass,
                                                 callbacks_.phase("Scoring held-out rows")));
    return {
        .rows = found.rows,
        .loss = found.loss,
        .right_rows = has_prompt(split_.held_out.labels(0)) ? std::optional(found.exact_rows) : std::nullopt};
  }

  std::vector<SampleAnswer> samples(Device& device, const TrainingPlan& plan) override {
    return samples_.generate(device, plan.generator, callbacks_);
  }

 private:
  void note_tokens() {
    constexpr int64_t kEnoughRows = 16;  // to meet all of a template's tokens
    for (int64_t i = 0; i < std::min(kEnoughRows, rows); ++i) {
      const Tokens row = split_.train.read(i);
      read_tokens.insert(row.ids.begin(), row.ids.end());
      written_tokens.insert(row.labels.begin() + 1, row.labels.end());
    }
    written_tokens.erase(kIgnoredLabel);
  }

  LoadedModel& model_;
  const JobCallbacks& callbacks_;
  Split split_;
  StepOrder order_;
  SampleAnswers samples_;
};

}  // namespace

TrainingDryRun dry_run_sft(LoadedModel& model, const TrainingOptions& asked, const JobCallbacks& callbacks) {
  RunFolder::check(asked.place, model.ranks());
  const TrainingOptions options = for_all_ranks(asked, model.ranks().mesh(), callbacks.log);
  model.prepare_adapter(options.lora, options.seed);
  if (model.text() || model.has_local_weights()) {
    TrainingOptions unwritten = options;
    unwritten.data.may_write_cache = false;
    return dry_run_training(model, options, SftTask(model, unwritten, callbacks), callbacks.log);
  }

  const int64_t length = options.data.max_length;
  callbacks.log.info("The model has no tokenizer, so every row counts as data.max_length = {} tokens",
                     length);
  int64_t rows = count_rows(options.data, callbacks.for_data());
  if (const auto held_out = options.held_out_data()) {
    count_rows(*held_out, callbacks.for_data());
  } else {
    rows -= held_out_rows(rows, options.eval_fraction);
  }
  return {model, options.schedule_for(options.order(rows).steps_per_epoch()).steps,
          fit_training(model, sft_demand({length, length * options.rows_per_step}, nullptr),
                       options.plan_choices(), true)};
}

TrainingResult run_sft(LoadedModel& model, const TrainingOptions& asked, const JobCallbacks& callbacks) {
  RunFolder::check(asked.place, model.ranks());
  const TrainingOptions options = for_all_ranks(asked, model.ranks().mesh(), callbacks.log);
  model.prepare_adapter(options.lora, options.seed);
  SftTask task(model, options, callbacks);
  return run_training(model, options, task, callbacks);
}

}  // namespace burnish
