#include "loop/training_run.h"

#include "base/strings.h"
#include "config/compose.h"
#include "loading/transformers_export.h"
#include "loop/patience.h"
#include "loop/run_checkpoints.h"
#include "loop/run_log.h"
#include "loop/run_preparation.h"
#include "loop/run_start.h"
#include "loop/run_summary.h"
#include "loop/trained_rows.h"
#include "loop/training_record.h"
#include "report/report.h"
#include "train/parameter_drift.h"

namespace burnish {
namespace {

// Thrown through the trainer's loop.
struct OutOfPatience : std::exception {};

// While it lives, a signal does not stop this rank by itself.
class DeferredSignals {
 public:
  explicit DeferredSignals(Ranks ranks) : ranks_(std::move(ranks)) { ranks_.defer_signals(true); }
  ~DeferredSignals() { ranks_.defer_signals(false); }
  DeferredSignals(const DeferredSignals&) = delete;
  DeferredSignals& operator=(const DeferredSignals&) = delete;

 private:
  Ranks ranks_;
};

class TrainingRun {
 public:
  TrainingRun(LoadedModel& model, const TrainingJob& job, const RunStart& start, TrainingTask& task,
              RunFolder& folder, const JobCallbacks& callbacks)
      : model_(model),
        options_(job.options),
        start_(start),
        resumption_(start.resumption),
        task_(task),
        callbacks_(callbacks),
        log_(callbacks.log),
        ranks_(model.ranks()),
        folder_(folder),
        checkpoints_(folder, options_.saving),
        config_(options_.config),
        patience_(options_.patience, resumption_ ? resumption_->state : Json::object()),
        result_{.output_dir = folder.path(),
                .adapter = folder.result(),
                .command = job.command,
                .measure = task.measure,
                .steps = resumption_ ? resumption_->checkpoint.step : 0,
                .planned_steps = task.schedule.steps,
                .holds_out = task.scored_rows > 0,
                .ranks = model.ranks().mesh().size()} {
    result_.resumed_steps = result_.steps;
    result_.earlier_rows_unknown = start.history.is_unknown;
    result_.row_counts = task.row_counts;
    result_.row_counts.cut += options_.rows_cut_before;
    config_["output_dir"] = fs::absolute(folder_.path()).lexically_normal();
    // The starting adapter may be gone by now, and step 0 is still not the base model.
    if (resumption_ && config_["adapter"].is_null())
      config_["adapter"] = resumption_->config.value("adapter", Json());
  }

  TrainingResult run() {
    prepared_ = prepare_run({model_, options_, start_, task_, folder_, config_, result_.command, log_},
                            checkpoints_, patience_);
    try {
      train();
    } catch (const std::exception& error) {
      const auto* with_secrets = dynamic_cast<const PrivateError*>(&error);
      if (is_under_way_ && result_.steps > 0)
        close("failed", with_secrets != nullptr ? with_secrets->summary : error.what());
      throw;
    }
    if (is_under_way_) close(result_.cancelled ? "stopped" : "finished");
    return result_;
  }

