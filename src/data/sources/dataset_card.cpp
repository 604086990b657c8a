#include "data/sources/dataset_card.h"

#include <yaml-cpp/yaml.h>

#include "base/error.h"
#include "base/strings.h"

namespace burnish {
namespace {

// The largest cards list a few thousand languages.
constexpr size_t kMaxCardBytes = size_t{8} << 20;
constexpr int64_t kMaxCardEntries = 200'000;

// What stands between two lines of --- at the top.
std::string front_matter(const fs::path& readme) {
  const InputFile file(readme);
  const std::string content = file.read_start(kMaxCardBytes);
  const std::string_view text =
      trim(std::string_view(content).substr(content.starts_with(kByteOrderMark) ? kByteOrderMark.size() : 0));
  if (!text.starts_with("---")) return "";
  const size_t end = text.find("\n---");
  if (end == std::string_view::npos && file.size() > kMaxCardBytes)
    throw InputError("{}: its YAML is longer than {}. Give the data's files by a glob", readme.string(),
                     format_bytes(kMaxCardBytes));
  return end == std::string_view::npos ? "" : std::string(text.substr(3, end - 2));
}

class CardReader {
 public:
  std::vector<CardSubset> read(const YAML::Node& root) {
    std::vector<CardSubset> subsets;
    if (!root.IsMap() || !root["configs"]) return subsets;
    for (const YAML::Node& config : listed(root["configs"])) subsets.push_back(read_subset(config));
    return subsets;
  }

 private:
  CardSubset read_subset(const YAML::Node& config) {
    CardSubset subset{.name = config["config_name"].as<std::string>()};
    for (const auto& entry : config) {
      count(1, config);
      const auto key = entry.first.as<std::string>();
      if (key == "default") {
        subset.is_default = entry.second.as<bool>();
      } else if (key == "data_dir") {
        subset.folder = entry.second.as<std::string>();
      } else if (key == "data_files") {
        for (const YAML::Node& files : listed(entry.second)) read_patterns(files, subset);
      } else if (key != "config_name" && key != "description" && key != "version" && key != "features" &&
                 key != "sep" && key != "delimiter") {
        subset.other_keys.push_back(key);
      }
    }
    return subset;
  }

  void read_patterns(const YAML::Node& files, CardSubset& subset) {
    const std::string split = files.IsMap() ? files["split"].as<std::string>() : "train";
    for (const YAML::Node& pattern : listed(files.IsMap() ? files["path"] : files)) {
      subset.patterns.push_back({split, pattern.as<std::string>()});
      count(std::ssize(subset.patterns.back().files + split) / 256, pattern);
    }
  }

  // One value stands for a list of one.
  std::vector<YAML::Node> listed(const YAML::Node& node) {
    count(1 + static_cast<int64_t>(node.size()), node);
    if (node.IsSequence()) return {node.begin(), node.end()};
    return node.IsNull() ? std::vector<YAML::Node>() : std::vector{node};
  }

  // Aliases let a few lines stand for billions.
  void count(int64_t entries, const YAML::Node& node) {
    if ((entries_ += entries) > kMaxCardEntries)
      throw YAML::Exception(node.Mark(), "it has too many entries");
  }

  int64_t entries_ = 0;
};

}  // namespace

std::vector<CardSubset> read_card_subsets(const fs::path& readme) try {
  const std::string yaml = front_matter(readme);
  if (yaml.find("configs") == std::string::npos) return {};
  return CardReader().read(YAML::Load(yaml));
} catch (const YAML::Exception& error) {
  throw InputError(
      "{}: its list of configs cannot be read ({}). Correct it, or give the data's files by a glob",
      readme.string(), excerpt(error.what(), 160));
}

}  // namespace burnish
