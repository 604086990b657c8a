#include "loop/run_log.h"

#include "base/strings.h"

namespace burnish {
namespace {

std::vector<std::pair<std::string, double>> tensorboard_scalars(const Json& line) {
  std::vector<std::pair<std::string, double>> scalars;
  for (const auto& [key, value] : line.items()) {
    if (key == "step" || !value.is_number()) continue;
    scalars.emplace_back(key.starts_with("eval_")             ? "eval/" + key.substr(5)
                         : key.find('/') != std::string::npos ? key
                                                              : "train/" + key,
                         value.get<double>());
  }
  return scalars;
}

}  // namespace

RunLog::RunLog(const RunFolder& folder, const fs::path& history, const std::optional<RunScore>& late_score,
               std::unique_ptr<CurveWatch> watch, TrainingResult& result, const Log& log)
    : folder_(folder), result_(result), watch_(std::move(watch)) {
  if (fs::exists(folder.path() / kMetricsFile) && fs::is_directory(folder.path() / "tensorboard")) {
    for (const fs::directory_entry& entry :
         std::vector(fs::directory_iterator(folder.path() / "tensorboard"), fs::directory_iterator())) {
      if (entry.path().filename().string().starts_with("events.out.tfevents.")) fs::remove(entry);
    }
  }
  int64_t lines = 0;
  folder.rewind(history, result.steps, [&](Json& line) {
    if (line["step"] == result.steps) add_score(line, late_score);
    follow(line);
    ++lines;
  });
  if (lines != result.steps)
    log.warn("{} has {} of the {} before the checkpoint, so the curves have a gap",
             (history / kMetricsFile).string(), lines, counted(result.steps, "step"));
  log_ = log;  // only now, since the user was told of those steps at the time
}

Log RunLog::noting_log() {
  return Log([this](LogLevel level, std::string_view message) {
    constexpr size_t kMostWarnings = 12;
    if (level == LogLevel::kWarning && result_.warnings.size() < kMostWarnings)
      result_.warnings.emplace_back(message);
    log_.pass_on(level, message);
  });
}

void RunLog::add(const StepReport& report) {
  const Json line = metrics_line(report);
  folder_.append(kMetricsFile, line);
  log_.debug("{}", dump_json(line));
  follow(line);
}

void RunLog::follow(const Json& line) {
  if (!events_) events_.emplace(folder_.path() / "tensorboard");
  events_->add(line["step"], tensorboard_scalars(line));
  result_.add_step(line);
  if (result_.before && !result_.before->was_trained_on) watch_->start_from(result_.before->value);
  watch_->add(line, noting_log());
}

}  // namespace burnish