 private:
  void train() {
    if (options_.profile) profiler_.emplace(model_.backend());
    Device device(profiler_ ? *profiler_ : model_.backend(), prepared_.plan.memory.job_bytes());
    const std::unique_ptr<Objective> objective = task_.objective(device, prepared_.plan, folder_);
    Trainer trainer(device, model_.model(), *objective,
                    {prepared_.plan.pass, options_.optimizer, task_.schedule, options_.seed,
                     options_.balance_weight, options_.noise_alpha});
    resumption_ ? restore(device, trainer) : measure_start(device);
    // No rank can save sharded parameters alone, so all must come to the end of a step before any stops.
    std::optional<DeferredSignals> deferred;
    if (is_sharded()) deferred.emplace(ranks_);
    write_as_leader([&] {
      open();
      if (score_) save_checkpoint_now(trainer, false);
    });
    const Json trained_rows = ranks_.from_leader(model_.trained_rows());
    if (!ranks_.leads()) model_.record_trained_rows(trained_rows, fs::absolute(folder_.path()));
    if (callbacks_.on_start)
      callbacks_.on_start({task_.schedule.steps, task_.steps_per_epoch, result_.steps});
    try {
      take_steps(device, trainer);
    } catch (const Cancelled&) {
      if (result_.steps == 0) throw;
      result_.cancelled = true;
    } catch (const Diverged& error) {
      give_up(error.what());
    } catch (const NonFiniteLogits&) {
      if (result_.steps == 0) throw;
      give_up(
          phrase("after step {} the model's logits are not finite, and training cannot go on. Lower "
                 "@optimizer.learning_rate",
                 result_.steps));
    } catch (const std::exception& error) {
      if (result_.steps == 0 || checkpoints_.failed_to_save() || is_sharded()) throw;
      save_and_rethrow(trainer, error);
    }
    if (result_.steps > result_.resumed_steps) record_training();
    write_as_leader([&] {
      if (!checkpoints_.has_saved(result_.steps)) save_checkpoint_now(trainer, false);
    });
    // Ranks that were stopped in the middle of a step can no longer agree on anything.
    const bool are_in_step = !ranks_.is_linked() || !result_.cancelled || stopped_between_steps_;
    if (options_.saving.ends_at_best && are_in_step) go_back_to_best();
    save_all(trainer);
    measure_end(device);
    checkpoints_.accept_newest();
  }

  bool is_sharded() const { return model_.model().trained().shards() != nullptr; }

  void record_training() {
    Json records = prepared_.earlier_records;
    records.push_back(training_record(model_, options_, result_, score_));
    model_.set_training_records(std::move(records));
  }

  // Meanwhile the others send it what it reads of their shards.
  void write_as_leader(const std::function<void()>& write) const {
    if (is_sharded()) model_.model().finish_walks();
    if (folder_.is_written()) write();
    model_.model().trained().finish_downloads();
  }

  void take_steps(Device& device, Trainer& trainer) try {
    if (options_.profile) model_.model().pool({});  // so that no rank's late start counts as waiting
    ranks_.start_counting(options_.profile);
    const Stopwatch watch;
    try {
      stop_if_due();
      trainer.run({run_log_ ? run_log_->noting_log() : log_,
                   [&](const StepMetrics& metrics) {
                     after_step(device, trainer, metrics);
                     stop_if_due();
                     if (is_sharded() && ranks_.is_any_signalled()) throw Cancelled();
                   },
                   callbacks_.cancelled});
    } catch (const OutOfPatience&) {
      result_.stopped_early = true;
    }
    const Traffic traffic = ranks_.traffic();
    own_time_ = {watch.seconds() - traffic.waiting_seconds, traffic.waiting_seconds, traffic.bytes};
  } catch (const Cancelled&) {
    ranks_.throw_if_ended();  // the caller also cancels when another rank has failed
    throw;
  }

  // Of the last step, if it was scored.
  std::optional<double> merit() const {
    if (!score_) return std::nullopt;
    return callbacks_.merit_of ? callbacks_.merit_of(result_.steps) : score_->merit(options_.saving.best_by);
  }

  // Before a step.
  void stop_if_due() {
    if (result_.steps == task_.schedule.steps) return;
    if (patience_.has_run_out()) throw OutOfPatience();
    stopped_between_steps_ = callbacks_.wants_step && !callbacks_.wants_step();
    if (stopped_between_steps_) throw Cancelled();
  }

  void go_back_to_best() {
    const std::optional<SavedStep> best = folder_.is_written() ? checkpoints_.best() : std::nullopt;
    model_.model().finish_walks();
    const Json chosen = ranks_.from_leader(
        best && best->step != result_.steps ? Json{best->step, best->folder.string()} : Json());
    if (chosen.is_null()) return;
    model_.rewind_adapter(chosen[1].get<std::string>());
    result_.saved_step = chosen[0].get<int64_t>();
    score_.reset();
  }

