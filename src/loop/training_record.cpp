#include "loop/training_record.h"

#include "base/strings.h"
#include "hub/names.h"
#include "runs/model_card.h"

namespace burnish {
namespace {

// Of these, and of the objective's own section, numbers and switches are recorded.
constexpr std::array kRecordedSections = {"optimizer", "generation"};
constexpr std::array kRecordedKeys = {"seed",
                                      "model.revision",
                                      "model.tuning",
                                      "data.max_length",
                                      "data.max_image_tokens",
                                      "training.neftune_noise_alpha",
                                      "data.packing",
                                      "optimizer.name",
                                      "scheduler.name",
                                      "dpo.loss_type",
                                      "kto.loss_type",
                                      "grpo.loss_type",
                                      "grpo.scale_rewards",
                                      "grpo.importance_sampling_level"};

Json named_source(const std::string& source) {
  constexpr std::string_view kOnHub = "hf://datasets/";
  if (source.starts_with(kOnHub)) {
    std::vector<std::string> parts = split_at(source.substr(kOnHub.size()), "/@");
    parts.resize(2);
    return public_name(join(parts, "/"), false);
  }
  const size_t slash = source.find('/');
  return public_name(
      source, slash == std::string::npos || !is_repository_name(source) || is_there(source.substr(0, slash)));
}

Json recorded_data(const TrainingOptions& options) {
  Json data = Json::array();
  if (options.data_names) {
    for (const std::string& name : *options.data_names) data.push_back(named_source(name));
    return data;
  }
  for (const DataOptions& source : options.data) {
    Json& entry = data.emplace_back(named_source(source.dataset));
    for (const auto& [key, value] :
         {std::pair{"subset", source.subset}, {"split", source.split}, {"revision", source.revision}}) {
      if (value) entry[key] = *value;
    }
  }
  return data;
}

// Only their names and weights: a program's command may hold a key.
Json recorded_rewards(const Json& entries) {
  Json rewards = Json::array();
  for (const Json& entry : entries.is_array() ? entries : Json::array({entries})) {
    rewards.push_back(!entry.is_object() ? Json{{"name", entry}}
                                         : Json{{"name", entry.value("name", entry.value("type", Json()))},
                                                {"weight", entry.value("weight", Json(1))}});
  }
  return rewards;
}

Json recorded_settings(const LoadedModel& model, const TrainingOptions& options, const std::string& command) {
  const Json& config = options.config;
  Json settings = {{"precision", model.backend().precision()},
                   {"rows_per_step", options.rows_per_step},
                   {"model.quantization", model.has_four_bit_base() ? "nf4" : "none"}};
  for (const std::string key : kRecordedKeys) {
    const Json value = config.value(Json::json_pointer("/" + replace_all(key, ".", "/")), Json());
    if (!value.is_null()) settings[key] = value;
  }
  if (!model.is_fully_tuned()) {
    const Json lora = Keys().add(declare_lora_keys, model.lora()).values(kFixedInRun);
    for (const auto& [key, value] : lora.items()) {
      if (!value.empty() && value != false) settings[key] = value;
    }
    settings["model.lora_dropout"] = options.lora.dropout;
  }
  std::vector<std::string> sections(kRecordedSections.begin(), kRecordedSections.end());
  sections.push_back(command);
  for (const std::string& section : sections) {
    const Json keys = config.value(section, Json::object());
    for (const auto& [name, value] : keys.items()) {
      if (value.is_number() || value.is_boolean()) settings[join_key(section, name)] = value;
    }
  }
  if (const Json rewards = config.value(Json::json_pointer("/grpo/rewards"), Json()); !rewards.is_null())
    settings["grpo.rewards"] = recorded_rewards(rewards);
  return nlohmann::json(settings);  // which sorts the keys
}

}  // namespace

Json training_record(const LoadedModel& model, const TrainingOptions& options, TrainingResult result,
                     const std::optional<RunScore>& score) {
  result.after = score;
  const Json summary = result.to_json();
  Json record = {{"command", result.command},
                 {"version", BURNISH_VERSION},
                 {"base", model.public_base()},
                 {"data", recorded_data(options)},
                 {"rows", summary["row_counts"]}};
  if (model.image_demand()) record["has_images"] = true;
  if (const LoadedModel* teacher = model.teacher()) record["teacher"] = teacher->public_base();
  for (const char* key :
       {"steps", "planned_steps", "measure", "before", "after", "verdict", "verdict_reason"})
    record[key] = summary[key];
  record["settings"] = recorded_settings(model, options, result.command);
  return record;
}

}  // namespace burnish
