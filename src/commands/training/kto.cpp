#include "commands/training/kto.h"

#include "base/strings.h"
#include "commands/training/preference_task.h"
#include "train/marked.h"

namespace burnish {
namespace {

// `samples` is optional, and must outlive the demand.
TrainingDemand kto_demand(const BatchBounds& bounds, const SampleAnswers* samples, bool has_reference) {
  const auto nothing = std::make_shared<std::pair<Dataset, ReferenceSums>>();
  return demand_of_preferences(bounds, 1, bounds.longest_example, [=](TrainingDemand& demand) {
    if (samples != nullptr) demand.generators = samples->limits(demand.length);
    demand.copies_adapter = has_reference;
    demand.objective = [=](Device& device, const Model& counted) {
      return std::make_unique<MarkedObjective>(device, counted, nothing->first, MarkedOptions(), nullptr,
                                               nothing->second);
    };
  });
}

// KTO's paper has the good answers weigh from 1 to 4/3 of what the bad ones do, all together.
void check_balance(const Dataset& examples, const KtoJob& job, const Log& log) {
  const int64_t bad = examples.select_marks(is_bad).size();
  const int64_t good = examples.size() - bad;
  const std::string data = describe_sources(job.options.data);
  if (good == 0 || bad == 0) {
    throw InputError("{}: all {} to train on are marked as {}, and KTO needs both kinds. Check the labels{}",
                     data, counted(examples.size(), "answer"), bad == 0 ? "good" : "bad",
                     bad == 0 ? "; `burnish sft` learns from good answers alone" : "");
  }
  const double ratio = good * job.loss.desirable_weight / (bad * job.loss.undesirable_weight);
  if (ratio >= 0.5 && ratio <= 2) return;
  log.warn("{} has {} good and {} bad answers, so one kind will outweigh the other. {} evens them", data,
           format_count(good), format_count(bad),
           ratio < 1 ? phrase("@kto.desirable_weight={:.3g}", job.loss.undesirable_weight * bad / good)
                     : phrase("@kto.undesirable_weight={:.3g}", job.loss.desirable_weight * good / bad));
}

class KtoTask final : public PreferenceTask {
 public:
  KtoTask(LoadedModel& model, const KtoJob& job, const RunStart& start, const JobCallbacks& callbacks)
      : PreferenceTask(model, job.options, job.loss, start, callbacks),
        options_{job.loss, order_, job.options.micro_batch, job.options.balance_weight > 0,
                 longest_max_length(job.options.data)} {
    check_balance(rows_.train, job, callbacks.log);
    fixed_settings = Keys().add(declare_kto_keys, job.loss).values(kFixedInRun);
    BatchBounds bounds = batch_bounds(rows_.train, job.options.rows_per_step);
    bounds.longest_example = std::max(
        longest_row_, job.loss.subtracts_kl ? longest_mismatch(rows_.train, options_.max_length) : 0);
    demand = kto_demand(bounds, &samples_, reference_.exists());
  }

  std::unique_ptr<Objective> objective(Device& device, const TrainingPlan& /*plan*/,
                                       const RunFolder& /*folder*/) override {
    reference_.load(device, model_.model());
    return std::make_unique<MarkedObjective>(device, model_.model(), rows_.train, options_, reference_.get(),
                                             known_);
  }

 private:
  MarkedOptions options_;
};

Keys kto_keys() {
  return training_keys()
      .add(declare_kto_keys)
      .set_shown(false, {"data.train_on", "data.undesirable", "data.packing"});
}

std::unique_ptr<TrainingJob> read_kto_job(const Settings& settings, const ModelOptions& model,
                                          const Log& log) {
  return std::make_unique<KtoJob>(settings, model, log);
}

}  // namespace

void declare_kto_keys(Keys& key, MarkLossOptions& loss) {
  key("kto.loss_type", one_of(loss.subtracts_kl, {{"kto", true}, {"apo_zero_unpaired", false}}),
      "`kto`, or `apo_zero_unpaired`, which has no KL term", kFixedInRun);
  key("kto.beta", above_zero(loss.beta, 1e6),
      "scale of the gain; a higher value keeps the model nearer its reference", kFixedInRun);
  key("kto.desirable_weight", above_zero(loss.desirable_weight, 1e6), "weight of a good answer's loss",
      kFixedInRun);
  key("kto.undesirable_weight", above_zero(loss.undesirable_weight, 1e6), "weight of a bad answer's loss",
      kFixedInRun);
}

KtoJob::KtoJob(const Settings& settings, const ModelOptions& model, const Log& log)
    : TrainingJob("kto", read_training_options(settings, model, log)),
      loss(read_keys(settings, declare_kto_keys)) {
  if (options.micro_batch < 2 && loss.subtracts_kl) {
    settings.refuse("training.micro_batch_size",
                    "2 or more, because the KL term gives each prompt the answer of another row. It does not "
                    "decide how much memory a step takes");
  }
  for (DataSources* sources : {&options.data, &options.held_out}) {
    *sources = used_as(RowUse::kMarked, std::move(*sources));
    if (std::ranges::count(*sources, TrainOn::kAll, &DataOptions::train_on) > 0)
      settings.refuse("data.train_on", "auto or responses, since the loss is on the answers");
  }
  warn_if_set(settings, {{"data.packing", false}}, "rows are never padded", log);
  warn_if_set(settings, {{"data.undesirable", "stop"}}, "KTO learns from the bad answers too", log);
}

std::unique_ptr<TrainingTask> KtoJob::read_data(LoadedModel& model, const RunStart& start,
                                                const JobCallbacks& callbacks) const {
  return std::make_unique<KtoTask>(model, *this, start, callbacks);
}

std::pair<int64_t, TrainingDemand> KtoJob::guess(LoadedModel& model, const JobCallbacks& callbacks) const {
  const int64_t length = longest_max_length(options.data);
  return {guess_steps(options, callbacks),
          kto_demand({length, length * options.rows_per_step}, nullptr, !model.has_new_adapter())};
}

constinit const Command kKtoCommand = {
    .name = "kto",
    .summary = "Train a model on single answers that are marked as good or bad",
    .examples =
        "  burnish kto                                         the default model on the built-in task\n"
        "  burnish kto data=marked.jsonl adapter=RUN/adapter   your rows, after sft\n",
    .keys = kto_keys,
    .can_sweep = true,
    .on_ranks = OnRanks::kCooperates,
    .read_job = read_kto_job,
    .judge = [](const Json& /*run_config*/) { return RunJudge{.task = "preference", .section = "kto"}; }};

}  // namespace burnish
