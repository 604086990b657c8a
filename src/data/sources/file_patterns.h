#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/files.h"

namespace burnish {

bool has_wildcard(std::string_view text);

// As a shell matches, with ** for any number of folders. No wildcard matches a name that starts with a dot.
bool matches_pattern(const fs::path& pattern, const fs::path& path);

// The files below `folder`, relative to it and in no order, to `depth` levels. Hidden ones are left out.
std::vector<std::string> files_below(const fs::path& folder, int depth = INT32_MAX);

// In order of their names.
std::vector<std::string> expand_pattern(const fs::path& pattern);

}  // namespace burnish
