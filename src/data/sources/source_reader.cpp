#include "data/sources/source_reader.h"

#include <algorithm>

#include "base/strings.h"
#include "data/sources/builtin_task.h"
#include "data/sources/data_files.h"

namespace burnish {
namespace {

constexpr const char* kHeldOutKey = "data.eval_dataset";

// A name is part of a dotted key, and of a metric's name.
bool is_set_name(std::string_view name) {
  return !name.empty() && name.size() <= 100 && name.find_first_of(".[]\n") == std::string::npos;
}

bool are_named_sets(const Json& value) {
  return value.is_object() && !value.value("dataset", Json()).is_string();
}

// The rest of `data` is about the run, and not about one source.
std::vector<std::string> keys_of_a_source(const Settings& settings) {
  std::vector<std::string> keys = {"weight", "system"};
  for (const ConfigValue& key : settings.config().root.find("data")->items) {
    if (!key.name.starts_with("eval_") && key.name != "packing" && key.name != "shuffle" &&
        key.name != "cache_dir" && key.name != "image_cache_size")
      keys.push_back(key.name);
  }
  return keys;
}

std::optional<std::string> held_out_split(const Settings& settings) {
  std::optional<std::string> split;
  split_name(split).read(settings, "data.eval_split");
  return split;
}

}  // namespace

DataSources SourceReader::sources() const { return read_list("data.dataset"); }

DataSources SourceReader::held_out_sources() const {
  const Json value = settings_.json(kHeldOutKey);
  DataSources held_out;
  if (value.is_null()) {
    if (settings_.is_null("data.eval_subset") && !held_out_split(settings_)) return {};
    held_out = sources();
    for (DataOptions& source : held_out) {
      mark_held_out(source, {{"subset", nullptr}, {"revision", nullptr}});
      if (const auto subset = optional_text(settings_, "data.eval_subset")) source.subset = subset;
    }
  } else if (are_named_sets(value)) {
    if (value.empty()) settings_.refuse(kHeldOutKey, "a map with a set in it, or null");
    for (const auto& [name, source] : value.items()) {
      if (!is_set_name(name))
        settings_.refuse(kHeldOutKey,
                         "short names without dots or brackets, as in {old: old.jsonl, new: new.jsonl}");
      held_out.push_back(read_source(join_key(kHeldOutKey, name)));
      held_out.back().name = name;
      mark_held_out(held_out.back(), source);
    }
  } else {
    held_out = read_list(kHeldOutKey);
    for (size_t i = 0; i < held_out.size(); ++i)
      mark_held_out(held_out[i], value.is_array() ? value[i] : value);
  }
  return held_out;
}

DataSources SourceReader::read_list(const std::string& key) const {
  const Json value = settings_.json(key);
  if (!value.is_array()) return {read_source(key)};
  if (value.empty()) settings_.refuse(key, "at least one source");
  DataSources sources;
  for (size_t i = 0; i < value.size(); ++i) sources.push_back(read_source(fmt::format("{}.{}", key, i)));
  return sources;
}

DataOptions SourceReader::read_source(const std::string& key) const {
  const bool is_map = settings_.json(key).is_object();
  DataOptions source = is_map ? read_map(key) : common_;
  if (is_map && !settings_.has(key + ".dataset"))
    settings_.refuse(key, "a map with a dataset, as in {dataset: rows.jsonl, weight: 2}");
  source.has_siblings = key != "data.dataset" && key != kHeldOutKey;
  source.dataset = required_path(settings_, is_map ? key + ".dataset" : key,
                                 "a file, a folder, a glob, or a name on the hub");
  return source;
}

DataOptions SourceReader::read_map(const std::string& key) const {
  const std::vector<std::string> known = keys_of_a_source(settings_);
  const Json own = settings_.json(key);
  Settings merged = settings_;
  for (const auto& [name, value] : own.items()) {
    if (std::ranges::count(known, name) == 0) {
      const std::vector<std::string> nearest =
          name == "path" ? std::vector<std::string>{"dataset"} : nearest_names(name, known);
      throw InputError("{}: a source has no key {}.{} Its keys are {}", key, excerpt(name),
                       did_you_mean(nearest), join(known));
    }
    merged.inherit("data." + name, value, key);
  }
  DataOptions source = read_data_options(merged, declare_);
  const Json variables = std::exchange(source.template_variables, common_.template_variables);
  source.template_variables.update(variables);
  source.system = common_.system;
  if (own.contains("system") && !own["system"].is_null()) source.system = settings_.text(key + ".system");
  if (source.system == "") source.system.reset();
  if (own.contains("weight")) above_zero(source.weight, 1000).read(settings_, key + ".weight");
  return source;
}

// The keys that choose rows to train on do not reach a held-out source, unless it has them as its own.
void SourceReader::mark_held_out(DataOptions& source, const Json& own_keys) const {
  const bool is_other_data = !settings_.json("data.dataset").is_string() ||
                             source.dataset != required_path(settings_, "data.dataset", "a source");
  if (!own_keys.contains("revision") && is_other_data) source.revision.reset();
  if (!own_keys.contains("subset")) {
    const std::optional<std::string> subset = optional_text(settings_, "data.eval_subset");
    if (subset || is_other_data) source.subset = subset;
  }
  if (!own_keys.contains("split")) source.split = held_out_split(settings_);
  if (!own_keys.contains("limit")) source.limit.reset();
  if (own_keys.contains("weight"))
    settings_.refuse(kHeldOutKey, "sources without a weight: each held-out row is scored once");
  source.weight = 1;
  source.is_held_out = true;
}

Json with_absolute_sources(Json value) {
  if (value.is_object() && !are_named_sets(value)) {
    value["dataset"] = with_absolute_sources(value["dataset"]);
  } else if (value.is_structured()) {
    for (Json& source : value) source = with_absolute_sources(source);
  } else if (value.is_string() && !is_builtin_task(value.get<std::string>())) {
    const fs::path path = expand_home(value.get<std::string>());
    return is_there(path) ? Json(fs::absolute(path).lexically_normal().string())
                          : Json(absolute_dataset(path));
  }
  return value;
}

}  // namespace burnish
