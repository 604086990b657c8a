#include "data/sources/file_patterns.h"

#include <fnmatch.h>

#include <algorithm>

#include "base/error.h"

namespace burnish {

bool has_wildcard(std::string_view text) { return text.find_first_of("*?[") != std::string_view::npos; }

bool matches_pattern(const fs::path& pattern, const fs::path& path) {
  const fs::path normal = path.lexically_normal();
  const std::vector<fs::path> names(normal.begin(), normal.end());
  // Whether the pattern so far can stand for the first `i` names.
  std::vector<bool> reaches(names.size() + 1);
  reaches[0] = true;
  for (const fs::path& part : pattern.lexically_normal()) {
    std::vector<bool> next = part == "**" ? reaches : std::vector<bool>(reaches.size());
    for (size_t i = 0; i < names.size(); ++i) {
      if ((part == "**" ? next[i] : reaches[i]) &&
          (part == names[i] || fnmatch(part.c_str(), names[i].c_str(), FNM_PERIOD) == 0))
        next[i + 1] = true;
    }
    reaches = std::move(next);
  }
  return reaches.back();
}

std::vector<std::string> files_below(const fs::path& folder, int depth) try {
  constexpr int kMostDepth = 32;  // links are followed, and may lead in a circle
  std::vector<std::string> files;
  for (fs::recursive_directory_iterator entry(folder, fs::directory_options::follow_directory_symlink), end;
       entry != end; ++entry) {
    const std::string name = entry->path().filename();
    const bool is_hidden = name.starts_with('.') || name == "__MACOSX" || name == "__pycache__";
    if (is_hidden || entry.depth() + 1 >= depth) entry.disable_recursion_pending();
    if (entry.depth() > kMostDepth)
      throw InputError("{}: its links lead in a circle. Remove them, or give a glob", folder.string());
    if (!is_hidden && !entry->is_directory()) files.push_back(entry->path().lexically_relative(folder));
  }
  return files;
} catch (const fs::filesystem_error& error) {
  throw InputError("cannot list the files below {}: {}. Check the rights of its folders", folder.string(),
                   error.code().message());
}

std::vector<std::string> expand_pattern(const fs::path& pattern) {
  // A folder that exists is taken as it is spelled, whatever brackets its name has.
  fs::path base;
  fs::path rest;
  for (const fs::path& part : pattern) (rest.empty() && is_folder(base / part) ? base : rest) /= part;
  if (rest.empty() || !has_wildcard(rest.begin()->string())) return {};
  const bool is_deep = std::find(rest.begin(), rest.end(), "**") != rest.end();
  std::vector<std::string> files;
  for (const std::string& file : files_below(base.empty() ? "." : base,
                                             is_deep ? INT32_MAX : std::distance(rest.begin(), rest.end()))) {
    if (matches_pattern(rest, file)) files.push_back(base / file);
  }
  std::ranges::sort(files);
  return files;
}

}  // namespace burnish
