#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/files.h"

namespace burnish {

// One of the `configs` in the YAML at the top of a data set's README.md.
struct CardSubset {
  struct Pattern {
    std::string split;
    std::string files;
  };

  std::string name;
  bool is_default = false;
  std::string folder;
  std::vector<Pattern> patterns;        // below the folder; with none, the files' names give the splits
  std::vector<std::string> other_keys;  // options for Python's readers
};

// None if the file has no such list. A malformed one is an InputError.
std::vector<CardSubset> read_card_subsets(const fs::path& readme);

}  // namespace burnish