  // The last that the ranks do together.
  void gather_times() {
    model_.model().finish_walks();
    for (const Json& time :
         ranks_.gather({own_time_.computing_seconds, own_time_.waiting_seconds, own_time_.bytes}))
      times_.push_back({time[0], time[1], time[2]});
  }

  [[noreturn]] void give_up(std::string_view message) const {
    // Every rank has found this. The others wait for the leader to end the job, lest it take theirs for a
    // failure that is worth saving.
    if (!ranks_.leads()) ranks_.gather({});
    const std::optional<SavedStep> last = checkpoints_.drop_unproven();
    throw RunError("{}{}", message,
                   last ? fmt::format(". The last checkpoint, {}, is whole", last->folder.string()) : "");
  }

  bool is_scored(int64_t step) const {
    constexpr int64_t kScoresForPatience = 20;
    std::optional<int64_t> interval = options_.eval_interval ? options_.eval_interval : task_.eval_interval;
    if (options_.patience && !options_.eval_interval)
      interval = std::min(interval.value_or(INT64_MAX), divide_up(task_.schedule.steps, kScoresForPatience));
    return task_.scored_rows > 0 && (step == task_.schedule.steps || (interval && step % *interval == 0));
  }

  void measure_start(Device& device) {
    first_parameters_ = count_sketch_of(device, model_.model().trained());
    // The base model can be scored at any time, so the first step need not wait for it.
    owes_before_ = model_.claim_new_adapter();
    if (!owes_before_ && task_.scored_rows > 0) measure_before(device);
  }

  void measure_before(Device& device) {
    const RunScore before = task_.score(device, prepared_.plan);
    samples_ = task_.samples(device, prepared_.plan);
    for (SampleAnswer& sample : samples_) sample.before = std::exchange(sample.after, "");
    result_.before = before;
    owes_before_ = false;
  }

  RunScore score(Device& device) {
    if (owes_before_) {
      const AdapterOff base(model_);
      measure_before(device);
    }
    return task_.score(device, prepared_.plan);
  }

  void restore(Device& device, Trainer& trainer) {
    const Json& state = resumption_->state;
    trainer.restore(resumption_->checkpoint.folder, state.at("trainer"));
    first_parameters_ = state.at("start").get<CountSketch>();
    result_.before = score_from_json(state.at("before"), task_.measure);
    samples_ = samples_from_json(state.at("samples"));
    owes_before_ = !result_.before;
    checkpoints_.resume_at(result_.steps);
    // The run may have been stopped while it was scoring this step.
    if (is_scored(result_.steps) && !resumption_->checkpoint.merit) score_ = score(device);
    if (score_) patience_.count(merit());
  }

  void open() {
    clear_checkpoints_after(folder_.checkpoints(), result_.steps);
    run_log_.emplace(folder_, resumption_ ? resumption_->history : folder_.path(), score_, task_.watch(),
                     result_, log_);
    write_summary("running");
    write_file(folder_.path() / kRunConfigFile, to_yaml(config_));
    task_.open(folder_.path());
    record_trained_prompts(model_, folder_.path(), start_.history, task_.training_prompts(),
                           options_.row_seed());
    if (resumption_) folder_.keep();
    is_under_way_ = true;
    log_.info("Writing to {}", folder_.path().string());
  }

