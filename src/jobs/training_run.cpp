#include "jobs/training_run.h"

#include <chrono>

#include "base/strings.h"
#include "config/compose.h"
#include "jobs/prompting.h"
#include "jobs/resumption.h"
#include "jobs/run_log.h"
#include "jobs/untrained_tokens.h"
#include "report/report.h"
#include "train/parameter_drift.h"

namespace burnish {
namespace {

// Higher is better. Accuracy decides, and the reward breaks its ties.
std::optional<double> merit_of(const std::optional<RunScore>& score,
                               const std::optional<std::string>& set = std::nullopt) {
  if (score && set) {
    const auto named = std::ranges::find(score->sets, *set, &RunScore::name);
    if (named != score->sets.end()) return merit_of(*named);
  }
  if (!score || !std::isfinite(score->value())) return std::nullopt;
  if (!score->reward) return -*score->loss;
  return score->right_rows ? *score->percent_right() + 1e-6 * std::atan(*score->reward) : *score->reward;
}

std::optional<TrainingPlan> plan_of(const std::optional<Resumption>& resumption) {
  return resumption ? std::optional(TrainingPlan::from_json(resumption->state.at("plan"))) : std::nullopt;
}

void check_idle_settings(const TrainingOptions& options, const TrainingTask& task, const Mesh& mesh,
                         const Log& log) {
  if (options.patience && task.scored_rows == 0)
    throw InputError(
        "training.early_stopping_patience needs held-out rows, and there are none. Raise data.eval_fraction, "
        "or set data.eval_dataset");
  const int64_t longest = task.demand.bounds.longest_example;
  if (options.pass_tokens && *options.pass_tokens < longest)
    log.warn("training.tokens_per_pass is raised to {}, the longest row: a row is never split", longest);
  if (options.eval_interval && task.scored_rows == 0)
    log.warn(
        "no rows are held out, so training.eval_interval_steps changes nothing. Raise data.eval_fraction");
  if (options.rows_per_step < mesh.data_ranks() && !options.packing)
    log.warn("a step has {} for {} data-parallel ranks, so some stay idle",
             counted(options.rows_per_step, "row"), mesh.data_ranks());
  if (task.schedule.shape != Schedule::Shape::kConstant && task.schedule.warmup_steps >= task.schedule.steps)
    log.warn("the run's {} will end inside the warm-up. Lower optimizer.warmup_steps",
             counted(task.schedule.steps, "step"));
}

// Thrown through the trainer's loop.
struct OutOfPatience : std::exception {};

class TrainingRun {
 public:
  TrainingRun(LoadedModel& model, const TrainingOptions& options, TrainingTask& task,
              const JobCallbacks& callbacks)
      : model_(model),
        options_(options),
        task_(task),
        callbacks_(callbacks),
        log_(callbacks.log),
        ranks_(model.ranks()),
        folder_(options.place, ranks_),
        config_(options.config),
        resumption_(find_resumption(options.place, folder_.checkpoints(), log_)),
        result_{folder_.path(),
                folder_.adapter(),
                task.command,
                resumption_ ? resumption_->checkpoint.step : 0,
                task.schedule.steps,
                task.scored_rows > 0,
                model.ranks().mesh().size()} {
    result_.resumed_steps = result_.steps;
    result_.row_counts = task.row_counts;
    result_.row_counts.cut += options.rows_cut_before;
    config_["output_dir"] = fs::absolute(folder_.path()).lexically_normal();
  }

