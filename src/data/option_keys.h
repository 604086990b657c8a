#pragma once

// The keys that fill DataOptions. Each set includes the one before it.

#include "config/keys.h"
#include "data/options.h"

namespace burnish {

// What becomes of a prompt that the user types.
void declare_prompt_keys(Keys& key, DataOptions& data);
// Which rows to read, and how to find a prompt in each.
void declare_question_keys(Keys& key, DataOptions& data);
// What a row becomes in training, and which rows are held out.
void declare_data_keys(Keys& key, DataOptions& data);

using DataKeys = decltype(&declare_data_keys);

// The `where` of a setting that came from an adapter's record of its prompts.
inline constexpr std::string_view kFromPromptingRecord = "the record of the adapter's prompts";

// The result has no `dataset` yet, since that key may name several sources. `usual_system` is the system
// message if `system` is null.
DataOptions read_data_options(const Settings& settings, DataKeys declare = declare_data_keys,
                              const Log& log = {}, std::optional<std::string> usual_system = std::nullopt);

// A split's name, perhaps with a slice; or auto.
Field split_name(std::optional<std::string>& field);

}  // namespace burnish