  void after_step(Device& device, const Trainer& trainer, const StepMetrics& metrics) {
    const bool is_last = metrics.step == task_.schedule.steps;
    result_.steps = metrics.step;
    folder_.keep();
    if (metrics.is_finite()) checkpoints_.accept_newest();
    score_.reset();
    std::exception_ptr interruption;  // the step itself is done, and is recorded first
    try {
      device.begin_phase("held-out");
      const bool is_wanted =
          task_.scored_rows > 0 && callbacks_.wants_score && callbacks_.wants_score(metrics.step);
      if (is_wanted || is_scored(metrics.step)) score_ = score(device);
    } catch (const Error&) {
      interruption = std::current_exception();
    }
    if (score_) patience_.count(merit());
    device.begin_phase("logging and saving");
    const StepReport report{metrics,
                            task_.schedule.steps,
                            resumption_ ? resumption_->checkpoint.step : 0,
                            memory_in_use(model_.backend()),
                            score_,
                            task_.describe(metrics)};
    if (callbacks_.on_step) callbacks_.on_step(report);
    if (run_log_) run_log_->add(report);
    if (interruption) std::rethrow_exception(interruption);

    // After a skipped update the adapter may be what is wrong, and must not push out a good checkpoint.
    if (is_last || !metrics.is_finite() || (score_ && !score_->merit())) return;
    write_as_leader([&] {
      const bool is_due = (callbacks_.wants_checkpoint && callbacks_.wants_checkpoint(metrics.step)) ||
                          checkpoints_.is_due(metrics.step);
      if (is_due || checkpoints_.would_be_best(merit())) save_checkpoint_now(trainer, !is_due);
    });
  }

  void save_checkpoint_now(const Trainer& trainer, bool only_as_best) {
    record_training();
    checkpoints_.save({result_.steps, {}, merit(), only_as_best}, [&](const fs::path& folder) {
      model_.write_adapter(folder);
      task_.save(folder);
      write_file(folder / kRunConfigFile, to_yaml(config_));
      Json state = {{"trainer", trainer.save(folder)},
                    {"plan", prepared_.plan.choices_to_json()},
                    {"precision", model_.backend().precision()},
                    {"identity", prepared_.identity},
                    {"held_out_rows", task_.held_out->numbers()},
                    {"held_out_keys", task_.held_out->keys()},
                    {"before", score_to_json(result_.before, true)},
                    {"samples", samples_to_json(samples_)},
                    {"start", first_parameters_}};
      state.update(patience_.state());
      return state;
    });
    log_.debug("Saved step {}", result_.steps);
    if (callbacks_.on_checkpoint) callbacks_.on_checkpoint(result_.steps);
  }

  // Unless they are sharded, the leader has the whole adapter and optimizer, so it can save whatever has
  // become of the others.
  void save_all(const Trainer& trainer) {
    if (!folder_.is_written()) return;
    if (!checkpoints_.has_saved(result_.steps)) save_checkpoint_now(trainer, false);
    folder_.write_result([&](const fs::path& folder) {
      if (!model_.is_fully_tuned()) {
        model_.write_adapter(folder);
        return model_.write_adapter_card(folder);
      }
      const std::vector<SavedStep> saved = list_checkpoints(folder_.checkpoints());
      write_tuned_model(
          model_,
          std::ranges::find(saved, result_.saved_step.value_or(result_.steps), &SavedStep::step)->folder,
          folder);
    });
  }

  [[noreturn]] void save_and_rethrow(const Trainer& trainer, const std::exception& error) {
    try {
      save_all(trainer);
      checkpoints_.accept_newest();
      log_.warn(
          "the run has failed, and is saved as of step {}. Once the cause below is mended, go on with: {}",
          result_.steps, result_.resume_command());
    } catch (const std::exception& another) {
      if (std::string_view(another.what()) != error.what())
        log_.warn("step {} could not be saved: {}", result_.steps, another.what());
    }
    throw;
  }

  void measure_end(Device& device) {
    device.begin_phase("");
    result_.starting_norm = estimate_distance(first_parameters_, {});
    try {
      result_.adapter_distance =
          estimate_distance(count_sketch_of(device, model_.model().trained()), first_parameters_);
      if (result_.cancelled) throw Cancelled();
      result_.after = score_ || task_.scored_rows == 0 ? score_ : score(device);
      const bool is_sound = result_.after ? result_.after->merit().has_value()
                                          : std::isfinite(result_.adapter_distance) &&
                                                (result_.tokens == 0 || std::isfinite(result_.last_loss));
      if (!is_sound)
        throw RunError(
            "the run ended with a loss that is not finite, so {} is likely of no use. Lower "
            "@optimizer.learning_rate",
            folder_.result().string());
      if (result_.after) result_.samples = task_.samples(device, prepared_.plan);
      gather_times();
    } catch (const Cancelled&) {
      result_.cancelled = true;
    }
    for (size_t i = 0; i < std::min(samples_.size(), result_.samples.size()); ++i)
      result_.samples[i].before = samples_[i].before;
    result_.peak_memory_bytes = peak_memory_in_use(model_.backend());
  }

