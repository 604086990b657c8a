#include "train/checkpoints.h"

#include <algorithm>
#include <set>
#include <sstream>

#include "base/error.h"
#include "base/strings.h"
#include "hub/digest.h"

namespace burnish {
namespace {

constexpr std::string_view kStepPrefix = "step-";
constexpr const char* kStateFile = "state.json";
constexpr const char* kSumsFile = "SHA256SUMS";  // as `sha256sum --check` reads it

std::optional<int64_t> step_named(std::string_view name) {
  if (!name.starts_with(kStepPrefix)) return std::nullopt;
  return parse_number<int64_t>(name.substr(kStepPrefix.size()));
}

// The file ends in a digest of its own lines, so that one which is cut short at a line's end is noticed too.
std::string closing_line(std::string_view lines) { return fmt::format("# {}\n", sha256_hex(lines)); }

// Empty if it cannot be read: whoever uses the checkpoint will be told that it is damaged.
Json peek_at_state(const fs::path& folder) try {
  return read_json_object(folder / kStateFile);
} catch (const InputError&) {
  return Json::object();
}

void refuse_later_version(const fs::path& folder) {
  if (const double version = number_in(peek_at_state(folder), "format_version");
      version > kCheckpointVersion) {
    throw InputError("{} has format version {}, and this program reads up to {}. Update Burnish",
                     folder.string(), version, kCheckpointVersion);
  }
}

std::string list_digests(const fs::path& folder) {
  std::set<fs::path> files;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder)) {
    if (entry.is_regular_file()) files.insert(entry.path());
  }
  std::string lines;
  for (const fs::path& file : files)
    lines += fmt::format("{}  {}\n", sha256_of_file(file, {}), file.lexically_relative(folder).string());
  return lines + closing_line(lines);
}

}  // namespace

Json SavedStep::read_state() const {
  refuse_later_version(folder);
  return read_json_object(folder / kStateFile);
}

std::optional<std::string> SavedStep::find_damage() const try {
  const std::string sums = read_file(folder / kSumsFile);
  const std::string listed = sums.substr(0, sums.rfind('#'));
  if (sums != listed + closing_line(listed)) return fmt::format("{} is not as it was written", kSumsFile);
  std::istringstream lines(listed);
  for (std::string digest, name; lines >> digest >> name;) {
    if (sha256_of_file(folder / name, {}) != digest)
      return fmt::format("{} does not match its checksum", excerpt(name));
  }
  return std::nullopt;
} catch (const InputError& error) {
  return error.what();
}

std::vector<SavedStep> list_checkpoints(const fs::path& folder) {
  std::vector<SavedStep> saved;
  std::error_code missing;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, missing)) {
    const std::optional<int64_t> step = step_named(entry.path().filename().string());
    if (!step || !entry.is_directory(missing)) continue;
    const Json state = peek_at_state(entry.path());
    const double merit = number_in(state, "merit");
    saved.push_back({*step, entry.path(), std::isfinite(merit) ? std::optional(merit) : std::nullopt,
                     state.value("only_as_best", Json()) == true});
  }
  std::ranges::sort(saved, {}, &SavedStep::step);
  return saved;
}

std::optional<SavedStep> best_checkpoint(const std::vector<SavedStep>& saved) {
  std::optional<SavedStep> best;
  for (const SavedStep& one : saved) {
    if (one.merit && (!best || one.merit >= best->merit)) best = one;
  }
  return best;
}

std::optional<SavedStep> newest_whole_checkpoint(const fs::path& folder, const Log& log) {
  std::vector<SavedStep> saved = list_checkpoints(folder);
  for (; !saved.empty(); saved.pop_back()) {
    const std::optional<std::string> damage = saved.back().find_damage();
    if (!damage) return saved.back();
    refuse_later_version(saved.back().folder);  // whose checksums may be of another kind
    if (saved.size() == 1) {
      throw InputError(
          "the checkpoint {} is damaged: {}. There is none before it, so restore it from a copy, or start "
          "anew in another output_dir",
          saved.back().folder.string(), *damage);
    }
    log.warn("the checkpoint {} is damaged: {}. Falling back to step {}", saved.back().folder.string(),
             *damage, saved[saved.size() - 2].step);
  }
  return std::nullopt;
}

void save_checkpoint(const fs::path& folder, const SavedStep& step,
                     const std::function<Json(const fs::path&)>& write) {
  fs::create_directories(folder);
  write_folder(folder / fmt::format("{}{}", kStepPrefix, step.step), [&](const fs::path& partial) {
    Json state = {{"format_version", kCheckpointVersion},
                  {"step", step.step},
                  {"merit", value_or_null(step.merit)},
                  {"only_as_best", step.only_as_best}};
    state.update(write(partial));
    write_file(partial / kStateFile, dump_json(state) + "\n");
    write_file(partial / kSumsFile, list_digests(partial));
  });
}

void rotate_checkpoints(const fs::path& folder, int64_t count) {
  std::vector<SavedStep> saved = list_checkpoints(folder);
  const std::optional<SavedStep> best = best_checkpoint(saved);
  std::ranges::reverse(saved);
  for (const SavedStep& one : saved) {
    const bool is_recent = !one.only_as_best && count-- > 0;
    if (!is_recent && !(best && best->step == one.step)) remove_folder(one.folder);
  }
}

void clear_checkpoints_after(const fs::path& folder, int64_t step) {
  if (!fs::exists(folder)) return;
  for (const fs::directory_entry& entry :
       std::vector(fs::directory_iterator(folder), fs::directory_iterator())) {
    const std::string name = entry.path().filename();
    if (name.starts_with(kStepPrefix) && name.ends_with(kPartialSuffix)) fs::remove_all(entry);
    if (step_named(name) <= step) continue;
    const fs::path aside = folder / ("damaged-" + name);
    fs::remove_all(aside);
    fs::rename(entry, aside);
  }
}

}  // namespace burnish
