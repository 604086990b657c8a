#include "runs/prompting.h"

#include <algorithm>

#include "rewards/gsm8k.h"
#include "runs/saved_runs.h"

namespace burnish {
namespace {

constexpr std::array kPromptKeys = {"data.prompt_column", "data.prompt_template", "data.text_column",
                                    "data.text_template"};
constexpr std::array kAnswerKeys = {"data.completion_column", "data.completion_template"};

Json prompting_of_source(const DataOptions& source) {
  return Keys().add(declare_data_keys, source).values(kInPromptRecord);
}

// A config leaves `system` null where these rewards supply it.
bool asks_for_gsm8k_format(const Json& rewards) {
  const auto is_gsm8ks = [](const Json& entry) {
    const Json type = entry.is_object() ? entry.value("type", entry.value("name", Json())) : entry;
    return type == "match_format_exactly" || type == "match_format_approximately" || type == "check_answer" ||
           type == "check_numbers";
  };
  return std::any_of(rewards.begin(), rewards.end(), is_gsm8ks);
}

bool is_of_an_exchange(const std::string& key) {
  return key.starts_with("data.prompt_") || key.starts_with("data.completion_");
}

bool is_recorded(const std::string& key) {
  return prompting_of_source({}).contains(key) || std::ranges::count(kStopKeys, key) > 0;
}

}  // namespace

Json record_prompting(const DataSources& sources, const TemplateNeeds& needs, bool has_template) {
  const Json usual = prompting_of_source({});
  Json record = Json::object();
  for (const DataOptions& one : sources) {
    const Json own = prompting_of_source(one);
    for (const auto& entry : own.items()) {
      // Columns apply only to rows that have them, so a source that names none does not object.
      const auto agrees = [&](const DataOptions& source) {
        const Json theirs = prompting_of_source(source)[entry.key()];
        return theirs == entry.value() || (theirs.is_null() && is_of_an_exchange(entry.key()));
      };
      if (entry.value() != usual[entry.key()] && std::ranges::all_of(sources, agrees))
        record[entry.key()] = entry.value();
    }
  }
  // Where sources bound images differently, the model has seen them up to the largest bound.
  if (!sources.empty() &&
      std::ranges::all_of(sources, [](const DataOptions& one) { return one.max_image_tokens.has_value(); }))
    record["data.max_image_tokens"] =
        *std::ranges::max_element(sources, {}, &DataOptions::max_image_tokens)->max_image_tokens;
  if (!needs.used && (needs.bare_prompts || (needs.documents && !has_template)))
    record["data.wrap_prompts"] = false;
  if (!needs.used) record.erase("system");
  return record;
}

Json prompting_of_config(const Json& config) {
  Json record = Json::object();
  const auto take = [&](const std::string& key, const Json& value) {
    if (is_recorded(key) && !value.empty() && value != "auto" && value != Json("")) record[key] = value;
  };
  for (const char* section : {"data", "generation", "tools"}) {
    const Json keys = config.value(section, Json::object());
    for (const auto& [name, value] : keys.items()) take(join_key(section, name), value);
  }
  const Json system = config.value("system", Json());
  const bool is_gsm8k = asks_for_gsm8k_format(config.value(Json::json_pointer("/grpo/rewards"), Json()));
  take("system", system.is_null() && is_gsm8k ? Json(gsm8k::kInstruction) : system);
  return record;
}

JsonFields read_notes(const fs::path& folder) {
  return is_there(folder / kAdapterNotes) ? JsonFields(folder / kAdapterNotes)
                                          : JsonFields(Json::object(), "");
}

Json read_prompting(const fs::path& folder) {
  if (!is_there(folder / kAdapterNotes)) return Json::object();
  const JsonFields notes = read_notes(folder);
  if (notes.raw("prompting").is_object()) return notes.raw("prompting");
  const std::optional<fs::path> record = record_of_adapter(folder);
  return record ? prompting_of_config(read_saved_config(*record / kRunConfigFile)) : Json::object();
}

void take_prompting(Settings& settings, const Json& record) {
  // A key of the user's for one half of an exchange overrules all that the record says of that half.
  const auto is_overruled = [&](const auto& keys, const std::string& key) {
    return std::ranges::count(keys, key) > 0 &&
           std::ranges::any_of(keys, [&](const char* one) { return settings.was_set(one); });
  };
  const bool names_text = settings.was_set("data.text_column") || settings.was_set("data.text_template");
  std::vector<std::string> keys;
  for (const auto& entry : record.items()) {
    const std::string& key = entry.key();
    if (is_recorded(key) && !settings.was_set(key) && !is_overruled(kPromptKeys, key) &&
        !is_overruled(kAnswerKeys, key) && !(names_text && std::ranges::count(kAnswerKeys, key) > 0))
      keys.push_back(key);
  }
  for (const std::string& key : keys) settings.inherit(key, record[key], kFromPromptingRecord);
}

void take_prompt_columns(Settings& settings, const Json& record) {
  Json columns = Json::object();
  for (const auto& entry : record.items()) {
    if (is_of_an_exchange(entry.key()) || entry.key() == "data.max_image_tokens")
      columns[entry.key()] = entry.value();
  }
  take_prompting(settings, columns);
}

}  // namespace burnish
