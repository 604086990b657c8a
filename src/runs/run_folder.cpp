#include "runs/run_folder.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <fstream>

#include "base/error.h"
#include "base/strings.h"
#include "report/evaluation_record.h"
#include "runs/model_card.h"
#include "runs/saved_runs.h"
#include "train/checkpoints.h"

namespace burnish {
namespace {

// The first thing in `folder` that a run might write over.
std::optional<std::string> name_in_the_way(const fs::path& folder) {
  for (const char* name :
       {kMetricsFile, kRunConfigFile, kRunSummaryFile, kCompletionsFile, kPredictionsFile, kResultsFile,
        "report.html", "trace.json", "tensorboard", "adapter", "adapter_config.json"}) {
    if (is_there(folder / name)) return name;
  }
  return list_checkpoints(folder / "checkpoints").empty() ? std::nullopt : std::optional("checkpoints");
}

bool holds_a_run(const fs::path& folder) { return name_in_the_way(folder).has_value(); }

bool resumes_in_place(const RunPlace& place) {
  return place.resume && (!place.resume_from || is_same_place(*place.resume_from, place.output_dir));
}

// A run that has no checkpoint yet may start over. Its summary is the first thing that it writes.
void refuse_if_not_resumable(const RunPlace& place) {
  const fs::path& folder = place.output_dir;
  if (!holds_a_run(folder)) return;
  const bool has_checkpoints = !list_checkpoints(place.checkpoints()).empty();
  if (has_checkpoints && !is_same_place(checkpoints_of_run(folder), place.checkpoints())) {
    throw InputError(
        "output_dir={} holds a run whose checkpoints are not those in {}. Leave checkpoint_dir out, or "
        "choose another output_dir",
        folder.string(), place.checkpoints().string());
  }
  const bool has_saved = fs::exists(folder / "adapter") || fs::exists(folder / "model") ||
                         !list_checkpoints(checkpoints_of_run(folder)).empty();
  if (has_checkpoints || place.resume_from || (!run_status(folder).empty() && !has_saved)) return;
  throw InputError(
      "output_dir={} holds {}, which is never overwritten, and {} has no checkpoint to resume from. Choose "
      "another folder; @adapter=FOLDER trains an adapter further",
      folder.string(), *name_in_the_way(folder), place.checkpoints().string());
}

// Going on from them would rotate away the checkpoints that another run's folder relies on. A script whose
// runs each get a new folder may share a checkpoint_dir of its own.
void refuse_others_checkpoints(const RunPlace& place) {
  const std::vector<SavedStep> saved = list_checkpoints(place.checkpoints());
  if (!place.checkpoint_dir || saved.empty() || holds_a_run(place.output_dir)) return;
  const fs::path above = fs::weakly_canonical(*place.checkpoint_dir / "..");
  const bool lie_in_run =
      !run_status(above).empty() && is_same_place(checkpoints_of_run(above), place.checkpoints());
  const std::optional<fs::path> owner = lie_in_run         ? above
                                        : place.may_rename ? std::nullopt
                                                           : run_of_record(saved.back().folder);
  if (!owner || is_same_place(*owner, place.output_dir)) return;
  throw InputError(
      "checkpoint_dir={0} holds the checkpoints of the run in {1}. Go on with that run by resume={1}, or "
      "from it in a new folder by resume={1} output_dir={2}",
      place.checkpoints().string(), owner->string(), place.output_dir.string());
}

void refuse_if_taken(const RunPlace& place) {
  if (resumes_in_place(place)) {
    refuse_others_checkpoints(place);
    return refuse_if_not_resumable(place);
  }
  const bool has_checkpoints = !list_checkpoints(place.checkpoints()).empty();
  if (const std::optional<std::string> name = name_in_the_way(place.output_dir)) {
    throw InputError(
        "output_dir={} already holds a run, or at least a {}, and those are never overwritten. Choose "
        "another folder{}",
        place.output_dir.string(), *name,
        has_checkpoints && !place.resume ? ". To train that run further, give its command resume=true" : "");
  }
  if (has_checkpoints) {
    throw InputError(
        "checkpoint_dir={} holds the checkpoints of another run. Choose another folder, or add resume=true "
        "to go on with that run",
        place.checkpoints().string());
  }
}

[[noreturn]] void refuse_unwritable(const char* key, const fs::path& path, const std::string& cause) {
  throw InputError("{}={} cannot be written: {}. Choose another folder", key, path.string(), cause);
}

void check_rights(const char* key, const fs::path& path) {
  if (const std::string cause = why_unwritable(path); !cause.empty()) refuse_unwritable(key, path, cause);
}

dev_t disk_of(const fs::path& path) {
  struct stat status {};
  stat(nearest_existing(path).c_str(), &status);
  return status.st_dev;
}

// A kill may have cut the last line short, and a full disk any.
void keep_lines(const fs::path& from, const fs::path& to, int64_t step,
                const std::function<void(Json&)>& visit) {
  std::ifstream lines(from);
  if (!lines) return;
  AtomicFile kept(to);
  for (std::string text; std::getline(lines, text);) {
    Json line = Json::parse(text, nullptr, false);
    if (!(number_in(line, "step") <= static_cast<double>(step))) continue;
    if (visit) visit(line);
    kept.write(dump_json_line(line) + "\n");
  }
  kept.commit();
}

}  // namespace

// The system lets go of it when the process ends, however that happens. It also removes the folders that it
// made, if they are empty by then.
class RunFolder::Lock {
 public:
  Lock(const fs::path& folder, const char* key)
      : file_(folder / ".lock"), existing_(nearest_existing(folder)) {
    std::error_code error;
    fs::create_directories(folder, error);
    if (error) refuse_unwritable(key, folder, error.message());
    descriptor_ = open(file_.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (descriptor_ < 0) refuse_unwritable(key, folder, last_system_error());
    // Some network file systems have no locks. And a file that its last holder has just removed guards
    // nothing.
    struct stat status {};
    is_held_ = (flock(descriptor_, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK) &&
               fstat(descriptor_, &status) == 0 && status.st_nlink > 0;
  }
  ~Lock() {
    if (is_held_) unlink(file_.c_str());
    fs::path folder = fs::absolute(file_).parent_path();
    for (; is_held_ && folder != existing_ && rmdir(folder.c_str()) == 0;) folder = folder.parent_path();
  }

  bool is_held() const { return is_held_; }

 private:
  fs::path file_;
  fs::path existing_;
  Descriptor descriptor_;
  bool is_held_ = false;
};

void RunFolder::check(const RunPlace& place, const Ranks& ranks) {
  if (!ranks.leads()) return;
  check_rights("output_dir", place.output_dir);
  if (place.checkpoint_dir) check_rights("checkpoint_dir", *place.checkpoint_dir);
  if (!place.may_rename) refuse_if_taken(place);
  if (place.holds_model && is_there(place.output_dir / "model") && !holds_a_run(place.output_dir))
    throw InputError("output_dir={} has a model/, which this run would write over. Choose another folder",
                     place.output_dir.string());
}

bool RunFolder::try_to_lock(const fs::path& folder, const char* key) {
  auto lock = std::make_unique<Lock>(folder, key);
  return lock->is_held() && locks_.emplace_back(std::move(lock));
}

RunFolder::RunFolder(const RunPlace& place, const Ranks& ranks) : holds_model_(place.holds_model) {
  if (ranks.leads()) claim(place);
  const Json names = ranks.from_leader({path_.string(), checkpoints_.string()});
  path_ = names[0].get<std::string>();
  checkpoints_ = names[1].get<std::string>();
}

void RunFolder::claim(const RunPlace& place) {
  const auto refuse_busy = [](const char* key, const fs::path& folder) {
    throw InputError(
        "{}={} is in use by another run, which is still going. Wait for it, or choose another folder", key,
        folder.string());
  };
  RunPlace own = place;
  for (int number = 2;
       (place.may_rename && holds_a_run(own.output_dir)) || !try_to_lock(own.output_dir, "output_dir");
       ++number) {
    if (!place.may_rename) refuse_busy("output_dir", place.output_dir);
    own.output_dir = fmt::format("{}-{}", place.output_dir.string(), number);
  }
  path_ = own.output_dir;
  checkpoints_ = own.checkpoints();
  if (place.checkpoint_dir && !is_same_place(path_, checkpoints_) &&
      !try_to_lock(checkpoints_, "checkpoint_dir"))
    refuse_busy("checkpoint_dir", checkpoints_);
  refuse_if_taken(own);
  is_kept_ = holds_a_run(path_);
}

RunFolder::~RunFolder() {
  std::error_code ignored;
  if (is_written() && !is_kept_) {
    for (const char* name : {kRunConfigFile, kRunSummaryFile, kMetricsFile, kCompletionsFile,
                             kPredictionsFile, kTrainedRowsFile})
      fs::remove(path_ / name, ignored);
  }
  while (!locks_.empty()) locks_.pop_back();
}

void RunFolder::write_result(const std::function<void(const fs::path&)>& write) const {
  write_folder(result(), [&](const fs::path& folder) {
    write(folder);
    if (!fs::is_directory(result())) return;
    if (const fs::path card = result() / kModelCardFile;
        fs::is_regular_file(card) && !is_unedited_card(read_file(card)))
      fs::remove(folder / kModelCardFile);
    constexpr auto kAsItIs =
        fs::copy_options::recursive | fs::copy_options::copy_symlinks | fs::copy_options::skip_existing;
    for (const fs::directory_entry& entry : fs::directory_iterator(result())) {
      const fs::path kept = folder / entry.path().filename();
      if (fs::exists(kept) && !entry.is_directory()) continue;
      std::error_code no_link;
      if (entry.is_regular_file()) fs::create_hard_link(entry, kept, no_link);
      if (!entry.is_regular_file() || no_link) fs::copy(entry, kept, kAsItIs);
    }
  });
}

void RunFolder::require_space(uint64_t own_bytes, uint64_t checkpoint_bytes) const {
  const auto require = [](const char* key, const fs::path& folder, uint64_t bytes) {
    const uint64_t free = fs::space(nearest_existing(folder)).available;
    if (free >= bytes) return;
    throw InputError(
        "{}={}: the run needs {}, and that disk has {} free. Free some, choose another folder, or lower "
        "@training.max_checkpoints_to_keep",
        key, folder.string(), format_bytes(bytes), format_bytes(free));
  };
  require("output_dir", path_, own_bytes + (disk_of(path_) == disk_of(checkpoints_) ? checkpoint_bytes : 0));
  require("checkpoint_dir", checkpoints_, checkpoint_bytes);
}

void RunFolder::rewind(const fs::path& source, int64_t step, const std::function<void(Json&)>& visit) const {
  for (const fs::directory_entry& entry :
       std::vector(fs::directory_iterator(path_), fs::directory_iterator())) {
    // A folder that holds no run has the user's own files, and perhaps the start of a first summary.
    const std::string name = entry.path().filename();
    if ((is_kept_ || name.starts_with(kRunSummaryFile)) && name.ends_with(kPartialSuffix))
      fs::remove_all(entry);
  }
  keep_lines(source / kMetricsFile, path_ / kMetricsFile, step, visit);
  keep_lines(source / kCompletionsFile, path_ / kCompletionsFile, step, {});
}

void RunFolder::sync_logs() const {
  for (const char* log : {kMetricsFile, kCompletionsFile}) {
    if (fs::exists(path_ / log)) sync_path(path_ / log);
  }
}

}  // namespace burnish