  TrainingResult run() {
    prepare();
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
  // All that can be refused, and then the weights.
  void prepare() {
    plan_ = fit_training_or_refuse(model_, task_.demand, options_.plan_choices(), plan_of(resumption_));
    identity_ = run_identity(model_, options_, task_.digest(), task_.fixed_settings);
    require_same_on_all(ranks_, {{"the step to start from", result_.steps}, {"the data", identity_["data"]}},
                        "Put the data and the run's folder where every host reads the same files");
    if (resumption_) resume();
    note_prompting();
    if (folder_.is_written()) require_space();
    log_.info("Model: {}, {} parameters{}; the adapter has {}", model_.options().source.name,
              format_count(model_.spec().parameters()), model_.has_four_bit_base() ? " in NF4" : "",
              format_count(adapter_parameters(model_.spec(), *model_.adapter_spec())));
    log_.info("Plan: {} on {}, {} held out; {} of memory{}; {}", counted(task_.schedule.steps, "step"),
              counted(task_.rows, task_.splits_rows ? "example" : "row"), task_.scored_rows,
              format_bytes(plan_.memory.total()), plan_.pass.recompute ? ", recomputing" : "",
              model_.backend().description());
    log_.debug("{}", dump_json(TrainingDryRun(model_, task_.schedule.steps, plan_).to_json()));
    model_.load();
    warn_of_untrained_tokens(model_, task_.read_tokens, task_.written_tokens, log_);
  }

  void note_prompting() {
    Json record = options_.prompting.value_or(
        record_prompting(options_.data, task_.template_needs, model_.has_own_template()));
    const Json of_config = prompting_of_config(config_);
    for (const char* key : {"generation.stop", "generation.eos_tokens"}) {
      if (of_config.contains(key)) record[key] = of_config[key];
    }
    model_.record_prompting(record, options_.prompting ? std::nullopt : std::optional(task_.template_needs));
  }

  void resume() {
    const SavedStep& saved = resumption_->checkpoint;
    log_.info("Resuming from {}", saved.folder.string());
    check_same_run(*resumption_, identity_, config_, log_);
    if (saved.step > task_.schedule.steps)
      throw InputError(
          "the run has taken {} already, and these settings end it at {}. Raise training.num_batches or "
          "training.num_epochs",
          counted(saved.step, "step"), task_.schedule.steps);
    if (saved.step == task_.schedule.steps) {
      refuse_idle_changes(*resumption_, config_, "training.num_batches or training.num_epochs");
    } else if (options_.patience && resumption_->state.value("scores_since_best", 0) >= *options_.patience) {
      refuse_idle_changes(*resumption_, config_, "training.early_stopping_patience");
    }
    if (plan_.choices_to_json() != resumption_->state.at("plan"))
      log_.warn(
          "the run's own memory plan does not fit now, or was overridden. With the new one, it differs from "
          "an unbroken run by rounding");
    model_.adopt_adapter(saved.folder);
    model_.prepare_adapter(options_.lora, options_.seed);
  }

  // A new checkpoint is whole before an old one goes, and the best may be older than all that are kept.
  void require_space() const {
    const uint64_t adapter = model_.adapter_folder_bytes();
    const uint64_t moments =
        adapter_parameters(model_.spec(), *model_.adapter_spec()) * (options_.optimizer.eight_bits ? 2 : 8);
    const int64_t saves =
        (task_.schedule.steps - result_.steps) / options_.saving.every_steps.value_or(INT64_MAX) + 1;
    const int64_t room = options_.saving.keep
                             ? *options_.saving.keep + 1 - std::ssize(list_checkpoints(folder_.checkpoints()))
                             : saves;
    folder_.require_space(adapter, (std::clamp<int64_t>(room, 1, saves) + (task_.scored_rows > 0 ? 1 : 0)) *
                                       (adapter + moments));
  }

  void train() {
    if (options_.profile) profiler_.emplace(model_.backend());
    Device device(profiler_ ? *profiler_ : model_.backend(), plan_.memory.job_bytes());
    const std::unique_ptr<Objective> objective = task_.objective(device, plan_, folder_);
    Trainer trainer(device, model_.model(), *objective,
                    {plan_.pass, options_.optimizer, task_.schedule, options_.seed});
    resumption_ ? restore(device, trainer) : measure_start(device);
    if (folder_.is_written()) open();
    if (score_ && folder_.is_written()) save_checkpoint_now(trainer, false);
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
          fmt::format("after step {} the model's logits are not finite, and training cannot go on. Lower "
                      "optimizer.learning_rate",
                      result_.steps));
    } catch (const std::exception& error) {
      if (result_.steps == 0 || is_saving_) throw;
      save_and_rethrow(trainer, error);
    }
    if (folder_.is_written() && saved_step_ != result_.steps) save_checkpoint_now(trainer, false);
    // Ranks that were told to stop can no longer agree on anything.
    if (options_.saving.ends_at_best && !(result_.cancelled && ranks_.is_linked())) go_back_to_best();
    save_all(trainer);
    measure_end(device);
    accept_last_checkpoint();
  }

