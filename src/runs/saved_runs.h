#pragma once

// Finding what earlier runs left. Each error says where it looked, and lists what there is.

#include <optional>
#include <string>

#include "base/files.h"
#include "base/json.h"
#include "base/log.h"
#include "data/row_keys.h"

namespace burnish {

// The run below outputs/ that wrote last, by its own summary. A copy of a run that is still there does not
// count.
std::optional<fs::path> newest_run();

// "failed after step 19 of 12,000", and so on; empty for a run that has finished.
std::string describe_unfinished(const fs::path& run);

// A record is a folder with a run's config: the run's own, or a checkpoint.
std::optional<fs::path> record_of_adapter(const fs::path& adapter);
std::optional<fs::path> run_of_record(const fs::path& record);
// The rows of its data that it held out. A run of version 1 has only their numbers.
std::vector<RowKeys> read_held_out_keys(const fs::path& record);

// From the summary of its run; empty if that is not at hand.
std::string recorded_command(const fs::path& record);

// The step that its adapter or model is of, as the key `step` takes it.
std::string saved_step_of(const fs::path& run);

// From its summary: "running", "finished", "stopped" or "failed". Empty if it has none that can be read.
std::string run_status(const fs::path& run);

// Where a run keeps its checkpoints, which its config may put elsewhere.
fs::path checkpoints_of_run(const fs::path& run);

// `asked` is the override that led here.
[[noreturn]] void refuse_for_no_checkpoint(const std::string& asked, const fs::path& checkpoints);

// A model as some run left it.
struct SavedModel {
  std::optional<fs::path> adapter;  // none for step 0, which the run's config describes
  std::optional<fs::path> record;   // the folder with that config, if there is one
  std::optional<fs::path> model;    // what full tuning left, in place of an adapter

  // The numbers of the rows that the run held out.
  std::vector<int64_t> held_out_rows() const;
};

// `folder` is a run, a folder of checkpoints, or an adapter. `step` is a number or "best"; by default the
// last.
SavedModel find_saved_model(const std::string& key, const fs::path& folder,
                            const std::optional<std::string>& step, const Log& log);

}  // namespace burnish
