#pragma once

// Which files of a folder or a repository make up which split, by the rules of Hugging Face's `datasets`.

#include <map>
#include <string>
#include <vector>

#include "data/options.h"
#include "data/sources/dataset_card.h"

namespace burnish {

// From a split's name to its files, in the order in which they are read.
using SplitFiles = std::map<std::string, std::vector<std::string>>;

// The splits of the subset that `options` names, or of the default one. `files` are relative paths. The log
// is told of each file that may hold rows and is in no split.
SplitFiles find_splits(std::vector<std::string> files, const std::vector<CardSubset>& card,
                       const DataOptions& options, const Log& log);

// The split of this name, or else the usual one. Not finding it is an InputError that lists them all.
const SplitFiles::value_type& choose_split(const SplitFiles& splits, const std::optional<std::string>& name,
                                           const DataOptions& options);

// A README, a licence, or what `datasets` keeps beside the rows.
bool is_about_data(const fs::path& file);

// "a.csv, b.csv, c.csv and 7 more"
std::string list_some(const std::vector<std::string>& names, size_t most);

}  // namespace burnish