  void write_summary(std::string_view status, std::string_view error = {}) const {
    write_run_summary(model_, options_, task_, prepared_.plan, result_, status, error);
  }

  // The adapter is safe by now, so what fails here does not fail the run.
  void close(std::string_view status, std::string_view error = {}) try {
    if (const std::optional<SavedStep> best = checkpoints_.best()) result_.best_step = best->step;
    if (profiler_) result_.profile = profiler_->finish();
    if (profiler_ && ranks_.is_linked()) result_.profile->ranks = times_;
    write_summary(status, error);
    if (profiler_) profiler_->write_trace(folder_.path() / "trace.json");
    write_report({&folder_.path(), 1}, folder_.path() / "report.html", log_);
  } catch (const Error& failure) {
    log_.warn("the run's summary or report is not up to date: {}", failure.what());
  }

  LoadedModel& model_;
  const TrainingOptions& options_;
  const RunStart& start_;
  const std::optional<Resumption>& resumption_;
  TrainingTask& task_;
  const JobCallbacks& callbacks_;
  const Log& log_;
  const Ranks& ranks_;
  RunFolder& folder_;
  RunCheckpoints checkpoints_;
  Json config_;
  Patience patience_;
  TrainingResult result_;
  PreparedRun prepared_;
  std::optional<Profiler> profiler_;
  RankTime own_time_;
  std::vector<RankTime> times_;
  std::optional<RunLog> run_log_;  // the leader's

  CountSketch first_parameters_;
  std::vector<SampleAnswer> samples_;  // from before training
  std::optional<RunScore> score_;      // of the last step, if it was scored
  bool owes_before_ = false;           // the score and the samples of the base model
  bool is_under_way_ = false;
  bool stopped_between_steps_ = false;
};

}  // namespace

TrainingDryRun dry_run_training(LoadedModel& model, TrainingJob& job, const JobCallbacks& callbacks) {
  TrainingOptions& options = job.options;
  RunFolder::check(options.place, model.ranks());
  options.data = without_cache_writes(options.data);
  options.held_out = without_cache_writes(options.held_out);
  const RunStart start = settle_start(model, options, callbacks);
  if (!model.text() && !model.has_local_weights()) {
    model.expect_images_of(options.data);
    const auto [steps, demand] = job.guess(model, callbacks);
    return {model, steps, fit_training(model, demand, options.plan_choices(), true)};
  }
  const std::unique_ptr<TrainingTask> task = job.read_data(model, start, callbacks);
  check_against_data(options, *task, model.ranks().mesh(), callbacks.log);
  if (start.resumption && model.has_local_weights())
    check_same_run(*start.resumption, run_identity(model, options, *task), options.config, callbacks.log);
  return {model, task->schedule.steps,
          fit_training(model, task->demand, options.plan_choices(), true, earlier_plan(start))};
}

TrainingResult run_training(LoadedModel& model, TrainingJob& job, const JobCallbacks& callbacks) {
  RunFolder::check(job.options.place, model.ranks());
  RunFolder folder(job.options.place, model.ranks());
  const RunStart start = settle_start(model, job.options, callbacks);
  const std::unique_ptr<TrainingTask> task = job.read_data(model, start, callbacks);
  check_against_data(job.options, *task, model.ranks().mesh(), callbacks.log);
  task->begin();
  return TrainingRun(model, job, start, *task, folder, callbacks).run();
}

}  // namespace burnish
