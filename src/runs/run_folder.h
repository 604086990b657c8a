#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "base/files.h"
#include "config/compose.h"
#include "device/ranks.h"

namespace burnish {

inline constexpr const char* kRunSummaryFile = "summary.json";
inline constexpr const char* kMetricsFile = "metrics.jsonl";
inline constexpr const char* kCompletionsFile = "completions.jsonl";
inline constexpr const char* kTrainedRowsFile = "trained_rows.bin";  // a KeySet of their prompts

struct RunPlace {
  fs::path output_dir;
  bool may_rename = false;                 // if it is taken
  std::optional<fs::path> checkpoint_dir;  // by default checkpoints/ in it
  bool resume = false;                     // go on from a checkpoint, if there is one
  std::optional<fs::path> resume_from;     // a run, which must have one. It may be output_dir
  bool holds_model = false;                // in place of an adapter

  fs::path checkpoints() const { return checkpoint_dir.value_or(output_dir / "checkpoints"); }
};

// The folder of one run, which no other process can have meanwhile. Of several ranks only the leader checks,
// locks and writes it; the others know its name.
class RunFolder {
 public:
  // Refuses a place that holds a run which is not to be resumed, or that cannot be made. It writes nothing.
  static void check(const RunPlace& place, const Ranks& ranks = {});

  // Makes the folder and locks it. With `may_rename`, a taken name gets a number added.
  explicit RunFolder(const RunPlace& place, const Ranks& ranks = {});
  // Unless `keep` was called, a folder that held no run is left as it was found.
  ~RunFolder();
  RunFolder(const RunFolder&) = delete;
  RunFolder& operator=(const RunFolder&) = delete;

  bool is_written() const { return !locks_.empty(); }
  void keep() { is_kept_ = true; }
  const fs::path& path() const { return path_; }
  const fs::path& checkpoints() const { return checkpoints_; }
  // adapter/, or in full tuning model/.
  fs::path result() const { return path_ / (holds_model_ ? "model" : "adapter"); }

  // Replaces that by what `write` puts in a new folder. Any other file that is there stays, and so does a
  // card that was edited.
  void write_result(const std::function<void(const fs::path&)>& write) const;

  // Refuses a disk that lacks room for this much in the folder, or in that of the checkpoints.
  void require_space(uint64_t own_bytes, uint64_t checkpoint_bytes) const;

  // Makes the logs those of `source`, which may be this folder, up to `step`. `visit` may add to their
  // metrics.
  void rewind(const fs::path& source, int64_t step, const std::function<void(Json&)>& visit) const;
  void append(const char* log, const Json& line) const {
    if (is_written()) append_file(path_ / log, dump_json_line(line) + "\n");
  }
  // So that no checkpoint is on the disk before its steps' lines are.
  void sync_logs() const;

 private:
  class Lock;

  void claim(const RunPlace& place);
  bool try_to_lock(const fs::path& folder, const char* key);

  fs::path path_;
  fs::path checkpoints_;
  std::vector<std::unique_ptr<Lock>> locks_;
  bool is_kept_ = false;
  bool holds_model_;
};

}  // namespace burnish
