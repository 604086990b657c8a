#include "data/sources/data_files.h"

#include <algorithm>

#include "base/strings.h"
#include "data/sources/builtin_task.h"
#include "data/sources/file_patterns.h"
#include "hub/digest.h"
#include "hub/names.h"
#include "hub/remote.h"

namespace burnish {
namespace {

constexpr std::string_view kHubDatasetPrefix = "hf://datasets/";
constexpr const char* kCardFile = "README.md";

bool is_on_disk(const fs::path& path) {
  std::error_code error;
  return fs::symlink_status(path, error).type() != fs::file_type::not_found;  // opening it tells the rest
}

struct HubAddress {
  std::string name;
  std::string pattern;  // of the files that are wanted; empty for those of a split
};

// A mistyped path must not be sent to the hub, so a name that looks like one needs the prefix.
std::optional<HubAddress> find_hub_address(const std::string& dataset) {
  if (dataset.starts_with(kHubDatasetPrefix)) {
    const std::string rest = dataset.substr(kHubDatasetPrefix.size()) + '/';
    const size_t end = rest.find('/', rest.find('/') + 1);
    if (end == std::string::npos || !is_repository_name(rest.substr(0, end))) return std::nullopt;
    return HubAddress{rest.substr(0, end),
                      dataset.substr(std::min(kHubDatasetPrefix.size() + end + 1, dataset.size()))};
  }
  const fs::path path(dataset);
  const bool is_name = is_repository_name(dataset) && path.has_parent_path() &&
                       !is_on_disk(path.parent_path()) && format_by_name(path) == RowFormat::kAuto;
  return is_name ? std::optional(HubAddress{dataset}) : std::nullopt;
}

std::vector<std::string> files_matching(std::vector<std::string> files, const HubAddress& address) {
  std::ranges::sort(files);
  const std::string some = list_some(files, 20);
  std::erase_if(files, [&](const std::string& file) {
    return is_about_data(file) || !matches_pattern(address.pattern, file);
  });
  if (files.empty())
    throw InputError("no file of {} matches \"{}\". It has {}", address.name, excerpt(address.pattern, 200),
                     some);
  return files;
}

[[noreturn]] void refuse_missing_dataset(const std::string& dataset, std::string_view key) {
  const std::string shown = excerpt(dataset, 200);
  if (dataset.find("://") != std::string::npos)
    throw InputError("{}: \"{}\" is a URL. Download the file, or give a data set on the hub as owner/name",
                     key, shown);
  if (has_wildcard(dataset))
    throw InputError("{}: no file matches \"{}\". Check the path and the working folder", key, shown);
  const bool may_be_name = is_repository_name(dataset) && fs::path(dataset).has_parent_path();
  throw InputError(
      "{}: there is no file \"{}\". Give the path of a file or a folder, a glob, or a data set on the hub as "
      "{}",
      key, shown, may_be_name ? std::string(kHubDatasetPrefix) + shown : "owner/name");
}

}  // namespace

DataFiles::DataFiles(const DataOptions& options, const HubCallbacks& callbacks)
    : options_(options), callbacks_(callbacks) {
  const std::optional<HubAddress> hub = find_hub_address(options.dataset);
  if (options.revision && !hub)
    callbacks.log.warn("{} is not on the hub, so data.revision changes nothing", options.dataset);
  if (is_builtin_task(options.dataset)) {
    choose_parts({options.dataset}, false);
  } else if (hub && hub->pattern.empty()) {
    choose_parts(list_repository(hub->name), true);
  } else if (hub) {
    choose_parts(files_matching(list_repository(hub->name), *hub), false);
  } else if (is_folder(options.dataset)) {
    folder_ = options.dataset;
    choose_parts(files_below(folder_), true);
  } else {
    choose_parts(list_named_files(), false);
  }
  first_stamps_ = stamps();
}

DataFiles::~DataFiles() = default;

std::vector<std::string> DataFiles::list_repository(const std::string& name) {
  const std::string revision = options_.revision.value_or("main");
  if (!is_contained_path(revision))
    throw InputError("data.revision: '{}' is not valid. Give a branch, a tag or a commit", excerpt(revision));
  remote_ = std::make_unique<RemoteRepository>(name, revision, HubSettings::from_environment(), callbacks_,
                                               RepositoryKind::kDataset);
  return remote_->list_files();
}

std::vector<std::string> DataFiles::list_named_files() const {
  const std::string& dataset = options_.dataset;
  if (is_on_disk(dataset)) return {dataset};
  std::vector<std::string> files = expand_pattern(dataset);
  std::erase_if(files, is_about_data);
  if (files.empty())
    refuse_missing_dataset(dataset, options_.is_held_out ? "data.eval_dataset" : "data.dataset");
  return files;
}

// Files that the user named themselves are all of one split, "train", as they are to `datasets`.
void DataFiles::choose_parts(std::vector<std::string> files, bool has_splits) {
  const Log& log = callbacks_.log;
  const std::vector<SplitChoice> choices =
      options_.split
          ? parse_split_choices(*options_.split, options_.is_held_out ? "data.eval_split" : "data.split")
          : std::vector<SplitChoice>(1);
  SplitFiles splits;
  if (has_splits) {
    const bool has_card = std::ranges::count(files, kCardFile) > 0;
    splits = find_splits(std::move(files),
                         has_card ? read_card_subsets(fetch(kCardFile)) : std::vector<CardSubset>(), options_,
                         log);
  } else {
    if (options_.subset) log.warn("{} has no subsets, so data.subset changes nothing", options_.dataset);
    splits["train"] = std::move(files);
  }
  for (const SplitChoice& choice : choices) {
    const auto& [name, chosen] = choose_split(splits, choice.name, options_);
    if (has_splits || chosen.front() != options_.dataset) {
      log.info("{}{} is in {}: {}", has_splits ? fmt::format("The split {} of ", excerpt(name)) : "",
               options_.dataset, counted(std::ssize(chosen), "file"), list_some(chosen, 3));
    }
    parts_.push_back({chosen, choice});
  }
  if (!options_.split && !options_.is_held_out) name_other_splits(splits);
}

// A word such as "dev" or "test" in a file's name may have put it in another split by chance.
void DataFiles::name_other_splits(const SplitFiles& splits) const {
  constexpr size_t kMostFilesNamed = 50;
  for (const auto& [name, files] : splits) {
    if (files == parts_.front().files || files.empty()) continue;
    callbacks_.log.info("Not trained on, as its split {0}: {1}. data.split=train+{0} would read that too",
                        excerpt(name), list_some(files, kMostFilesNamed));
  }
}

fs::path DataFiles::fetch(const std::string& file) {
  return remote_ ? remote_->require(file) : folder_ / file;
}

void DataFiles::fetch_if_there(const std::string& file) {
  if (remote_ && remote_->has(file)) remote_->require(file);
}

std::unique_ptr<RowReader> DataFiles::open(const std::string& file, const HeaderHint& hint, const Log& log) {
  if (is_builtin_task(options_.dataset)) return open_builtin_task(options_.dataset);
  return open_rows(fetch(file), options_.files, hint, log);
}

std::optional<uint64_t> DataFiles::local_bytes() const {
  if (remote_) return std::nullopt;
  uint64_t bytes = 0;
  for (const Part& part : parts_) {
    for (const std::string& file : part.files) {
      std::error_code error;
      const uint64_t size = fs::file_size(folder_ / file, error);
      bytes += error || is_builtin_task(options_.dataset) ? 0 : size;
    }
  }
  return bytes;
}

std::string DataFiles::describe_content() const {
  std::string text;
  for (const auto& [files, rows] : parts_) {
    text += fmt::format("[{} {}:{} {}]\n", rows.begin.value, rows.begin.is_percent, rows.end.value,
                        rows.end.is_percent);
    for (const std::string& file : files) {
      text += remote_
                  ? fmt::format("{} {}\n", remote_->commit(), file)
                  : fmt::format("{} {}\n", sha256_of_file(folder_ / file, callbacks_), data_extension(file));
    }
  }
  return text;
}

std::string DataFiles::stamps() const {
  std::string text;
  if (remote_) return text;
  for (const Part& part : parts_) {
    for (const std::string& file : part.files) {
      std::error_code ignored;
      text += fmt::format("{} {}\n", fs::file_size(folder_ / file, ignored),
                          fs::last_write_time(folder_ / file, ignored).time_since_epoch().count());
    }
  }
  return text;
}

bool lies_in_dataset(const fs::path& path, const std::string& dataset) {
  std::error_code ignored;
  if (is_same_place(path, dataset)) return true;
  const fs::path file = fs::weakly_canonical(fs::absolute(path), ignored);
  const fs::path source = fs::weakly_canonical(fs::absolute(dataset), ignored);
  if (is_folder(source))
    return format_by_name(file) != RowFormat::kAuto && matches_pattern(source / "**", file);
  return !is_on_disk(dataset) && matches_pattern(source, file);
}

std::string absolute_dataset(const std::string& dataset) {
  const bool is_local = !is_builtin_task(dataset) && !find_hub_address(dataset) &&
                        (is_on_disk(dataset) || has_wildcard(dataset));
  return is_local ? fs::absolute(dataset).lexically_normal().string() : dataset;
}

}  // namespace burnish
