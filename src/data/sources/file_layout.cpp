#include "data/sources/file_layout.h"

#include <algorithm>
#include <array>
#include <set>

#include "base/strings.h"
#include "data/sources/file_patterns.h"

namespace burnish {
namespace {

using FileNames = std::vector<std::string>;

constexpr size_t kMostFilesNamed = 5;
constexpr size_t kMostChoicesNamed = 40;

constexpr std::array<std::pair<std::string_view, std::string_view>, 10> kSplitWords = {{
    {"train", "train"},
    {"training", "train"},
    {"validation", "validation"},
    {"valid", "validation"},
    {"val", "validation"},
    {"dev", "validation"},
    {"test", "test"},
    {"testing", "test"},
    {"eval", "test"},
    {"evaluation", "test"},
}};

std::string_view data_key_prefix(const DataOptions& options) {
  return options.is_held_out ? "data.eval_" : "data.";
}

// "test_sft" in data/test_sft-00000-of-00002.parquet, which is how `datasets` uploads a split.
std::optional<std::string> split_of_shard(const fs::path& file) {
  if (!matches_pattern("data/*-[0-9][0-9][0-9][0-9][0-9]-of-[0-9][0-9][0-9][0-9][0-9]*.*", file))
    return std::nullopt;
  const std::string name = file.filename();
  return name.substr(0, name.find("-of-") - 6);
}

// By the last word that names one, so that eval_harness_train.csv is for training.
std::optional<std::string> split_in_words(const std::string& text) {
  std::optional<std::string> split;
  for (const std::string& part : split_at(ascii_lower(text), "-._ /0123456789")) {
    for (const auto& [word, name] : kSplitWords) {
      if (part == word) split = name;
    }
  }
  return split;
}

std::optional<std::string> split_of_folder(const fs::path& file) {
  return split_in_words(file.parent_path());
}
std::optional<std::string> split_of_name(const fs::path& file) { return split_in_words(file.stem()); }

// The first way of naming splits that any file follows holds for all.
SplitFiles splits_by_names(const FileNames& files, const fs::path& folder, FileNames& unread) {
  SplitFiles splits;
  FileNames others;
  for (const auto split_of : {split_of_shard, split_of_folder, split_of_name}) {
    others.clear();
    for (const std::string& file : files) {
      const std::optional<std::string> split = split_of(fs::path(file).lexically_relative(folder));
      (split ? splits[*split] : others).push_back(file);
    }
    if (!splits.empty()) break;
  }
  // Beside a test split alone, the other files can only be meant for training.
  const bool has_training =
      std::ranges::any_of(splits, [](const auto& split) { return split_in_words(split.first) == "train"; });
  if (has_training) unread.insert(unread.end(), others.begin(), others.end());
  if (!has_training && !others.empty()) splits["train"] = others;
  return splits;
}

// Beside tables, text files are notes. Of files that differ only in their extension, all have the same rows.
FileNames files_with_rows(const FileNames& files, const DataOptions& options, FileNames& unread) {
  const auto has = [&](const auto& is_wanted) {
    return std::ranges::any_of(files, is_wanted, format_by_name);
  };
  const bool wants_text = options.files.format >= RowFormat::kLines;
  const bool has_tables = !wants_text && has([](RowFormat format) {
    return format != RowFormat::kAuto && format != RowFormat::kLines;
  });
  const bool takes_any = options.files.format != RowFormat::kAuto &&
                         !has([](RowFormat format) { return format != RowFormat::kAuto; });
  FileNames kept;
  std::set<std::string> stems;
  for (const std::string& file : files) {
    const RowFormat format = format_by_name(file);
    const bool has_rows =
        takes_any || (format != RowFormat::kAuto && (format != RowFormat::kLines) == has_tables);
    const size_t extension = takes_any ? std::string::npos : ascii_lower(file).rfind(data_extension(file));
    (has_rows && stems.insert(file.substr(0, extension)).second ? kept : unread).push_back(file);
  }
  return kept;
}

SplitFiles splits_below(const fs::path& folder, FileNames files, const DataOptions& options, const Log& log) {
  std::erase_if(files, [&](const std::string& file) {
    return is_about_data(file) || !matches_pattern(folder / "**", file);
  });
  FileNames unread;
  SplitFiles splits =
      splits_by_names(files_with_rows(files, options, unread), folder.lexically_normal(), unread);
  if (splits.empty()) {
    const bool has_script =
        std::ranges::any_of(files, [](const std::string& file) { return file.ends_with(".py"); });
    throw InputError(
        "{} has no JSON, CSV, TSV, Parquet or text files{}. {}", options.dataset,
        files.empty() ? "" : ", only " + list_some(files, kMostFilesNamed),
        has_script ? "Scripts are not run; on the hub, data.revision=refs/convert/parquet may have the rows"
                   : "Save the rows in one of those formats, or name theirs with data.format");
  }
  std::erase_if(unread, [](const std::string& file) { return file.ends_with(".py"); });
  if (!unread.empty())
    log.warn(
        "{}: not read: {}. A glob, such as FOLDER/*.csv or hf://datasets/OWNER/NAME/*.csv, reads all that it "
        "matches",
        options.dataset, list_some(unread, kMostChoicesNamed));
  return splits;
}

SplitFiles splits_by_card(const CardSubset& subset, const FileNames& files) {
  SplitFiles splits;
  for (const auto& [split, pattern] : subset.patterns) {
    FileNames& chosen = splits[split];
    const std::set<std::string> earlier(chosen.begin(), chosen.end());
    for (const std::string& file : files) {
      if (is_about_data(file) && has_wildcard(pattern)) continue;
      if (!earlier.contains(file) && matches_pattern(fs::path(subset.folder) / pattern, file))
        chosen.push_back(file);
    }
  }
  return splits;
}

const CardSubset& choose_subset(const std::vector<CardSubset>& card, const DataOptions& options,
                                const Log& log) {
  FileNames names;
  for (const CardSubset& subset : card) names.push_back(subset.name);
  const auto named = [&](const std::string& name) {
    return std::ranges::find(card, name, &CardSubset::name);
  };
  auto chosen = options.subset ? named(*options.subset) : std::ranges::find_if(card, &CardSubset::is_default);
  for (const char* usual : {"default", "main"}) {
    if (!options.subset && chosen == card.end()) chosen = card.size() == 1 ? card.begin() : named(usual);
  }
  if (chosen == card.end()) {
    throw InputError(
        "{} has {}. Set {}subset to one of {}", options.dataset,
        options.subset ? fmt::format("no subset '{}'", excerpt(*options.subset)) : "several subsets",
        data_key_prefix(options), list_some(names, kMostChoicesNamed));
  }
  if (!options.subset && card.size() > 1)
    log.info("Using the subset {} of {}, which has {}", excerpt(chosen->name), options.dataset,
             list_some(names, kMostFilesNamed));
  if (!chosen->other_keys.empty())
    log.warn("{}: its README.md sets {}, which only Python's readers follow", options.dataset,
             list_some(chosen->other_keys, kMostFilesNamed));
  return *chosen;
}

// Without a card, a subset is a folder.
fs::path subset_folder(const FileNames& files, const DataOptions& options) {
  if (!options.subset) return ".";
  for (const std::string& folder : {*options.subset, "data/" + *options.subset}) {
    if (std::ranges::any_of(files, [&](const std::string& file) { return file.starts_with(folder + '/'); }))
      return folder;
  }
  if (options.subset == "default") return ".";
  throw InputError(
      "{} has no subset '{}': no README.md lists it, and no folder has that name. Set {}subset=null",
      options.dataset, excerpt(*options.subset), data_key_prefix(options));
}

}  // namespace

SplitFiles find_splits(FileNames files, const std::vector<CardSubset>& card, const DataOptions& options,
                       const Log& log) {
  std::ranges::sort(files);
  if (card.empty()) return splits_below(subset_folder(files, options), files, options, log);
  const CardSubset& subset = choose_subset(card, options, log);
  if (subset.patterns.empty())
    return splits_below(subset.folder.empty() ? "." : subset.folder, files, options, log);
  return splits_by_card(subset, files);
}

const SplitFiles::value_type& choose_split(const SplitFiles& splits, const std::optional<std::string>& name,
                                           const DataOptions& options) {
  const FileNames usual = options.is_held_out ? FileNames{"validation", "test"} : FileNames{"train"};
  auto chosen = splits.end();
  for (const std::string& wanted : name ? FileNames{*name} : usual) {
    if (chosen == splits.end()) chosen = splits.find(wanted);
  }
  if (!name && splits.size() == 1) chosen = splits.begin();
  if (chosen == splits.end()) {
    FileNames names;
    for (const auto& split : splits) names.push_back(split.first);
    throw InputError("{} has no split '{}'. Set {}split to {}{}", options.dataset,
                     excerpt(name.value_or(usual.back())), data_key_prefix(options),
                     names.size() > 1 ? "one of " : "", list_some(names, kMostChoicesNamed));
  }
  if (chosen->second.empty()) {
    throw InputError(
        "{}: no file matches what its README.md lists for the split '{}'. Check that it is whole",
        options.dataset, excerpt(chosen->first));
  }
  return *chosen;
}

bool is_about_data(const fs::path& file) {
  constexpr std::array kStems = {"readme", "license", "licence", "citation", "changelog"};
  constexpr std::array kNames = {"config.json",       "dataset_info.json", "dataset_infos.json",
                                 "dataset_dict.json", "state.json",        "requirements.txt"};
  const bool is_prose = format_by_name(file) == RowFormat::kLines || format_by_name(file) == RowFormat::kAuto;
  return std::ranges::count(kNames, file.filename().string()) > 0 ||
         (is_prose && std::ranges::count(kStems, ascii_lower(file.stem().string())) > 0);
}

std::string list_some(const std::vector<std::string>& names, size_t most) {
  FileNames shown;
  for (size_t i = 0; i < std::min(most, names.size()); ++i) shown.push_back(excerpt(names[i], 100));
  return join(shown) + (names.size() > most ? fmt::format(" and {} more", names.size() - most) : "");
}

}  // namespace burnish
