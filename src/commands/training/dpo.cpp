#include "commands/training/dpo.h"

#include "commands/training/preference_task.h"
#include "train/preference.h"

namespace burnish {
namespace {

// `samples` is optional, and must outlive the demand.
TrainingDemand dpo_demand(const BatchBounds& bounds, int64_t longest_row, const SampleAnswers* samples,
                          bool has_reference) {
  const auto nothing = std::make_shared<std::pair<Dataset, ReferenceSums>>();
  return demand_of_preferences(bounds, 2, longest_row, [=](TrainingDemand& demand) {
    if (samples != nullptr) demand.generators = samples->limits(demand.length);
    demand.copies_adapter = has_reference;
    demand.objective = [=](Device& device, const Model& counted) {
      return std::make_unique<PreferenceObjective>(device, counted, nothing->first, PreferenceOptions(),
                                                   nullptr, nothing->second);
    };
  });
}

class DpoTask final : public PreferenceTask {
 public:
  DpoTask(LoadedModel& model, const DpoJob& job, const RunStart& start, const JobCallbacks& callbacks)
      : PreferenceTask(model, job.options, job.loss, start, callbacks),
        options_{job.loss, order_, job.options.micro_batch, job.options.balance_weight > 0} {
    fixed_settings = Keys().add(declare_dpo_keys, job.loss).values(kFixedInRun);
    BatchBounds bounds = PairLayout{model.spec(), rows_.train}.bounds(job.options.rows_per_step);
    bounds.longest_example = std::max(bounds.longest_example, scored_.bounds(1).longest_example);
    demand = dpo_demand(bounds, longest_row_, &samples_, reference_.exists());
  }

  std::unique_ptr<Objective> objective(Device& device, const TrainingPlan& /*plan*/,
                                       const RunFolder& /*folder*/) override {
    reference_.load(device, model_.model());
    return std::make_unique<PreferenceObjective>(device, model_.model(), rows_.train, options_,
                                                 reference_.get(), known_);
  }

 private:
  PreferenceOptions options_;
};

}  // namespace

std::unique_ptr<TrainingTask> DpoJob::read_data(LoadedModel& model, const RunStart& start,
                                                const JobCallbacks& callbacks) const {
  return std::make_unique<DpoTask>(model, *this, start, callbacks);
}

std::pair<int64_t, TrainingDemand> DpoJob::guess(LoadedModel& model, const JobCallbacks& callbacks) const {
  const int64_t length = longest_max_length(options.data);
  return {guess_steps(options, callbacks), dpo_demand({2 * length, 2 * length * options.rows_per_step},
                                                      length, nullptr, !model.has_new_adapter())};
}

}  // namespace burnish