  void take_steps(Device& device, Trainer& trainer) try {
    if (options_.profile) model_.model().pool({});  // so that no rank's late start counts as waiting
    ranks_.start_counting(options_.profile);
    const Stopwatch watch;
    try {
      stop_if_out_of_patience();
      trainer.run({run_log_ ? run_log_->noting_log() : log_,
                   [&](const StepMetrics& metrics) {
                     after_step(device, trainer, metrics);
                     stop_if_out_of_patience();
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

  void count_towards_patience() {
    if (!score_) return;
    const std::optional<double> merit = merit_of(score_, options_.saving.best_by);
    scores_since_best_ = merit > best_merit_ ? 0 : scores_since_best_ + 1;
    best_merit_ = std::max(best_merit_, merit);
  }

  void stop_if_out_of_patience() const {
    if (options_.patience && scores_since_best_ >= *options_.patience && result_.steps < task_.schedule.steps)
      throw OutOfPatience();
  }

  void go_back_to_best() {
    const std::optional<SavedStep> best =
        folder_.is_written() ? best_checkpoint(list_checkpoints(folder_.checkpoints())) : std::nullopt;
    model_.model().weights.begin(Walk::kNone);
    const Json chosen = ranks_.from_leader(
        best && best->step != result_.steps ? Json{best->step, best->folder.string()} : Json());
    if (chosen.is_null()) return;
    model_.rewind_adapter(chosen[1].get<std::string>());
    result_.saved_step = chosen[0].get<int64_t>();
    score_.reset();
  }

  // The last that the ranks do together.
  void gather_times() {
    model_.model().weights.begin(Walk::kNone);
    for (const Json& time :
         ranks_.gather({own_time_.computing_seconds, own_time_.waiting_seconds, own_time_.bytes}))
      times_.push_back({time[0], time[1], time[2]});
  }

  // A checkpoint that no sound step has followed may hold the very update that did the harm.
  [[noreturn]] void give_up(std::string_view message) const {
    // Every rank has found this. The others wait for the leader to end the job, lest it take theirs for a
    // failure that is worth saving.
    if (!ranks_.leads()) ranks_.gather({});
    if (is_unproven_ && list_checkpoints(folder_.checkpoints()).size() > 1)
      clear_checkpoints_after(folder_.checkpoints(), *saved_step_ - 1);
    const std::vector<SavedStep> saved = list_checkpoints(folder_.checkpoints());
    throw RunError("{}{}", message,
                   saved.empty()
                       ? ""
                       : fmt::format(". The last checkpoint, {}, is whole", saved.back().folder.string()));
  }

  // Until then, the ones before it stay.
  void accept_last_checkpoint() {
    if (std::exchange(is_unproven_, false) && options_.saving.keep)
      rotate_checkpoints(folder_.checkpoints(), *options_.saving.keep);
  }

  bool is_scored(int64_t step) const {
    constexpr int64_t kScoresForPatience = 20;
    std::optional<int64_t> interval = options_.eval_interval ? options_.eval_interval : task_.eval_interval;
    if (options_.patience && !options_.eval_interval)
      interval = std::min(interval.value_or(INT64_MAX), divide_up(task_.schedule.steps, kScoresForPatience));
    return task_.scored_rows > 0 && (step == task_.schedule.steps || (interval && step % *interval == 0));
  }

  void measure_start(Device& device) {
    start_ = count_sketch_of(device, model_.model().trained());
    // The base model can be scored at any time, so the first step need not wait for it.
    owes_before_ = model_.claim_new_adapter();
    if (!owes_before_ && task_.scored_rows > 0) measure_before(device);
  }

  void measure_before(Device& device) {
    const RunScore before = task_.score(device, plan_);
    samples_ = task_.samples(device, plan_);
    for (SampleAnswer& sample : samples_) sample.before = std::exchange(sample.after, "");
    result_.before = before;
    owes_before_ = false;
  }

  RunScore score(Device& device) {
    if (owes_before_) {
      const AdapterOff base(model_);
      measure_before(device);
    }
    return task_.score(device, plan_);
  }

  void restore(Device& device, Trainer& trainer) {
    const Json& state = resumption_->state;
    trainer.restore(resumption_->checkpoint.folder, state.at("trainer"));
    start_ = state.at("start").get<CountSketch>();
    result_.before = score_from_json(state.at("before"));
    samples_ = samples_from_json(state.at("samples"));
    owes_before_ = !result_.before;
    if (folder_.is_written() && !list_checkpoints(folder_.checkpoints()).empty()) saved_step_ = result_.steps;
    is_unproven_ = saved_step_.has_value();
    // The run may have been stopped while it was scoring this step.
    if (is_scored(result_.steps) && !resumption_->checkpoint.merit) score_ = score(device);
    if (state.value("best_merit", Json()).is_number()) best_merit_ = state["best_merit"].get<double>();
    scores_since_best_ = state.value("scores_since_best", 0);
    count_towards_patience();
  }

  void open() {
    clear_checkpoints_after(folder_.checkpoints(), result_.steps);
    run_log_.emplace(folder_, resumption_ ? resumption_->history : folder_.path(), score_, result_, log_);
    write_summary("running");
    write_file(folder_.path() / kRunConfigFile, to_yaml(config_));
    task_.history.trained.write(folder_.path() / kTrainedRowsFile, task_.training_rows());
    if (resumption_) folder_.keep();
    is_under_way_ = true;
    log_.info("Writing to {}", folder_.path().string());
  }

  void after_step(Device& device, const Trainer& trainer, const StepMetrics& metrics) {
    const bool is_last = metrics.step == task_.schedule.steps;
    result_.steps = metrics.step;
    folder_.keep();
    if (metrics.is_finite()) accept_last_checkpoint();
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
    count_towards_patience();
    device.begin_phase("logging and saving");
    const StepReport report{metrics, task_.schedule.steps, resumption_ ? resumption_->checkpoint.step : 0,
                            memory_in_use(model_.backend()), score_};
    if (callbacks_.on_step) callbacks_.on_step(report);
    if (run_log_) run_log_->add(report);
    if (interruption) std::rethrow_exception(interruption);

    // After a skipped update the adapter may be what is wrong, and must not push out a good checkpoint.
    if (!folder_.is_written() || is_last || !metrics.is_finite() || (score_ && !merit_of(score_))) return;
    const bool is_due = (callbacks_.wants_checkpoint && callbacks_.wants_checkpoint(metrics.step)) ||
                        metrics.step % options_.saving.every_steps.value_or(INT64_MAX) == 0 ||
                        since_save_.seconds() > 60 * options_.saving.every_minutes.value_or(INFINITY);
    if (is_due || is_best()) save_checkpoint_now(trainer, !is_due);
  }

  bool is_best() const {
    const std::optional<double> merit = merit_of(score_, options_.saving.best_by);
    if (!merit) return false;
    const std::optional<SavedStep> best = best_checkpoint(list_checkpoints(folder_.checkpoints()));
    return !best || merit > best->merit;
  }

  void save_checkpoint_now(const Trainer& trainer, bool only_as_best) {
    is_saving_ = true;
    folder_.sync_logs();
    save_checkpoint(folder_.checkpoints(),
                    {result_.steps, {}, merit_of(score_, options_.saving.best_by), only_as_best},
                    [&](const fs::path& folder) {
                      model_.write_adapter(folder);
                      task_.save(folder);
                      write_file(folder / kRunConfigFile, to_yaml(config_));
                      return Json{{"trainer", trainer.save(folder)},
                                  {"plan", plan_.choices_to_json()},
                                  {"identity", identity_},
                                  {"held_out_rows", task_.held_out->numbers()},
                                  {"held_out_keys", task_.held_out->keys()},
                                  {"best_merit", best_merit_ ? Json(*best_merit_) : Json()},
                                  {"scores_since_best", scores_since_best_},
                                  {"before", score_to_json(result_.before, true)},
                                  {"samples", samples_to_json(samples_)},
                                  {"start", start_}};
                    });
    is_unproven_ = true;
    log_.debug("Saved step {}", result_.steps);
    saved_step_ = result_.steps;
    if (!only_as_best) since_save_ = {};
    is_saving_ = false;
    if (callbacks_.on_checkpoint) callbacks_.on_checkpoint(result_.steps);
  }

  // The leader has the whole adapter and optimizer, so it can save whatever has become of the others.
  void save_all(const Trainer& trainer) {
    if (!folder_.is_written()) return;
    if (saved_step_ != result_.steps) save_checkpoint_now(trainer, false);
    folder_.write_adapter([&](const fs::path& folder) { model_.write_adapter(folder); });
  }

  [[noreturn]] void save_and_rethrow(const Trainer& trainer, const std::exception& error) {
    try {
      save_all(trainer);
      accept_last_checkpoint();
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
    result_.adapter_distance = estimate_distance(count_sketch_of(device, model_.model().trained()), start_);
    result_.starting_norm = estimate_distance(start_, {});
    try {
      if (result_.cancelled) throw Cancelled();
      result_.after = score_ || task_.scored_rows == 0 ? score_ : score(device);
      const bool is_sound = result_.after ? merit_of(result_.after).has_value()
                                          : std::isfinite(result_.adapter_distance) &&
                                                (result_.tokens == 0 || std::isfinite(result_.last_loss));
      if (!is_sound)
        throw RunError(
            "the run ended with a loss that is not finite, so {} is likely of no use. Lower "
            "optimizer.learning_rate",
            folder_.adapter().string());
      if (result_.after) result_.samples = task_.samples(device, plan_);
      gather_times();
    } catch (const Cancelled&) {
      result_.cancelled = true;
    }
    for (size_t i = 0; i < std::min(samples_.size(), result_.samples.size()); ++i)
      result_.samples[i].before = samples_[i].before;
    result_.peak_memory_bytes = peak_memory_in_use(model_.backend());
  }

  void write_summary(std::string_view status, std::string_view error = {}) const {
    Json summary = {{"command", task_.command},
                    {"status", status},
                    {"model", model_.options().source.name},
                    {"data", describe_sources(options_.data)},
                    {"device", model_.backend().description()}};
    if (!error.empty()) summary["error"] = error;
    summary.update(result_.to_json());
    summary.update(
        {{"plan", TrainingDryRun(model_, task_.schedule.steps, plan_).to_json()},
         {"held_out_rows", task_.held_out->numbers()},
         {"held_out_keys", task_.held_out->keys()},
         {"written_at",
          std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count()}});
    write_file(folder_.path() / kRunSummaryFile, dump_json(summary, 2) + "\n");
  }

  // The adapter is safe by now, so what fails here does not fail the run.
  void close(std::string_view status, std::string_view error = {}) try {
    if (const std::optional<SavedStep> best = best_checkpoint(list_checkpoints(folder_.checkpoints())))
      result_.best_step = best->step;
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
  TrainingTask& task_;
  const JobCallbacks& callbacks_;
  const Log& log_;
  const Ranks& ranks_;
  RunFolder folder_;
  Json config_;
  std::optional<Resumption> resumption_;
  TrainingResult result_;
  TrainingPlan plan_;
  Json identity_;
  std::optional<Profiler> profiler_;
  RankTime own_time_;
  std::vector<RankTime> times_;
  std::optional<RunLog> run_log_;  // the leader's

  CountSketch start_;
  std::vector<SampleAnswer> samples_;  // from before training
  std::optional<RunScore> score_;      // of the last step, if it was scored
  std::optional<int64_t> saved_step_;
  std::optional<double> best_merit_;
  int64_t scores_since_best_ = 0;
  Stopwatch since_save_;
  bool owes_before_ = false;  // the score and the samples of the base model
  bool is_under_way_ = false;
  bool is_saving_ = false;
  bool is_unproven_ = false;  // the last checkpoint
};

}  // namespace

TrainingDryRun dry_run_training(LoadedModel& model, const TrainingOptions& options, const TrainingTask& task,
                                const Log& log) {
  check_idle_settings(options, task, model.ranks().mesh(), log);
  const RunPlace& place = options.place;
  const std::optional<Resumption> resumption = find_resumption(place, place.checkpoints(), log);
  if (resumption && model.has_local_weights())
    check_same_run(*resumption, run_identity(model, options, task.digest(), task.fixed_settings),
                   options.config, log);
  return {model, task.schedule.steps,
          fit_training(model, task.demand, options.plan_choices(), true, plan_of(resumption))};
}

TrainingResult run_training(LoadedModel& model, const TrainingOptions& options, TrainingTask& task,
                            const JobCallbacks& callbacks) {
  check_idle_settings(options, task, model.ranks().mesh(), callbacks.log);
  return TrainingRun(model, options, task, callbacks).run();
}

}  // namespace burnish
