#include "cli/program.h"

#include <csignal>

#include "base/machine.h"
#include "base/strings.h"
#include "cli/help.h"
#include "cli/rank_process.h"
#include "cli/sweep_table.h"
#include "commands/earlier_runs.h"
#include "config/overrides.h"
#include "config/sweep.h"

namespace burnish {
namespace {

enum ExitStatus { kDone = 0, kRunFailed = 1, kBadInput = 2, kDoesNotFit = 3, kSignalled = 128 };

LogLevel read_log_level(const Settings& settings) {
  return settings.has("training.log_level") ? read_keys(settings, declare_log_level) : LogLevel::kInfo;
}

double read_timeout(const Settings& settings) {
  return read_keys(settings, declare_timeout_key).timeout_seconds;
}

// For each key that names where a job writes, its value in every job.
using Destinations = std::map<std::string, std::multiset<std::string>>;

// A job that cannot be composed fails in its turn. If none can be, the fault is the command's.
Destinations survey_destinations(const Command& command, ConfigRequest request,
                                 const std::vector<SweepJob>& jobs) {
  std::set<std::string> keys = command.keys().names(kDestination);
  if (command.read_job != nullptr)
    keys.insert("resume");  // a run that is resumed is written in its own folder
  Destinations taken;
  size_t failures = 0;
  for (const SweepJob& job : jobs) {
    request.overrides = job.overrides;
    try {
      const Settings settings(compose(request));
      for (const std::string& key : keys) taken[key].insert(settings.is_null(key) ? "" : settings.text(key));
    } catch (const InputError&) {
      if (++failures == jobs.size()) throw;
    }
  }
  return taken;
}

// "runs/a" becomes "runs/a/3", and "answers.jsonl" "answers-3.jsonl".
fs::path numbered(const fs::path& path, const std::string& key, size_t job) {
  if (key != "output" || !path.has_extension()) return path / std::to_string(job);
  return fs::path(path).replace_filename(
      fmt::format("{}-{}{}", path.stem().string(), job, path.extension().string()));
}

// A fault in the config is told only once the ranks have met, so that it is told once.
double timeout_for_joining(const ConfigRequest& request) {
  constexpr double kSecondsToBeRefused = 60;
  try {
    const Settings settings(compose(request));
    return settings.has("distributed") ? read_timeout(settings) : kSecondsToBeRefused;
  } catch (const InputError&) {
    return kSecondsToBeRefused;
  }
}

class CommandLine {
 public:
  CommandLine(Stream out, Stream err, const std::function<int()>& signal, const Keyboard& keyboard)
      : out_(out),
        err_(err),
        console_(err),
        callbacks_(console_.callbacks()),
        signal_(signal),
        keyboard_(keyboard) {
    callbacks_.cancelled = [this] { return rank_ ? rank_->check_in() : signal_() != 0; };
  }

  int run(const std::vector<std::string>& words) {
    const SweepOutcome outcome = outcome_of([&] {
      arguments_ = parse_arguments(words);
      dispatch();
      if (out_.text.flush()) return;
      callbacks_.stop_if_cancelled();
      throw RunError("the output could not be written. Check that its disk has room");
    });
    console_.clear_status();
    if (!rank_) return outcome.status;
    // A rank that stopped for another's signal takes that one's status.
    return rank_->leave(outcome.status == kSignalled ? kDone : outcome.status, outcome.error);
  }

 private:
  // Reports what `work` throws.
  SweepOutcome outcome_of(const std::function<void()>& work) {
    const auto fail = [&](const std::string& message, ExitStatus status) {
      if (!rank_) console_.line("error: " + message);
      return SweepOutcome{.status = status, .error = message};
    };
    try {
      work();
      return {};
    } catch (const Cancelled&) {
      const bool another_failed = rank_ && rank_->has_failed();
      if (signal_() != SIGPIPE && !another_failed && !std::exchange(has_stopped_, true))
        console_.line("Stopped.");
      return {.status = kSignalled + signal_()};
    } catch (const JobEnded&) {
      return {.status = kRunFailed};
    } catch (const InputError& error) {
      return fail(error.what(), kBadInput);
    } catch (const ResourceError& error) {
      return fail(error.what(), kDoesNotFit);
    } catch (const std::bad_alloc&) {
      return fail("the system refused more memory. Free some, or read fewer rows with data.limit",
                  kDoesNotFit);
    } catch (const std::exception& error) {
      return fail(error.what(), kRunFailed);
    }
  }

  void dispatch() {
    if (arguments_.version) {
      out_.text << "burnish " BURNISH_VERSION "\n";
      return;
    }
    if (arguments_.command == "help" || (arguments_.help && arguments_.command.empty())) {
      out_.text << general_help();
      return;
    }
    const Command& command = find_command(arguments_.command);
    ConfigRequest request = config_request(command);
    request.user_folder = arguments_.config_dir;
    request.user_config = arguments_.config_name;
    request.overrides = arguments_.overrides;
    if (arguments_.help || arguments_.info == "config-groups") {
      out_.text << (arguments_.help ? command_help(command) : list_config_groups(request));
      return;
    }
    if (!only_shows() && command.on_ranks != OnRanks::kRepeats) join_other_ranks(command, request);
    arguments_.multirun ? run_sweep(command, request) : run_job(command, Settings(compose(request)), nullptr);
  }

