#pragma once

// The record of how an adapter's prompts were made, which is stored with it and with its merged export. It is
// a map from keys of the config, such as "data.prompt_template", to the values that training had.

#include <array>

#include "data/option_keys.h"
#include "model/json_fields.h"
#include "text/chat.h"

namespace burnish {

// The file in an adapter's folder, or a merged model's, for what the configs have no field for.
inline constexpr const char* kAdapterNotes = "burnish.json";
// Its fields; none if the folder has no such file.
JsonFields read_notes(const fs::path& folder);
// Recorded besides the keys that are declared as kInPromptRecord.
inline constexpr std::array kStopKeys = {"generation.stop", "generation.eos_tokens"};

// What all of `sources` have in common. `has_template` is whether the model has one of its own.
Json record_prompting(const DataSources& sources, const TemplateNeeds& needs, bool has_template);

// As much as a run's config tells: all that there is for step 0, and for a run of version 1.
Json prompting_of_config(const Json& config);

// Of an adapter's folder or a model's. Empty if nothing is known.
Json read_prompting(const fs::path& folder);

// Sets the keys that the command has, and that the user left unset.
void take_prompting(Settings& settings, const Json& record);
// Only the columns and templates of an exchange, and the size of images, for training further on other rows.
void take_prompt_columns(Settings& settings, const Json& record);

}  // namespace burnish
