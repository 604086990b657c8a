#include "runs/evaluations.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "report/evaluation_record.h"

namespace burnish {
namespace {

bool is_evaluation(const fs::path& folder) {
  return is_file(folder / kResultsFile) && is_file(folder / kPredictionsFile);
}

bool has_scored(const fs::path& evaluation, const fs::path& run) try {
  std::error_code missing;
  return fs::equivalent(as_text(read_json_object(evaluation / kResultsFile).value("run", Json())), run,
                        missing);
} catch (const InputError&) {
  return false;
}

void sort_by_age(std::vector<fs::path>& evaluations) {
  std::ranges::sort(evaluations, {},
                    [](const fs::path& one) { return fs::last_write_time(one / kResultsFile); });
}

}  // namespace

std::vector<fs::path> evaluations_below(const fs::path& folder) {
  if (is_evaluation(folder)) return {folder};
  std::vector<fs::path> found;
  std::error_code unreadable;
  for (const fs::directory_entry& entry :
       fs::recursive_directory_iterator(folder, fs::directory_options::skip_permission_denied, unreadable)) {
    if (entry.path().filename() == kResultsFile && is_evaluation(entry.path().parent_path()))
      found.push_back(entry.path().parent_path());
  }
  sort_by_age(found);
  return found;
}

std::vector<fs::path> evaluations_of_run(const fs::path& run) {
  std::vector<fs::path> found;
  std::set<fs::path> seen;
  for (const fs::path& place : {run, fs::path("outputs")}) {
    for (const fs::path& one : evaluations_below(place)) {
      if (has_scored(one, run) && seen.insert(fs::canonical(one)).second) found.push_back(one);
    }
  }
  sort_by_age(found);
  return found;
}

}  // namespace burnish