  void join_other_ranks(const Command& command, const ConfigRequest& request) {
    const std::optional<Launch> launch = find_launch();
    if (!launch) return;
    rank_.emplace(*launch, timeout_for_joining(request), err_.text, signal_);
    if (!rank_->leads()) {
      console_.silence();
      callbacks_.log = rank_->follower_log();
    }
    if (command.on_ranks == OnRanks::kRefuses)
      throw InputError("{} runs as one process, and the launcher started {}. Run it without mpirun or srun",
                       command.name, launch->size);
    if (arguments_.multirun)
      throw InputError("--multirun runs as one process. Give each setting a launch of its own");
  }

  bool only_shows() const { return arguments_.info || arguments_.show_config; }

  void run_job(const Command& command, Settings settings, Json* result) {
    const ComposedConfig& config = settings.config();
    if (!only_shows()) console_.show_from(read_log_level(settings));
    for (const std::string& warning : config.warnings) callbacks_.log.warn("{}", warning);
    if (only_shows()) {
      out_.text << (result != nullptr ? "---\n" : "")
                << (arguments_.info ? config.defaults_tree : config.yaml(arguments_.resolve));
      return;
    }
    if (!arguments_.dry_run && settings.has("plan_for") && !settings.is_null("plan_for"))
      settings.refuse("plan_for", "it only with --dry-run");
    if (rank_ && settings.has("plan_for") && !settings.is_null("plan_for"))
      settings.refuse("plan_for", "it without mpirun or srun, and the ranks as model.mesh_shape");
    Communicator* world = rank_ ? &rank_->world() : nullptr;
    if (command.read_job != nullptr)
      take_settings_to_train(settings, command, swept_keys_, world != nullptr ? world->size() : 1,
                             callbacks_.log);
    if (command.take_from_run != nullptr) command.take_from_run(settings, callbacks_.log);
    console_.show_from(read_log_level(settings));
    if (rank_) rank_->configure(read_timeout(settings), read_log_level(settings));
    const Stream out = rank_ && !rank_->leads() ? Stream{rank_->nowhere()} : out_;
    run_command({command, arguments_, settings, callbacks_, console_, out, keyboard_, result, world});
  }

  // Where two jobs would write to one place, each gets its number.
  Settings settings_of_job(ConfigRequest request, const SweepJob& job, size_t number,
                           const Destinations& taken) const {
    request.overrides = job.overrides;
    Settings settings(compose(request));
    const bool branches = taken.contains("resume") && run_to_resume(settings) &&
                          taken.at("resume").count(settings.text("resume")) > 1;
    for (const auto& [key, places] : taken) {
      const bool was_set = settings.was_set(key);
      if (key == "resume" || settings.is_null(key) || (was_set && places.count(settings.text(key)) == 1))
        continue;
      settings.inherit(key, numbered(settings.text(key), key, number).string(), "the sweep",
                       was_set || branches);
    }
    return settings;
  }

  void run_sweep(const Command& command, const ConfigRequest& request) {
    if (!command.can_sweep)
      throw InputError("{} has no --multirun. Run it once for each setting", command.name);
    const std::vector<SweepJob> jobs = expand_sweep(request.overrides);
    const Destinations taken = survey_destinations(command, request, jobs);
    for (const std::string& varied : jobs.front().varied) swept_keys_.push_back(parse_override(varied).key);
    std::vector<SweepOutcome> outcomes;
    for (size_t i = 0; i < jobs.size() && signal_() == 0; ++i) {
      console_.line(fmt::format("{}Job {} ({} of {}): {}", i > 0 ? "\n" : "", i, i + 1, jobs.size(),
                                join(jobs[i].varied, " ")));
      return_freed_memory();
      forget_peak_memory();
      Json result;
      SweepOutcome& outcome = outcomes.emplace_back(
          outcome_of([&] { run_job(command, settings_of_job(request, jobs[i], i, taken), &result); }));
      outcome.varied = jobs[i].varied;
      outcome.result = result;
    }
    if (!only_shows() && !outcomes.empty())
      out_.text << (arguments_.json ? dump_json(sweep_to_json(outcomes)) + "\n"
                                    : printable(describe_sweep(outcomes)))
                << std::flush;
    callbacks_.stop_if_cancelled();
    const int64_t failed = std::ssize(outcomes) - std::ranges::count(outcomes, kDone, &SweepOutcome::status);
    if (failed > 0)
      throw RunError("{} of the sweep's {} failed; see above", failed, counted(std::ssize(jobs), "job"));
  }

  Stream out_;
  Stream err_;
  Console console_;
  JobCallbacks callbacks_;
  const std::function<int()>& signal_;
  const Keyboard& keyboard_;
  Arguments arguments_;
  std::vector<std::string> swept_keys_;
  bool has_stopped_ = false;
  std::optional<RankProcess> rank_;  // under a launcher
};

}  // namespace

int run_program(const std::vector<std::string>& words, Stream out, Stream err,
                const std::function<int()>& signal, const Keyboard& keyboard) {
  if (!words.empty()) return CommandLine(out, err, signal, keyboard).run(words);
  err.text << general_help();
  return kBadInput;
}

}  // namespace burnish
